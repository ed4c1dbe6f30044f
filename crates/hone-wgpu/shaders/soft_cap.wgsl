// `x = cap * tanh(x / cap)`
#const THREADS = 256

struct Parameters { first: u32, logits: u32, len: u32, cap: f32 }

fn run() {
    let at = group.x * THREADS + me;
    if at >= p.len { return; }
    let x = float_at(p.logits + at);
    // What is not finite stays so, for sampling to see. Metal's `tanh` overflows without the clamp.
    if magnitudes(vec4f(x)).x < 0x7f800000u { set_float(p.logits + at, p.cap * tanh(clamp(x / p.cap, -15.0, 15.0))); }
}
