// Gated DeltaNet row by row, in f32, for steps of few rows. A block takes one value head of one
// span through the whole layer: the convolution, the recurrence, the norm and the gate.
//
// Each thread keeps four columns of a part of the state. Besides, three quarters of them convolve
// one channel of the query, key or value, and the others finish one column of the result.
#include "delta_net.cuh"

constexpr int THREADS = 4 * HEAD_SIZE, QUADS = HEAD_SIZE / 4, PARTS = THREADS / QUADS;
constexpr int KEYS = HEAD_SIZE / PARTS;

struct __align__(16) Exchange {
    float query[HEAD_SIZE], key[HEAD_SIZE], value[HEAD_SIZE];
    // Each part's products with the query, and with the key.
    float read[PARTS][HEAD_SIZE], recalled[PARTS][HEAD_SIZE];
    // The query's square, the key's, and their product.
    float4 products[PARTS];
    float changes[HEAD_SIZE], squares[HEAD_SIZE / 32], decay;
    bool keeps_history;
    Span span;
};

struct StatePart {
    float at[KEYS][4] = {};

    static DEVICE int part() { return threadIdx.x / QUADS; }
    static DEVICE int column() { return threadIdx.x % QUADS * 4; }

    static DEVICE float* row_in(float* state, const Layer& layer, int i) {
        int row = blockIdx.x * HEAD_SIZE + part() * KEYS + i;
        return state + layer.state_offset + HISTORY + row * HEAD_SIZE + column();
    }

    DEVICE void read(Exchange& shared, float (&key)[KEYS]) const {
        float query[KEYS], read[4] = {}, recalled[4] = {}, product = 0;
        load_floats(query, shared.query + part() * KEYS);
        load_floats(key, shared.key + part() * KEYS);
        UNROLL
        for (int i = 0; i < KEYS; i++) {
            product += query[i] * key[i];
            UNROLL
            for (int j = 0; j < 4; j++)
                read[j] += query[i] * at[i][j], recalled[j] += key[i] * at[i][j];
        }
        store_floats(shared.read[part()] + column(), read);
        store_floats(shared.recalled[part()] + column(), recalled);
        if (column() == 0)
            shared.products[part()] =
                make_float4(sum_of_squares(query), sum_of_squares(key), product, 0);
    }

    DEVICE void update(const Exchange& shared, const float (&key)[KEYS]) {
        float changes[4];
        load_floats(changes, shared.changes + column());
        UNROLL
        for (int i = 0; i < 4 * KEYS; i++)
            at[i / 4][i % 4] = fmaf(key[i / 4], changes[i % 4], at[i / 4][i % 4] * shared.decay);
    }
};

// Returns a column's result before the norm. Queries and keys are normalised only here.
DEVICE float finish_column(Exchange& shared, int column, float2 gates, float epsilon) {
    float read = 0, recalled = 0;
    _Pragma("unroll 8")
    for (int part = 0; part < PARTS; part++)
        read += shared.read[part][column], recalled += shared.recalled[part][column];
    float4 own = shared.products[lane_index() % PARTS];
    float query_scale = rsqrtf(HEAD_SIZE * (lanes_sum<PARTS>(own.x) + epsilon));
    float key_scale = rsqrtf(lanes_sum<PARTS>(own.y) + epsilon), decay = gates.x;
    float change = key_scale * gates.y * (shared.value[column] - decay * key_scale * recalled);
    float result = query_scale * (decay * read + lanes_sum<PARTS>(own.z) * change);
    shared.changes[column] = change;
    float squares = lanes_sum(result * result);
    if (lane_index() == 0) shared.squares[column / 32] = squares;
    if (column == 0) shared.decay = decay;
    return result;
}

