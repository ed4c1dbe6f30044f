// Adds the experts' results to the residual, each by its share.
#const THREADS = 64

struct Parameters {
    first: u32,
    residual: u32,
    width: u32,
    results: u32,
    routes: u32,
    used: u32,
    shared_results: u32,
    shared_gates: u32,
}

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.width { return; }
    let at = group.x * p.width + column;
    var sum = vec4f(0.0);
    if p.shared_results != NONE { sum = four_at(p.shared_results + at); }
    if p.shared_gates != NONE { sum *= sigmoid(vec4f(float_at(p.shared_gates + group.x))); }
    for (var choice = group.x * p.used; choice < (group.x + 1u) * p.used; choice++) {
        sum += float_at(p.routes + 2u * choice + 1u) * four_at(p.results + choice * p.width + column);
    }
    set_four(p.residual + at, four_at(p.residual + at) + sum);
}
