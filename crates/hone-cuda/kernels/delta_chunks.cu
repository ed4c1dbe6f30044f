// Gated DeltaNet on the tensor cores, 16 rows at a time.
//
// Let S be the state before a chunk, and d(s, t) the decay from after row s to after row t. Row t
// adds `k_t u_t` to the state, where
//     u_t = strength_t (v_t - d(-1, t) S k_t - sum over s < t of d(s, t) (k_t . k_s) u_s).
// That is a triangular system, whose inverse does not depend on S. So all chunks are solved side
// by side, and only matrix products remain to be done in order. The state and the solving stay in
// f32; the operands of products are halves.
#include "delta_net.cuh"

// A head's columns do not depend on each other. A block keeps this many in registers.
constexpr int COLUMNS = 32;

// A warp's convolution of one head.
struct Filter {
    float taps[EACH * TAPS];
    int head;

    DEVICE Filter(const Layer& layer, int head) : head(head) {
        load_floats(taps, layer.filters + (head * HEAD_SIZE + lane_index() * EACH) * TAPS);
    }

    // `window` ends with the inputs of `row`. Queries and keys come out normalised.
    DEVICE void apply(float (&y)[EACH], const float (*window)[EACH], const Layer& layer,
                      const Span& span, int row) const {
        if (int draft = row - (span.rows - span.drafts); draft >= 0)
            store_floats(layer.pending(span, draft) + head * HEAD_SIZE + lane_index() * EACH,
                         window[TAPS - 1]);
        UNROLL
        for (int i = 0; i < EACH; i++) {
            float sum = 0;
            UNROLL
            for (int tap = 0; tap < TAPS; tap++) sum += taps[i * TAPS + tap] * window[tap][i];
            y[i] = silu(sum);
        }
        if (head >= 2 * KEY_HEADS) return;
        float length = head < KEY_HEADS ? 1.0f / sqrtf(HEAD_SIZE) : 1.0f;
        float scale = length * rsqrtf(lanes_sum(sum_of_squares(y)) + layer.epsilon);
        UNROLL
        for (int i = 0; i < EACH; i++) y[i] *= scale;
    }
};

// Writes the convolution's history as it is after `row`. The span's blocks share the channels.
DEVICE void keep_history(const Layer& layer, const Span& span, int row, float* state) {
    for (int channel = blockIdx.y * blockDim.x + threadIdx.x; channel < CHANNELS;
         channel += gridDim.y * blockDim.x) {
        float x[TAPS - 1];
        UNROLL
        for (int i = 0; i < TAPS - 1; i++) {
            const float* channels = layer.channels(span, row + i - (TAPS - 2));
            x[i] = channels ? channels[channel] : 0.0f;
        }
        UNROLL
        for (int i = 0; i < TAPS - 1; i++)
            state[layer.state_offset + i * CHANNELS + channel] = x[i];
    }
}

constexpr int CHUNK = 16, PITCH = HEAD_SIZE + 8;

// One chunk of one value head. Matrices are B operands: two words for each 8 rows.
struct __align__(16) Solution {
    uint4 inverse[32];
    // `d(s, t) (q_t . k_s)`
    uint4 scores[32];
    // `d(-1, t)` and `d(t, last)`
    float from_start[CHUNK], to_end[CHUNK];
    int rows, unused[3];
};

typedef u16 HalfRows[CHUNK][PITCH];

// 16 columns of the rows as the B operands of a product with their transpose.
DEVICE uint4 transposed_operands(const HalfRows& rows, int column) {
    int lane = lane_index();
    return load_matrices(&rows[lane / 16 * 8 + lane % 8][column + lane / 8 % 2 * 8]);
}

// The product of two 16 x 16 matrices, added to `c`.
DEVICE void mma_16(float (&c)[2][4], uint4 a, uint4 b) {
    mma(c[0], a, b.x, b.y), mma(c[1], a, b.z, b.w);
}

DEVICE uint4 as_a(const float (&left)[4], const float (&right)[4]) {
    return make_uint4(pair_of(left[0], left[1]), pair_of(left[2], left[3]),
                      pair_of(right[0], right[1]), pair_of(right[2], right[3]));
}

// The B operands of the matrix's transpose.
DEVICE uint4 as_b(const float (&c)[2][4]) {
    uint4 a = as_a(c[0], c[1]);
    return make_uint4(a.x, a.z, a.y, a.w);
}

