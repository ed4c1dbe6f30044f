// Attention for a few queries, on plain arithmetic. A vector's elements are four queries.
// `BATCH` loads are started together.
#const TILE = THREADS
#const FOURS = QUERIES // 4
#const WAYS = THREADS // PIECES
#const KEY_BATCH = BATCH if BATCH < KEY_QUADS else KEY_QUADS
#const VALUE_BATCH = [[BATCH // PIECE_WORDS, 1] | max, PIECES // 4] | min
#const AS_BYTES = 1 if INTEGERS and IS_QUANTISED else 0

// By element, or by word of four bytes.
var<workgroup> queries: array<vec4u, FOURS * SIZE / {{ 4 if AS_BYTES else 1 }}u>;
// By token, with the values' scales folded in. At the end, the threads' sums.
var<workgroup> weights: array<vec4f, FOURS * THREADS>;

var<private> query_scales: array<vec4f, FOURS>;
var<private> sums: array<vec4f, 8u * FOURS>;

fn four_queries(four: u32, column: u32) -> mat4x4f {
    return mat4x4f({% for i in range(4) %}four_at(query_address(4u * four + {{ i }}u) + column), {% endfor %});
}

fn stage_queries() {
    let is_loader = me < SIZE / 4u;
#call each("f", FOURS)
    let x = four_queries(f, 4u * me % SIZE);
#if AS_BYTES
    let most = vec4u({% for i in range(4) %}largest_of(magnitudes(x[{{ i }}])), {% endfor %});
    let scales = bitcast<vec4f>(max(largest_of_all(most), vec4u(TINY_MAGNITUDE))) / 127.0;
    query_scales[f] = scales;
    if is_loader {
        queries[me * FOURS + f] = vec4u({% for i in range(4) %}pack4xI8(vec4i(round(x[{{ i }}] / scales[{{ i }}]))), {% endfor %});
    }
#else
    query_scales[f] = vec4f(1.0);
    if is_loader {
#for i in range(4)
        queries[(4u * me + {{ i }}u) * FOURS + f] = bitcast<vec4u>(transpose(x)[{{ i }}]);
#endfor
    }
#endif
#endcall
    workgroupBarrier();
}

