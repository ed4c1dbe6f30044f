// Gated DeltaNet for spans of one row, whole, as `recurrent_scan.wgsl` would do it. A workgroup takes one
// head of one span. Nearly all of its time is waiting, so it starts all its loads at once.
// A thread has four columns of one of `PARTS` of the state.
#const PARTS = THREADS // QUADS
#const OWN = SIZE // PARTS

// The query, the key and the value.
var<workgroup> mixed: array<vec4f, 3u * QUADS>;
var<workgroup> readings: array<vec4f, 2u * THREADS>;
var<workgroup> products: array<vec3f, PARTS>;
var<workgroup> changes: array<vec4f, QUADS>;
var<workgroup> squares: array<f32, QUADS>;

fn keep_both(span: Span, snapshot: u32, at: u32, x: vec4f) {
    keep(span.state, at, x);
    if snapshot != NONE { keep(snapshot, at, x); }
}

fn run() {
    let span = span_at(group.y);
    let part = me / QUADS;
    let quad = me % QUADS;
    let head = span.first_row * p.heads + group.x;
    let taps = own_taps();
#for age in range(3)
    let history{{ age }} = state_quad(span, history_quad({{ age }}u));
#endfor
    let gains = four_at(p.last_weights + 4u * quad);
    let snapshot = tables[p.snapshots + span.first_row];
    var state: array<vec4f, OWN>;
#call each("i", OWN)
    state[i] = state_quad(span, (part * OWN + i) * QUADS + quad);
#endcall
    wait_for_inputs();
    let window = mat4x4f(history0, history1, history2, own_input(span, 0u));
    let gates = gate_inputs(span, 0u);
    let gate = four_at(p.gate + head * SIZE + 4u * quad);

    if part < 3u { mixed[me] = convolved(taps, window); }
    workgroupBarrier();
    var read = vec4f(0.0);
    var recalled = vec4f(0.0);
    var own_products = vec3f(0.0);
#call each("four", OWN // 4)
    let query = mixed[part * OWN / 4u + four];
    let key = mixed[QUADS + part * OWN / 4u + four];
    own_products += products_of(query, key);
#for i in range(4)
    read += state[4u * four + {{ i }}u] * query[{{ i }}];
    recalled += state[4u * four + {{ i }}u] * key[{{ i }}];
#endfor
#endcall
    readings[me] = read;
    readings[THREADS + me] = recalled;
    if quad == 0u { products[part] = own_products; }
    workgroupBarrier();

    let decay = decay_and_strength(gates).x;
    var result = vec4f(0.0);
    if part == 0u {
#call each("other", PARTS - 1)
        read += readings[(other + 1u) * QUADS + me];
        recalled += readings[THREADS + (other + 1u) * QUADS + me];
        own_products += products[other + 1u];
#endcall
        let scales = scales_of(own_products);
        let change = scales.y * decay_and_strength(gates).y * (mixed[2u * QUADS + me] - decay * scales.y * recalled);
        result = scales.x * (decay * read + own_products.z * change);
        changes[me] = change;
        squares[me] = dot(result, result);
    }
    workgroupBarrier();

    if part == 0u {
        var sum = 0.0;
#call each("other", QUADS)
        sum += squares[other];
#endcall
        set_four(p.output + head * SIZE + 4u * me, result * inverseSqrt(sum / f32(SIZE) + p.epsilon) * gains * output_gate(gate));
    }
    if part < 3u {
#for i in range(3)
        keep_both(span, snapshot, history_quad({{ i }}u), window[{{ i + 1 }}]);
#endfor
    }
#call each("four", OWN // 4)
    let key = mixed[QUADS + part * OWN / 4u + four];
#for i in range(4)
    keep_both(span, snapshot, (part * OWN + 4u * four + {{ i }}u) * QUADS + quad, decay * state[4u * four + {{ i }}u] + changes[quad] * key[{{ i }}]);
#endfor
#endcall
}
