// Writing a matrix's tiles, and reading single rows back. Settings: FORMAT.
#include "step.cuh"
#include "tensor_types.cuh"

// A block for each tile of some slices of `rows` rows, and a warp for each slab. Unless it is null,
// `slices` says how many of them have arrived.
KERNEL(32 * SLABS)
repack(const u8* file_rows, u8* tiles, const int* slices, int rows, int columns, int row_bytes) {
    wait_for_inputs();
    int chunks = ceil_div(columns, TILE_COLUMNS), tiles_down = ceil_div(rows, TILE_ROWS);
    int tile_row = blockIdx.x / chunks, slice = tile_row / tiles_down;
    if (slices && slice >= *slices) return;
    int row = tile_row % tiles_down * TILE_ROWS + lane_index() / 4 * 2;
    const u8* first = file_rows + ((u64)slice * rows + row) * row_bytes;
    const u8* const sources[2] = {row < rows ? first : nullptr,
                                  row + 1 < rows ? first + row_bytes : nullptr};
    int column = blockIdx.x % chunks * TILE_COLUMNS + warp_index() * 64;
    FORMAT::repack(tiles + (u64)blockIdx.x * FORMAT::TILE_BYTES, warp_index(), sources, column,
                   columns);
}

// A block for each row and tile. `tokens` keeps what `SAMPLED_TOKEN` stood for.
KERNEL(32 * SLABS)
embed(const Step* step, const u8* table, float* output, u32* tokens, int columns, float scale) {
    Row row = step->rows.rows[blockIdx.x];
    wait_for_inputs();
    u32 token = row.token == SAMPLED_TOKEN ? *step->rows.spans[row.span].sampled : row.token;
    if (blockIdx.y == 0 && threadIdx.x == 0) tokens[blockIdx.x] = token;
    const u8* tile =
        table + ((u64)(token / TILE_ROWS) * gridDim.y + blockIdx.y) * FORMAT::TILE_BYTES;
    if (lane_index() / 4 != token % TILE_ROWS / 2) return;
    UNROLL
    for (int group = 0; group < 2; group++) {
        float x[8];
        FORMAT::values(x, tile, warp_index(), group, token % 2);
        int run = (blockIdx.y * 8 + warp_index() * 2 + group) * 4 + lane_index() % 4;
        UNROLL
        for (int i = 0; i < 8; i += 4)
            if (run * 8 < columns)
                *(float4*)(output + (u64)blockIdx.x * columns + run_column(run, i)) =
                    make_float4(scale * x[i], scale * x[i + 1], scale * x[i + 2], scale * x[i + 3]);
    }
}
