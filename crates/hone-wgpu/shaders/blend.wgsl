// `(1 - tanh(forget)) * own + tanh(take) * other`. A thread has four columns.
#const THREADS = 64

struct Parameters { first: u32, own: u32, other: u32, forget: u32, take: u32, output: u32, width: u32 }

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.width { return; }
    let at = group.x * p.width + column;
    let kept = (1.0 - soft_cap(1.0, four_at(p.forget + at))) * four_at(p.own + at);
    set_four(p.output + at, kept + soft_cap(1.0, four_at(p.take + at)) * four_at(p.other + at));
}
