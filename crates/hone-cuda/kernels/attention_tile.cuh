// One block's share of attention. A KV head's queries, over all of a span's rows, are the rows of
// one matrix. The block takes `QUERIES` of them through one split of the context, `AT_ONCE` tokens
// at a time. Settings: the WINDOW of a sliding layer or zero, the number of its MASK, how many
// blocks are CHOSEN or zero, how many of a row's last tokens are BIASED, and those of kv_cache.cuh.
// The grid is the work list by KV heads.
//
// With chosen blocks, a tile has queries of one row, and positions count only that row's tokens.
#pragma once
#include "kv_cache.cuh"

// A query's bias by distance, whose values are for the positions from `first` on.
struct DistanceBias {
    const float* values;
    int first;

    // In powers of two.
    DEVICE float at(int position) const {
        u32 index = position - first;
        return index < BIASED ? LOG2_E * values[index] : 0.0f;
    }
};

template <int QUERIES, int AT_ONCE>
struct Tile {
    const View* view;
    Span span;
    int split, heads, group, first_query, queries;
    // Its tokens, and the pages up to the last of them.
    int begin, end, pages;
    // The row's chosen blocks, as `indexer.cu` lists them.
    const u64* list;

    DEVICE Tile(const View* view, Work work, int heads, int group, const u64* lists)
        : view(view),
          span(view->rows.spans[work.span]),
          split(work.split),
          heads(heads),
          group(group),
          first_query(work.tile * QUERIES) {
        if (CHOSEN) {
            int row = work.shared_rows;
            queries = min(QUERIES, group - first_query), first_query += row * group;
            if (queries <= 0) return;
            list = lists + (u64)(span.first_row + row) * (CHOSEN + 1);
            int tokens = position_of(0) + 1, all = ceil_div(tokens, PAGE_TOKENS);
            begin = all * split / span.splits * PAGE_TOKENS;
            end = min(all * (split + 1) / span.splits * PAGE_TOKENS, tokens);
            wait_for_inputs();
            return;
        }
        bool is_shared = !WINDOW && work.shared_rows;
        if (is_shared) span.rows = work.shared_rows;
        queries = min(QUERIES, span.rows * group - first_query);
        if (queries <= 0) return;
        // A sliding layer splits only the pages that this block's queries see.
        pages = ceil_div(WINDOW ? last_seen(QUERIES) + 1 : span.position + span.rows, PAGE_TOKENS);
        int first_seen = WINDOW ? max(position_of(0) + 1 - WINDOW, 0) : 0;
        int passed = WINDOW ? first_seen / PAGE_TOKENS : span.shared_pages;
        int first_split = span.shared_splits, splits = span.splits - first_split;
        if (is_shared) pages = passed, splits = first_split, passed = first_split = 0;
        auto border = [&](int split) {
            return (passed + (pages - passed) * (split - first_split) / splits) * PAGE_TOKENS;
        };
        begin = WINDOW ? max(border(split), first_seen / AT_ONCE * AT_ONCE) : border(split);
        end = min(border(split + 1), last_seen(QUERIES) + 1);
    }

    // Queries past the last repeat it.
    DEVICE int row_of(int query) const { return (first_query + min(query, queries - 1)) / group; }

    DEVICE int head_of(int query) const {
        return blockIdx.y * group + (first_query + min(query, queries - 1)) % group;
    }

    DEVICE int position_of(int query) const {
        int position = span.position + row_of(query);
        if (CHOSEN) position -= max((position + 1) / BLOCK_TOKENS - CHOSEN, 0) * BLOCK_TOKENS;
        return position;
    }

    DEVICE u64 input_of(int query) const {
        return (u64)(span.first_row + row_of(query)) * heads + head_of(query);
    }

    // Rows that share pages come from several spans, so only the table has their positions.
    DEVICE DistanceBias bias_of(int query, const float* biases) const {
        int position = view->rows.rows[span.first_row + row_of(query)].position;
        return {biases + input_of(query) * BIASED, position + 1 - BIASED};
    }

    DEVICE u64 result_of(int query) const {
        return partial_index(span, row_of(query), split, head_of(query), heads);
    }

    DEVICE int last_seen(int query) const {
        if (CHOSEN) return position_of(query);
        int row = row_of(query);
        if (MASK == 2) return view->rows.rows[span.first_row + row].range_last;
        if (MASK == 1) row = WINDOW ? min(row + WINDOW, span.rows) - 1 : span.rows - 1;
        return span.position + row;
    }

    // With chosen blocks, each eight threads get another one from there on.
    DEVICE const u8* page_of(int token) const {
        if (CHOSEN) {
            int block = token / BLOCK_TOKENS + threadIdx.x / 8;
            return (const u8*)list[min(block, max(end - 1, 0) / BLOCK_TOKENS)];
        }
        return span.pages[min(token / PAGE_TOKENS, pages - 1)];
    }
};
