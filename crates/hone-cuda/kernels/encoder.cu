// The light ops that only encoders have.
#include "step.cuh"

// Numbered as `Pooling` in hone-graph.
enum Pooling { ALL_ROWS, MEAN, FIRST, LAST };

// The grid's first dimension is the row.
KERNEL(128)
add_positions(const Step* step, const float* table, float* residual, int axis, int columns,
              int adds) {
    start_next_early();
    wait_for_inputs();
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
    if (column >= columns) return;
    u64 position = step->rows.rows[blockIdx.x].rope_positions[axis];
    residual += (u64)blockIdx.x * columns + column;
    float x[4] = {}, added[4];
    if (adds) load_floats(x, residual);
    load_floats(added, table + position * columns + column);
    UNROLL
    for (int i = 0; i < 4; i++) x[i] += added[i];
    store_floats(residual, x);
}

// A warp takes a row. The mean goes first, lest it swamp the variance. `bias` may be null.
KERNEL(128)
layer_norm(const float* input, const float* weights, const float* bias, float* output,
           float epsilon, int rows, int columns) {
    start_next_early();
    wait_for_inputs();
    u64 row = blockIdx.x * 4 + warp_index();
    if (row >= rows) return;
    input += row * columns, output += row * columns;
    float x[4], sum = 0, squares = 0;
    for (int at = 4 * lane_index(); at < columns; at += 128) {
        load_floats(x, input + at);
        sum += x[0] + x[1] + x[2] + x[3];
    }
    float mean = lanes_sum(sum) / columns;
    for (int at = 4 * lane_index(); at < columns; at += 128) {
        load_floats(x, input + at);
        UNROLL
        for (int i = 0; i < 4; i++) squares += (x[i] - mean) * (x[i] - mean);
    }
    float scale = rsqrtf(lanes_sum(squares) / columns + epsilon);
    for (int at = 4 * lane_index(); at < columns; at += 128) {
        float gains[4], added[4] = {};
        load_floats(x, input + at), load_floats(gains, weights + at);
        if (bias) load_floats(added, bias + at);
        UNROLL
        for (int i = 0; i < 4; i++) x[i] = (x[i] - mean) * scale * gains[i] + added[i];
        store_floats(output + at, x);
    }
}

// Comparisons keep a NaN.
KERNEL(256)
clamp_values(const float* input, float* output, int quads, float least, float most) {
    start_next_early();
    wait_for_inputs();
    u64 at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= quads) return;
    float x[4];
    load_floats(x, input + 4 * at);
    UNROLL
    for (int i = 0; i < 4; i++) x[i] = x[i] < least ? least : x[i] > most ? most : x[i];
    store_floats(output + 4 * at, x);
}

// Turns groups of `from` quads into groups of `to`, which start at quad `first` of those.
KERNEL(256)
slice(const float4* input, float4* output, int quads, int from, int to, int first) {
    start_next_early();
    wait_for_inputs();
    int at = blockIdx.x * blockDim.x + threadIdx.x, column = first + at % to;
    if (at < quads) output[at] = column < from ? input[(u64)(at / to) * from + column] : float4{};
}

// The grid's first dimension is the span.
KERNEL(64)
pool_rows(const Step* step, const float* input, float* output, int columns, int pooling) {
    wait_for_inputs();
    int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= columns) return;
    const Span& span = step->rows.spans[blockIdx.x];
    u64 first = span.first_row + (pooling == LAST ? span.rows - 1 : 0);
    int count = pooling == MEAN ? span.rows : 1;
    float sum = 0;
    _Pragma("unroll 8")
    for (int row = 0; row < count; row++) sum += input[(first + row) * columns + column];
    output[blockIdx.x * columns + column] = sum / count;
}
