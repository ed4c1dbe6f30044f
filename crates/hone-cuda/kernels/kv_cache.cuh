// One KV head's part of a page: all keys, all values, then the scales of each if quantised.
// Settings: HEAD_SIZE, VALUE_SIZE, KEY_BITS, VALUE_BITS.
#pragma once
#include "step.cuh"

constexpr bool QUANTISED = KEY_BITS < 16;
constexpr int KEY_BYTES = HEAD_SIZE * KEY_BITS / 8, VALUE_BYTES = VALUE_SIZE * VALUE_BITS / 8;
constexpr int VALUES_AT = PAGE_TOKENS * KEY_BYTES;
constexpr int KEY_SCALES_AT = VALUES_AT + PAGE_TOKENS * VALUE_BYTES;
constexpr int VALUE_SCALES_AT = KEY_SCALES_AT + PAGE_TOKENS * 4;
constexpr int HEAD_PAGE_BYTES = KEY_SCALES_AT + (QUANTISED ? PAGE_TOKENS * 8 : 0);

// A partial result is a weighted sum of values with its `(largest score, sum of weights)`.
// Scores are in powers of two, and start from this.
constexpr float NO_SCORE = -1e30f;

DEVICE u64 partial_index(const Span& span, int row_in_span, int split, int head, int heads) {
    return ((u64)(span.first_partial + row_in_span * span.splits) * heads + head * span.splits) +
           split;
}
