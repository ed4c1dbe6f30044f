// Gated DeltaNet row by row, in f32, for steps of few rows. A block takes one value head of one
// span through the whole layer: the convolution, the recurrence, the norm and the gate.
//
// Only the recurrence has to take the rows in turn. For it each warp keeps its own COLUMNS of the
// state, and waits for no other. Settings: that, and how many ROWS go through the layer together.
#include "delta_net.cuh"

constexpr int WARPS = HEAD_SIZE / COLUMNS, THREADS = 32 * WARPS;
enum { QUERY, KEY, VALUE, RESULT_GATE, ROLES };

// Queries and keys are normalised only through these.
struct Scales {
    float query, key, product;
};

// A row's channels are convolved in place, and its result then replaces its value.
struct __align__(16) RowInputs {
    float channels[ROLES][HEAD_SIZE];
    Scales scales;
    float decay, strength;

    // By one warp.
    DEVICE Scales measure(float epsilon) const {
        float query[EACH], key[EACH], both = 0;
        load_floats(query, channels[QUERY] + lane_index() * EACH);
        load_floats(key, channels[KEY] + lane_index() * EACH);
        UNROLL
        for (int i = 0; i < EACH; i++) both += query[i] * key[i];
        return {rsqrtf(HEAD_SIZE * (lanes_sum(sum_of_squares(query)) + epsilon)),
                rsqrtf(lanes_sum(sum_of_squares(key)) + epsilon), lanes_sum(both)};
    }

    // By one warp, with its lanes' weights of the norm.
    DEVICE void finish(float* output, const float (&weights)[EACH], float epsilon) const {
        float result[EACH], gate[EACH];
        load_floats(result, channels[VALUE] + lane_index() * EACH);
        load_floats(gate, channels[RESULT_GATE] + lane_index() * EACH);
        float scale = rsqrtf(lanes_sum(sum_of_squares(result)) / HEAD_SIZE + epsilon);
        UNROLL
        for (int i = 0; i < EACH; i++) result[i] *= scale * weights[i] * activate(GATE, gate[i]);
        store_floats(output + lane_index() * EACH, result);
    }
};

// A lane has four columns, for runs of four keys.
struct StatePart {
    static constexpr int QUADS = COLUMNS / 4, PARTS = 32 / QUADS, KEYS = HEAD_SIZE / PARTS;
    float at[KEYS][4] = {};

    static DEVICE int first_key() { return lane_index() / QUADS * 4; }
    static constexpr int key_after(int i) { return i / 4 * 4 * PARTS + i % 4; }

    template <class Move>
    DEVICE void move(float* state, const Layer& layer, Move move) {
        int row = blockIdx.x * HEAD_SIZE + first_key();
        state += layer.state_offset +
                 (HISTORY + row * HEAD_SIZE + warp_index() * COLUMNS + lane_index() % QUADS * 4);
        UNROLL
        for (int i = 0; i < KEYS; i++) move(at[i], state + key_after(i) * HEAD_SIZE);
    }

    // From all lanes' sums for their four columns, that for column `lane % COLUMNS`.
    static DEVICE float of_column(const float (&sums)[128]) {
        float sum = 0;
        UNROLL
        for (int i = 0; i < 4; i++) sum += sums[32 * i + lane_index()];
        UNROLL
        for (int bit = COLUMNS; bit < 32; bit *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, bit);
        return sum;
    }

    DEVICE void advance(RowInputs& row, Scales scales) {
        __shared__ __align__(16) float sums[WARPS][2][128];
        float read[4] = {}, recalled[4] = {}, query[4], key[KEYS / 4][4], changes[4];
        UNROLL
        for (int i = 0; i < KEYS; i++) {
            if (i % 4 == 0) load_floats(query, row.channels[QUERY] + first_key() + key_after(i));
            if (i % 4 == 0) load_floats(key[i / 4], row.channels[KEY] + first_key() + key_after(i));
            UNROLL
            for (int j = 0; j < 4; j++)
                read[j] += query[i % 4] * at[i][j], recalled[j] += key[i / 4][i % 4] * at[i][j];
        }
        auto& own = sums[warp_index()];
        store_floats(own[0] + 4 * lane_index(), read),
            store_floats(own[1] + 4 * lane_index(), recalled);
        __syncwarp();
        float &value = row.channels[VALUE][warp_index() * COLUMNS + lane_index() % COLUMNS],
              decay = row.decay;
        float change = scales.key * row.strength * (value - decay * scales.key * of_column(own[1]));
        float result = scales.query * (decay * of_column(own[0]) + scales.product * change);
        UNROLL
        for (int j = 0; j < 4; j++)
            changes[j] = __shfl_sync(ALL_LANES, change, lane_index() % QUADS * 4 + j);
        value = result;
        UNROLL
        for (int i = 0; i < 4 * KEYS; i++)
            at[i / 4][i % 4] =
                fmaf(key[i / 16][i / 4 % 4], changes[i % 4], at[i / 4][i % 4] * decay);
    }
};

DEVICE int channel_of(int role, int column) {
    int head = role == VALUE ? blockIdx.x : key_head_of(blockIdx.x);
    return (role * KEY_HEADS + head) * HEAD_SIZE + column;
}

// A thread's channels: one column of every `STEP`th role.
struct Convolution {
    static constexpr int STEP = THREADS / HEAD_SIZE, OWN = (RESULT_GATE + STEP - 1) / STEP;
    float filters[OWN][TAPS], window[OWN][TAPS] = {};

