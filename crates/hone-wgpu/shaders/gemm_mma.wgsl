// One matrix times many tokens, with the weights unpacked straight into the left side's registers.
//
// A warp takes `STREAMS` tiles, which with a gate are in turn the matrix's and the gate's. In a
// round of four runs each lane has one run, and gives a word of its codes to each of eight products.
// The tokens pass through workgroup memory, in stages of `QUADS` quads for each of a row's lanes.
#const LEFTS = STREAMS // 2
#const WARP_ROWS = 8 * LEFTS * (1 if GATED else 2)
#const ROWS = WARPS * WARP_ROWS
#const EIGHTS = TOKENS // 8
// The padding puts neighbouring planes in different banks.
#const PLANE = 4 * TOKENS + 4
#const OWN_QUADS = (4 * QUADS * TOKENS + THREADS - 1) // THREADS
// An expert's batch is seldom full, so tokens are left out in groups of this many eights.
#const GROUP = 4 if ROUTED else EIGHTS
#set is_quantised = FORMATS[0].is_quantised

// Stages take turns in two halves.
var<workgroup> inputs: array<vec4u, 2u * QUADS * PLANE>;

var<private> own_tiles: array<u32, STREAMS>;
var<private> own_inputs: array<u32, OWN_QUADS>;
var<private> raw_inputs: array<vec4u, OWN_QUADS>;
var<private> next_weights: array<Raw{{ T }}, STREAMS>;
var<private> weights: array<Raw{{ T }}, STREAMS>;
var<private> weight_scales: array<vec4<f16>, STREAMS>;
var<private> sums: array<vec4f, LEFTS * EIGHTS>;

fn fetch_weights(round: u32) {
#call each("s", STREAMS)
    next_weights[s] = fetch{{ T }}(own_tiles[s], p.runs, min(4u * round + lane_place(), p.runs - 1u), lane_row());
#endcall
}

fn token_of_quad(i: u32) -> u32 { return (me + i * THREADS) / (4u * QUADS) % TOKENS; }

fn fetch_inputs(first_quad: u32) {
#call each("i", OWN_QUADS)
    raw_inputs[i] = quads[own_inputs[i] + first_quad];
#endcall
}

fn put_inputs(stage: u32) {
#call each("i", OWN_QUADS)
    inputs[(stage % 2u * QUADS + me / 4u % QUADS) * PLANE + 4u * token_of_quad(i) + me % 4u] = raw_inputs[i];
#endcall
}

// Four columns of a run, in the order 0, 2, 1, 3.
fn weight_pairs(stream: u32, word: u32) -> vec2u {
#if is_quantised
    let codes = codes{{ T }}(weights[stream])[word];
    let both = select(weight_scales[stream].xz, weight_scales[stream].yw, word >= 4u);
    return words_of(fma(byte_pair(codes), both.xx, both.yy), fma(byte_pair(codes >> 8u), both.xx, both.yy));
#else
    return pairs_of(values{{ T }}(weights[stream], lane_row())[word].xzyw);
#endif
}

fn multiply(stage: u32) {
#call each("quad", QUADS)
    var lefts: array<vec4u, 2u * LEFTS>;
#call each("l", 2 * LEFTS)
    let word = 2u * (stage * QUADS + quad) + l / LEFTS;
    lefts[l] = stacked(weight_pairs(l % LEFTS * 2u, word), weight_pairs(l % LEFTS * 2u + 1u, word));
#endcall
#call each("part", EIGHTS // GROUP)
    if part == 0u || 8u * GROUP * part < token_count {
#call each("e", GROUP)
        let eight = part * GROUP + e;
        let right = inputs[(stage % 2u * QUADS + quad) * PLANE + 32u * eight + me % 32u];
#call each("l", 2 * LEFTS)
        let at = eight * LEFTS + l % LEFTS;
        sums[at] = mma(lefts[l], select(right.xy, right.zw, l >= LEFTS), sums[at]);
#endcall
#endcall
    }
#endcall
#endcall
}

// The token and the row of an element of the sums.
fn token_of(at: u32, element: u32) -> u32 { return at / LEFTS * 8u + 2u * lane_place() + element % 2u; }

fn row_of(at: u32, element: u32) -> u32 {
    return first_row + warp() * WARP_ROWS + at % LEFTS * (WARP_ROWS / LEFTS) + element / 2u * 8u + lane_row();
}

fn output_address(at: u32, element: u32) -> u32 {
    return p.output + places[token_of(at, element)] * p.output_width + min(row_of(at, element), p.rows - 1u);
}

fn write_sums() {
    let factors = vec2f(factor_of(p.matrix + expert_offset), factor_of(p.{{ "gate" if GATED else "matrix" }} + expert_offset));
#call each("at", LEFTS * EIGHTS)
    sums[at] *= factors.xxyy * vec2f(scales[token_of(at, 0u)], scales[token_of(at, 1u)]).xyxy;
#if GATED
    sums[at] = before_gate({{ ACTIVATION }}u, sums[at]) * activate({{ ACTIVATION }}u, sums[at].zwzw);
#endif
#endcall
#if not GATED and not ROUTED
    // All loads come before the stores, which they could not pass.
    if p.adds != 0u {
#call each("at", LEFTS * EIGHTS)
        sums[at] += vec4f({% for i in range(4) %}float_at(output_address(at, {{ i }}u)), {% endfor %});
#endcall
    }
#endif
#call each("at", LEFTS * EIGHTS)
#for i in range(2 if GATED else 4)
    let address{{ i }} = output_address(at, {{ i }}u);
    if token_of(at, {{ i }}u) < token_count && row_of(at, {{ i }}u) < p.rows { set_float(address{{ i }}, sums[at][{{ i }}]); }
#endfor
#endcall
}

fn run() {
    if !find_batch() { return; }
    let rounds = ceil_div(p.runs, 4u);
#call each("s", STREAMS)
#if GATED
    own_tiles[s] = tile_address(select(p.matrix, p.gate, s % 2u == 1u), warp() * WARP_ROWS + s / 2u * 8u);
#else
    own_tiles[s] = tile_address(p.matrix, warp() * WARP_ROWS + 8u * s);
#endif
#endcall
#call each("i", OWN_QUADS)
    own_inputs[i] = p.input / 4u + places[token_of_quad(i)] / p.spread * 16u * rounds + me % (4u * QUADS);
#endcall
    fetch_weights(0u);
    fetch_inputs(0u);
    put_inputs(0u);
    for (var round = 0u; round < rounds; round++) {
#call each("s", STREAMS)
        weights[s] = next_weights[s];
#if is_quantised
        weight_scales[s] = vec4<f16>(scales{{ T }}(weights[s], lane_row()));
#endif
#endcall
        fetch_weights(round + 1u);
#call each("stage", 4 // QUADS)
        fetch_inputs(min(16u * round + 4u * QUADS * (stage + 1u), 16u * rounds - 4u * QUADS));
        workgroupBarrier();
        multiply(stage);
        put_inputs(stage + 1u);
#endcall
    }
    write_sums();
}
