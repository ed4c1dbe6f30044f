// Choosing experts, sorting rows by them, and adding up their results. Settings: EXPERTS;
// SIGMOID_SCORES; and BIASED, whether the choice adds a bias to the scores' sigmoids.
#include "step.cuh"

// A warp for each row. The lower number wins a tie, and even NaN chooses valid experts.
KERNEL(32)
route(const float* scores, const float* biases, Choice* choices, int used, float all_shares) {
    constexpr int EACH = (EXPERTS + 31) / 32;
    start_next_early();
    int lane = lane_index();
    float bias[EACH];
    UNROLL
    for (int i = 0; i < EACH * BIASED; i++) bias[i] = biases[min(lane + 32 * i, EXPERTS - 1)];
    wait_for_inputs();
    scores += blockIdx.x * EXPERTS;
    u32 keys[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        float score = scores[min(lane + 32 * i, EXPERTS - 1)];
        if (BIASED) score = sigmoid(score) + bias[i];
        keys[i] = lane + 32 * i < EXPERTS ? max(ordered_bits(score), 1u) : 0;
    }
    __shared__ Choice chosen[EXPERTS];
    float highest = 0, total = 0;
    for (int slot = 0; slot < used; slot++) {
        u32 best = 0, first = EXPERTS;
        UNROLL
        for (int i = 0; i < EACH; i++) best = max(best, keys[i]);
        best = __reduce_max_sync(ALL_LANES, best);
        UNROLL
        for (int i = EACH - 1; i >= 0; i--) first = keys[i] == best ? lane + 32 * i : first;
        first = __reduce_min_sync(ALL_LANES, first);
        UNROLL
        for (int i = 0; i < EACH; i++) keys[i] = first == lane + 32 * i ? 0 : keys[i];
        if (slot == 0) highest = from_ordered_bits(best);
        float weight = fast_exp2((from_ordered_bits(best) - highest) * LOG2_E);
        total += weight;
        if (lane == slot % 32) chosen[slot] = {(int)first, weight};
    }
    // The keys did not give these weights. Through logarithms, no total is too small to divide by.
    if (SIGMOID_SCORES || BIASED) {
        highest = minus_infinity(), total = 0;
        for (int slot = lane; slot < used; slot += 32) {
            float score = scores[chosen[slot].expert];
            highest =
                fmaxf(highest, chosen[slot].share = SIGMOID_SCORES ? -softplus(-score) : score);
        }
        highest = lanes_max(highest);
        for (int slot = lane; slot < used; slot += 32)
            total += chosen[slot].share = fast_exp2((chosen[slot].share - highest) * LOG2_E);
        total = lanes_sum(total);
    }
    for (int slot = lane; slot < used; slot += 32)
        choices[blockIdx.x * used + slot] = {chosen[slot].expert,
                                             all_shares * chosen[slot].share / total};
}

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
