// Ends a pass, to show that it has run. See `receipt.rs`.
#const THREADS = 8

struct Parameters { first: u32 }

@group(1) @binding(0) var<storage, read_write> passes: array<u32>;

fn run() {
    if me == 0u { passes[0] += 1u; }
}
