// One workgroup orders the choices by expert, and cuts each expert's into batches for
// `gemm_common.wgsl`. A batch is its expert, its first place in the order, and its size.
#const THREADS = 512
// Loads that are started together.
#const AHEAD = 8

struct Parameters {
    first: u32,
    routes: u32,
    choices: u32,
    order: u32,
    batch_size: u32,
    batches: u32,
    most_batches: u32,
}

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
// Each expert's choices and batches.
var<workgroup> sizes: array<vec2u, EXPERTS>;

#macro each_choice()
    for (var first = me; first < p.choices; first += AHEAD * THREADS) {
        var experts: array<u32, AHEAD>;
#call each("i", AHEAD)
        experts[i] = words[p.routes + 2u * min(first + i * THREADS, p.choices - 1u)] % EXPERTS;
#endcall
#set statement = caller()
#call each("i", AHEAD)
        let choice = first + i * THREADS;
        if choice < p.choices { {{ statement }} }
#endcall
    }
#endmacro

fn run() {
    for (var i = me; i < EXPERTS; i += THREADS) { atomicStore(&counts[i], 0u); }
    workgroupBarrier();
#call each_choice()
    atomicAdd(&counts[experts[i]], 1u);
#endcall
    workgroupBarrier();
    for (var i = me; i < EXPERTS; i += THREADS) {
        let count = atomicLoad(&counts[i]);
        sizes[i] = vec2u(count, ceil_div(count, p.batch_size));
    }
    workgroupBarrier();
    // One more, which no part of a stack has, takes the batches that are left.
    for (var expert = me; expert <= EXPERTS; expert += THREADS) {
        var before = vec2u(0u);
        for (var other = 0u; other < expert; other++) { before += sizes[other]; }
        if expert == EXPERTS {
            for (var batch = before.y; batch < p.most_batches; batch++) { quads[p.batches / 4u + batch] = vec4u(NONE); }
            break;
        }
        atomicStore(&counts[expert], before.x);
        let own = sizes[expert];
        for (var batch = 0u; batch < own.y; batch++) {
            let done = batch * p.batch_size;
            quads[p.batches / 4u + before.y + batch] = vec4u(expert, before.x + done, own.x - done, 0u);
        }
    }
    workgroupBarrier();
#call each_choice()
    words[p.order + atomicAdd(&counts[experts[i]], 1u)] = choice;
#endcall
}
