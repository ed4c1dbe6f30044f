// A workgroup for each row and head of an indexer, the key first, normalises and rotates it. A
// thread has two elements. Queries go to scratch, and a block's key into its page.
#const THREADS = 64
{{ pool("u32") }}

struct Parameters {
    first: u32,
    item_len: u32,
    rows: u32,
    // Where the keys start in a page.
    page_keys: u32,
    // For queries and for keys: the input, the gains, the epsilon and the rows' turns.
    queries: vec4u,
    keys: vec4u,
    pairs: u32,
    is_adjacent: u32,
    output: u32,
}

fn element(part: vec4u, input: u32, own: u32) -> f32 {
    let x = float_at(input + own) * float_at(part.y + own);
    if own >= 2u * p.pairs { return x; }
    let is_second = select(own >= p.pairs, own % 2u == 1u, p.is_adjacent != 0u);
    let distance = select(p.pairs, 1u, p.is_adjacent != 0u);
    let other = select(own + distance, own - distance, is_second);
    let turn = part.w + 2u * (group.x * p.pairs + select(min(own, other), own / 2u, p.is_adjacent != 0u));
    let across = float_at(input + other) * float_at(part.y + other) * bitcast<f32>(tables[turn]);
    return x * bitcast<f32>(tables[turn + 1u]) + select(-across, across, is_second);
}

fn run() {
    let is_key = group.y == 0u;
    let position = tables[p.rows + 4u * group.x];
    if is_key && position % 4u != 3u { return; }
    let part = select(p.queries, p.keys, is_key);
    let head = select(group.x * HEADS + group.y - 1u, group.x, is_key) * SIZE;
    var x = vec4f(0.0);
    if 4u * me < SIZE { x = four_at(part.x + head + 4u * me); }
    let scale = inverseSqrt(sum_of(sum_of_all(x * x)) / f32(SIZE) + bitcast<f32>(part.z));
    if 2u * me >= SIZE { return; }
    let halves = pack2x16float(scale * vec2f(element(part, part.x + head, 2u * me), element(part, part.x + head, 2u * me + 1u)));
    if is_key {
        store(tables[p.rows + 4u * group.x + 1u], p.page_keys + position % 64u / 4u * SIZE / 2u + me, halves);
    } else {
        words[p.output + head / 2u + me] = halves;
    }
}
