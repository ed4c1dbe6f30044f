// Copies each group of the input from column `start` on, cut to fit or padded with zeros.
#const THREADS = 256

struct Parameters { first: u32, input: u32, output: u32, len: u32, input_group: u32, output_group: u32, start: u32 }

fn run() {
    let at = 4u * (group.x * THREADS + me);
    if at >= p.len { return; }
    let column = p.start + at % p.output_group;
    var x = vec4f(0.0);
    if column < p.input_group { x = four_at(p.input + at / p.output_group * p.input_group + column); }
    set_four(p.output + at, x);
}
