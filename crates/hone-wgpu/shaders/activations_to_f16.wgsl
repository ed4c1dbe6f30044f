// A workgroup for each row turns it into halves under a scale of its own, so that no size
// overflows. The norm, or the activation with its gate, is applied on the way.
// `FOR_FRAGMENTS`, rows are padded to rounds of 128 columns, in the order that lanes take them.

struct Parameters {
    first: u32,
    width: u32,
    input: u32,
    gains: u32,
    epsilon: f32,
    gate: u32,
    activation: u32,
    output: u32,
    scales: u32,
}

const LARGEST_HALF = 1024.0;

fn input(column: u32) -> vec4f {
    let at = group.x * p.width + column;
    if p.gate == NONE { return activate(p.activation, four_at(p.input + at)); }
    return apply_gate(p.activation, four_at(p.gate + at), four_at(p.input + at));
}

fn gains(column: u32) -> vec4f {
    if p.gains == NONE { return vec4f(1.0); }
    return four_at(p.gains + column);
}

fn run() {
    var squares = vec4f(0.0);
    var most = vec4u(TINY_MAGNITUDE);
    for (var column = 4u * me; column < p.width; column += 4u * THREADS) {
        let x = input(column);
        squares += x * x;
        most = max(most, magnitudes(x * gains(column)));
    }
    var scale = bitcast<f32>(largest_of(largest_of_all(most))) / LARGEST_HALF;
    let inverse = 1.0 / scale;
    if p.gains != NONE { scale *= inverseSqrt(sum_of(sum_of_all(squares)) / f32(p.width) + p.epsilon); }
    if me == 0u { set_float(p.scales + group.x, scale); }
    let padded = {{ "ceil_div(p.width, 128u) * 128u" if FOR_FRAGMENTS else "p.width" }};
    for (var column = 8u * me; column < padded; column += 8u * THREADS) {
        var a = vec4f(0.0);
        var b = vec4f(0.0);
        if column < p.width {
            a = input(column) * gains(column) * inverse;
            b = input(column + 4u) * gains(column + 4u) * inverse;
        }
        let row = p.output / 4u + group.x * padded / 8u;
#if FOR_FRAGMENTS
        quads[row + column / 128u * 16u + column / 8u % 4u * 4u + column / 32u % 4u] = to_halves(a.xzyw, b.xzyw);
#else
        quads[row + column / 8u] = to_halves(a, b);
#endif
    }
}
