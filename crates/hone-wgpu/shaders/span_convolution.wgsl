// Adds a causal filter over the rows of each span, whose taps differ from row to row.
#const THREADS = 256

struct Parameters {
    first: u32,
    input: u32,
    base: u32,
    changes: u32,
    residual: u32,
    width: u32,
    taps: u32,
    groups: u32,
    span_rows: u32,
}

fn run() {
    let row = group.x;
    let column = group.y * THREADS + me;
    if column >= p.width { return; }
    let changes = p.changes + row * p.taps * p.groups + column / (p.width / p.groups);
    let at = row * p.width + column;
    var sum = float_at(p.residual + at);
    for (var tap = 0u; tap < min(p.taps, row % p.span_rows + 1u); tap++) {
        let weight = float_at(p.base + tap * p.width + column) + float_at(changes + tap * p.groups);
        sum += weight * float_at(p.input + at - tap * p.width);
    }
    set_float(p.residual + at, sum);
}
