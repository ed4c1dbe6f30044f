// Attention for many queries, with scores, weights and sums in registers.
//
// A warp has `BANDS` bands of sixteen queries. The cache passes through workgroup memory as it is
// stored, `TILE` tokens at a time and in the order in which lanes read it, and a warp takes `STEP` of
// those at once. Quantised keys are multiplied as bytes, with queries that are rounded to bytes too.
#const MINE = 2 * BANDS
#const KEY_ROUNDS = KEY_QUADS // 4
#const VALUE_ROUNDS = PIECES // 8
#const PER_HALF = 16 // VALUE_BITS
#const KEY_SLOTS = TILE * KEY_QUADS
#const VALUE_SLOTS = TILE // 4 * PIECES * PIECE_WORDS
#const OWN_KEYS = (KEY_SLOTS + THREADS - 1) // THREADS
#const OWN_VALUES = (VALUE_SLOTS + THREADS - 1) // THREADS
#set Dots = "vec4i" if IS_QUANTISED else "vec4f"
// In quads. Either pitch spreads what is read at once over all banks.
#const KEY_PITCH = KEY_QUADS + (1 if IS_QUANTISED else 4)
// A product takes two quads of a key.
#const SLICES = KEY_QUADS // 2

// Weights are raised by the first power of two, and may reach the second, which just fits a half.
const LIFT = 7.0;
const HIGHEST = 15.0;
// A value's code is read as a subnormal half, which takes one instruction.
const UNIT = {{ "16777216.0" if IS_QUANTISED else "1.0" }};
const ZERO_CODE = {{ "7.5" if VALUE_BITS == 4 else "128.0" }};

// Stages take turns in two halves. At first, `keys` holds queries that were rounded to bytes.
var<workgroup> keys: array<vec4f, {{ [2 * TILE * KEY_PITCH, 2 * THREADS] | max }}>;
var<workgroup> values: array<vec4u, 2u * VALUE_SLOTS>;
// The keys' scales, then the logarithms and the inverses of the values'.
var<workgroup> scales: array<vec4f, 6u * TILE / 4u>;

var<private> raw_keys: array<vec4u, OWN_KEYS>;
var<private> raw_values: array<vec4u, OWN_VALUES>;
var<private> raw_scales: vec4u;
var<private> queries: array<{{ "ByteLeft" if IS_QUANTISED else "vec4u" }}, BANDS * SLICES>;
var<private> query_scales: array<f32, MINE>;
var<private> references: array<f32, MINE>;
var<private> totals: array<f32, MINE>;
var<private> sums: array<vec4f, BANDS * PIECES>;
// Of the weights as they were rounded, to take the codes' offset out of the sums.
var<private> weight_sums: array<vec4f, BANDS>;

{{ byte_fragments("keys") if IS_QUANTISED else "" }}

fn own_query(own: u32) -> u32 { return 16u * BANDS * warp() + 8u * own + lane_row(); }

fn largest_in_row(x: f32) -> f32 {
    let half = max(x, subgroupShuffleXor(x, 1u));
    return max(half, subgroupShuffleXor(half, 2u));
}

