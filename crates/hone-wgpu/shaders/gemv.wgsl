// Up to four matrices times a few tokens, with the norm, gating and residual fused.
//
// Eight neighbouring threads take the eight rows of a tile, so they read adjoining memory and need
// the same inputs. Each thread does so in `STREAMS` tiles, for `AHEAD` runs at a time: it starts
// their loads, and meanwhile the workgroup stages those columns of the input.
//
// With `LANE_EXPERTS` it also chooses the experts. If it `MIXES`, a row's choices lie side by side
// as one long input, so their results are added up, each by its share. Both take one segment.
#const SEGMENTS = 1 if LANE_EXPERTS or MIXES else 4
#const SLOTS = THREADS // 8
#const HALVES = 2 * SLOTS * AHEAD

struct Parameters {
    first: u32,
    tokens: u32,
    runs: u32,
    input: u32,
    gains: u32,
    epsilon: f32,
    adds: u32,
    // The part of each output row that other dispatches write.
    output_gap: u32,
    // If there are routes, a token is one choice of an expert, and `spread` share an input.
    // A route is two words: the expert, and its share.
    routes: u32,
    spread: u32,
    first_expert: u32,
    experts: u32,
    // Rows with the activation and the format above them; the matrix; its gate; the output.
#for i in range(SEGMENTS)
    segment{{ i }}: vec4u,
#endfor
#if LANE_EXPERTS
    products: u32,
    bias: u32,
    is_sigmoid: u32,
    total: f32,
#elif MIXES
    used: u32,
    shared_results: u32,
    shared_gates: u32,
#endif
}

// Sixteen columns are four quads of floats or one of bytes. At the end, the threads' sums.
var<workgroup> staged: array<vec4u, TOKENS * THREADS * AHEAD>;
// For those columns: the bytes' scale, their sum, and the sum of squares before the gains.
var<workgroup> facts: array<vec4f, TOKENS * HALVES>;

// An element for each stream.
var<private> sums: array<vec4f, TOKENS>;
var<private> squares: array<f32, TOKENS>;

fn run_count() -> u32 { return p.runs{{ " * p.used" if MIXES else "" }}; }

#if MIXES
fn choice_of(run: u32) -> u32 { return group.y * p.used + quotient(run, p.runs); }
#endif

// `matrices` is the address of the first expert's, and the distance to the next.
fn stage(first_run: u32, as_bytes: bool, matrices: vec2u) {
    for (var item = me; item < TOKENS * HALVES; item += THREADS) {
        let token = quotient(min(group.y * TOKENS + item / HALVES, p.tokens - 1u), p.spread);
        let column = 32u * first_run + item % HALVES * 16u;
        var x = array<vec4f, 4>();
        var squared = vec4f(0.0);
        if column < 32u * run_count() {
            var gains = array(vec4f(1.0), vec4f(1.0), vec4f(1.0), vec4f(1.0));
#if MIXES
            let choice = p.routes + 2u * choice_of(column / 32u);
            let share = vec4f(float_at(choice + 1u) * factor_of(matrices.x + words[choice] * matrices.y));
            gains = array(share, share, share, share);
#else
            if p.gains != NONE { gains = array({% for i in range(4) %}four_at(p.gains + column + {{ 4 * i }}u), {% endfor %}); }
#endif
#for i in range(4)
            x[{{ i }}] = four_at(p.input + token * 32u * run_count() + column + {{ 4 * i }}u);
#endfor
#for i in range(4)
            squared += x[{{ i }}] * x[{{ i }}];
            x[{{ i }}] *= gains[{{ i }}];
#endfor
        }
        if as_bytes {
            let most = max(max(magnitudes(x[0]), magnitudes(x[1])), max(magnitudes(x[2]), magnitudes(x[3])));
            let scale = bitcast<f32>(max(largest_of(most), TINY_MAGNITUDE)) / 127.0;
            let inverse = 1.0 / scale;
            var bytes: vec4u;
#for i in range(4)
            x[{{ i }}] = round(x[{{ i }}] * inverse);
            bytes[{{ i }}] = pack4xI8(vec4i(x[{{ i }}]));
#endfor
            staged[item] = bytes;
            facts[item] = vec4f(scale, scale * sum_of(x[0] + x[1] + x[2] + x[3]), sum_of(squared), 0.0);
        } else {
#for i in range(4)
            staged[{{ i }}u * TOKENS * HALVES + item] = bitcast<vec4u>(x[{{ i }}]);
#endfor
            facts[item] = vec4f(1.0, sum_of(x[0] + x[1] + x[2] + x[3]), sum_of(squared), 0.0);
        }
    }
}

