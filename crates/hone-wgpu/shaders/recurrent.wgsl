// A span as the recurrent layers see it. Its accepted drafts run first, from their saved inputs.
{{ pool("f32") }}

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

fn state_at(span: Span, at: u32) -> f32 {
    if span.is_blank { return 0.0; }
    return load(span.state, at);
}
