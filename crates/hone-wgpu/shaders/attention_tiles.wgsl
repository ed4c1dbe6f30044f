// Attention for many queries, on cooperative matrices.
//
// A matrix's rows cannot be scaled where they are. So weights are relative to a score that is only
// raised when a new one far exceeds it, and then the sums take a trip through workgroup memory.

// A worker has a band of sixteen queries, and one part of their scores and of their sums.
#const BANDS = QUERIES // 16
#const PARTS = WORKERS // BANDS
#const SIDE = 16 // MATRIX
#const OWN_TOKENS = [TILE // PARTS, 16] | max
#const TRIPS = SIZE // PARTS // 16
#const SHARERS = THREADS // QUERIES
#const HEAD_PITCH = SIZE // 8 + 1
#const SCORE_PITCH = [TILE, 16 * PARTS] | max // 4 + 1
#const WEIGHT_PITCH = TILE // 8 + 1
#const OWN_KEYS = (TILE * KEY_QUADS + THREADS - 1) // THREADS
#const OWN_PIECES = (TILE // 4 * PIECES + THREADS - 1) // THREADS

// Weights are raised by the first and may exceed that by the second, which just fits a half.
const LIFT = 7.0;
const SLACK = 8.0;

// In turn some queries, the tile's keys, and its values.
{{ half_tile("heads", TILE * HEAD_PITCH) }}
{{ float_tile("scores", QUERIES * SCORE_PITCH) }}
{{ half_tile("weights", QUERIES * WEIGHT_PITCH) }}
#if SHARED_QUERIES
{{ half_tile("queries", QUERIES * HEAD_PITCH) }}
#endif
var<workgroup> is_exceeded: u32;

var<private> raw_keys: array<vec4u, OWN_KEYS>;
var<private> key_scales: vec4u;
var<private> raw_pieces: array<Piece, OWN_PIECES>;
var<private> piece_scales: array<vec4f, OWN_PIECES>;

fn fetch_keys(tile: u32, page: u32) {
#if IS_QUANTISED
    key_scales = cached(page, KEY_SCALES + (tile + me % TILE) % 64u / 4u);
#endif
#call each("i", OWN_KEYS)
    raw_keys[i] = cached(page, key_quad(tile + me % TILE, min((me + i * THREADS) / TILE, KEY_QUADS - 1u)));
#endcall
}

fn unpack_keys() {
    let scale = component(bitcast<vec4f>(key_scales), me % 4u);
#call each("i", OWN_KEYS)
    let quad = (me + i * THREADS) / TILE;
    if quad < KEY_QUADS {
#if IS_QUANTISED
#for j in range(2)
        put_heads(me % TILE * HEAD_PITCH + 2u * quad + {{ j }}u, vec4u({% for word in [2 * j, 2 * j + 1] %}scaled_bytes(raw_keys[i][{{ word }}], scale, 0.0), {% endfor %}));
#endfor
#else
        put_heads(me % TILE * HEAD_PITCH + quad, raw_keys[i]);
#endif
    }
#endcall
}

fn fetch_values(tile: u32, page: u32) {
#call each("i", OWN_PIECES)
    let first = (me + i * THREADS) / PIECES * 4u % TILE;
    raw_pieces[i] = fetch_piece(page, tile + first, me % PIECES);
    piece_scales[i] = {{ "bitcast<vec4f>(cached(page, VALUE_SCALES + (tile + first) % 64u / 4u))" if IS_QUANTISED else "vec4f(1.0)" }};
#endcall
}

fn unpack_values(tile: u32) {
#call each("i", OWN_PIECES)
    let first = (me + i * THREADS) / PIECES * 4u;
    if first < TILE {
        let written = are_written(tile + first);
        let scales = bitcast<vec4f>(select(vec4u(0u), bitcast<vec4u>(piece_scales[i]), written));
#for t in range(4)
        let value{{ t }} = piece_elements{{ t }}(raw_pieces[i], written[{{ t }}]);
        put_heads((first + {{ t }}u) * HEAD_PITCH + me % PIECES, to_halves(value{{ t }}[0] * scales[{{ t }}], value{{ t }}[1] * scales[{{ t }}]));
#endfor
    }
#endcall
}

