// A workgroup for each row of a batch finds the least chosen score, eight bits at a time. It lists
// the chosen blocks in order, and then the row's own.
#const THREADS = 256

struct Parameters { first: u32, runs: u32, first_row: u32, scores: u32, pitch: u32, lists: u32 }

var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> counts: array<u32, THREADS>;
var<workgroup> found: vec2u;

fn rank(block: u32) -> u32 { return words[p.scores + group.x * p.pitch + block] & 0x7fffffffu; }

// The sum over the earlier threads.
fn sum_before(count: u32) -> u32 {
    var sum = count;
    for (var back = 1u; back < THREADS; back *= 2u) {
        workgroupBarrier();
        counts[me] = sum;
        workgroupBarrier();
        if me >= back { sum += counts[me - back]; }
    }
    return sum - count;
}

fn run() {
    let row = p.first_row + group.x;
    let position = tables[p.runs + 8u * row + 7u];
    let blocks = (position + 1u) / 4u;
    let list = p.lists + row * (CHOSEN + 1u);
    if blocks <= CHOSEN {
        for (var block = me; block <= position / 4u; block += THREADS) { words[list + block] = block; }
        return;
    }
    var least = 0u;
    var known = 0u;
    var ties = CHOSEN;
    for (var digit = 0u; digit < 4u; digit++) {
        let shift = 24u - 8u * digit;
        let bin = THREADS - 1u - me;
        atomicStore(&bins[bin], 0u);
        workgroupBarrier();
        for (var block = me; block < blocks; block += THREADS) {
            if (rank(block) & known) == least { atomicAdd(&bins[(rank(block) >> shift) % THREADS], 1u); }
        }
        workgroupBarrier();
        let count = atomicLoad(&bins[bin]);
        let before = sum_before(count);
        if before < ties && ties <= before + count { found = vec2u(bin, ties - before); }
        workgroupBarrier();
        least |= found.x << shift;
        known = 0xffffffffu << shift;
        ties = found.y;
    }
    let each = ceil_div(blocks, THREADS);
    let end = min((me + 1u) * each, blocks);
    var higher = 0u;
    var equal = 0u;
    for (var block = me * each; block < end; block++) {
        higher += u32(rank(block) > least);
        equal += u32(rank(block) == least);
    }
    equal = sum_before(equal);
    var at = list + sum_before(higher) + min(equal, ties);
    for (var block = me * each; block < end; block++) {
        if rank(block) > least || (rank(block) == least && equal < ties) {
            words[at] = block;
            at++;
        }
        equal += u32(rank(block) == least);
    }
    if me == 0u { words[list + CHOSEN] = position / 4u; }
}
