// A workgroup for each row. The mean goes first, lest it swamp the variance.
#const THREADS = 64

struct Parameters { first: u32, input: u32, output: u32, width: u32, gains: u32, bias: u32, epsilon: f32 }

fn run() {
    let input = p.input + group.x * p.width;
    var sum = vec4f(0.0);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) { sum += four_at(input + i); }
    let mean = sum_of(sum_of_all(sum)) / f32(p.width);
    var squares = vec4f(0.0);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        let x = four_at(input + i) - mean;
        squares += x * x;
    }
    let scale = inverseSqrt(sum_of(sum_of_all(squares)) / f32(p.width) + p.epsilon);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        var y = (four_at(input + i) - mean) * scale * four_at(p.gains + i);
        if p.bias != NONE { y += four_at(p.bias + i); }
        set_four(p.output + group.x * p.width + i, y);
    }
}
