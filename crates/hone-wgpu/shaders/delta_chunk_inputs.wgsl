// All of DeltaNet that need not wait for earlier rows, for long spans: a workgroup turns `CHUNK`
// rows of one head into records for `delta_state.wgsl`, at `p.output`.
//
// A record is the query and key, both scaled, and the value. Then come the decay, the strength, the
// query's product with the key, and the place of the row's snapshot.
#const THREADS = 3 * QUADS
#const RECORD = THREADS + 1

// Each row's query and key. The padding keeps rows in different banks.
#const PITCH = 2 * QUADS + 4
var<workgroup> mixed: array<vec4f, CHUNK * PITCH>;
var<workgroup> quarters: array<vec3f, 4u * CHUNK>;
var<workgroup> scales: array<vec2f, CHUNK>;
var<workgroup> snapshots: array<u32, CHUNK>;

fn run() {
    let span = span_at(group.z);
    let first = group.y * CHUNK;
    if !is_long(span) || first >= span.rows { return; }
    let count = min(CHUNK, span.rows - first);
    let own_row = first + min(me, count - 1u);
    let gates = gate_inputs(span, own_row);
    let snapshot = tables[p.snapshots + span.first_row + own_row];
    let taps = own_taps();
    var inputs: array<vec4f, CHUNK + 3u>;
#call each("t", CHUNK + 3)
    inputs[t] = own_input(span, clamp(first + t, 3u, span.rows + 2u) - 3u);
#endcall
    // The first chunk alone reads the sequence's history, so it also writes the new one.
    if first == 0u {
#call each("age", 3)
        inputs[age] = state_quad(span, history_quad(age));
        keep(span.state, history_quad(age), own_input(span, span.rows - 3u + age));
#endcall
    }
    var results: array<vec4f, CHUNK>;
#call each("t", CHUNK)
    results[t] = convolved(taps, mat4x4f(inputs[t], inputs[t + 1u], inputs[t + 2u], inputs[t + 3u]));
    if me < 2u * QUADS { mixed[t * PITCH + me] = results[t]; }
#endcall
    workgroupBarrier();
    if me < 4u * CHUNK {
        var products = vec3f(0.0);
#call each("i", QUADS // 4)
        let at = me / 4u * PITCH + 4u * i + me % 4u;
        products += products_of(mixed[at], mixed[at + QUADS]);
#endcall
        quarters[me] = products;
    }
    workgroupBarrier();
    let records = p.output / 4u + (span.first_row * p.heads + group.x * span.rows + first) * RECORD;
    if me < count {
        let products = quarters[4u * me] + quarters[4u * me + 1u] + quarters[4u * me + 2u] + quarters[4u * me + 3u];
        let own = scales_of(products);
        scales[me] = own;
        snapshots[me] = snapshot;
        quads[records + me * RECORD + THREADS] = vec4u(bitcast<vec3u>(vec3f(decay_and_strength(gates), own.x * own.y * products.z)), snapshot);
    }
    workgroupBarrier();
#call each("t", CHUNK)
    if t < count {
        let scale = select(select(1.0, scales[t].y, me < 2u * QUADS), scales[t].x, me < QUADS);
        quads[records + t * RECORD + me] = bitcast<vec4u>(results[t] * scale);
        if snapshots[t] != NONE {
#for age in range(3)
            keep(snapshots[t], history_quad({{ age }}u), inputs[t + {{ age + 1 }}u]);
#endfor
        }
    }
#endcall
}
