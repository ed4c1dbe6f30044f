// Adds a matrix's bias to its results, and then applies their activation.
#const THREADS = 64

struct Parameters {
    first: u32,
    results: u32,
    width: u32,
    bias: u32,
    // If there are any, each token is a choice of an expert, which has a bias of its own.
    routes: u32,
    activation: u32,
}

fn run() {
    let column = group.y * THREADS + me;
    if column >= p.width { return; }
    var expert = 0u;
    if p.routes != NONE { expert = words[p.routes + 2u * group.x]; }
    let at = p.results + group.x * p.width + column;
    let sum = float_at(at) + float_at(p.bias + expert * p.width + column);
    set_float(at, activate(p.activation, vec4f(sum)).x);
}
