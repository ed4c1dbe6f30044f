// For each head of `SIZE` elements, the sum of as many profiles times those. A thread keeps four
// columns of every profile, and takes a run of one row's heads.
#const THREADS = 64

struct Parameters { first: u32, input: u32, profiles: u32, output: u32, len: u32, heads: u32, run: u32 }

fn run() {
    let column = 4u * (group.y * THREADS + me);
    if column >= p.len { return; }
#for four in range(SIZE // 4)
    let own{{ four }} = mat4x4f({% for i in range(4) %}four_at(p.profiles + {{ 4 * four + i }}u * p.len + column), {% endfor %});
#endfor
    for (var i = group.z * p.run; i < (group.z + 1u) * p.run; i++) {
        let head = group.x * p.heads + i;
        var sum = vec4f(0.0);
#for four in range(SIZE // 4)
        sum += own{{ four }} * four_at(p.input + head * SIZE + {{ 4 * four }}u);
#endfor
        set_four(p.output + head * p.len + column, sum);
    }
}
