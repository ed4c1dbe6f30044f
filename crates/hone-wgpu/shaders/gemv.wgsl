// Up to four matrices times a few tokens, with the norm, gating and residual fused.
//
// Eight neighbouring threads take the eight rows of a tile, so they read adjoining memory and need
// the same inputs. Each thread does so in `STREAMS` tiles, and has the loads of its next `AHEAD` runs
// under way. The workgroup stages the input for `STEPS` such rounds at a time. Its `TEAMS` share
// that, and each has its own tiles. Without `LOOPS`, one round covers the row.
//
// With `LANE_EXPERTS` it also chooses the experts. If it `MIXES`, a row's choices lie side by side
// as one long input, so their results are added up, each by its share. Both take one segment.
#const SEGMENTS = 1 if LANE_EXPERTS or MIXES else 4
#const TEAM = THREADS // TEAMS
#const SLOTS = TEAM // 8
#const STAGED_RUNS = SLOTS * AHEAD * STEPS
#const HALVES = 2 * STAGED_RUNS
#const HALF_QUADS = 1 if INTEGERS and not FORMATS | rejectattr("is_quantised") | list else 4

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
var<workgroup> staged: array<vec4u, TOKENS * max(HALVES * HALF_QUADS, THREADS)>;
// For those columns: the bytes' scale, their sum, and the sum of squares before the gains.
var<workgroup> facts: array<vec4f, TOKENS * max(HALVES, THREADS / 8u)>;

// An element for each stream.
var<private> sums: array<vec4f, TOKENS>;
var<private> squares: array<f32, TOKENS>;
// Where the thread's results go, if it has any, and what is added to them.
var<private> result_at: vec4u;
var<private> writes: bool;
var<private> addends: vec4f;

fn floats_at(at: vec4u) -> vec4f { return vec4f({% for s in range(4) %}float_at(at[{{ s % STREAMS }}]), {% endfor %}); }

// Early, so that nothing waits for them at the end.
fn load_addends(output: u32) {
    if writes && p.adds != 0u { addends = floats_at(output + result_at); }
#if MIXES
    if writes && p.shared_results != NONE {
        var gate = vec4f(1.0);
        if p.shared_gates != NONE { gate = sigmoid(vec4f(float_at(p.shared_gates + group.y))); }
        addends += gate * floats_at(p.shared_results + result_at);
    }
#endif
}

fn run_count() -> u32 { return p.runs{{ " * p.used" if MIXES else "" }}; }

#if MIXES
fn choice_of(run: u32) -> u32 { return group.y * p.used + quotient(run, p.runs); }
#endif

// The run within its matrix, and how far that lies from the first expert's.
fn run_at(run: u32, matrix_len: u32) -> vec2u {
#if MIXES
    return vec2u(remainder(run, p.runs), words[p.routes + 2u * choice_of(run)] * matrix_len);
#else
    return vec2u(run, 0u);
#endif
}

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
    let own = me % TEAM / 8u;
    let count = run_count();
#if f.is_quantised
#for a in range(AHEAD)
    let first{{ a }} = run_at(min(own + {{ a }}u * SLOTS, count - 1u), matrix_len);
#for s in range(STREAMS)
    var raw{{ a }}_{{ s }} = fetch{{ T }}(tiles[{{ s }}] + first{{ a }}.y, p.runs, first{{ a }}.x, row);
