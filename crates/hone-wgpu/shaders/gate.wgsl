// `output = input * activation(gate)`, where a gate may stand for a run of elements.
#const THREADS = 64

struct Parameters {
    first: u32,
    input: u32,
    input_width: u32,
    gate: u32,
    run: u32,
    activation: u32,
    output: u32,
    width: u32,
}

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.width { return; }
    let at = group.x * p.width + column;
    var gates = vec4f(float_at(p.gate + at / p.run));
    if p.run == 1u { gates = four_at(p.gate + at); }
    set_four(p.output + at, apply_gate(p.activation, gates, four_at(p.input + group.x * p.input_width + column)));
}
