// Mamba-2 after its convolution, in f32. The state's columns do not depend on each other, so each
// block takes COLUMNS of them through all of a span's rows, and a layer has a hundred blocks or
// more. Settings: that, HEADS, GROUPS, HEAD_SIZE, STATE_SIZE.
#include "step.cuh"

constexpr int WIDTH = HEADS * HEAD_SIZE, GROUP_WIDTH = WIDTH / GROUPS;
constexpr int CHANNELS = WIDTH + 2 * GROUPS * STATE_SIZE;
// Eight lanes share two columns, each with an eighth of B and C, which it loads in runs.
constexpr int THREADS = 4 * COLUMNS, MINE = STATE_SIZE / 8, RUN = MINE % 4 ? 2 : 4;
// As many rows as lanes share a column, so that each lane can keep one row's result.
constexpr int STAGED = 8;

struct __align__(16) Token {
    float b[STATE_SIZE], c[STATE_SIZE], x[COLUMNS];
    // The step and the decay, for each 16 columns.
    float2 steps[2];
};

struct Columns {
    float2 at[MINE];

    static DEVICE int element_of(int i) {
        return i / RUN * 8 * RUN + lane_index() % 8 * RUN + i % RUN;
    }

    DEVICE void store(float* matrix) const {
        UNROLL
        for (int i = 0; i < MINE; i++) *(float2*)(matrix + element_of(i) * HEAD_SIZE) = at[i];
    }

    // Takes a token in, and returns its result.
    DEVICE float2 advance(const Token& token, int column, float skip) {
        float2 x = *(const float2*)(token.x + column), sums[2] = {};
        float step = token.steps[column / 16].x, decay = token.steps[column / 16].y;
        UNROLL
        for (int first = 0; first < MINE; first += RUN) {
            float b[RUN], c[RUN];
            load_floats(b, token.b + element_of(first)),
                load_floats(c, token.c + element_of(first));
            UNROLL
            for (int i = 0; i < RUN; i++) {
                float2& kept = at[first + i];
                kept = make_float2(fmaf(b[i], step * x.x, decay * kept.x),
                                   fmaf(b[i], step * x.y, decay * kept.y));
                sums[i % 2].x += c[i] * kept.x, sums[i % 2].y += c[i] * kept.y;
            }
        }
        return make_float2(lanes_sum<8>(sums[0].x + sums[1].x) + skip * x.x,
                           lanes_sum<8>(sums[0].y + sums[1].y) + skip * x.y);
    }
};

// The grid is spans by blocks of columns. `state_offset` is that of the layer's matrices.
KERNEL(THREADS)
scan_mamba(const Step* step, const float* mixed, const float2* steps, const float* skips,
           float* results, u64 state_offset, int replays) {
    __shared__ Token tokens[2][STAGED];
    Span span = (replays ? step->replay : step->rows).spans[blockIdx.x];
    int lane = lane_index(), first_column = blockIdx.y * COLUMNS, column = threadIdx.x / 8 * 2;
    int head = (first_column + column) / HEAD_SIZE, group = first_column / GROUP_WIDTH;
    u64 matrix = state_offset + head * STATE_SIZE * HEAD_SIZE + (first_column + column) % HEAD_SIZE;
    Columns state = {};
    if (span.position) UNROLL
    for (int i = 0; i < MINE; i++)
        state.at[i] =
            __ldcg((const float2*)(span.state + matrix + Columns::element_of(i) * HEAD_SIZE));
    float skip = skips[head];
    wait_for_inputs();

    auto fetch = [&](int first) {
        for (int i = warp_index(); i < min(STAGED, span.rows - first); i += THREADS / 32) {
            Token& token = tokens[first / STAGED % 2][i];
            u64 row = span.first_row + first + i;
            const float *x = mixed + row * CHANNELS, *b = x + WIDTH + group * STATE_SIZE;
            for (int at = lane * 4; at < STATE_SIZE; at += 128)
                copy_16(token.b + at, b + at), copy_16(token.c + at, b + GROUPS * STATE_SIZE + at);
            if (lane < COLUMNS / 4) copy_16(token.x + lane * 4, x + first_column + lane * 4);
            if (lane < COLUMNS / 16)
                copy_8(token.steps + lane,
                       steps + row * HEADS + (first_column + 16 * lane) / HEAD_SIZE);
        }
        commit_copies();
    };
    fetch(0);
    StateWrites stops(span);
    auto keep = [&](float* target) { state.store(target + matrix); };
    for (int first = 0; first < span.rows; first += STAGED) {
        wait_for_copies<0>();
        __syncthreads();
        fetch(first + STAGED);
        float2 result;
        auto advance = [&](int i) {
            float2 value = state.advance(tokens[first / STAGED % 2][i], column, skip);
            if (lane % 8 == i) result = value;
        };
        // Where no state is due, one row's sums can overlap the next row's work.
        if (stops.row >= first + STAGED) {
            UNROLL
            for (int i = 0; i < STAGED; i++) advance(i);
        } else {
            _Pragma("unroll 1")
            for (int i = 0; i < min(STAGED, span.rows - first); i++)
                advance(i), stops.reach(first + i, keep);
        }
        if (int row = first + lane % 8; row < span.rows)
            *(float2*)(results + (u64)(span.first_row + row) * WIDTH + first_column + column) =
                result;
    }
}

constexpr int GATE_THREADS = 128, QUADS = (GROUP_WIDTH / 4 + GATE_THREADS - 1) / GATE_THREADS;

// A block for each row and group gates it, and then normalises it.
KERNEL(GATE_THREADS)
gate_groups(const float* results, const float* gates, const float* norm, float* output,
            float epsilon) {
    __shared__ float of_warps[32];
    start_next_early();
    int first = blockIdx.y * GROUP_WIDTH;
    auto column_of = [&](int i) { return (int)(threadIdx.x + i * GATE_THREADS) * 4; };
    auto clamped = [&](int i) { return first + min(column_of(i), GROUP_WIDTH - 4); };
    float x[QUADS][4], weights[QUADS][4], squares = 0;
    UNROLL
    for (int i = 0; i < QUADS; i++) load_floats(weights[i], norm + clamped(i));
    wait_for_inputs();
    u64 row = (u64)blockIdx.x * WIDTH;
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        float gate[4];
        load_floats(x[i], results + row + clamped(i)), load_floats(gate, gates + row + clamped(i));
        UNROLL
        for (int j = 0; j < 4; j++) x[i][j] *= silu(gate[j]);
        squares += column_of(i) < GROUP_WIDTH ? sum_of_squares(x[i]) : 0.0f;
    }
    float unit = rsqrtf(threads_sum(squares, of_warps) / GROUP_WIDTH + epsilon);
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        UNROLL
        for (int j = 0; j < 4; j++) x[i][j] *= unit * weights[i][j];
        if (column_of(i) < GROUP_WIDTH) store_floats(output + row + clamped(i), x[i]);
    }
}
