// A workgroup for each row and head applies the bias, the norm and both rotations. Queries go to
// scratch, and keys and values into their page.
#const THREADS = SIZE // 4
{{ pool("u32") }}

struct Parameters {
    first: u32,
    item_len: u32,
    // Each row's position, page, window page and row in the step.
    rows: u32,
    is_sliding: u32,
    // For queries, keys and values: the input, the bias, the gains and the epsilon.
    queries: vec4u,
    keys: vec4u,
    values: vec4u,
    heads: u32,
    kv_heads: u32,
    query_stride: u32,
    turns: u32,
    pairs: u32,
    is_adjacent: u32,
    scale: f32,
    growth_rate: f32,
    output: u32,
}

fn rotate(head: vec4f, row: u32) -> vec4f {
    publish(head);
    var x = head;
#for i in range(4)
    if 4u * me + {{ i }}u < 2u * p.pairs {
        let own = 4u * me + {{ i }}u;
        let is_second = select(own >= p.pairs, own % 2u == 1u, p.is_adjacent != 0u);
        let distance = select(p.pairs, 1u, p.is_adjacent != 0u);
        let other = select(own + distance, own - distance, is_second);
        let turn = p.turns + 2u * (row * p.pairs + select(min(own, other), own / 2u, p.is_adjacent != 0u));
        let across = exchange[other / 4u][other % 4u] * bitcast<f32>(tables[turn]);
        x[{{ i }}] = head[{{ i }}] * bitcast<f32>(tables[turn + 1u]) + select(-across, across, is_second);
    }
#endfor
    return x;
}

fn append(x: vec4f, is_key: bool, head: u32, page: u32, token: u32) {
    let start = 4u * head * HEAD_QUADS;
#if IS_QUANTISED
    let largest = bitcast<f32>(max(largest_of(largest_of_all(magnitudes(x))), TINY_MAGNITUDE));
    var scale = largest / 127.0;
    if is_key || VALUE_BITS == 8u {
        let at = select(4u * value_quad(token, me / 2u, me % 2u) + token % 4u, 4u * key_quad(token, me / 4u) + me % 4u, is_key);
        store(page, start + at, pack4xI8(vec4i(round(x / scale))));
    } else {
        let steps = x / (largest / 8.0);
        let codes = round(clamp(steps + 7.5, vec4f(0.0), vec4f(15.0)));
        let sums = sum_of_all(vec4f(dot(steps, steps), dot(steps, codes - 7.5), 0.0, 0.0));
        scale = largest / 8.0 * (sums.x / max(sums.y, 1e-37));
        publish(codes);
        if me % 2u == 0u {
            let nibbles = (vec4u(codes) | (vec4u(exchange[me + 1u]) << vec4u(16u))) << vec4u(0u, 4u, 8u, 12u);
            store(page, start + 4u * value_quad(token, me / 2u, 0u) + token % 4u, nibbles.x | nibbles.y | nibbles.z | nibbles.w);
        }
    }
    if me == 0u { store(page, start + 4u * select(VALUE_SCALES, KEY_SCALES, is_key) + token, bitcast<u32>(scale)); }
#else
    let finite = clamp(x, vec4f(-65504.0), vec4f(65504.0));
#for i in range(2)
    {
        let word = 2u * me + {{ i }}u;
        let at = select(4u * value_quad(token, word / 4u, word % 4u) + token % 4u, 4u * key_quad(token, word / 4u) + word % 4u, is_key);
        store(page, start + at, pack2x16float(finite.{{ "zw" if i else "xy" }}));
    }
#endfor
#endif
}

fn run() {
    let is_query = group.y < p.heads;
    let is_key = !is_query && group.y < p.heads + p.kv_heads;
    #if KEY_SIZE != VALUE_SIZE
    if SIZE != select(VALUE_SIZE, KEY_SIZE, is_query || is_key) { return; }
#endif
    let part = select(select(p.values, p.keys, is_key), p.queries, is_query);
    let head = select(select(group.y - p.heads - p.kv_heads, group.y - p.heads, is_key), group.y, is_query);
    let stride = select(SIZE, p.query_stride, is_query);
    let column = head * stride + 4u * me;
    let row = p.rows + 4u * group.x;

    var x = four_at(part.x + group.x * select(p.kv_heads, p.heads, is_query) * stride + column);
    if part.y != NONE { x += four_at(part.y + column); }
    if part.z != NONE {
        x *= inverseSqrt(sum_of(sum_of_all(x * x)) / f32(SIZE) + bitcast<f32>(part.w)) * four_at(part.z + 4u * me);
    }
    if is_query || is_key { x = rotate(x, tables[row + 3u]); }
#if IS_QUANTISED
    x = hadamard(x);
#endif
    if is_query {
#if GROWTH_PERIOD
        x *= 1.0 + p.growth_rate * log(f32(1u + tables[row] / {{ GROWTH_PERIOD }}u));
#endif
        set_four(p.output + (group.x * p.heads + head) * SIZE + 4u * me, x * p.scale);
    } else {
        append(x, is_key, head, tables[row + 1u + p.is_sliding], tables[row] % 64u);
    }
}
