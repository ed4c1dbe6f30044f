// What Gated DeltaNet's two ways of running share. Settings: HEAD_SIZE, KEY_HEADS, VALUE_HEADS,
// TILED_HEADS.
#pragma once
#include "step.cuh"

constexpr int TAPS = 4, HEADS = 2 * KEY_HEADS + VALUE_HEADS, CHANNELS = HEADS * HEAD_SIZE;
constexpr int HISTORY = (TAPS - 1) * CHANNELS, EACH = HEAD_SIZE / 32;
// A head's columns do not depend on each other. A block keeps this many in registers.
constexpr int COLUMNS = 32;
// A pending draft keeps its channels, then an alpha and a beta for each head.
constexpr int PENDING_PITCH = CHANNELS + (2 * VALUE_HEADS + 3) / 4 * 4;

constexpr int SHARING_HEADS = VALUE_HEADS / KEY_HEADS;

DEVICE int key_head_of(int value_head) {
    return TILED_HEADS ? value_head % KEY_HEADS : value_head / SHARING_HEADS;
}

DEVICE int value_head_of(int key_head, int sharer) {
    return TILED_HEADS ? sharer * KEY_HEADS + key_head : key_head * SHARING_HEADS + sharer;
}

struct Layer {
    const float *qkv, *alpha, *beta;
    // In floats, within a sequence's state and its pending drafts.
    u64 state_offset, pending_offset;
    // Whether the rows are accepted drafts, whose inputs are the pending ones.
    u64 replays;

    const float *filters, *decays, *biases;
    // The convolved channels of every row.
    float* mixed;
    float epsilon, unused;

    DEVICE const Rows& rows(const Step* step) const { return replays ? step->replay : step->rows; }

    DEVICE float* pending(const Span& span, int draft) const {
        return span.pending + pending_offset + draft * PENDING_PITCH;
    }

    // The channels of a span's row. Those before the first come from its history, or are null.
    DEVICE const float* channels(const Span& span, int row) const {
        if (row >= 0)
            return replays ? pending(span, row) : qkv + (u64)(span.first_row + row) * CHANNELS;
        return span.position ? span.state + state_offset + (TAPS - 1 + row) * CHANNELS : nullptr;
    }

    DEVICE void load_channels(float (&x)[EACH], const Span& span, int row, int head) const {
        UNROLL
        for (int i = 0; i < EACH; i++) x[i] = 0;
        if (const float* from = channels(span, row))
            load_floats(x, from + head * HEAD_SIZE + lane_index() * EACH);
    }

    // The logarithm of a value head's decay in a row, and the strength of its update.
    DEVICE float2 gates(const Span& span, int row, int head) const {
        auto kept = [&](int draft) { return (float2*)(pending(span, draft) + CHANNELS) + head; };
        u64 at = (u64)(span.first_row + row) * VALUE_HEADS + head;
        float2 raw = replays ? *kept(row) : make_float2(alpha[at], beta[at]);
        if (row >= span.rows - span.drafts) *kept(row - (span.rows - span.drafts)) = raw;
        return make_float2(decays[head] * softplus(raw.x + biases[head]), sigmoid(raw.y));
    }
};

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