fn load_queries() {
#call each("band", BANDS)
#for h in range(2)
    let address{{ h }} = query_address(own_query(2u * band + {{ h }}u)) + 4u * KEY_FOURS * lane_place();
    var fours{{ h }}: array<vec4f, KEY_ROUNDS * KEY_FOURS>;
    var most{{ h }} = vec4u(TINY_MAGNITUDE);
#call each("i", KEY_ROUNDS * KEY_FOURS)
    fours{{ h }}[i] = four_at(address{{ h }} + 16u * KEY_FOURS * (i / KEY_FOURS) + 4u * (i % KEY_FOURS));
    most{{ h }} = max(most{{ h }}, magnitudes(fours{{ h }}[i]));
#endcall
    let scale{{ h }} = {{ "largest_in_row(bitcast<f32>(largest_of(most" ~ h ~ "))) / 127.0" if IS_QUANTISED else "1.0" }};
    query_scales[2u * band + {{ h }}u] = scale{{ h }};
    references[2u * band + {{ h }}u] = LOWEST_SCORE;
#endfor
#if IS_QUANTISED
#call each("part", KEY_ROUNDS)
#for h in range(2)
    let codes{{ h }} = vec4u({% for j in range(4) %}pack4xI8(vec4i(round(fours{{ h }}[4u * part + {{ j }}u] * (1.0 / scale{{ h }})))), {% endfor %});
    keys[64u * warp() + {{ 32 * h }}u + me % 32u] = bitcast<vec4f>(codes{{ h }});
#endfor
    workgroupBarrier();
#for j in range(2)
    queries[band * SLICES + 2u * part + {{ j }}u] = byte_left(64u * warp() + {{ 2 * j }}u, 4u);
#endfor
    workgroupBarrier();
#endcall
#else
#call each("i", SLICES)
    let packed = stacked({% for h in range(2) %}pairs_of(fours{{ h }}[i]), {% endfor %});
    // Without this the driver keeps the floats, and packs them again for each product.
    queries[band * SLICES + i] = subgroupShuffle(packed, lane);
#endcall
#endif
#endcall
}

// A slot's source is a sum over its bits, so `fetch` adds a constant to what a thread computes once.
fn key_source(slot: u32) -> u32 { return 64u * (slot / TILE) + slot % TILE; }

// Gives the lane in place `t` tokens `4t` to `4t + 3`, as a quad of values has them.
fn key_row(token: u32) -> u32 { return token / 16u * 16u + token / 2u % 2u * 8u + token % 16u / 4u * 2u + token % 2u; }

fn value_four(slot: u32) -> u32 { return slot / (32u * VALUE_ROUNDS * PIECE_WORDS) * 4u + slot % 4u; }

fn value_source(slot: u32) -> u32 {
    let word = slot / (32u * VALUE_ROUNDS) % PIECE_WORDS;
    return (value_four(slot) * PIECE_WORDS + word) * PIECES + slot / 32u % VALUE_ROUNDS * 8u + slot % 32u / 4u;
}

fn fetch(tile: u32, page: u32) {
#call each("i", OWN_KEYS)
    raw_keys[i] = cached(page, key_quad(tile, 0u) + key_source(me % KEY_SLOTS) + key_source(i * THREADS));
#endcall
#call each("i", OWN_VALUES)
    raw_values[i] = cached(page, value_quad(tile, 0u, 0u) + value_source(me % VALUE_SLOTS) + value_source(i * THREADS));
#endcall
#if IS_QUANTISED
    if me < TILE / 2u { raw_scales = cached(page, KEY_SCALES + me / (TILE / 4u) * 16u + tile % 64u / 4u + me % (TILE / 4u)); }
#endif
}

fn put(tile: u32, stage: u32) {
#call each("i", OWN_KEYS)
    if me < KEY_SLOTS { keys[(stage * TILE + key_row(me % TILE)) * KEY_PITCH + i * THREADS / TILE + me / TILE] = bitcast<vec4f>(raw_keys[i]); }
#endcall
#call each("i", OWN_VALUES)
#if IS_QUANTISED
    let quad = raw_values[i];
#else
    let quad = select(vec4u(0u), raw_values[i], are_written(tile + 4u * value_four(i * THREADS + me)));
#endif
    // A word's halves must be the same elements of two tokens.
    let low = (quad.xz & vec2u(0xffffu)) | (quad.yw << vec2u(16u));
    let high = (quad.xz >> vec2u(16u)) | (quad.yw & vec2u(0xffff0000u));
    if me < VALUE_SLOTS { values[stage * VALUE_SLOTS + i * THREADS + me] = vec4u(low, high); }
#endcall
#if IS_QUANTISED
    if me < TILE / 2u {
        let written = are_written(tile + 4u * me % TILE);
        let own = max(bitcast<vec4f>(select(vec4u(0u), raw_scales, written)), vec4f(1e-20));
        let at = 3u * TILE / 4u * stage + me;
        scales[at] = select(own, log2(own), me >= TILE / 4u);
        if me >= TILE / 4u { scales[at + TILE / 4u] = 1.0 / own; }
    }
#endif
}