fn staged_four(i: u32, item: u32) -> vec4f { return bitcast<vec4f>(staged[i * TOKENS * HALVES + item]); }

// A gated segment's streams are in turn the matrix's and the gate's.
fn tile_of(stream: u32, place: u32, is_gated: bool) -> u32 {
    return select(place * STREAMS + stream, place * (STREAMS / 2u) + stream / 2u, is_gated);
}

#for f in FORMATS
#set T = f.name
// Returns the streams' factors.
fn multiply{{ T }}(segment: vec4u, place: u32, expert: u32) -> vec4f {
    let row = me % 8u;
    let tile_count = ceil_div(segment.x & 0xffffffu, 8u);
    let tile_len = tile_len{{ T }}(p.runs);
    let matrix_len = HEADER + tile_count * tile_len;
    var tiles: array<u32, STREAMS>;
    var factors = vec4f(1.0);
#for s in range(STREAMS)
    {
        let matrix = select(segment.y, segment.z, {{ "segment.z != NONE" if s % 2 else "false" }}) + expert * matrix_len;
        tiles[{{ s }}] = matrix + HEADER + min(tile_of({{ s }}u, place, segment.z != NONE), tile_count - 1u) * tile_len;
#if not MIXES
        factors[{{ s }}] = factor_of(matrix);
#endif
    }
#endfor
    for (var first_run = 0u; first_run < run_count(); first_run += SLOTS * AHEAD) {
#for a in range(AHEAD)
        let place{{ a }} = min(first_run + {{ a }}u * SLOTS + me / 8u, run_count() - 1u);
        let run{{ a }} = {{ "remainder(place%d, p.runs)" | format(a) if MIXES else "place%d" | format(a) }};
        let offset{{ a }} = {{ "words[p.routes + 2u * choice_of(place%d)] * matrix_len" | format(a) if MIXES else "0u" }};
#endfor
#if f.is_quantised
#for a in range(AHEAD)
#for s in range(STREAMS)
        let raw{{ a }}_{{ s }} = fetch{{ T }}(tiles[{{ s }}] + offset{{ a }}, p.runs, run{{ a }}, row);
#endfor
#endfor
#endif
        stage(first_run, {{ "true" if INTEGERS and f.is_quantised else "false" }}, vec2u(segment.y, matrix_len));
        workgroupBarrier();
#for a in range(AHEAD)
        if first_run + {{ a }}u * SLOTS + me / 8u < run_count() {
            let first_half = 2u * ({{ a }}u * SLOTS + me / 8u);
#for s in range(STREAMS)
#if f.is_quantised
            let codes{{ s }} = codes{{ T }}(raw{{ a }}_{{ s }});
            let scales{{ s }} = scales{{ T }}(raw{{ a }}_{{ s }}, row);
#else
            let values{{ s }} = values{{ T }}(fetch{{ T }}(tiles[{{ s }}] + offset{{ a }}, p.runs, run{{ a }}, row), row);
#endif
#endfor
#call each("t", TOKENS)
#for h in range(2)
            {
                let item = t * HALVES + first_half + {{ h }}u;
                let fact = facts[item];
                squares[t] += fact.z;
#if INTEGERS and f.is_quantised
                let x = staged[item];
#else
#for i in range(4)
                let x{{ i }} = staged_four({{ i }}u, item);
#endfor
#endif
#for s in range(STREAMS)
#if not f.is_quantised
                sums[t][{{ s }}] += sum_of({% for i in range(4) %}{{ " + " if i else "" }}values{{ s }}[{{ 4 * h + i }}] * x{{ i }}{% endfor %});
#elif INTEGERS
                let dot{{ s }} = {% for i in range(4) %}{{ " + " if i else "" }}dot4I8Packed(codes{{ s }}[{{ 4 * h + i }}], x[{{ i }}]){% endfor %};
                sums[t][{{ s }}] += scales{{ s }}[{{ h }}] * fact.x * f32(dot{{ s }}) + scales{{ s }}[{{ 2 + h }}] * fact.y;
#else
                let dot{{ s }} = sum_of({% for i in range(4) %}{{ " + " if i else "" }}biased_bytes(codes{{ s }}[{{ 4 * h + i }}]) * x{{ i }}{% endfor %});
                sums[t][{{ s }}] += scales{{ s }}[{{ h }}] * (dot{{ s }} - BYTE_BIAS * fact.y) + scales{{ s }}[{{ 2 + h }}] * fact.y;
#endif
#endfor
            }
#endfor
#endcall
        }
#endfor
        workgroupBarrier();
    }
    return factors;
}
#endfor

