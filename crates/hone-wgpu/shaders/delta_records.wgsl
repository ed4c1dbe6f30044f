// All of DeltaNet that need not wait for earlier rows, for long spans: a workgroup turns `CHUNK`
// rows of one head into records for `delta_state.wgsl`, at `p.output`.
//
// A record is the query and key, both scaled, and the value. Then come the decay, the strength, the
// query's product with the key, and the place of the row's snapshot.
#const RECORD = FILTERED // 4 + 1

fn run() {
    span = span_at(group.z);
    let first = group.y * CHUNK;
    if !is_long(span) || first >= span.rows { return; }
    if first == 0u && !span.is_blank { load_histories(); }
#call each("own", OWN_CHANNELS)
    let channel = me + own * THREADS;
    if channel < FILTERED {
        // The first chunk alone reads the sequence's history, so it also writes the new one.
        for (var i = 0u; i < 3u; i++) {
            if first == 0u {
                store(span.state, history_address(channel) + i * FILTERED, input_at(span.rows - 3u + i, channel));
            } else {
                histories[own] = vec3f(histories[own].yz, input_at(first - 3u + i, channel));
            }
        }
    }
#endcall
    let count = min(CHUNK, span.rows - first);
    convolve(first, count);
    workgroupBarrier();
    find_facts(count);
    workgroupBarrier();
    for (var item = me; item < count * RECORD; item += THREADS) {
        let t = item / RECORD;
        let at = 4u * (item % RECORD);
        let fact = facts[t];
        let scale = select(select(1.0, fact.y, at < 2u * KEY), fact.x, at < KEY);
        var quad = bitcast<vec4u>(mixed_four(t * PITCH + at) * scale);
        if at == FILTERED {
            quad = vec4u(bitcast<vec3u>(vec3f(fact.w, strengths[t], fact.x * fact.y * fact.z)), keepers(first + t).x);
        }
        quads[p.output / 4u + (span.first_row * p.heads + group.x * span.rows + first) * RECORD + item] = quad;
    }
}