fn seen_scores(tile: u32, position: u32, four: u32) -> vec4f {
    let seen = sees(vec4u(position), tile + 4u * four + vec4u(0u, 1u, 2u, 3u));
    let own = get_scores(me / SHARERS * SCORE_PITCH + four){{ " + distance_biases(me / SHARERS, tile + 4u * four)" if BIASED else "" }};
    return select(vec4f(2.0 * LOWEST_SCORE), own, seen);
}

// Turns this thread's scores into weights, and returns their sum.
fn weigh(tile: u32, position: u32, reference: f32) -> f32 {
    var sum = vec4f(0.0);
    var most = vec4f(0.0);
    let sees_all = all(sees(vec4u(position), tile + vec4u(0u, 0u, 0u, TILE - 1u)));
#call each("i", (TILE // 8 + SHARERS - 1) // SHARERS)
    let eight = me % SHARERS + i * SHARERS;
    if eight < TILE / 8u {
        var a = get_scores(me / SHARERS * SCORE_PITCH + 2u * eight);
        var b = get_scores(me / SHARERS * SCORE_PITCH + 2u * eight + 1u);
        if !sees_all || is_biased(position, tile + TILE) {
            a = seen_scores(tile, position, 2u * eight);
            b = seen_scores(tile, position, 2u * eight + 1u);
        }
        a -= reference;
        b -= reference;
        most = max(most, max(a, b));
        a = exp2(min(a, vec4f(SLACK)) + LIFT);
        b = exp2(min(b, vec4f(SLACK)) + LIFT);
        put_weights(me / SHARERS * WEIGHT_PITCH + eight, to_halves(a, b));
        sum += a + b;
    }
#endcall
    if any(most > vec4f(SLACK)) { is_exceeded = 1u; }
    return sum_of(sum);
}

// Stores or loads sixteen columns of each worker's sums, among the scores.
#macro trip(statement)
    if subgroup < WORKERS {
#call each("i", SIDE)
#call each("j", SIDE)
        let at = (trip * SIDE + j) * SIDE + i;
        {{ statement }}({{ "sums[at], " if statement == "coopStoreT" else "" }}{{ corner("scores", 4, "SCORE_PITCH", "band + i * MATRIX", "16u * part + j * MATRIX") }});
#endcall
#endcall
    }
#endmacro

