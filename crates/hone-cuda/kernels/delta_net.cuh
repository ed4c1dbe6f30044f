// What Gated DeltaNet's two ways of running share. Settings: HEAD_SIZE, KEY_HEADS, VALUE_HEADS,
// TILED_HEADS, and the activation of the GATE.
#pragma once
#include "step.cuh"

constexpr int TAPS = 4, HEADS = 2 * KEY_HEADS + VALUE_HEADS, CHANNELS = HEADS * HEAD_SIZE;
constexpr int HISTORY = (TAPS - 1) * CHANNELS, EACH = HEAD_SIZE / 32;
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

    DEVICE float2* pending_gates(const Span& span, int draft, int head) const {
        return (float2*)(pending(span, draft) + CHANNELS) + head;
    }

    // A value head's alpha and beta in a row.
    DEVICE float2 raw_gates(const Span& span, int row, int head) const {
        u64 at = (u64)(span.first_row + row) * VALUE_HEADS + head;
        return replays ? *pending_gates(span, row, head) : make_float2(alpha[at], beta[at]);
    }

    DEVICE void keep_if_draft(float2 raw, const Span& span, int row, int head) const {
        if (int draft = row - (span.rows - span.drafts); draft >= 0)
            *pending_gates(span, draft, head) = raw;
    }

    // A value head's decay, and the bias of its alpha.
    DEVICE float2 rates(int head) const { return make_float2(decays[head], biases[head]); }
};

// The logarithm of a row's decay, and the strength of its update.
DEVICE float2 gates_of(float2 raw, float2 rates) {
    return make_float2(rates.x * softplus(raw.x + rates.y), sigmoid(raw.y));
}