DEVICE void solve(Solution& solution, const HalfRows& queries, const HalfRows& keys, float2 gates,
                  float (&square)[CHUNK][CHUNK + 1]) {
    int lane = lane_index();
    // Below this everything is forgotten anyway, and sums would lose the other rows' digits.
    float logarithm = fmaxf(gates.x * LOG2_E, -60.0f);
    UNROLL
    for (int back = 1; back < CHUNK; back *= 2) {
        float earlier = __shfl_up_sync(ALL_LANES, logarithm, back);
        if (lane >= back) logarithm += earlier;
    }
    float last = __shfl_sync(ALL_LANES, logarithm, CHUNK - 1);
    if (lane < CHUNK)
        solution.from_start[lane] = fast_exp2(logarithm),
        solution.to_end[lane] = fast_exp2(last - logarithm);

    float overlaps[2][4] = {}, scores[2][4] = {};
    UNROLL
    for (int column = 0; column < HEAD_SIZE; column += 16) {
        uint4 b = transposed_operands(keys, column);
        mma_16(overlaps, make_uint4(b.x, b.z, b.y, b.w), b);
        mma_16(scores, load_matrices(&queries[lane % 16][column + lane / 16 * 8]), b);
    }
    auto row_of = [&](int i) { return lane / 4 + i % 4 / 2 * 8; };
    auto column_of = [&](int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; };
    UNROLL
    for (int i = 0; i < 8; i++) {
        int t = row_of(i), s = column_of(i);
        float gap = __shfl_sync(ALL_LANES, logarithm, t) - __shfl_sync(ALL_LANES, logarithm, s);
        float decay = s <= t ? fast_exp2(gap) : 0.0f;
        scores[i / 4][i % 4] *= decay;
        square[t][s] = overlaps[i / 4][i % 4] * decay * __shfl_sync(ALL_LANES, gates.y, t);
    }
    solution.scores[lane] = as_b(scores);
    __syncwarp();

    // Each lane finds a column of the inverse, with the strengths folded in.
    float x[CHUNK], inverse[2][4];
    UNROLL
    for (int t = 0; t < CHUNK; t++) {
        x[t] = t == lane ? gates.y : 0.0f;
        UNROLL
        for (int s = 0; s < t; s++) x[t] -= square[t][s] * x[s];
    }
    __syncwarp();
    UNROLL
    for (int t = 0; t < CHUNK; t++)
        if (lane < CHUNK) square[t][lane] = x[t];
    __syncwarp();
    UNROLL
    for (int i = 0; i < 8; i++) inverse[i / 4][i % 4] = square[row_of(i)][column_of(i)];
    solution.inverse[lane] = as_b(inverse);
    __syncwarp();
}

// A block for each chunk and key head. Its first two warps convolve the queries and keys, which
// they store as halves. The others convolve and solve for the value heads that share them.
KERNEL(128, 6)
solve_chunks(const Step* step, const __grid_constant__ Layer layer, Solution* solutions) {
    // The rows that are loaded together.
    constexpr int RUN = 4;
    __shared__ __align__(16) HalfRows halves[2];
    __shared__ float squares[2][CHUNK][CHUNK + 1];
    Chunk chunk = step->chunks[blockIdx.x];
    Span span = step->rows.spans[chunk.span];
    int lane = lane_index(), warp = warp_index();
    wait_for_inputs();

    for (int turn = warp; turn < 2 + SHARING_HEADS; turn += warp < 2 ? 2 + SHARING_HEADS : 2) {
        Filter filter(layer, TILED_HEADS || turn < 2
                                 ? turn * KEY_HEADS + blockIdx.y
                                 : 2 * KEY_HEADS + value_head_of(blockIdx.y, turn - 2));
        float window[RUN + TAPS - 1][EACH];
        auto load = [&](int place, int i) {
            layer.load_channels(window[place], span, chunk.first + min(i, chunk.rows - 1),
                                filter.head);
        };
        UNROLL
        for (int i = 0; i < TAPS - 1; i++) load(RUN + i, i - (TAPS - 1));
        float* mixed =
            layer.mixed + (u64)(span.first_row + chunk.first) * CHANNELS + filter.head * HEAD_SIZE;
        _Pragma("unroll 1")
        for (int first = 0; first < CHUNK; first += RUN) {
            UNROLL
            for (int i = 0; i < (TAPS - 1) * EACH; i++)
                window[i / EACH][i % EACH] = window[RUN + i / EACH][i % EACH];
            UNROLL
            for (int i = 0; i < RUN; i++) load(TAPS - 1 + i, first + i);
            UNROLL
            for (int place = 0; place < RUN; place++, mixed += CHANNELS) {
                int i = first + place;
                float y[EACH] = {};
                if (i < chunk.rows) filter.apply(y, window + place, layer, span, chunk.first + i);
                if (turn >= 2) {
                    if (i < chunk.rows) store_floats(mixed + lane * EACH, y);
                    continue;
                }
                struct __align__(2 * EACH) Pairs {
                    u32 at[EACH / 2];
                } pairs;
                UNROLL
                for (int j = 0; j < EACH / 2; j++) pairs.at[j] = pair_of(y[2 * j], y[2 * j + 1]);
                ((Pairs*)halves[turn][i])[lane] = pairs;
                if (i < chunk.rows) ((Pairs*)mixed)[lane] = pairs;
            }
        }
    }
    __syncthreads();
    for (int turn = warp; 2 <= warp && turn < 2 + SHARING_HEADS; turn += 2) {
        int head = value_head_of(blockIdx.y, turn - 2);
        Solution& solution = solutions[blockIdx.x * VALUE_HEADS + head];
        // Rows past the chunk's neither decay nor add anything.
        float2 gates = make_float2(0, 0);
        if (int row = chunk.first + lane; lane < chunk.rows) {
            float2 raw = layer.raw_gates(span, row, head);
            layer.keep_if_draft(raw, span, row, head);
            gates = gates_of(raw, layer.rates(head));
        }
        solve(solution, halves[0], halves[1], gates, squares[warp - 2]);
        if (lane == 0) solution.rows = chunk.rows;
    }
}

