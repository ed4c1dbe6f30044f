// One row for each span. The numbers are those of `hone_graph::Pooling`.
#const THREADS = 64
const MEAN = 1u;
const LAST = 3u;

struct Parameters { first: u32, spans: u32, input: u32, output: u32, width: u32, pooling: u32 }

fn run() {
    let column = group.y * THREADS + me;
    if column >= p.width { return; }
    let span = p.spans + 8u * group.x;
    let rows = tables[span + 1u];
    let start = tables[span] + select(0u, rows - 1u, p.pooling == LAST);
    let count = select(1u, rows, p.pooling == MEAN);
    var sum = 0.0;
    for (var row = start; row < start + count; row++) { sum += float_at(p.input + row * p.width + column); }
    set_float(p.output + group.x * p.width + column, sum / f32(count));
}
