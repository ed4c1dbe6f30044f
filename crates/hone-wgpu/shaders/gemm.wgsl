// One matrix times many tokens. A workgroup unpacks `DEPTH` columns of both sides into workgroup
// memory, and has the next ones on their way while it multiplies.
#const RUNS = DEPTH // 32
#const RUN_QUADS = 4 if MATRIX else 8
#const PITCH = RUNS * RUN_QUADS + 1
// The tokens, then the rows.
#const OPERAND_QUADS = (TOKENS + ROWS) * PITCH
#const OWN_RUNS = (ROWS * RUNS + THREADS - 1) // THREADS
#const OWN_QUADS = (TOKENS * DEPTH // 8 + THREADS - 1) // THREADS

var<private> factor: f32;
var<private> own_tiles: array<u32, OWN_RUNS>;
var<private> own_inputs: array<u32, OWN_QUADS>;
var<private> raw_weights: array<Raw{{ T }}, OWN_RUNS>;
var<private> raw_inputs: array<vec4u, OWN_QUADS>;

fn row_of_run(item: u32) -> u32 { return item / (8u * RUNS) * 8u + item % 8u; }

fn fetch(first_run: u32) {
#call each("i", OWN_RUNS)
    raw_weights[i] = fetch{{ T }}(own_tiles[i], p.runs, min(first_run + (me + i * THREADS) / 8u % RUNS, p.runs - 1u), me % 8u);
#endcall
#call each("i", OWN_QUADS)
    raw_inputs[i] = quads[own_inputs[i] + min(4u * first_run + me % (4u * RUNS), 4u * p.runs - 1u)];
#endcall
}