// Two warps compute, and two keep them fed.
constexpr int THREADS = 128, STAGES = 4;

struct __align__(16) Stage {
    HalfRows queries, keys;
    float values[CHUNK][COLUMNS + 4];
    Solution solution;
};

// Sixteen columns of a state as the rows of a matrix: lane `4g + t` has columns `2g` and `2g + 1`.
struct Columns {
    float at[HEAD_SIZE / 8][4] = {};
    // The state is kept in units that make the largest value so far a half with room to spare.
    float largest = 0;
    HalfRange units{0.0f};

    static DEVICE int offset(int i) {
        return (i / 2 * 8 + lane_index() % 4 * 2 + i % 2) * HEAD_SIZE;
    }

    DEVICE void load(const float* matrix) {
        float x[HEAD_SIZE / 2];
        UNROLL
        for (int i = 0; i < HEAD_SIZE / 4; i++) {
            float2 pair = __ldcg((const float2*)(matrix + offset(i)));
            x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
        }
        make_room(largest_magnitude(x));
        UNROLL
        for (int i = 0; i < HEAD_SIZE / 2; i++)
            at[i / 4][i % 2 * 2 + i / 2 % 2] = x[i] * units.into;
    }

    DEVICE void store(float* matrix) const {
        UNROLL
        for (int i = 0; i < HEAD_SIZE / 4; i++)
            *(float2*)(matrix + offset(i)) =
                make_float2(at[i / 2][i % 2] * units.back, at[i / 2][2 + i % 2] * units.back);
    }

    DEVICE void make_room(float value) {
        if (value <= largest) return;
        largest = value;
        HalfRange wider(32.0f * value);
        UNROLL
        for (int i = 0; i < HEAD_SIZE / 2; i++) at[i / 4][i % 4] *= units.back * wider.into;
        units = wider;
    }

    // Takes a chunk in, and writes its results from `result` on.
    DEVICE void advance(const Stage& stage, int column, float* result) {
        const Solution& solution = stage.solution;
        int lane = lane_index();
        auto row_of = [&](int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; };
        float values[8];
        UNROLL
        for (int i = 0; i < 8; i++) values[i] = stage.values[row_of(i)][column + i % 4 / 2];
        make_room(largest_magnitude(values));

        float recalled[2][2][4] = {}, read[2][4] = {}, updates[2][4] = {};
        UNROLL
        for (int n = 0; n < HEAD_SIZE / 16; n++) {
            uint4 a = as_a(at[2 * n], at[2 * n + 1]);
            mma_16(recalled[n % 2], a, transposed_operands(stage.keys, 16 * n));
            mma_16(read, a, transposed_operands(stage.queries, 16 * n));
        }
        float errors[2][4];
        UNROLL
        for (int i = 0; i < 8; i++) {
            float decay = solution.from_start[row_of(i)];
            errors[i / 4][i % 4] = values[i] * units.into -
                                   decay * (recalled[0][i / 4][i % 4] + recalled[1][i / 4][i % 4]);
            read[i / 4][i % 4] *= decay;
        }
        mma_16(updates, as_a(errors[0], errors[1]), solution.inverse[lane]);
        mma_16(read, as_a(updates[0], updates[1]), solution.scores[lane]);

        UNROLL
        for (int i = 0; i < 8; i++) updates[i / 4][i % 4] *= solution.to_end[row_of(i)];
        uint4 a = as_a(updates[0], updates[1]);
        float decay = solution.from_start[CHUNK - 1];
        UNROLL
        for (int n = 0; n < HEAD_SIZE / 8; n += 2) {
            // The tensor cores round sums towards zero, which would add up to a false decay.
            float added[2][4] = {};
            mma_16(added, a, load_transposed(&stage.keys[lane % 16][8 * n + lane / 16 * 8]));
            UNROLL
            for (int i = 0; i < 8; i++)
                at[n + i / 4][i % 4] = fmaf(at[n + i / 4][i % 4], decay, added[i / 4][i % 4]);
        }
        UNROLL
        for (int i = 0; i < 8; i += i % 2 ? 3 : 1)
            if (row_of(i) < solution.rows)
                *(float2*)(result + row_of(i) * VALUE_HEADS * HEAD_SIZE) = make_float2(
                    read[i / 4][i % 4] * units.back, read[i / 4][i % 4 + 2] * units.back);
    }
};

