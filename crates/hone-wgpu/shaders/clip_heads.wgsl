// Scales each head and bounds its length. `SHARERS` threads have a head, each four columns at a time.
#const THREADS = 64
#const SHARERS = 4 if SIZE < 64 else 16

struct Parameters {
    first: u32,
    // Each row's position opens its four words.
    rows: u32,
    input: u32,
    scales: u32,
    output: u32,
    heads: u32,
    limit: f32,
    growth_rate: f32,
    growth_from: f32,
}

var<workgroup> squares: array<f32, THREADS>;

fn scaled(head: u32, column: u32) -> vec4f {
    let x = four_at(p.input + (group.x * p.heads + head) * SIZE + column);
    if p.scales == NONE { return x; }
    return x * four_at(p.scales + head * SIZE + column);
}

fn run() {
    let head = (group.y * THREADS + me) / SHARERS;
    let first = me % SHARERS * 4u;
    var own = 0.0;
    for (var i = first; i < SIZE && head < p.heads; i += 4u * SHARERS) {
        let x = scaled(head, i);
        own += dot(x, x);
    }
    squares[me] = own;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < SHARERS; i++) { sum += squares[me / SHARERS * SHARERS + i]; }
    let excess = max(f32(tables[p.rows + 4u * group.x] + 1u) / p.growth_from, 1.0);
    let factor = min(p.limit / (sqrt(sum) + 1e-6), 1.0) * (1.0 + p.growth_rate * log(excess));
    for (var i = first; i < SIZE && head < p.heads; i += 4u * SHARERS) {
        set_four(p.output + (group.x * p.heads + head) * SIZE + i, scaled(head, i) * factor);
    }
}
