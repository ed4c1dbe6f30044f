// A causal filter on each channel, with its history and pending drafts: a whole short convolution,
// gated or plain, a delay, or the first part of Mamba. Settings: KIND, TAPS, CHANNELS, the GROUPS
// whose taps vary or zero, and Mamba's HEADS or zero.
#include "step.cuh"

enum Kind { SHORT, PLAIN, DELAY, MAMBA };

// The rows that a thread loads together. Only a span's first run reaches into the history.
constexpr int RUN = TAPS <= 9 ? 8 : 16;
static_assert(TAPS - 1 <= RUN, "a filter is short");
// A pending draft keeps its channels, then a step for each head.
constexpr int PENDING_PITCH = CHANNELS + (HEADS + 3) / 4 * 4;

struct Layer {
    // A short convolution filters the product of the first two, and multiplies by the third.
    // Where taps vary, the third is their changes. Mamba's second is its steps.
    const float* inputs[3];
    // In floats, within a sequence's state and its pending drafts.
    u64 state_offset, pending_offset;
    // Whether the rows are accepted drafts, whose inputs are the pending ones.
    u64 replays;
    const float *filters, *biases, *step_biases, *decays;
    float* output;
    // For each row and head, the step and the decay.
    float2* steps;
};

// A thread's channel of one span.
struct Channel {
    const Layer& layer;
    const Span& span;
    int index;

    DEVICE float* pending(int draft) const {
        return span.pending + layer.pending_offset + draft * PENDING_PITCH + index;
    }

    DEVICE float* history(float* state, int place) const {
        return state + layer.state_offset + place * CHANNELS + index;
    }

    DEVICE u64 offset(int row) const { return (u64)(span.first_row + row) * CHANNELS + index; }

    // What the filter takes in. Rows before the first come from the history.
    DEVICE float input(int row) const {
        bool is_new = row >= 0 && !layer.replays;
        float x = *(is_new     ? layer.inputs[0] + offset(row)
                    : row >= 0 ? pending(row)
                               : history(span.state, TAPS - 1 + row));
        float times = KIND == SHORT && is_new ? layer.inputs[1][offset(row)] : 1.0f;
        return row >= 0 || span.position ? x * times : 0.0f;
    }

    // What a row adds to a tap. A replayed row's result is not read.
    DEVICE float change(int row, int tap) const {
        if (!GROUPS || layer.replays) return 0;
        u64 group = (u64)(span.first_row + row) * GROUPS + index * GROUPS / CHANNELS;
        return layer.inputs[2][group * TAPS + TAPS - 1 - tap];
    }

    DEVICE void keep_if_draft(int row, float x) const {
        if (int draft = row - (span.rows - span.drafts); draft >= 0) *pending(draft) = x;
    }

    DEVICE void keep_history(int row, float* state) const {
        float x[TAPS - 1];
        UNROLL
        for (int i = 0; i < TAPS - 1; i++) x[i] = input(row + i - (TAPS - 2));
        UNROLL
        for (int i = 0; i < TAPS - 1; i++) *history(state, i) = x[i];
    }
};

DEVICE void find_steps(const Channel& channel) {
    const auto& [layer, span, index] = channel;
    int head = index - CHANNELS;
    float bias = layer.step_biases[head], decay = layer.decays[head];
    wait_for_inputs();
    for (int row = blockIdx.x; row < span.rows; row += gridDim.x) {
        u64 at = (u64)(span.first_row + row) * HEADS + head;
        float raw = layer.replays ? *channel.pending(row) : layer.inputs[1][at];
        channel.keep_if_draft(row, raw);
        float step = softplus(raw + bias);
        layer.steps[at] = make_float2(step, expf(decay * step));
    }
}

// The grid is runs of rows, which a long span goes through several times, by channels by spans.
KERNEL(128)
convolve_channels(const Step* step, const __grid_constant__ Layer layer) {
    // Mamba's scan loads its state without waiting, which a replay may just be writing.
    if (KIND != MAMBA) start_next_early();
    Span span = (layer.replays ? step->replay : step->rows).spans[blockIdx.z];
    Channel channel = {layer, span, (int)(blockIdx.y * blockDim.x + threadIdx.x)};
    if (channel.index >= CHANNELS + HEADS) return wait_for_inputs();
    if (KIND == MAMBA && channel.index >= CHANNELS) return find_steps(channel);
    float taps[TAPS], bias = KIND == MAMBA ? layer.biases[channel.index] : 0.0f;
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        if (KIND != DELAY) taps[tap] = layer.filters[channel.index * TAPS + tap];
        if (tap < TAPS - 1 && blockIdx.x == 0) prefetch(channel.history(span.state, tap));
    }
    wait_for_inputs();

    for (int first = blockIdx.x * RUN; first < span.rows; first += gridDim.x * RUN) {
        float window[TAPS - 1 + RUN], gates[RUN];
        UNROLL
        for (int i = 0; i < TAPS - 1 + RUN; i++)
            window[i] = channel.input(min(first + i - (TAPS - 1), span.rows - 1));
        UNROLL
        for (int i = 0; i < RUN * (KIND == SHORT); i++)
            gates[i] = layer.inputs[2][channel.offset(min(first + i, span.rows - 1))];
        UNROLL
        for (int i = 0; i < RUN; i++) {
            if (first + i >= span.rows) break;
            float sum = bias;
            UNROLL
            for (int tap = 0; tap < TAPS * (KIND != DELAY); tap++)
                sum += (GROUPS ? taps[tap] + channel.change(first + i, tap) : taps[tap]) *
                       window[i + tap];
            layer.output[channel.offset(first + i)] = KIND == SHORT   ? gates[i] * sum
                                                      : KIND == PLAIN ? sum
                                                      : KIND == DELAY ? window[i]
                                                                      : silu(sum);
            channel.keep_if_draft(first + i, window[i + TAPS - 1]);
        }
    }
    // The thread that read the history also writes it.
    StateWrites stops(span);
    for (int row = -1; blockIdx.x == 0 && row < stops.last_kept();)
        stops.reach(row = stops.row, [&](float* state) { channel.keep_history(row, state); });
}