fn unpack(first_run: u32) {
#call each("i", OWN_RUNS)
    let item = me + i * THREADS;
    if item < ROWS * RUNS {
        let at = (TOKENS + row_of_run(item)) * PITCH + item / 8u % RUNS * RUN_QUADS;
#if MATRIX and FORMATS[0].is_quantised
        let codes = codes{{ T }}(raw_weights[i]);
        let scales = scales{{ T }}(raw_weights[i], me % 8u);
#for j in range(4)
        put_operands(at + {{ j }}u, vec4u({% for word in [2 * j, 2 * j + 1] %}scaled_bytes(codes[{{ word }}], scales[{{ j // 2 }}], scales[{{ 2 + j // 2 }}]), {% endfor %}));
#endfor
#else
        let values = values{{ T }}(raw_weights[i], me % 8u);
#for j in range(RUN_QUADS)
        put_operands(at + {{ j }}u, {{ "to_halves(values[%d], values[%d])" | format(2 * j, 2 * j + 1) if MATRIX else "values[%d]" | format(j) }});
#endfor
#endif
    }
#endcall
#call each("i", OWN_QUADS)
    let token = (me + i * THREADS) / (4u * RUNS);
    if token < TOKENS {
        let at = token * PITCH + me % (4u * RUNS) * RUN_QUADS / 4u;
        let quad = select(raw_inputs[i], vec4u(0u), RUNS > 1u && first_run + me / 4u % RUNS >= p.runs);
#if MATRIX
        put_operands(at, quad);
#else
        put_operands(at, halves_of(quad.x, quad.y));
        put_operands(at + 1u, halves_of(quad.z, quad.w));
#endif
    }
#endcall
}

fn write(token: u32, row: u32, sum: f32) {
    if token >= token_count || first_row + row >= p.rows { return; }
    let at = p.output + places[token] * p.output_width + first_row + row;
    var y = sum * (scales[token] * factor);
    if p.adds != 0u { y += float_at(at); }
    set_float(at, y);
}

#if MATRIX
// The workers stand in a grid, and each has `DOWN` x `ACROSS` matrices.
#const WORKERS_ACROSS = 4 if ROWS >= TOKENS else 2
#const WORKERS_DOWN = WORKERS // WORKERS_ACROSS
// The sums of one product. `narrow_matrices.rs` gives the types their `NARROW` shapes.
#const HEIGHT = 8 if NARROW else MATRIX
#const WIDTH = NARROW or MATRIX
#const DOWN = TOKENS // WORKERS_DOWN // HEIGHT
#const ACROSS = ROWS // WORKERS_ACROSS // WIDTH
#const RESULT_QUADS = HEIGHT * WIDTH // 4
{{ half_tile("operands", OPERAND_QUADS) }}
{{ float_tile("results", WORKERS * RESULT_QUADS) }}

fn write_four(token: u32, row: u32, sums: vec4f) {
    if (p.rows | p.output | p.output_width) % 4u != 0u {
        for (var i = 0u; i < 4u; i++) { write(token, row + i, sums[i]); }
    } else if token < token_count && first_row + row < p.rows {
        let at = p.output + places[token] * p.output_width + first_row + row;
        var y = sums * (scales[token] * factor);
        if p.adds != 0u { y += four_at(at); }
        set_four(at, y);
    }
}
#else
// The threads stand in a square of sixteen.
#const DOWN = TOKENS // 16
#const ACROSS = ROWS // 16
{{ float_tile("operands", OPERAND_QUADS) }}
#endif

fn multiply() {
    var sums: array<{{ "Sums" if MATRIX else "f32" }}, DOWN * ACROSS>;
    fetch(0u);
    unpack(0u);
    // What is fetched is used in the same round. A compiler would copy it into the next one's
    // registers, and wait for it to do so.
    for (var next = RUNS; next < p.runs + RUNS; next += RUNS) {
        fetch(next);
        workgroupBarrier();
#if MATRIX
        if subgroup < WORKERS {
#call each("k", DEPTH // MATRIX)
            var rights: array<Right, ACROSS>;
#call each("j", ACROSS)
            rights[j] = coopLoad<Right>({{ corner("operands", 8, "PITCH", "TOKENS + (subgroup % WORKERS_ACROSS * ACROSS + j) * WIDTH", "k * MATRIX") }});
#endcall
#call each("i", DOWN)
            let left = coopLoadT<Left>({{ corner("operands", 8, "PITCH", "(subgroup / WORKERS_ACROSS * DOWN + i) * HEIGHT", "k * MATRIX") }});
#call each("j", ACROSS)
            sums[i * ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * ACROSS + j]);
#endcall
#endcall
#endcall
        }
#else
        for (var k = 0u; k < DEPTH / 4u; k++) {
#for j in range(ACROSS)
            let right{{ j }} = get_operands((me % 16u + {{ TOKENS + 16 * j }}u) * PITCH + k);
#endfor
#for i in range(DOWN)
            let left{{ i }} = get_operands((me / 16u + {{ 16 * i }}u) * PITCH + k);
#for j in range(ACROSS)
            sums[{{ i * ACROSS + j }}] = multiply_add(left{{ i }}, right{{ j }}, sums[{{ i * ACROSS + j }}]);
#endfor
#endfor
        }
#endif
        workgroupBarrier();
        unpack(next);
    }

#call each("i", DOWN)
#call each("j", ACROSS)
#if MATRIX
    if subgroup < WORKERS {
        coopStoreT(sums[i * ACROSS + j], {{ corner("results", 4, "(WIDTH / 4u)", "subgroup * HEIGHT", "0u") }});
    }
    workgroupBarrier();
    for (var at = me; at < WORKERS * RESULT_QUADS; at += THREADS) {
        let worker = at / RESULT_QUADS;
        let token = (worker / WORKERS_ACROSS * DOWN + i) * HEIGHT + 4u * at / WIDTH % HEIGHT;
        write_four(token, (worker % WORKERS_ACROSS * ACROSS + j) * WIDTH + 4u * at % WIDTH, get_results(at));
    }
    workgroupBarrier();
#else
    write(me / 16u + 16u * i, me % 16u + 16u * j, sums[i * ACROSS + j]);
#endif
#endcall
#endcall
}

fn multiply_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn run() {
    if !find_batch() { return; }
    factor = factor_of(p.matrix + expert_offset);
#call each("i", OWN_RUNS)
    own_tiles[i] = tile_address(p.matrix, row_of_run(me + i * THREADS));
#endcall
#call each("i", OWN_QUADS)
    own_inputs[i] = p.input / 4u + places[min((me + i * THREADS) / (4u * RUNS), TOKENS - 1u)] / p.spread * 4u * p.runs;
#endcall
    multiply();
}