fn score(page: u32, token: u32) -> array<vec4f, FOURS> {
    var dots: array<{{ "vec4i" if AS_BYTES else "vec4f" }}, FOURS>;
    for (var first = 0u; first < KEY_QUADS; first += KEY_BATCH) {
#for b in range(KEY_BATCH)
        let quad{{ b }} = cached(page, key_quad(token, first + {{ b }}u));
#endfor
#for b in range(KEY_BATCH)
        {
#if AS_BYTES
#for word in range(4)
#for f in range(FOURS)
            {
                let query = queries[(4u * first + {{ 4 * b + word }}u) * FOURS + {{ f }}u];
                dots[{{ f }}] += vec4i({% for i in range(4) %}dot4I8Packed(quad{{ b }}[{{ word }}], query[{{ i }}]), {% endfor %});
            }
#endfor
#endfor
#else
            let key = key_elements(quad{{ b }});
#for i in range(4 * KEY_FOURS)
#for f in range(FOURS)
            dots[{{ f }}] += key[{{ i // 4 }}][{{ i % 4 }}] * bitcast<vec4f>(queries[((first + {{ b }}u) * 4u * KEY_FOURS + {{ i }}u) * FOURS + {{ f }}u]);
#endfor
#endfor
#endif
        }
#endfor
    }
    let scale = scale_at(page, KEY_SCALES, token);
    return array({% for f in range(FOURS) %}vec4f(dots[{{ f }}]) * query_scales[{{ f }}] * scale, {% endfor %});
}

fn mix_values(tile: u32) {
    for (var first = me / PIECES * 4u; first < min(TILE, share.stop - tile); first += 4u * WAYS * VALUE_BATCH) {
#for b in range(VALUE_BATCH)
        let at{{ b }} = first + {{ 4 * b }}u * WAYS;
        let piece{{ b }} = fetch_piece(page_of(tile + at{{ b }}), {{ "stored(tile + at" ~ b ~ ")" if CHOSEN else "at" ~ b }}, me % PIECES);
#endfor
#for b in range(VALUE_BATCH)
#for t in range(4)
        {
            let value = piece_elements{{ t }}(piece{{ b }}, are_written(tile + at{{ b }})[{{ t }}]);
#for f in range(FOURS)
            let weight{{ f }} = weights[{{ f }}u * THREADS + at{{ b }} + {{ t }}u];
#for i in range(8)
            sums[{{ 8 * f + i }}] += weight{{ f }} * value[{{ i // 4 }}][{{ i % 4 }}];
#endfor
#endfor
        }
#endfor
#endfor
    }
}

fn write_sums() {
    let four = me / PIECES;
    var totals: array<vec4f, 8>;
#call each("i", 8)
    workgroupBarrier();
#for f in range(FOURS)
    weights[{{ f }}u * THREADS + me] = sums[{{ 8 * f }}u + i];
#endfor
    workgroupBarrier();
    if four < FOURS {
        for (var way = 0u; way < WAYS; way++) { totals[i] += weights[four * THREADS + way * PIECES + me % PIECES]; }
    }
#endcall
#for q in range(4)
    if four < FOURS && is_real(4u * four + {{ q }}u) {
        let at = partial_address(4u * four + {{ q }}u) + me % PIECES * 8u;
#for h in range(2)
        set_four(at + {{ 4 * h }}u, vec4f({% for i in range(4) %}totals[{{ 4 * h + i }}][{{ q }}], {% endfor %}));
#endfor
    }
#endfor
}

// Brings the first tile into the GPU's cache. The store only keeps the loads from being dropped.
fn prefetch_tile() {
    var bits = 0u;
    for (var token = share.start; token < min(share.start + TILE, share.stop); token += 64u) {
        let page = page_of(token);
        for (var quad = 4u * me; quad < HEAD_QUADS; quad += 4u * THREADS) {
            bits ^= load_word(page, share.kv_head * HEAD_QUADS + quad, 0u);
        }
    }
    if bits == NONE { weights[me] = vec4f(0.0); }
}

fn run() {
    if !find_share() { return; }
#if CHAINED and not CHOSEN
    prefetch_tile();
#endif
    wait_for_inputs();
    stage_queries();
#for f in range(FOURS)
    let positions{{ f }} = vec4u({% for i in range(4) %}position_of({{ 4 * f + i }}u), {% endfor %});
    var best{{ f }} = vec4f(LOWEST_SCORE);
    var total{{ f }} = vec4f(0.0);
#endfor
    for (var tile = share.start; tile < share.stop; tile += TILE) {
        let token = tile + me;
        let page = page_of(token);
        let value_scale = scale_at(page, VALUE_SCALES, stored(token));
        var scores = array<vec4f, FOURS>();
        if token < share.stop { scores = score(page, stored(token)); }
#if BIASED
        if is_biased(positions0.x, token + 1u) {
#for f in range(FOURS)
            scores[{{ f }}] += vec4f({% for i in range(4) %}distance_bias({{ 4 * f + i }}u, token), {% endfor %});
#endfor
        }
#endif
#for f in range(FOURS)
        {
            let seen = sees(positions{{ f }}, vec4u(token));
            let best = from_ordered(largest_of_all(ordered(select(best{{ f }}, max(best{{ f }}, scores[{{ f }}]), seen))));
            let kept = exp2(best{{ f }} - best);
            let weight = select(vec4f(0.0), exp2(scores[{{ f }}] - best), seen);
            best{{ f }} = best;
            total{{ f }} = total{{ f }} * kept + weight;
            weights[{{ f }}u * THREADS + me] = select(vec4f(0.0), weight * value_scale, seen);
#for i in range(8)
            sums[{{ 8 * f + i }}] *= kept;
#endfor
        }
#endfor
        workgroupBarrier();
        mix_values(tile);
    }
    write_sums();
#for f in range(FOURS)
    total{{ f }} = sum_of_all(total{{ f }});
    if me < 4u && is_real({{ 4 * f }}u + me) {
        set_four(partial_address({{ 4 * f }}u + me) + VALUE_SIZE, vec4f(component(best{{ f }}, me), component(total{{ f }}, me), 0.0, 0.0));
    }
#endfor
}
