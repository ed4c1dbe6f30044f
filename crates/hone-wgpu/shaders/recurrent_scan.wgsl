// Gated DeltaNet and Mamba-2, whole: the convolution, the recurrence and the gate.
//
// A workgroup takes one head of one span, `CHUNK` rows at a time. A thread keeps one of `PARTS` of
// a column of the state in registers. Each head has its own copy of the history of the channels
// that it reads, so workgroups share nothing. Mamba's B and C are the key and the query.
// With `LONG_ROWS` it leaves long spans out, and the norm and the gate to later kernels.
#const OWN_FOURS = KEY // PARTS // 4

var<workgroup> results: array<f32, CHUNK * VALUE>;
// Rows take turns in two halves, which saves a barrier.
var<workgroup> readings: array<vec2f, 2u * THREADS>;

var<private> state: array<vec4f, OWN_FOURS>;

fn state_address() -> u32 { return group.x * HEAD_STATE + me / VALUE * 4u * OWN_FOURS * VALUE + me % VALUE; }

// The query reads the state before its change, which then counts by the query's product with the key.
fn advance(t: u32) {
    let own = t * PITCH + me / VALUE * 4u * OWN_FOURS;
    var read = vec4f(0.0);
    var recalled = vec4f(0.0);
#call each("i", OWN_FOURS)
    read += state[i] * mixed_four(own + 4u * i);
#if DELTA
    recalled += state[i] * mixed_four(own + KEY + 4u * i);
#endif
#endcall
    readings[t % 2u * THREADS + me] = vec2f(sum_of(read), sum_of(recalled));
    workgroupBarrier();
    var both = vec2f(0.0);
#for part in range(PARTS)
    both += readings[t % 2u * THREADS + {{ part }}u * VALUE + me % VALUE];
#endfor
    let fact = facts[t];
    let value = mixed[t * PITCH + 2u * KEY + me % VALUE];
    let change = fact.y * strengths[t] * (value - fact.w * fact.y * both.y);
#call each("i", OWN_FOURS)
    state[i] = fact.w * state[i] + change * mixed_four(own + KEY + 4u * i);
#endcall
    if me < VALUE { results[t * VALUE + me] = fact.x * (fact.w * both.x + fact.z * change); }
}

fn write_results(first: u32, count: u32) {
#if DELTA and not LONG_ROWS
    for (var item = me; item < 8u * count; item += THREADS) {
        var squares = 0.0;
        for (var i = item % 8u; i < VALUE; i += 8u) { squares += results[item / 8u * VALUE + i] * results[item / 8u * VALUE + i]; }
        eighths[item] = vec4f(squares);
    }
    workgroupBarrier();
#endif
    for (var t = me / VALUE; t < count; t += PARTS) {
        if first + t < span.replayed { continue; }
        let at = ((span.first_row + first + t - span.replayed) * p.heads + group.x) * VALUE + me % VALUE;
        var y = results[t * VALUE + me % VALUE];
#if DELTA and not LONG_ROWS
        y *= inverseSqrt(sum_of_eighths(t).x / f32(VALUE) + p.epsilon) * float_at(p.last_weights + me % VALUE);
#elif not DELTA
        y += float_at(p.last_weights + group.x) * mixed[t * PITCH + 2u * KEY + me % VALUE];
#endif
#if not LONG_ROWS
        y *= output_gate(vec4f(float_at(p.gate + at))).x;
#endif
        set_float(p.output + at, y);
    }
}

fn run() {
    span = span_at(group.y);
    if is_long(span) { return; }
    if !span.is_blank {
#call each("i", OWN_FOURS)
        state[i] = vec4f({% for j in range(4) %}load(span.state, state_address() + (4u * i + {{ j }}u) * VALUE), {% endfor %});
#endcall
        load_histories();
    }
    let end = span.replayed + span.rows;
    for (var first = 0u; first < end; first += CHUNK) {
        let count = min(CHUNK, end - first);
        convolve(first, count);
        workgroupBarrier();
        find_facts(count);
        for (var t = 0u; t < count; t++) {
            advance(t);
            for (var places = keepers(first + t); any(places != vec2u(NONE)); places = vec2u(places.y, NONE)) {
                if places.x == NONE { continue; }
#call each("i", OWN_FOURS)
#for j in range(4)
                store(places.x, state_address() + (4u * i + {{ j }}u) * VALUE, state[i][{{ j }}]);
#endfor
#endcall
            }
        }
        workgroupBarrier();
        write_results(first, count);
        workgroupBarrier();
    }
}
