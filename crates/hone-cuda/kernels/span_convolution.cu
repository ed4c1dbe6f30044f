// A causal filter over the rows of each span, whose taps differ from row to row.
#include "step.cuh"

// The grid's first dimension is the row. Every span has `span_rows`.
KERNEL(256)
add_convolution(const float* input, const float* base, const float* changes, float* residual,
                int columns, int taps, int groups, int span_rows, int adds) {
    start_next_early();
    wait_for_inputs();
    int row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= columns) return;
    changes += (u64)row * taps * groups + column / (columns / groups);
    residual += (u64)row * columns + column;
    float sum = adds ? *residual : 0.0f;
    for (int tap = 0; tap < taps && tap <= row % span_rows; tap++) {
        float x = input[(u64)(row - tap) * columns + column];
        sum += (base[tap * columns + column] + changes[tap * groups]) * x;
    }
    *residual = sum;
}