fn scales_of(stage: u32, plane: u32, sixteen: u32) -> vec4f {
    return scales[(3u * stage + plane) * TILE / 4u + 4u * sixteen + lane_place()];
}

fn value_pairs(both: vec2u, place: u32) -> vec2u {
#if VALUE_BITS == 4
    return (both >> vec2u(place / 2u * 8u)) & vec2u(0x000f000fu << (place % 2u * 4u));
#elif VALUE_BITS == 8
    return ((both >> vec2u(8u * place)) & vec2u(0x00ff00ffu)) ^ vec2u(0x00800080u);
#else
    return both;
#endif
}

// For each sixteen tokens and each of the lane's queries. A value's scale is part of its score, so
// that their product always fits a half.
var<private> scores: array<vec4f, STEP / 16u * MINE>;

fn score(stage: u32, first: u32) {
    var dots = array<{{ "ByteSums" if IS_QUANTISED else "vec4f" }}, STEP / 8u * BANDS>();
#call each("round", KEY_ROUNDS)
#call each("eight", STEP // 8)
    let corner = (stage * TILE + 16u * first + 8u * eight) * KEY_PITCH + 4u * round;
#call each("part", 2)
#if IS_QUANTISED
    let right = byte_right(corner + 2u * part, KEY_PITCH);
#else
    let quad = bitcast<vec4u>(keys[corner + lane_row() * KEY_PITCH + lane_place()]);
    let right = select(quad.xy, quad.zw, part == 1u);
#endif
#call each("band", BANDS)
    let left = queries[band * SLICES + 2u * round + part];
    dots[eight * BANDS + band] = {{ "mma_bytes" if IS_QUANTISED else "mma" }}(left, right, dots[eight * BANDS + band]);
#endcall
#endcall
#endcall
#endcall
#call each("sixteen", STEP // 16)
#call each("own", MINE)
    let a = {{ "byte_sums" if IS_QUANTISED else "" }}(dots[2u * sixteen * BANDS + own / 2u]);
    let b = {{ "byte_sums" if IS_QUANTISED else "" }}(dots[(2u * sixteen + 1u) * BANDS + own / 2u]);
    let x = vec4f(select({{ Dots }}(a.xy, b.xy), {{ Dots }}(a.zw, b.zw), own % 2u == 1u));
#if IS_QUANTISED
    scores[sixteen * MINE + own] = fma(x * scales_of(stage, 0u, first + sixteen), vec4f(query_scales[own]), scales_of(stage, 1u, first + sixteen));
#else
    scores[sixteen * MINE + own] = x;
#endif
#endcall
#endcall
}

// Also adds any bias.
fn mask(token: u32) {
#call each("own", MINE)
    let position = vec4u(position_of(own_query(own)));
#call each("sixteen", STEP // 16)
    let seen = sees(position, token + 16u * sixteen + 4u * lane_place() + vec4u(0u, 1u, 2u, 3u));
#if BIASED
    scores[sixteen * MINE + own] += distance_biases(own_query(own), token + 16u * sixteen + 4u * lane_place());
#endif
    scores[sixteen * MINE + own] = select(vec4f(2.0 * LOWEST_SCORE), scores[sixteen * MINE + own], seen);
#endcall
#endcall
}

// Only when a weight would not fit, which is seldom.
fn raise_references() {
    var highest: array<f32, MINE>;
    var exceeds = false;
#call each("own", MINE)
    var most = scores[own];
#call each("sixteen", STEP // 16 - 1)
    most = max(most, scores[(sixteen + 1u) * MINE + own]);
#endcall
    highest[own] = max(max(most.x, most.y), max(most.z, most.w));
    exceeds |= highest[own] > references[own] + HIGHEST;
#endcall
    // Around a plain branch, the driver would keep two copies of all sums.
    while subgroupAny(exceeds) {
        exceeds = false;
        var kept: array<f32, MINE>;
#call each("own", MINE)
        let raised = max(references[own], largest_in_row(highest[own]) - LIFT);
        kept[own] = exp2(references[own] - raised);
        references[own] = raised;
        totals[own] *= kept[own];
        exceeds |= highest[own] > raised + HIGHEST;
#endcall
#call each("band", BANDS)
        let both = vec2f(kept[2u * band], kept[2u * band + 1u]).xxyy;
        weight_sums[band] *= both;
#call each("i", PIECES)
        sums[band * PIECES + i] *= both;
#endcall
#endcall
    }
}