#endfor
#endfor
#endif
    wait_for_inputs();
    load_addends(segment.w);
    for (var first_run = 0u; first_run < count; first_run += STAGED_RUNS) {
        stage(first_run, {{ "true" if INTEGERS and f.is_quantised else "false" }}, vec2u(segment.y, matrix_len));
        workgroupBarrier();
        for (var run = first_run + own; run < min(count, first_run + STAGED_RUNS); run += SLOTS * AHEAD) {
#for a in range(AHEAD)
            if run + {{ a }}u * SLOTS < count {
                let first_half = 2u * (run - first_run + {{ a }}u * SLOTS);
#if f.is_quantised
#for s in range(STREAMS)
                let codes{{ s }} = codes{{ T }}(raw{{ a }}_{{ s }});
                let scales{{ s }} = scales{{ T }}(raw{{ a }}_{{ s }}, row);
#endfor
#if LOOPS
                if run + {{ AHEAD + a }}u * SLOTS < count {
                    let next = run_at(run + {{ AHEAD + a }}u * SLOTS, matrix_len);
#for s in range(STREAMS)
                    raw{{ a }}_{{ s }} = fetch{{ T }}(tiles[{{ s }}] + next.y, p.runs, next.x, row);
#endfor
                }
#endif
#else
                let at = run_at(run + {{ a }}u * SLOTS, matrix_len);
#for s in range(STREAMS)
                let values{{ s }} = values{{ T }}(fetch{{ T }}(tiles[{{ s }}] + at.y, p.runs, at.x, row), row);
#endfor
#endif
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
#if not LOOPS
            break;
#endif
        }
        workgroupBarrier();
#if not LOOPS
        break;
#endif
    }
    return factors;
}
#endfor

// Leaves partial sums in workgroup memory, and returns how many each row has.
fn share_sums() -> u32 {
#if SUBGROUPS
    let slot = subgroup;
    let has_sums = lane < 8u;
#else
    let slot = me / 8u;
    let has_sums = true;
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
    if has_sums { staged[t * THREADS + 8u * slot + me % 8u] = bitcast<vec4u>(sum); }
    if has_sums && me % 8u == 0u { facts[t * THREADS / 8u + slot] = vec4f(squared); }
#endcall
    workgroupBarrier();
    return {{ "subgroup_count / TEAMS" if SUBGROUPS else "SLOTS" }};
}

fn groups_of(segment: vec4u) -> u32 {
    return ceil_div((segment.x & 0xffffffu) << u32(segment.z != NONE), 8u * STREAMS * TEAMS);
}

fn run() {
    load_codebooks();
    if p.routes != NONE { wait_for_inputs(); }
    var segment = p.segment0;
    var place = group.x;
#for next in range(1, SEGMENTS)
    if place >= groups_of(segment) {
        place -= groups_of(segment);
        segment = p.segment{{ next }};
    }
#endfor
    place = place * TEAMS + me / TEAM;
    var expert = 0u;
#if LANE_EXPERTS
    if subgroup == 0u {
        expert = choose_expert(group.y);
        if lane == 0u { reduced[0].x = expert; }
    }
    workgroupBarrier();
    expert = reduced[0].x;
#elif not MIXES
    if p.routes != NONE {
        expert = words[p.routes + 2u * group.y] - p.first_expert;
        if expert >= p.experts { return; }
    }
#endif
    let t = me % TEAM / 8u;
    let token = group.y * TOKENS + t;
    writes = t < TOKENS && token < p.tokens;
    let is_gated = segment.z != NONE;
    let rows = segment.x & 0xffffffu;
    let own_rows = 8u * vec4u({% for s in range(4) %}tile_of({{ s % STREAMS }}u, place, is_gated), {% endfor %}) + me % 8u;
    result_at = token * (rows + p.output_gap) + min(own_rows, vec4u(rows - 1u));
    var factors = vec4f(0.0);
#for f in FORMATS
    if segment.x >> 28u == {{ loop.index0 }}u { factors = multiply{{ f.name }}(segment, place, expert); }
#endfor
    let slots = share_sums();
    if !writes { return; }
    var y = vec4f(0.0);
    var squared = 0.0;
    for (var slot = me / TEAM * slots; slot < (me / TEAM + 1u) * slots; slot++) {
        y += bitcast<vec4f>(staged[t * THREADS + 8u * slot + me % 8u]);
        squared += facts[t * THREADS / 8u + slot].x;
    }
    y *= factors;
    if p.gains != NONE { y *= inverseSqrt(squared / f32(32u * p.runs) + p.epsilon); }
    let activated = activate((segment.x >> 24u) & 15u, y);
    y = select(activated, before_gate((segment.x >> 24u) & 15u, y) * activated.yyww, is_gated) + addends;
#for s in range(STREAMS)
    if own_rows[{{ s }}] < rows {{ "&& !is_gated" if s % 2 else "" }} { set_float(segment.w + result_at[{{ s }}], y[{{ s }}]); }
#endfor
}