    template <class Use>
    DEVICE void for_channels(Use use) {
        UNROLL
        for (int i = 0; i < OWN; i++)
            if (int role = threadIdx.x / HEAD_SIZE + i * STEP; role < RESULT_GATE)
                use(filters[i], window[i], role, channel_of(role, threadIdx.x % HEAD_SIZE));
    }

    DEVICE Convolution(const Layer& layer, const Span& span) {
        for_channels([&](auto& filter, auto& window, int, int channel) {
            load_floats(filter, layer.filters + channel * TAPS);
            UNROLL
            for (int i = 1; i < TAPS; i++)
                if (span.position) window[i] = layer.channels(span, i - TAPS)[channel];
        });
    }

    // `pending` is null unless the row is a draft.
    DEVICE void advance(RowInputs& row, float* pending) {
        for_channels([&](auto& filter, auto& window, int role, int channel) {
            float own = row.channels[role][threadIdx.x % HEAD_SIZE], sum = 0;
            if (pending) pending[channel] = own;
            UNROLL
            for (int tap = 0; tap < TAPS; tap++)
                window[tap] = tap + 1 < TAPS ? window[tap + 1] : own,
                sum += filter[tap] * window[tap];
            row.channels[role][threadIdx.x % HEAD_SIZE] = silu(sum);
        });
    }

    DEVICE void store(float* history, bool has_query_and_key) {
        for_channels([&](auto&, auto& window, int role, int channel) {
            UNROLL
            for (int i = 1; i < TAPS; i++)
                if (role == VALUE || has_query_and_key)
                    history[(i - 1) * CHANNELS + channel] = window[i];
        });
    }
};

// The grid is value heads by spans. Heads that share a query and key all read their history, so the
// last to have done so writes it. `readers` counts them, and is zero between launches.
KERNEL(THREADS)
delta_rows(const Step* step, const __grid_constant__ Layer layer, const float* result_gates,
           const float* norm, float* output, u32* readers, int follows_replay) {
    __shared__ RowInputs rows[ROWS];
    __shared__ Span span;
    __shared__ bool keeps_history;
    start_next_early();
    if (threadIdx.x == 0) span = layer.rows(step).spans[blockIdx.y];
    __syncthreads();
    if (follows_replay) wait_for_inputs();
    int head = blockIdx.x, warp = uniform_warp_index();
    Convolution convolution(layer, span);
    float2 rates = layer.rates(head);
    float norm_weights[EACH];
    load_floats(norm_weights, norm + lane_index() * EACH);
    StatePart state;
    if (span.position)
        state.move(span.state, layer, [](auto& own, float* at) { load_floats(own, at); });
    int kept_rows = span.rows - span.drafts;
    StateWrites history_writes(span), state_writes(span);
    auto result_of = [&](int row) {
        return ((u64)(span.first_row + row) * VALUE_HEADS + head) * HEAD_SIZE;
    };
    __threadfence();
    __syncthreads();
    wait_for_inputs();

    int first = 0;
    do {
        int count = ROWS == 1 ? 1 : min(ROWS, span.rows - first);
        constexpr int QUADS = HEAD_SIZE / 4;
        int role = threadIdx.x % HEAD_SIZE / QUADS, column = threadIdx.x % QUADS * 4;
        _Pragma("unroll 1")
        for (int i = threadIdx.x / HEAD_SIZE; i < count; i += THREADS / HEAD_SIZE)
            copy_16(rows[i].channels[role] + column,
                    role < RESULT_GATE
                        ? layer.channels(span, first + i) + channel_of(role, column)
                        : result_gates + (layer.replays ? 0 : result_of(first + i) + column));
        commit_copies();
        // The last warp has the least to convolve.
        int own = THREADS - 1 - threadIdx.x;
        float2 raw = own < count ? layer.raw_gates(span, first + own, head) : float2{};
        if (threadIdx.x == 0 && first == 0)
            keeps_history = atomicInc(readers + blockIdx.y * KEY_HEADS + key_head_of(head),
                                      SHARING_HEADS - 1) == SHARING_HEADS - 1;
        wait_for_copies<0>();
        __syncthreads();

        if (own < count) {
            layer.keep_if_draft(raw, span, first + own, head);
            float2 gates = gates_of(raw, rates);
            rows[own].decay = expf(gates.x), rows[own].strength = gates.y;
        }
        _Pragma("unroll 1")
        for (int i = 0; i < count; i++) {
            int draft = first + i - kept_rows;
            convolution.advance(rows[i], draft < 0 ? nullptr : layer.pending(span, draft));
            history_writes.reach(first + i, [&](float* target) {
                convolution.store(target + layer.state_offset, keeps_history);
            });
        }
        __syncthreads();
        if (ROWS > 1) {
            for (int i = warp; i < count; i += WARPS)
                rows[i].scales = rows[i].measure(layer.epsilon);
            __syncthreads();
        }

        auto store_state = [&](float* target) {
            state.move(target, layer, [](auto& own, float* at) { store_floats(at, own); });
        };
        _Pragma("unroll 1")
        for (int i = 0; i < count; i++) {
            state.advance(rows[i], ROWS > 1 ? rows[i].scales : rows[i].measure(layer.epsilon));
            if (ROWS > 1) state_writes.reach(first + i, store_state);
        }
        __syncthreads();
        for (int i = warp; i < count && !layer.replays; i += WARPS)
            rows[i].finish(output + result_of(first + i), norm_weights, layer.epsilon);
        // A single result goes first, or it would wait behind the state.
        if (ROWS == 1) state_writes.reach(0, store_state);
        else __syncthreads();
    } while (ROWS > 1 && (first += ROWS) < span.rows);
}
