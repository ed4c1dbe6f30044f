// The tables that describe a step. `tables.rs` writes them.
#pragma once
#include "common.cuh"

constexpr int PAGE_TOKENS = 64;
// Sparse attention chooses tokens in blocks of this many.
constexpr int BLOCK_TOKENS = 4;
constexpr u32 SAMPLED_TOKEN = 0xffffffff;

struct Snapshot {
    float* state;
    long long row;
};

struct Span {
    const u8* const* pages;
    float* state;
    // The recurrent layers' inputs for draft rows.
    float* pending;
    u32* sampled;
    const Snapshot* snapshots;
    int snapshot_count, first_row, rows, position, drafts;
    // Attention gives each row this many partial results, from `first_partial` on.
    int splits, first_partial;
    int first_chunk;
    // Its first splits cover pages that its neighbours have too. Those have as many splits in all.
    int shared_splits, shared_pages;
};

struct Row {
    u8* page;
    int span, position;
    u32 token;
    // The last position of its bidirectional range, or its own.
    int range_last;
    u32 rope_positions[3], unused;
};

struct Rows {
    const Row* rows;
    const Span* spans;
};

// Up to 16 rows of a span that DeltaNet takes at once. No state is wanted before its end.
struct Chunk {
    int span, first, rows;
};

// One block's share of attention. A negative span pads the list.
struct Work {
    int span, tile, split;
    // For a split of shared pages, the rows of this span and of the next ones that share them.
    // With chosen blocks, the row.
    int shared_rows;
};

struct Output {
    // Null unless this is the span's last sampled row.
    u32* sampled;
    const u32* mask;
    const uint2* penalised;
    u64 noise_key;
    int row, samples, mask_words, penalised_count;
    // The row whose token also counts as seen, or -1.
    int uncounted_row, top_k;
    float repetition, presence, frequency, temperature, top_p, least_score;
};

// The rows that one kind of attention layer takes, with the pages that it reads.
struct View {
    Rows rows;
    // For blocks of few queries, and of many.
    const Work* work[2];
};

struct Step {
    // The step's own rows, then the accepted drafts that enter the recurrent state before them.
    // Those have only spans.
    Rows rows, replay;
    const Output* outputs;
    const Chunk* chunks;
    const float4* embeddings;
    // If a layer is sparse, the rotary positions of the token that opens each row's block.
    const u32 (*block_positions)[3];
};

// The rows of a span after which its state is written: each snapshot's, and the last that is kept.
struct StateWrites {
    const Span& span;
    int taken, row;

    DEVICE StateWrites(const Span& span) : span(span), taken(0), row(next()) {}

    DEVICE int last_kept() const { return span.rows - span.drafts - 1; }
    DEVICE int next() const {
        return taken < span.snapshot_count ? span.snapshots[taken].row : last_kept();
    }

    // Calls `store` with each state that is due after row `done`.
    template <class Store>
    DEVICE void reach(int done, Store store) {
        if (done != row) return;
        float* targets[2] = {taken < span.snapshot_count ? span.snapshots[taken++].state : nullptr,
                             row == last_kept() ? span.state : nullptr};
        UNROLL
        for (int i = 0; i < 2; i++)
            if (targets[i]) store(targets[i]);
        row = next();
    }
};

// An expert that a row uses.
struct Choice {
    int expert;
    float share;
};
