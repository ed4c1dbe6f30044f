// Keeps values between two bounds. Comparisons keep a NaN.
#const THREADS = 256

struct Parameters { first: u32, input: u32, output: u32, len: u32, least: f32, most: f32 }

fn run() {
    let at = 4u * (group.x * THREADS + me);
    if at >= p.len { return; }
    let x = four_at(p.input + at);
    set_four(p.output + at, select(select(x, vec4f(p.most), x > vec4f(p.most)), vec4f(p.least), x < vec4f(p.least)));
}
