// How rows of signed bytes lie. All rows' first chunks come first. A chunk's scale is what a byte
// is worth, and that times `-INTEGER_BIAS`. Setting: CENTRED.
//
// A few columns of a trained model's activations are large in every row, and would take most of a
// byte's range. So a CENTRED row is stored less its share of the centre, a typical row that follows
// the last. The shares follow the scales.
#pragma once
#include "ptx.cuh"

DEVICE u32 pitch_of(u32 rows) { return rows + CENTRED; }

DEVICE float* shares_in(const float2* scales, u32 rows, u32 chunks) {
    return (float*)(scales + chunks * pitch_of(rows));
}
