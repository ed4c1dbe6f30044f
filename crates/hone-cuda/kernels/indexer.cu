// Chooses the blocks of tokens that each row of sparse attention sees. Settings: the indexer's
// HEADS and their SIZE, and how many blocks are CHOSEN.
#include "step.cuh"

constexpr int PAGE_BLOCKS = PAGE_TOKENS / BLOCK_TOKENS;
// The rows that are scored together, as the columns of `mma`.
constexpr int TOGETHER = 8, SCORING_WARPS = 4;
constexpr int CHOOSERS = 512, BINS = 2048;

DEVICE int blocks_at(int position) { return (position + 1) / BLOCK_TOKENS; }

// The grid is rows by the key and then the query heads. A thread has one element.
KERNEL(SIZE)
prepare_index(const Step* step, const float* queries, const float* keys, const float* query_norm,
              const float* key_norm, const float* frequencies, u32* halves, u64 keys_offset,
              float query_epsilon, float key_epsilon, float rope_gain, int pairs, int adjacent) {
    __shared__ float of_warps[32];
    start_next_early();
    u64 row_index = blockIdx.x, head = row_index * HEADS + blockIdx.y - 1;
    const Row& row = step->rows.rows[row_index];
    bool is_key = blockIdx.y == 0;
    wait_for_inputs();
    if (is_key && (row.position + 1) % BLOCK_TOKENS) return;
    const float *input = is_key ? keys + row_index * SIZE : queries + head * SIZE,
                *norm = is_key ? key_norm : query_norm;
    int at = threadIdx.x;
    float epsilon = is_key ? key_epsilon : query_epsilon;
    float x = input[at], scale = rsqrtf(threads_sum(x * x, of_warps) / SIZE + epsilon);
    x *= norm[at];
    if (at < 2 * pairs) {
        auto [is_second, partner, pair] = RopePair(at, pairs, adjacent);
        int axis = frequencies[pairs + pair];
        const u32* positions = is_key ? step->block_positions[row_index] : row.rope_positions;
        float angle = rope_angle(positions[axis], frequencies[pair]);
        float across = input[partner] * norm[partner] * __sinf(angle);
        x = rope_gain * (x * __cosf(angle) + (is_second ? across : -across));
    }
    x *= scale;
    u32 both = pair_of(x, __shfl_xor_sync(ALL_LANES, x, 1));
    int block = row.position % PAGE_TOKENS / BLOCK_TOKENS;
    u32* to = is_key ? (u32*)(row.page + keys_offset) + block * SIZE / 2 : halves + head * SIZE / 2;
    if (at % 2 == 0) to[at / 2] = both;
}

// The grid is a batch of rows by shares of the pages. Only the first of each TOGETHER rows of a
// span has work. A warp takes a page's keys at a time. Keys and queries lie alike in the operands,
// so a lane may load any eight elements.
KERNEL(32 * SCORING_WARPS)
score_blocks(const Step* step, const uint4* halves, float* scores, u64 keys_offset, int first_row,
             int pitch) {
    __shared__ uint4 queries[HEADS * SIZE / 32][32];
    int row = first_row + blockIdx.x;
    Span span = step->rows.spans[step->rows.rows[row].span];
    int within = row - span.first_row, passed = within % TOGETHER;
    int rows = min(min(TOGETHER - passed, span.rows - within), (int)(gridDim.x - blockIdx.x));
    int blocks = blocks_at(span.position + within + rows - 1);
    wait_for_inputs();
    if ((passed && blockIdx.x) || blocks <= CHOSEN) return;
    int g = lane_index() / 4, t = lane_index() % 4;
    for (int i = warp_index(); i < HEADS * SIZE / 32; i += SCORING_WARPS)
        queries[i][lane_index()] =
            halves[(u64)(row + min(g, rows - 1)) * HEADS * SIZE / 8 + 4 * i + t];
    __syncthreads();
    for (int page = blockIdx.y * SCORING_WARPS + warp_index(); page * PAGE_BLOCKS < blocks;
         page += gridDim.y * SCORING_WARPS) {
        const uint4* keys = (const uint4*)(span.pages[page] + keys_offset) + g * SIZE / 8 + t;
        uint4 upper[SIZE / 32], lower[SIZE / 32];
        UNROLL
        for (int i = 0; i < SIZE / 32; i++) upper[i] = keys[4 * i], lower[i] = keys[SIZE + 4 * i];
        float sums[4] = {};
        _Pragma("unroll 2")
        for (int head = 0; head < HEADS; head++) {
            float dots[4] = {};
            UNROLL
            for (int i = 0; i < SIZE / 32; i++) {
                uint4 a = upper[i], b = lower[i],
                      query = queries[head * SIZE / 32 + i][lane_index()];
                mma(dots, make_uint4(a.x, b.x, a.y, b.y), query.x, query.y);
                mma(dots, make_uint4(a.z, b.z, a.w, b.w), query.z, query.w);
            }
            UNROLL
            for (int i = 0; i < 4; i++) sums[i] += fmaxf(dots[i], 0.0f);
        }
        UNROLL
        for (int i = 0; i < 4; i++)
            if (int own = 2 * t + i % 2; own < rows)
                scores[(blockIdx.x + own) * pitch + page * PAGE_BLOCKS + i / 2 * 8 + g] = sums[i];
    }
}

