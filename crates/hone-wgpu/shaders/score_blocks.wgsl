// A thread scores one block of four tokens for one row of a batch.
#const THREADS = 128
{{ pool("vec4u") }}

struct Parameters {
    first: u32,
    item_len: u32,
    // One for each row, which ends with its position.
    runs: u32,
    page_keys: u32,
    queries: u32,
    first_row: u32,
    scores: u32,
    pitch: u32,
}

var<workgroup> queries: array<vec4f, HEADS * SIZE / 4u>;

fn run() {
    let row = p.first_row + group.y;
    let blocks = (tables[p.runs + 8u * row + 7u] + 1u) / 4u;
    if blocks <= CHOSEN || group.x * THREADS >= blocks { return; }
    for (var i = me; i < HEADS * SIZE / 4u; i += THREADS) {
        let at = p.queries + row * HEADS * SIZE / 2u + 2u * i;
        queries[i] = halves_of(words[at], words[at + 1u]);
    }
    workgroupBarrier();
    let block = group.x * THREADS + me;
    if block >= blocks { return; }
    let page = tables[tables[p.runs + 8u * row + 3u] + block / 16u];
    var dots: array<f32, HEADS>;
    for (var i = 0u; i < SIZE / 8u; i++) {
        let key = load(page, p.page_keys + block % 16u * SIZE / 8u + i);
#call each("head", HEADS)
        let at = head * SIZE / 4u + 2u * i;
        dots[head] += dot(halves_of(key.x, key.y), queries[at]) + dot(halves_of(key.z, key.w), queries[at + 1u]);
#endcall
    }
    var score = 0.0;
#call each("head", HEADS)
    score += max(dots[head], 0.0);
#endcall
    set_float(p.scores + group.y * p.pitch + block, score);
}
