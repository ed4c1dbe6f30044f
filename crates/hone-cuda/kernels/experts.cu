// Sorting rows by their experts, and adding up the results. Setting: EXPERTS.
#include "step.cuh"

// One block lists the choices expert by expert, and cuts the list into jobs for gemm.cu.
// The order within an expert varies from run to run, and changes no result.
KERNEL(1024)
group_choices(const Choice* choices, int* order, int4* jobs, int count, int job_rows,
              int job_count) {
    __shared__ int sizes[EXPERTS], cursors[EXPERTS], jobs_used;
    for (int expert = threadIdx.x; expert < EXPERTS; expert += blockDim.x) sizes[expert] = 0;
    wait_for_inputs();
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) atomicAdd(&sizes[choices[i].expert], 1);
    __syncthreads();
    for (int expert = threadIdx.x; expert < EXPERTS; expert += blockDim.x) {
        int first = 0, job = 0;
        for (int earlier = 0; earlier < expert; earlier++)
            first += sizes[earlier], job += ceil_div(sizes[earlier], job_rows);
        cursors[expert] = first;
        for (int done = 0; done < sizes[expert]; done += job_rows)
            jobs[job++] = make_int4(expert, first + done, min(job_rows, sizes[expert] - done), 0);
        if (expert == EXPERTS - 1) jobs_used = job;
    }
    __syncthreads();
    for (int job = jobs_used + threadIdx.x; job < job_count; job += blockDim.x) jobs[job] = int4{};
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        order[atomicAdd(&cursors[choices[i].expert], 1)] = i;
}

// A block for each row. `shared_results` and `shared_gates` may be null.
KERNEL(256)
add_experts(float* residual, const float* results, const Choice* choices,
            const float* shared_results, const float* shared_gates, int used, int columns,
            int adds) {
    wait_for_inputs();
    u64 row = blockIdx.x;
    for (int column = threadIdx.x * 4; column < columns; column += blockDim.x * 4) {
        float sum[4] = {};
        if (adds) load_floats(sum, residual + row * columns + column);
        auto add = [&](const float* from, float share) {
            float x[4];
            load_floats(x, from + column);
            UNROLL
            for (int i = 0; i < 4; i++) sum[i] += share * x[i];
        };
        _Pragma("unroll 4")
        for (int slot = 0; slot < used; slot++)
            add(results + (row * used + slot) * columns, choices[row * used + slot].share);
        if (shared_results)
            add(shared_results + row * columns, shared_gates ? sigmoid(shared_gates[row]) : 1.0f);
        store_floats(residual + row * columns + column, sum);
    }
}
