// Adds to each row the table's row for one of its three positions.
#const THREADS = 64

struct Parameters { first: u32, positions: u32, table: u32, residual: u32, width: u32 }

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.width { return; }
    let at = p.residual + group.x * p.width + column;
    set_four(at, four_at(at) + four_at(p.table + tables[p.positions + 3u * group.x] * p.width + column));
}
