// The mean over a row's streams of `input * sigmoid(gates)`. A thread has four columns.
#const THREADS = 64

struct Parameters { first: u32, input: u32, gates: u32, count: u32, width: u32, output: u32 }

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.width { return; }
    var sum = vec4f(0.0);
    for (var stream = 0u; stream < p.count; stream++) {
        let at = (group.x * p.count + stream) * p.width + column;
        sum += four_at(p.input + at) * sigmoid(four_at(p.gates + at));
    }
    set_four(p.output + group.x * p.width + column, sum / f32(p.count));
}