// Leaves partial sums in workgroup memory, and returns how many each row has.
fn share_sums() -> u32 {
#if SUBGROUPS
    let slot = subgroup;
    let writes = lane < 8u;
#else
    let slot = me / 8u;
    let writes = true;
#endif
#call each("t", TOKENS)
    var sum = sums[t];
    var squared = squares[t];
#if SUBGROUPS
    for (var bit = 8u; bit < lanes; bit *= 2u) {
        sum += subgroupShuffleXor(sum, bit);
        squared += subgroupShuffleXor(squared, bit);
    }
#endif
    if writes { staged[t * THREADS + 8u * slot + me % 8u] = bitcast<vec4u>(sum); }
    if writes && me % 8u == 0u { facts[t * SLOTS + slot] = vec4f(squared); }
#endcall
    workgroupBarrier();
    return {{ "subgroup_count" if SUBGROUPS else "SLOTS" }};
}

fn groups_of(segment: vec4u) -> u32 {
    return ceil_div((segment.x & 0xffffffu) << u32(segment.z != NONE), 8u * STREAMS);
}

fn floats_at(at: vec4u) -> vec4f { return vec4f({% for s in range(4) %}float_at(at[{{ s % STREAMS }}]), {% endfor %}); }

fn run() {
    var segment = p.segment0;
    var place = group.x;
#for next in range(1, SEGMENTS)
    if place >= groups_of(segment) {
        place -= groups_of(segment);
        segment = p.segment{{ next }};
    }
#endfor
    var expert = 0u;
#if LANE_EXPERTS
    expert = choose_expert(group.y);
#elif not MIXES
    if p.routes != NONE {
        expert = words[p.routes + 2u * group.y] - p.first_expert;
        if expert >= p.experts { return; }
    }
#endif
    let t = me / 8u;
    let token = group.y * TOKENS + t;
    let writes = t < TOKENS && token < p.tokens;
    let is_gated = segment.z != NONE;
    let rows = segment.x & 0xffffffu;
    let own_rows = 8u * vec4u({% for s in range(4) %}tile_of({{ s % STREAMS }}u, place, is_gated), {% endfor %}) + me % 8u;
    let at = token * (rows + p.output_gap) + min(own_rows, vec4u(rows - 1u));
    // These are loaded now, so that nothing waits for them at the end.
    var before = vec4f(0.0);
    if writes && p.adds != 0u { before = floats_at(segment.w + at); }
#if MIXES
    var of_shared = vec4f(0.0);
    var shared_gate = 0.0;
    if writes && p.shared_results != NONE { of_shared = floats_at(p.shared_results + at); }
    if writes && p.shared_gates != NONE { shared_gate = float_at(p.shared_gates + token); }
#endif
    load_codebooks();
    var factors = vec4f(0.0);
#for f in FORMATS
    if segment.x >> 28u == {{ loop.index0 }}u { factors = multiply{{ f.name }}(segment, place, expert); }
#endfor
    let slots = share_sums();
    if !writes { return; }
    var y = vec4f(0.0);
    var squared = 0.0;
    for (var slot = 0u; slot < slots; slot++) {
        y += bitcast<vec4f>(staged[t * THREADS + 8u * slot + me % 8u]);
        squared += facts[t * SLOTS + slot].x;
    }
    y *= factors;
    if p.gains != NONE { y *= inverseSqrt(squared / f32(32u * p.runs) + p.epsilon); }
    let activated = activate((segment.x >> 24u) & 15u, y);
    y = select(activated, y * activated.yyww, is_gated) + before;
#if MIXES
    y += of_shared * select(vec4f(1.0), sigmoid(vec4f(shared_gate)), p.shared_gates != NONE);
#endif
#for s in range(STREAMS)
    if own_rows[{{ s }}] < rows {{ "&& !is_gated" if s % 2 else "" }} { set_float(segment.w + at[{{ s }}], y[{{ s }}]); }
#endfor
}