DEVICE void fetch(Stage& stage, const float* rows, int count, const Solution* solution, int head,
                  int first_column) {
    // Four threads for each row. Rows past the chunk's repeat its last, so that they are finite.
    int thread = threadIdx.x - THREADS / 2, row = thread / 4;
    const float* heads = rows + min(row, count - 1) * CHANNELS;
    UNROLL
    for (int first = 0; first < HEAD_SIZE; first += 32) {
        int at = first + thread % 4 * 8;
        copy_16(&stage.queries[row][at], (const u16*)(heads + key_head_of(head) * HEAD_SIZE) + at);
        copy_16(&stage.keys[row][at],
                (const u16*)(heads + (KEY_HEADS + key_head_of(head)) * HEAD_SIZE) + at);
    }
    UNROLL
    for (int first = 0; first < COLUMNS; first += 16) {
        int at = first + thread % 4 * 4;
        copy_16(&stage.values[row][at],
                heads + (2 * KEY_HEADS + head) * HEAD_SIZE + first_column + at);
    }
    for (int i = thread; i < sizeof(Solution) / 16; i += THREADS / 2)
        copy_16((uint4*)&stage.solution + i, (const uint4*)solution + i);
}

// The grid is spans by blocks of columns.
KERNEL(THREADS)
scan_chunks(const Step* step, const __grid_constant__ Layer layer, const Solution* solutions,
            float* results) {
    Stage* stages = (Stage*)dynamic_shared();
    Span span = step->rows.spans[blockIdx.x];
    int head = blockIdx.y / (HEAD_SIZE / COLUMNS),
        first_column = blockIdx.y % (HEAD_SIZE / COLUMNS) * COLUMNS;
    bool computes = threadIdx.x < THREADS / 2;
    int column = threadIdx.x / 4 * 2;
    u64 matrix =
        layer.state_offset + HISTORY + head * HEAD_SIZE * HEAD_SIZE + first_column + column;
    Columns state;
    if (computes && span.position) state.load(span.state + matrix);
    wait_for_inputs();

    const Chunk* chunks = step->chunks;
    int fetched = 0, fetched_rows = 0, next_rows = chunks[span.first_chunk].rows;
    auto fetch_next = [&] {
        if (fetched_rows < span.rows) {
            u64 chunk = span.first_chunk + fetched;
            const float* rows = layer.mixed + (u64)(span.first_row + fetched_rows) * CHANNELS;
            fetch(stages[fetched % STAGES], rows, next_rows, solutions + chunk * VALUE_HEADS + head,
                  head, first_column);
            fetched++, fetched_rows += next_rows;
            if (fetched_rows < span.rows) next_rows = chunks[chunk + 1].rows;
        }
        commit_copies();
    };
    for (int stage = 0; stage < STAGES - 1 && !computes; stage++) fetch_next();
    StateWrites stops(span);
    for (int chunk = 0, row = 0; row < span.rows; chunk++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        const Stage& stage = stages[chunk % STAGES];
        float* result = results + ((u64)(span.first_row + row) * VALUE_HEADS + head) * HEAD_SIZE +
                        first_column + column;
        row += stage.solution.rows;
        if (computes) state.advance(stage, column, result);
        else fetch_next();
        stops.reach(row - 1, [&](float* target) {
            if (computes) state.store(target + matrix);
            keep_history(layer, span, row - 1, target);
        });
    }
}

// A warp for each of `count` heads normalises it, and gates it through the activation GATE.
KERNEL(128)
gate_results(const float* results, const float* gates, const float* norm, float* output,
             float epsilon, int count) {
    start_next_early();
    u64 head = blockIdx.x * 4 + warp_index();
    int first = lane_index() * EACH;
    float x[EACH], gate[EACH], weights[EACH];
    load_floats(weights, norm + first);
    wait_for_inputs();
    if (head >= count) return;
    load_floats(x, results + head * HEAD_SIZE + first);
    load_floats(gate, gates + head * HEAD_SIZE + first);
    float scale = rsqrtf(lanes_sum(sum_of_squares(x)) / HEAD_SIZE + epsilon);
    UNROLL
    for (int i = 0; i < EACH; i++) x[i] *= scale * weights[i] * activate(GATE, gate[i]);
    store_floats(output + head * HEAD_SIZE + first, x);
}
