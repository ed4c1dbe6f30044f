// Moves the output rows to the front. A thread for each column goes through them in order, since
// a row may land on one that is still to be moved.
#const THREADS = 64

struct Parameters { first: u32, rows: u32, count: u32, value: u32, width: u32 }

fn run() {
    let column = group.x * THREADS + me;
    if column >= p.width { return; }
    for (var i = 0u; i < p.count; i++) {
        words[p.value + i * p.width + column] = words[p.value + tables[p.rows + 4u * i + 3u] * p.width + column];
    }
}
