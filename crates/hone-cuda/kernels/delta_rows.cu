// Gated DeltaNet row by row, in f32, for steps of few rows; and what follows either way.
#include "delta_net.cuh"

// A warp for each row and head convolves it, and finds a value head's decay and strength.
KERNEL(128)
convolve(const Step* step, const __grid_constant__ Layer layer, float2* gates) {
    int head = blockIdx.y * 4 + warp_index(), value_head = head - 2 * KEY_HEADS;
    if (head >= HEADS) return wait_for_inputs();
    const Rows& rows = layer.rows(step);
    Span span = rows.spans[rows.rows[blockIdx.x].span];
    int row = blockIdx.x - span.first_row, first = head * HEAD_SIZE + lane_index() * EACH;
    Filter filter(layer, head);
    for (int earlier = row - (TAPS - 1); earlier < 0 && span.position; earlier++)
        prefetch(layer.channels(span, earlier) + first);
    if (value_head >= 0) prefetch(layer.decays + value_head), prefetch(layer.biases + value_head);
    wait_for_inputs();

    float window[TAPS][EACH], y[EACH];
    UNROLL
    for (int tap = 0; tap < TAPS; tap++)
        layer.load_channels(window[tap], span, row + tap - (TAPS - 1), head);
    if (value_head >= 0 && lane_index() == 0) {
        float2 found = layer.gates(span, row, value_head);
        gates[blockIdx.x * VALUE_HEADS + value_head] = make_float2(expf(found.x), found.y);
    }
    filter.apply(y, window, layer, span, row);
    store_floats(layer.mixed + (u64)blockIdx.x * CHANNELS + first, y);
}

// Eight lanes share two columns of the state, each with an eighth of the keys.
constexpr int SCAN_THREADS = 4 * COLUMNS, KEYS = HEAD_SIZE / 8, STAGED = 4;

struct __align__(16) Token {
    float query[HEAD_SIZE], key[HEAD_SIZE], values[COLUMNS];
    float2 gate, unused;
};

struct Columns {
    float2 at[KEYS];

    static DEVICE int key_of(int i) { return i / 4 * 32 + lane_index() % 8 * 4 + i % 4; }

    static DEVICE void load_keys(float (&x)[KEYS], const float* head) {
        UNROLL
        for (int i = 0; i < KEYS; i += 4) {
            float4 v = *(const float4*)(head + key_of(i));
            x[i] = v.x, x[i + 1] = v.y, x[i + 2] = v.z, x[i + 3] = v.w;
        }
    }

    DEVICE void store(float* matrix) const {
        UNROLL
        for (int i = 0; i < KEYS; i++) *(float2*)(matrix + key_of(i) * HEAD_SIZE) = at[i];
    }

    DEVICE float2 read(const float (&x)[KEYS]) const {
        float2 sums[2] = {};
        UNROLL
        for (int i = 0; i < KEYS; i++)
            sums[i % 2].x += x[i] * at[i].x, sums[i % 2].y += x[i] * at[i].y;
        return make_float2(lanes_sum<8>(sums[0].x + sums[1].x),
                           lanes_sum<8>(sums[0].y + sums[1].y));
    }

    // Takes a token in, and returns its result.
    DEVICE float2 advance(const Token& token, int column) {
        float key[KEYS], query[KEYS];
        load_keys(key, token.key), load_keys(query, token.query);
        float2 recalled = read(key), value = *(const float2*)(token.values + column);
        float decay = token.gate.x, strength = token.gate.y;
        float2 change = make_float2(strength * (value.x - decay * recalled.x),
                                    strength * (value.y - decay * recalled.y));
        UNROLL
        for (int i = 0; i < KEYS; i++)
            at[i] = make_float2(fmaf(key[i], change.x, at[i].x * decay),
                                fmaf(key[i], change.y, at[i].y * decay));
        return read(query);
    }
};

// The grid is spans by blocks of columns.
KERNEL(SCAN_THREADS)
scan(const Step* step, const __grid_constant__ Layer layer, const float2* gates, float* results) {
    __shared__ Token tokens[2][STAGED];
    Span span = layer.rows(step).spans[blockIdx.x];
    int head = blockIdx.y / (HEAD_SIZE / COLUMNS),
        first_column = blockIdx.y % (HEAD_SIZE / COLUMNS) * COLUMNS;
    int column = threadIdx.x / 8 * 2;
    u64 matrix =
        layer.state_offset + HISTORY + head * HEAD_SIZE * HEAD_SIZE + first_column + column;
    Columns state = {};
    if (span.position) UNROLL
    for (int i = 0; i < KEYS; i++)
        state.at[i] = __ldcg((const float2*)(span.state + matrix + Columns::key_of(i) * HEAD_SIZE));
    wait_for_inputs();

    auto fetch = [&](int first) {
        for (int i = warp_index(); i < min(STAGED, span.rows - first); i += SCAN_THREADS / 32) {
            Token& token = tokens[first / STAGED % 2][i];
            u64 row = span.first_row + first + i;
            const float* heads = layer.mixed + row * CHANNELS;
            int lane = lane_index();
            for (int at = lane * 4; at < HEAD_SIZE; at += 128) {
                copy_16(token.query + at, heads + key_head_of(head) * HEAD_SIZE + at);
                copy_16(token.key + at, heads + (KEY_HEADS + key_head_of(head)) * HEAD_SIZE + at);
            }
            if (lane < COLUMNS / 4)
                copy_16(token.values + lane * 4,
                        heads + (2 * KEY_HEADS + head) * HEAD_SIZE + first_column + lane * 4);
            if (lane == 0) copy_8(&token.gate, gates + row * VALUE_HEADS + head);
        }
        commit_copies();
    };
    fetch(0);
    StateWrites stops(span);
    float* result =
        results + ((u64)span.first_row * VALUE_HEADS + head) * HEAD_SIZE + first_column + column;
    for (int row = 0; row < span.rows; row++, result += VALUE_HEADS * HEAD_SIZE) {
        if (row % STAGED == 0) {
            wait_for_copies<0>();
            __syncthreads();
            fetch(row + STAGED);
        }
        float2 value = state.advance(tokens[row / STAGED % 2][row % STAGED], column);
        if (lane_index() % 8 == 0) *(float2*)result = value;
        stops.reach(row, [&](float* target) {
            state.store(target + matrix);
            keep_history(layer, span, row, target);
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
