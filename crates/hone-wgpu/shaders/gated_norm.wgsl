// In place, for heads of `SIZE` elements: `x = norm(x) * output_gate(gate)`. A thread has four elements.
#const THREADS = 256
#const QUADS = SIZE // 4

struct Parameters { first: u32, len: u32, input: u32, gate: u32, gains: u32, epsilon: f32 }

var<workgroup> squares: array<f32, THREADS>;

fn run() {
    let at = 4u * (group.x * THREADS + me);
    let x = four_at(p.input + min(at, p.len - 4u));
    let factors = output_gate(four_at(p.gate + min(at, p.len - 4u))) * four_at(p.gains + at % SIZE);
    squares[me] = dot(x, x);
    workgroupBarrier();
    var sum = 0.0;
#call each("other", QUADS)
    sum += squares[me / QUADS * QUADS + other];
#endcall
    if at < p.len { set_four(p.input + at, x * inverseSqrt(sum / f32(SIZE) + p.epsilon) * factors); }
}
