// Sorting rows by their experts, and adding up the results. Settings: EXPERTS, and
// whether the results are BFLOATS.
#include "step.cuh"

// Calls `take` with the number and the expert of every choice. Each thread loads several at once.
template <class Take>
DEVICE void for_choices(const Choice* choices, int count, Take take) {
    constexpr int AT_ONCE = 8;
    for (int first = threadIdx.x; first < count; first += AT_ONCE * blockDim.x) {
        int experts[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            experts[i] = choices[min(first + i * (int)blockDim.x, count - 1)].expert;
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * blockDim.x < count) take(first + i * blockDim.x, experts[i]);
    }
}

// Lists the choices expert by expert, and cuts the list into jobs for gemm.cuh. Each block counts
// all choices, and lists those of its share of the experts. The order within an expert varies from
// run to run, and changes no result.
KERNEL(1024)
group_choices(const Choice* choices, int* order, int4* jobs, int count, int job_rows,
              int job_count) {
    __shared__ int sizes[EXPERTS], cursors[EXPERTS];
    for (int expert = threadIdx.x; expert < EXPERTS; expert += blockDim.x) sizes[expert] = 0;
    wait_for_inputs();
    __syncthreads();
    for_choices(choices, count, [&](int, int expert) { atomicAdd(&sizes[expert], 1); });
    __syncthreads();
    int begin = EXPERTS * blockIdx.x / gridDim.x, end = EXPERTS * (blockIdx.x + 1) / gridDim.x;
    for (int expert = begin + warp_index(); expert < end; expert += blockDim.x / 32) {
        // Floats hold these counts exactly.
        float rows_before = 0, jobs_before = 0;
        for (int earlier = lane_index(); earlier < expert; earlier += 32)
            rows_before += sizes[earlier], jobs_before += ceil_div(sizes[earlier], job_rows);
        int first = lanes_sum(rows_before), job = lanes_sum(jobs_before), size = sizes[expert];
        cursors[expert] = first;
        // The last expert's are followed by empty ones.
        int own_jobs = expert == EXPERTS - 1 ? job_count - job : ceil_div(size, job_rows);
        for (int i = lane_index(); i < own_jobs; i += 32)
            jobs[job + i] = make_int4(expert, first + i * job_rows,
                                      max(0, min(job_rows, size - i * job_rows)), 0);
    }
    __syncthreads();
    for_choices(choices, count, [&](int index, int expert) {
        if (begin <= expert && expert < end) order[atomicAdd(&cursors[expert], 1)] = index;
    });
}

// A block for each row. `shared_results` and `shared_gates` may be null.
KERNEL(256)
add_experts(float* residual, const void* results, const Choice* choices,
            const float* shared_results, const float* shared_gates, int used, int columns,
            int adds) {
    wait_for_inputs();
    u64 row = blockIdx.x;
    for (int column = threadIdx.x * 4; column < columns; column += blockDim.x * 4) {
        float sum[4] = {};
        if (adds) load_floats(sum, residual + row * columns + column);
        auto add = [&](const void* all, u64 row, bool is_bfloat, float share) {
            float x[4];
            if (is_bfloat) {
                uint2 pairs = *(const uint2*)((const u16*)all + row * columns + column);
                x[0] = __uint_as_float(pairs.x << 16), x[1] = __uint_as_float(pairs.x & 0xffff0000);
                x[2] = __uint_as_float(pairs.y << 16), x[3] = __uint_as_float(pairs.y & 0xffff0000);
            } else {
                load_floats(x, (const float*)all + row * columns + column);
            }
            UNROLL
            for (int i = 0; i < 4; i++) sum[i] += share * x[i];
        };
        _Pragma("unroll 4")
        for (int slot = 0; slot < used; slot++)
            add(results, row * used + slot, BFLOATS, choices[row * used + slot].share);
        if (shared_results)
            add(shared_results, row, false, shared_gates ? sigmoid(shared_gates[row]) : 1.0f);
        store_floats(residual + row * columns + column, sum);
    }
}
