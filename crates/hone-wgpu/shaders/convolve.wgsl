// Short convolutions and delays: a thread for each channel and `BLOCK` rows. No history is longer
// than a block, so only a span's first block reads the state, and it also writes the new one.
#const THREADS = 64
{{ float_pool() }}

struct Parameters {
    first: u32,
    item_len: u32,
    spans: u32,
    snapshots: u32,
    width: u32,
    history: u32,
    // A delay has only the first of these.
    input: u32,
    input_gate: u32,
    output_gate: u32,
    filters: u32,
    // What each row adds to the taps of each group of channels, if there are groups.
    changes: u32,
    groups: u32,
    output: u32,
}

// `index` counts the history, then the replayed rows, then the span's own.
fn input_at(span: Span, index: u32, channel: u32) -> f32 {
    if index < p.history { return state_at(span, index * p.width + channel); }
    if index < p.history + span.replayed { return load(span.pending, (index - p.history) * p.width + channel); }
    let at = (span.first_row + index - p.history - span.replayed) * p.width + channel;
    if p.input_gate == NONE { return float_at(p.input + at); }
    return float_at(p.input + at) * float_at(p.input_gate + at);
}

fn keep(span: Span, row: u32, channel: u32, place: u32) {
    for (var i = 0u; i < p.history; i++) {
        store(place, i * p.width + channel, input_at(span, span.replayed + row + 1u + i, channel));
    }
}

fn run() {
    let span = span_at(group.z);
    let channel = group.x * THREADS + me;
    if channel >= p.width { return; }
    for (var row = group.y * BLOCK; row < min((group.y + 1u) * BLOCK, span.rows); row++) {
        let at = (span.first_row + row) * p.width + channel;
        var y = input_at(span, span.replayed + row, channel);
        if p.filters != NONE {
            let taps = p.filters + channel * (p.history + 1u);
            y *= float_at(taps);
            for (var i = 1u; i <= p.history; i++) { y += float_at(taps + i) * input_at(span, span.replayed + row + i, channel); }
            if p.changes != NONE {
                let newest = p.changes + ((span.first_row + row) * p.groups + channel * p.groups / p.width) * (p.history + 1u);
                for (var i = 0u; i <= p.history; i++) { y += float_at(newest + p.history - i) * input_at(span, span.replayed + row + i, channel); }
            }
            if p.output_gate != NONE { y *= float_at(p.output_gate + at); }
        }
        set_float(p.output + at, y);
        let snapshot = tables[p.snapshots + span.first_row + row];
        if snapshot != NONE { keep(span, row, channel, snapshot); }
    }
    if group.y != 0u { return; }
    let sure = span.rows - span.drafts;
    keep(span, sure - 1u, channel, span.state);
    for (var draft = 0u; draft < span.drafts; draft++) {
        store(span.pending, draft * p.width + channel, input_at(span, p.history + span.replayed + sure + draft, channel));
    }
}