fn run() {
    if !find_share() { return; }
    let band = subgroup % BANDS * 16u;
    let part = subgroup / BANDS;
    let query = me / SHARERS;
    let position = position_of(query);
    if me == 0u { is_exceeded = 0u; }

#if SHARED_QUERIES
    for (var at = me; at < QUERIES * SIZE / 8u; at += THREADS) {
        let row = at / (SIZE / 8u);
        let source = query_address(row) + 8u * at % SIZE;
        put_queries(row * HEAD_PITCH + at % (SIZE / 8u), to_halves(four_at(source), four_at(source + 4u)));
    }
#else
    var queries: array<Left, SIDE * SIZE / MATRIX>;
    for (var first = 0u; first < QUERIES; first += TILE) {
        for (var at = me; at < TILE * SIZE / 8u; at += THREADS) {
            let row = at / (SIZE / 8u);
            let source = query_address(first + row) + 8u * at % SIZE;
            put_heads(row * HEAD_PITCH + at % (SIZE / 8u), to_halves(four_at(source), four_at(source + 4u)));
        }
        workgroupBarrier();
        if subgroup < WORKERS && band - first < TILE {
#call each("k", SIZE // MATRIX)
#call each("i", SIDE)
            queries[k * SIDE + i] = coopLoadT<Left>({{ corner("heads", 8, "HEAD_PITCH", "band - first + i * MATRIX", "k * MATRIX") }});
#endcall
#endcall
        }
        workgroupBarrier();
    }
#endif

    var sums: array<Sums, TRIPS * SIDE * SIDE>;
    var reference = LOWEST_SCORE;
    var total = 0.0;
    var pages = vec2u(page_of(share.start), page_of(share.start + TILE));
    fetch_keys(share.start, pages.x);
    unpack_keys();
    // As in `gemm.wgsl`, nothing that is fetched lasts into the next round.
    for (var tile = share.start; tile < share.stop; tile += TILE) {
        fetch_values(tile, pages.x);
        workgroupBarrier();
        if subgroup < WORKERS && part * OWN_TOKENS < TILE {
#call each("j", OWN_TOKENS // MATRIX)
            var dots = array<Sums, SIDE>();
#call each("k", SIZE // MATRIX)
            let keys = coopLoad<Right>({{ corner("heads", 8, "HEAD_PITCH", "part * OWN_TOKENS + j * MATRIX", "k * MATRIX") }});
#call each("i", SIDE)
#if SHARED_QUERIES
            dots[i] = coopMultiplyAdd(coopLoadT<Left>({{ corner("queries", 8, "HEAD_PITCH", "band + i * MATRIX", "k * MATRIX") }}), keys, dots[i]);
#else
            dots[i] = coopMultiplyAdd(queries[k * SIDE + i], keys, dots[i]);
#endif
#endcall
#endcall
#call each("i", SIDE)
            coopStoreT(dots[i], {{ corner("scores", 4, "SCORE_PITCH", "band + i * MATRIX", "part * OWN_TOKENS + j * MATRIX") }});
#endcall
#endcall
        }
        workgroupBarrier();
        fetch_keys(tile + TILE, pages.y);
        pages = vec2u(pages.y, page_of(tile + 2u * TILE));
        unpack_values(tile);
        var added = weigh(tile, position, reference);
        if workgroupUniformLoad(&is_exceeded) != 0u {
            var most = vec4f(reference);
            for (var four = 0u; four < TILE / 4u; four++) { most = max(most, seen_scores(tile, position, four)); }
            let raised = max(max(most.x, most.y), max(most.z, most.w));
            let kept = exp2(reference - raised);
            reference = raised;
            total *= kept;
            added = weigh(tile, position, reference);
            workgroupBarrier();
            if me == 0u { is_exceeded = 0u; }
            if tile != share.start {
#call each("trip", TRIPS)
{{ trip("coopStoreT") }}
                workgroupBarrier();
                for (var four = me % SHARERS; four < 4u * PARTS; four += SHARERS) {
                    put_scores(query * SCORE_PITCH + four, get_scores(query * SCORE_PITCH + four) * kept);
                }
                workgroupBarrier();
{{ trip("sums[at] = coopLoadT<Sums>") }}
#endcall
            }
        }
        total += added;
        if subgroup < WORKERS {
#call each("k", TILE // MATRIX)
            var lefts: array<Left, SIDE>;
#call each("i", SIDE)
            lefts[i] = coopLoadT<Left>({{ corner("weights", 8, "WEIGHT_PITCH", "band + i * MATRIX", "k * MATRIX") }});
#endcall
#call each("j", TRIPS * SIDE)
            let values = coopLoadT<Right>({{ corner("heads", 8, "HEAD_PITCH", "k * MATRIX", "part * 16u * TRIPS + j * MATRIX") }});
#call each("i", SIDE)
            sums[j * SIDE + i] = coopMultiplyAdd(lefts[i], values, sums[j * SIDE + i]);
#endcall
#endcall
#endcall
        }
        workgroupBarrier();
        unpack_keys();
    }

    let output = partial_address(query);
#call each("trip", TRIPS)
{{ trip("coopStoreT") }}
    workgroupBarrier();
    for (var four = me % SHARERS; four < 4u * PARTS && is_real(query); four += SHARERS) {
        set_four(output + (four / 4u * TRIPS + trip) * 16u + four % 4u * 4u, get_scores(query * SCORE_PITCH + four));
    }
    workgroupBarrier();
#endcall
    put_scores(me, vec4f(total));
    workgroupBarrier();
    if me % SHARERS == 0u && is_real(query) {
        for (var other = 1u; other < SHARERS; other++) { total += get_scores(me + other).x; }
        set_four(output + SIZE, vec4f(reference, total, 0.0, 0.0));
    }
}