// The grid is value heads by spans. Heads that share a query and key all read their history, so the
// last to have done so writes it. `readers` counts them, and is zero between launches.
KERNEL(THREADS, resident(RESIDENT))
delta_rows(const Step* step, const __grid_constant__ Layer layer, const float* result_gates,
           const float* norm, float* output, u32* readers, int follows_replay) {
    __shared__ Exchange shared;
    start_next_early();
    if (threadIdx.x == 0) shared.span = layer.rows(step).spans[blockIdx.y];
    __syncthreads();
    const Span& span = shared.span;
    int head = blockIdx.x, role = threadIdx.x / HEAD_SIZE, column = threadIdx.x % HEAD_SIZE;
    bool convolves = role < 3;
    int channel = (role * KEY_HEADS + (role < 2 ? key_head_of(head) : head)) * HEAD_SIZE + column;
    if (follows_replay) wait_for_inputs();

    // A finishing thread's are the norm's weight, and the next row's gate, alpha and beta.
    float weights[TAPS] = {}, window[TAPS] = {};
    StatePart state;
    if (convolves) load_floats(weights, layer.filters + channel * TAPS);
    else weights[0] = norm[column], prefetch(layer.decays + head), prefetch(layer.biases + head);
    if (span.position) {
        UNROLL
        for (int i = 0; i < TAPS - 1; i++)
            if (convolves) window[i] = layer.channels(span, i - (TAPS - 1))[channel];
        UNROLL
        for (int i = 0; i < KEYS; i++) load_floats(state.at[i], state.row_in(span.state, layer, i));
    }
    __threadfence();
    __syncthreads();
    wait_for_inputs();

    auto result_of = [&](int row) {
        return ((u64)(span.first_row + row) * VALUE_HEADS + head) * HEAD_SIZE + column;
    };
    auto load_row = [&](int row) {
        if (convolves) {
            window[TAPS - 1] = layer.channels(span, row)[channel];
        } else {
            float2 raw = layer.raw_gates(span, row, head);
            window[0] = layer.replays ? 0.0f : result_gates[result_of(row)];
            window[1] = raw.x, window[2] = raw.y;
        }
    };
    load_row(0);
    u32 earlier_readers = 0;
    if (threadIdx.x == 0)
        earlier_readers =
            atomicInc(readers + blockIdx.y * KEY_HEADS + key_head_of(head), SHARING_HEADS - 1);
    StateWrites stops(span);
    for (int row = 0; row < span.rows; row++) {
        float2 gates;
        float gate, key[KEYS], result;
        if (convolves) {
            if (int draft = row - (span.rows - span.drafts); draft >= 0)
                layer.pending(span, draft)[channel] = window[TAPS - 1];
            float sum = 0;
            UNROLL
            for (int tap = 0; tap < TAPS; tap++) sum += weights[tap] * window[tap];
            ((float*)&shared)[threadIdx.x] = silu(sum);
            UNROLL
            for (int i = 0; i < TAPS - 1; i++) window[i] = window[i + 1];
        } else {
            gates = layer.gates(make_float2(window[1], window[2]), span, row, head);
            gates.x = expf(gates.x), gate = weights[0] * activate(GATE, window[0]);
        }
        if (row + 1 < span.rows) load_row(row + 1);
        __syncthreads();
        state.read(shared, key);
        __syncthreads();
        if (!convolves) result = finish_column(shared, column, gates, layer.epsilon);
        if (threadIdx.x == 0) shared.keeps_history = earlier_readers == SHARING_HEADS - 1;
        __syncthreads();
        if (!convolves && !layer.replays) {
            float squares = 0;
            UNROLL
            for (int i = 0; i < HEAD_SIZE / 32; i++) squares += shared.squares[i];
            output[result_of(row)] = result * rsqrtf(squares / HEAD_SIZE + layer.epsilon) * gate;
        }
        state.update(shared, key);
        stops.reach(row, [&](float* target) {
            UNROLL
            for (int i = 0; i < KEYS; i++)
                store_floats(state.row_in(target, layer, i), state.at[i]);
            UNROLL
            for (int i = 0; i < TAPS - 1; i++)
                if (role == 2 || (convolves && shared.keeps_history))
                    target[layer.state_offset + i * CHANNELS + channel] = window[i];
        });
    }
}