// The sum over the block's earlier threads.
DEVICE int sum_before(int x) {
    __shared__ int of_warps[CHOOSERS / 32];
    int sum = x;
    UNROLL
    for (int back = 1; back < 32; back *= 2) {
        int earlier = __shfl_up_sync(ALL_LANES, sum, back);
        if (lane_index() >= back) sum += earlier;
    }
    __syncthreads();
    if (lane_index() == 31) of_warps[warp_index()] = sum;
    __syncthreads();
    for (int warp = 0; warp < warp_index(); warp++) sum += of_warps[warp];
    return sum - x;
}

// A block for each row of the batch finds the least chosen score, eleven bits at a time. It lists
// the blocks in order and then the row's own, each as its page's address plus its place there.
KERNEL(CHOOSERS)
choose_blocks(const Step* step, const u32* scores, u64* lists, int first_row, int pitch) {
    __shared__ int bins[BINS], found[2];
    Row row = step->rows.rows[first_row + blockIdx.x];
    const u8* const* pages = step->rows.spans[row.span].pages;
    auto place_of = [&](int block) {
        return (u64)pages[block / PAGE_BLOCKS] + block % PAGE_BLOCKS;
    };
    auto rank = [&](int block) { return scores[blockIdx.x * pitch + block] & 0x7fffffff; };
    u64* list = lists + (u64)(first_row + blockIdx.x) * (CHOSEN + 1);
    int blocks = blocks_at(row.position), own = row.position / BLOCK_TOKENS;
    wait_for_inputs();
    if (blocks <= CHOSEN) {
        for (int block = threadIdx.x; block <= own; block += CHOOSERS)
            list[block] = place_of(block);
        return;
    }
    u32 least = 0, known = 0;
    int ties = CHOSEN;
    for (int pass = 0; pass < 3; pass++) {
        constexpr int EACH = BINS / CHOOSERS;
        int shift = max(20 - 11 * pass, 0), top = BINS - 1 - EACH * threadIdx.x, count = 0;
        for (int i = 0; i < EACH; i++) bins[top - i] = 0;
        __syncthreads();
        for (int block = threadIdx.x; block < blocks; block += CHOOSERS)
            if ((rank(block) & known) == least) atomicAdd(&bins[(rank(block) >> shift) % BINS], 1);
        __syncthreads();
        for (int i = 0; i < EACH; i++) count += bins[top - i];
        for (int i = 0, left = ties - sum_before(count); i < EACH; left -= bins[top - i++])
            if (left > 0 && left <= bins[top - i]) found[0] = top - i, found[1] = left;
        __syncthreads();
        least |= found[0] << shift, known = ~0u << shift, ties = found[1];
    }
    int each = ceil_div(blocks, CHOOSERS), first = threadIdx.x * each, higher = 0, equal = 0;
    int end = min(first + each, blocks);
    for (int block = first; block < end; block++)
        higher += rank(block) > least, equal += rank(block) == least;
    higher = sum_before(higher), equal = sum_before(equal);
    for (int block = first, at = higher + min(equal, ties); block < end; block++)
        if (rank(block) > least || (rank(block) == least && equal++ < ties))
            list[at++] = place_of(block);
    if (threadIdx.x == 0) list[CHOSEN] = place_of(own);
}
