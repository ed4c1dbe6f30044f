// Kernels that write each element of their result by itself.
#include "step.cuh"

// Adds up the splits of a matmul, each of which is a plane of `len` floats, or two if gated.
KERNEL(128)
reduce_split_k(const float* planes, float* output, int len, int splits, int gated, int activation,
               int adds) {
    start_next_early();
    wait_for_inputs();
    int at = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
    if (at >= len) return;
    auto total = [&](float (&sum)[4], int first, int stride) {
        _Pragma("unroll 4")
        for (int split = 0; split < splits; split++) {
            float x[4];
            load_floats(x, planes + (first + split * stride) * len + at);
            UNROLL
            for (int i = 0; i < 4; i++) sum[i] += x[i];
        }
    };
    float sum[4] = {}, up[4] = {};
    if (adds) load_floats(sum, output + at);
    total(sum, 0, 1 + gated);
    if (gated) total(up, 1, 2);
    UNROLL
    for (int i = 0; i < 4; i++)
        sum[i] = gated ? apply_gate(activation, sum[i], up[i]) : activate(activation, sum[i]);
    store_floats(output + at, sum);
}

// Copies the hidden states that the spans bring, or writes zeros.
KERNEL(256)
fill(const Step* step, float4* output, int quads, int is_input) {
    wait_for_inputs();
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < quads) output[at] = is_input ? step->embeddings[at] : float4{};
}

// The grid's first dimension is the row. Each gate serves `run` elements: one, or whole quads.
KERNEL(128)
apply_gates(const float* input, const float* gates, float* output, int pitch, int columns, int run,
            int activation) {
    start_next_early();
    wait_for_inputs();
    u64 row = blockIdx.x;
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
    if (column >= columns) return;
    float x[4];
    load_floats(x, input + row * pitch + column);
    gates += row * (columns / run) + column / run;
    UNROLL
    for (int i = 0; i < 4; i++) x[i] *= activate(activation, gates[run == 1 ? i : 0]);
    store_floats(output + row * columns + column, x);
}

KERNEL(256)
cap_logits(float* logits, int len, float cap) {
    start_next_early();
    wait_for_inputs();
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) logits[at] = cap * tanhf(logits[at] / cap);
}

// Rows only move down, so a thread that takes them in order can work in place.
KERNEL(256)
keep_output_rows(const Step* step, float* values, int outputs, int columns) {
    wait_for_inputs();
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    for (int index = 0; index < outputs && column < columns; index++)
        values[index * columns + column] = values[(u64)step->outputs[index].row * columns + column];
}

// A thread has four elements.
KERNEL(256)
blend(const float* own, const float* other, const float* forget, const float* take, float* output,
      int quads) {
    start_next_early();
    wait_for_inputs();
    u64 quad = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (quad >= quads) return;
    float x[4], y[4], gates[2][4];
    load_floats(x, own + 4 * quad), load_floats(y, other + 4 * quad);
    load_floats(gates[0], forget + 4 * quad), load_floats(gates[1], take + 4 * quad);
    UNROLL
    for (int i = 0; i < 4; i++)
        x[i] = (1 - soft_cap(1, gates[0][i])) * x[i] + soft_cap(1, gates[1][i]) * y[i];
    store_floats(output + 4 * quad, x);
}
