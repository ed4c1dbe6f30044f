// The final norm's results, for outputs that ask for them.
#include "common.cuh"

// A block for each row.
KERNEL(256)
normalise(const float* input, const float* norm, float* output, float epsilon, int columns) {
    __shared__ float of_warps[32];
    wait_for_inputs();
    const float* row = input + blockIdx.x * columns;
    float squares = 0;
    for (int column = threadIdx.x; column < columns; column += blockDim.x)
        squares += row[column] * row[column];
    float scale = rsqrtf(threads_sum(squares, of_warps) / columns + epsilon);
    for (int column = threadIdx.x; column < columns; column += blockDim.x)
        output[blockIdx.x * columns + column] = row[column] * scale * norm[column];
}
