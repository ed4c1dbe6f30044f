// What both kernels for many tokens share. A workgroup makes `TOKENS` x `ROWS` results of one
// matrix, from tokens that `activations_to_f16.wgsl` has prepared: dense, or grouped by expert.
#set T = FORMATS[0].name

struct Parameters {
    first: u32,
    tokens: u32,
    runs: u32,
    input: u32,
    input_scales: u32,
    matrix: u32,
    rows: u32,
    output: u32,
    output_width: u32,
    adds: u32,
    // What `sort_experts.wgsl` wrote, if tokens are choices of experts. `spread` of them share an input.
    batches: u32,
    order: u32,
    spread: u32,
    first_expert: u32,
    experts: u32,
    // Only `gemm_mma.wgsl` can apply a gate.
    gate: u32,
}

// The output row of each token, and the scale of its input. Tokens beyond the last repeat it.
var<workgroup> places: array<u32, TOKENS>;
var<workgroup> scales: array<f32, TOKENS>;

var<private> first_row: u32;
var<private> token_count: u32;
// How far the expert's matrix lies behind the first.
var<private> expert_offset: u32;

// Returns whether there is work.
fn find_batch() -> bool {
    let row_blocks = ceil_div(p.rows, ROWS);
    let batch = group.x / row_blocks;
    first_row = group.x % row_blocks * ROWS;
    var entry = vec4u(p.first_expert, batch * TOKENS, p.tokens - batch * TOKENS, 0u);
    if p.batches != NONE { entry = quads[p.batches / 4u + batch]; }
    let expert = entry.x - p.first_expert;
    if expert >= p.experts { return false; }
    token_count = min(entry.z, TOKENS);
    expert_offset = expert * (HEADER + ceil_div(p.rows, 8u) * tile_len{{ T }}(p.runs));
    for (var token = me; token < TOKENS; token += THREADS) {
        var place = entry.y + min(token, token_count - 1u);
        if p.batches != NONE { place = words[p.order + place]; }
        scales[token] = float_at(p.input_scales + place / p.spread);
        places[token] = place;
    }
    load_codebooks();
    workgroupBarrier();
    return true;
}

// The tile that holds this row of the workgroup's. Rows beyond the last repeat its tile.
fn tile_address(matrix: u32, row: u32) -> u32 {
    return matrix + expert_offset + HEADER + min(first_row + row, p.rows - 1u) / 8u * tile_len{{ T }}(p.runs);
}