fn mix_values(stage: u32, first: u32) {
#call each("sixteen", STEP // 16)
    var lefts: array<vec4u, BANDS>;
    let inverses = {{ "scales_of(stage, 2u, first + sixteen)" if IS_QUANTISED else "vec4f(1.0)" }};
#call each("band", BANDS)
#for h in range(2)
    let weights{{ h }} = exp2(scores[sixteen * MINE + 2u * band + {{ h }}u] - references[2u * band + {{ h }}u]);
#for i in range(4)
    totals[2u * band + {{ h }}u] = fma(weights{{ h }}[{{ i }}], inverses[{{ i }}], totals[2u * band + {{ h }}u]);
#endfor
#endfor
    lefts[band] = stacked(pairs_of(weights0), pairs_of(weights1));
#if IS_QUANTISED
    weight_sums[band] = mma(lefts[band], vec2u(0x00010001u), weight_sums[band]);
#endif
#endcall
#call each("round", PIECE_WORDS * VALUE_ROUNDS)
    let quad = values[stage * VALUE_SLOTS + ((first + sixteen) * PIECE_WORDS * VALUE_ROUNDS + round) * 32u + me % 32u];
#call each("element", 2 * PER_HALF)
    let right = value_pairs(select(quad.xy, quad.zw, element >= PER_HALF), element % PER_HALF);
#call each("band", BANDS)
    let at = band * PIECES + round % VALUE_ROUNDS * 8u + round / VALUE_ROUNDS * 2u * PER_HALF + element;
    sums[at] = mma(lefts[band], right, sums[at]);
#endcall
#endcall
#endcall
#endcall
}

// The high nibbles were read where they lie.
const NIBBLE_FACTORS = {{ "vec4f(1.0, 0.0625, 1.0, 0.0625)" if VALUE_BITS == 4 else "vec4f(1.0)" }};

fn write_sums() {
#call each("own", MINE)
    var total = totals[own];
    total += subgroupShuffleXor(total, 1u);
    total += subgroupShuffleXor(total, 2u);
    if is_real(own_query(own)) {
        let output = partial_address(own_query(own));
        let offset = ZERO_CODE * weight_sums[own / 2u][own % 2u * 2u];
#call each("four", PIECES // 4)
#for column in range(2)
        set_four(
            output + four / 2u * 64u + 16u * lane_place() + {{ 8 * column }}u + four % 2u * 4u,
            UNIT * (NIBBLE_FACTORS * vec4f({% for i in range(4) %}sums[own / 2u * PIECES + 4u * four + {{ i }}u][own % 2u * 2u + {{ column }}u], {% endfor %}) - offset),
        );
#endfor
#endcall
        if lane_place() == 0u { set_four(output + SIZE, vec4f(references[own], total, 0.0, 0.0)); }
    }
#endcall
}

fn run() {
    if !find_share() { return; }
    load_queries();
    let positions = vec2u(position_of(0u), position_of(QUERIES - 1u)).xxyy;
    fetch(share.start, page_of(share.start));
    put(share.start, 0u);
    var page = page_of(share.start + TILE);
    var stage = 0u;
    for (var tile = share.start; tile < share.stop; tile += TILE) {
        fetch(tile + TILE, page);
        page = page_of(tile + 2u * TILE);
        workgroupBarrier();
        let sees_all = all(sees(positions, tile + vec2u(0u, TILE - 1u).xyxy));
#call each("step", TILE // STEP)
        score(stage, step * STEP / 16u);
        if !sees_all || is_biased(positions.x, tile + TILE) { mask(tile + step * STEP); }
        raise_references();
        mix_values(stage, step * STEP / 16u);
#endcall
        stage ^= 1u;
        put(tile + TILE, stage);
    }
    write_sums();
}
