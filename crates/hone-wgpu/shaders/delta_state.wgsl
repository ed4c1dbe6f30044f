// DeltaNet's recurrence over a long span, from the records of `delta_chunk_inputs.wgsl`.
//
// A head's columns do not meet, so a workgroup takes only some. Eight neighbours in a subgroup share
// a column, and a row needs no barrier.
#const COLUMNS = THREADS // 8
#const OWN_FOURS = SIZE // 32
#const RECORD = 3 * SIZE // 4 + 1
// What it keeps of a record: the query, the key, its own values and the last quad.
#const KEPT = SIZE // 2 + COLUMNS // 4 + 1
#const OWN_QUADS = (CHUNK * KEPT + THREADS - 1) // THREADS
{{ float_pool() }}

struct Parameters { first: u32, item_len: u32, spans: u32, heads: u32, records: u32, output: u32 }

const HEAD_STATE = SIZE * SIZE + 9u * SIZE;

var<workgroup> kept: array<vec4u, CHUNK * KEPT>;

var<private> state: array<vec4f, OWN_FOURS>;
var<private> fetched: array<vec4u, OWN_QUADS>;

fn fetch(records: u32, rows: u32, first: u32) {
#call each("i", OWN_QUADS)
    let item = me + i * THREADS;
    var at = item % KEPT;
    if at >= SIZE / 2u { at = select(at + group.x * COLUMNS / 4u, RECORD - 1u, at == KEPT - 1u); }
    fetched[i] = quads[records + min(first + item / KEPT, rows - 1u) * RECORD + at];
#endcall
}

fn put_fetched() {
#call each("i", OWN_QUADS)
    if me + i * THREADS < CHUNK * KEPT { kept[me + i * THREADS] = fetched[i]; }
#endcall
}

fn keep(place: u32, address: u32) {
#call each("i", OWN_FOURS)
#for j in range(4)
    store(place, address + (32u * i + {{ j }}u) * SIZE, state[i][{{ j }}]);
#endfor
#endcall
}

fn own_column() -> u32 { return (subgroup * lanes + lane) / 8u; }

// Takes one of the kept rows, and writes its result.
fn advance(t: u32, output: u32) {
    let part = lane % 8u;
    let fact = bitcast<vec3f>(kept[t * KEPT + KEPT - 1u].xyz);
    let value = bitcast<f32>(kept[t * KEPT + SIZE / 2u + own_column() / 4u][own_column() % 4u]);
    var keys: array<vec4f, OWN_FOURS>;
    var read = vec4f(0.0);
    var recalled = vec4f(0.0);
#call each("i", OWN_FOURS)
    keys[i] = bitcast<vec4f>(kept[t * KEPT + SIZE / 4u + 8u * i + part]);
    read += state[i] * bitcast<vec4f>(kept[t * KEPT + 8u * i + part]);
    recalled += state[i] * keys[i];
#endcall
    var both = vec2f(sum_of(read), sum_of(recalled));
#for distance in [1, 2, 4]
    both += subgroupShuffleXor(both, {{ distance }}u);
#endfor
    let change = fact.y * (value - fact.x * both.y);
#call each("i", OWN_FOURS)
    state[i] = fact.x * state[i] + change * keys[i];
#endcall
    if part == 0u { set_float(output + t * p.heads * SIZE, fact.x * both.x + fact.z * change); }
}

fn run() {
    let span = span_at(group.z);
    if !is_long(span) { return; }
    let column = group.x * COLUMNS + own_column();
    let address = group.y * HEAD_STATE + lane % 8u * 4u * SIZE + column;
#call each("i", OWN_FOURS)
    state[i] = vec4f({% for j in range(4) %}state_at(span, address + (32u * i + {{ j }}u) * SIZE), {% endfor %});
#endcall
    let records = p.records / 4u + (span.first_row * p.heads + group.y * span.rows) * RECORD;
    fetch(records, span.rows, 0u);
    put_fetched();
    for (var first = 0u; first < span.rows; first += CHUNK) {
        fetch(records, span.rows, first + CHUNK);
        workgroupBarrier();
        let output = p.output + ((span.first_row + first) * p.heads + group.y) * SIZE + column;
        var snapshots = NONE;
#call each("t", CHUNK // 8)
        snapshots &= kept[(8u * t + lane % 8u) * KEPT + KEPT - 1u].w;
#endcall
        if first + CHUNK <= span.rows && subgroupAll(snapshots == NONE) {
            // Without branches, a row's loads need not wait for the row before.
#call each("t", CHUNK)
            advance(t, output);
#endcall
        } else {
            for (var t = 0u; t < min(CHUNK, span.rows - first); t++) {
                advance(t, output);
                let snapshot = kept[t * KEPT + KEPT - 1u].w;
                if snapshot != NONE { keep(snapshot, address); }
            }
        }
        workgroupBarrier();
        put_fetched();
    }
    keep(span.state, address);
}
