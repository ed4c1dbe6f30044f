// A span as the recurrent layers see it. Its accepted drafts run first, from their saved inputs.

struct Span {
    first_row: u32,
    rows: u32,
    drafts: u32,
    replayed: u32,
    // Places in the pool.
    state: u32,
    pending: u32,
    // Whether the state counts as zeros, whatever its place holds.
    is_blank: bool,
}

fn span_at(index: u32) -> Span {
    let at = p.spans + 8u * index;
    return Span({% for i in range(6) %}tables[at + {{ i }}u], {% endfor %}tables[at + 6u] != 0u);
}

#if LONG_ROWS
// Whether DeltaNet takes it apart from the others.
fn is_long(span: Span) -> bool { return span.rows >= LONG_ROWS && span.replayed + span.drafts == 0u; }
#else
fn is_long(span: Span) -> bool { return false; }
#endif

// For a kernel that takes the pool as floats.
#macro float_pool()
{{ pool("f32") }}
fn state_at(span: Span, at: u32) -> f32 {
    if span.is_blank { return 0.0; }
    return load(span.state, at);
}
#endmacro

// Of DeltaNet and Mamba-2.
#macro scan_parameters()
struct Parameters {
    first: u32,
    item_len: u32,
    spans: u32,
    // For each row, the place of its snapshot.
    snapshots: u32,
    input: u32,
    input_width: u32,
    // The columns at which each kind starts.
    queries: u32,
    keys: u32,
    values: u32,
    heads: u32,
    key_heads: u32,
    tiled_heads: u32,
    gate: u32,
    alpha: u32,
    beta: u32,
    filters: u32,
    filter_biases: u32,
    decays: u32,
    alpha_biases: u32,
    // DeltaNet's gains, or Mamba's skips.
    last_weights: u32,
    epsilon: f32,
    output: u32,
}
#endmacro
