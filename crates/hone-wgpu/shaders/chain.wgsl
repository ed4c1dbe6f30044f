// A `CHAINED` dispatch follows no barrier, so it starts while earlier ones still run. Each workgroup
// counts itself as it finishes, and uses nothing that kernels write until the count is `p.first`.
// That needs a GPU which starts all of a dispatch's workgroups before any of the next one's.
#if CHAINED
// As in `chain.rs`. Each copy of the count has its own cache line, and a share of the readers.
const COUNT_COPIES = 8u;
const COUNT_PITCH = 64u;
const STALLED = COUNT_COPIES * COUNT_PITCH;
// About a third of a second, where a step takes milliseconds.
const MOST_POLLS = 1u << 19u;

@group(0) @binding(1) var<storage, read_write> chain_words: array<atomic<u32>>;
var<private> has_waited: bool;

// All threads call.
fn wait_for_inputs() {
    if has_waited { return; }
    has_waited = true;
    let copy = (group.x + group.y) % COUNT_COPIES * COUNT_PITCH;
    for (var polls = 0u; me == 0u && atomicLoad(&chain_words[copy]) < p.first; polls++) {
        if polls == MOST_POLLS {
            // The step is lost, so nothing need wait any more.
            atomicStore(&chain_words[STALLED], 1u);
            atomicOr(&chain_words[copy], 1u << 31u);
        }
    }
    workgroupBarrier();
}

// `spirv.rs` makes this a barrier for memory alone, so that one thread can call it.
fn release_writes() { storageBarrier(); }

fn count_as_finished() {
    wait_for_inputs();
    workgroupBarrier();
    if me < COUNT_COPIES {
        release_writes();
        atomicAdd(&chain_words[me * COUNT_PITCH], 1u);
    }
}
#else
fn wait_for_inputs() {}
fn count_as_finished() {}
#endif
