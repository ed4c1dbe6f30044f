// A workgroup for each row and stream: the signed root of a scaled dot product.
#const THREADS = 128

struct Parameters { first: u32, left: u32, right: u32, count: u32, width: u32, output: u32 }

fn run() {
    let stream = group.x * p.count + group.y;
    var sums = vec4f(0.0);
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        sums += four_at(p.left + stream * p.width + i) * four_at(p.right + stream * p.width + i);
    }
    let score = sum_of(sum_of_all(sums)) * inverseSqrt(f32(p.width));
    if me == 0u { set_float(p.output + stream, sign(score) * sqrt(abs(score))); }
}
