// A workgroup for each row and stream adds its share of the input, and may then normalise the sums.
#const THREADS = 128

struct Parameters {
    first: u32,
    streams: u32,
    count: u32,
    width: u32,
    input: u32,
    input_width: u32,
    logits: u32,
    most: f32,
    gains: u32,
    epsilon: f32,
    normed: u32,
}

fn run() {
    let stream = group.x * p.count + group.y;
    let start = stream * p.width;
    let input = p.input + select(start, group.x * p.width, p.input_width == p.width);
    var share = 1.0;
    if p.logits != NONE { share = p.most * sigmoid(vec4f(float_at(p.logits + stream))).x; }
    var squares = vec4f(0.0);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        let sum = four_at(p.streams + start + i) + share * four_at(input + i);
        set_four(p.streams + start + i, sum);
        squares += sum * sum;
    }
    if p.gains == NONE { return; }
    let scale = inverseSqrt(sum_of(sum_of_all(squares)) / f32(p.width) + p.epsilon);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        set_four(p.normed + start + i, four_at(p.streams + start + i) * scale * four_at(p.gains + group.y * p.width + i));
    }
}
