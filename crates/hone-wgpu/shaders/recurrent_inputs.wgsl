// What a recurrence takes of `CHUNK` rows of one head: the convolution, and each row's facts.
#const THREADS = VALUE * PARTS
// The query, key and value, and then alpha and beta, which pass no convolution.
#const FILTERED = 2 * KEY + VALUE
#const CHANNELS = FILTERED + 2
#const PITCH = FILTERED + 4
#const OWN_CHANNELS = (CHANNELS + THREADS - 1) // THREADS
{{ float_pool() }}
{{ scan_parameters() }}

const HEAD_STATE = KEY * VALUE + 3u * FILTERED;
const HEAD_PENDING = 31u * CHANNELS;

var<workgroup> mixed: array<f32, CHUNK * PITCH>;
var<workgroup> eighths: array<vec4f, CHUNK * 8u>;
// For each row: the scales of the query and key, their product, and the decay.
var<workgroup> facts: array<vec4f, CHUNK>;
var<workgroup> strengths: array<f32, CHUNK>;

var<private> span: Span;
var<private> histories: array<vec3f, OWN_CHANNELS>;

fn column_of(channel: u32) -> u32 {
    let key_head = select(group.x / (p.heads / p.key_heads), group.x % p.key_heads, p.tiled_heads != 0u);
    if channel >= 2u * KEY { return p.values + group.x * VALUE + channel - 2u * KEY; }
    return select(p.keys, p.queries, channel < KEY) + key_head * KEY + channel % KEY;
}

// `index` counts the replayed rows too.
fn input_at(index: u32, channel: u32) -> f32 {
    if index < span.replayed { return load(span.pending, group.x * HEAD_PENDING + index * CHANNELS + channel); }
    let row = span.first_row + index - span.replayed;
    let of_head = select(p.beta, p.alpha, channel == FILTERED) + row * p.heads + group.x;
    return float_at(select(of_head, p.input + row * p.input_width + column_of(channel), channel < FILTERED));
}

// Where the state after this row goes: to a snapshot, and to the sequence. Either may be `NONE`.
fn keepers(index: u32) -> vec2u {
    if index < span.replayed { return vec2u(NONE); }
    let row = index - span.replayed;
    let is_last = row + 1u + span.drafts == span.rows && !is_long(span);
    return vec2u(tables[p.snapshots + span.first_row + row], select(NONE, span.state, is_last));
}

fn history_address(channel: u32) -> u32 { return group.x * HEAD_STATE + KEY * VALUE + channel; }

fn load_histories() {
#call each("own", OWN_CHANNELS)
    let at = history_address(min(me + own * THREADS, FILTERED - 1u));
    histories[own] = vec3f({% for j in range(3) %}load(span.state, at + {{ j }}u * FILTERED), {% endfor %});
#endcall
}

fn convolve(first: u32, count: u32) {
#call each("own", OWN_CHANNELS)
    let channel = me + own * THREADS;
    if channel < CHANNELS {
        var inputs: array<f32, CHUNK>;
#call each("t", CHUNK)
        inputs[t] = input_at(first + min(t, count - 1u), channel);
#endcall
#call each("t", CHUNK)
        mixed[t * PITCH + channel] = inputs[t];
#endcall
        let column = column_of(min(channel, FILTERED - 1u));
        let taps = four_at(p.filters + 4u * column);
        var bias = 0.0;
        if p.filter_biases != NONE { bias = float_at(p.filter_biases + column); }
        for (var t = 0u; t < count; t++) {
            let window = vec4f(histories[own], mixed[t * PITCH + channel]);
            let draft = first + t + span.drafts - span.replayed - span.rows;
            if draft < span.drafts { store(span.pending, group.x * HEAD_PENDING + draft * CHANNELS + channel, window.w); }
            if channel >= FILTERED { continue; }
            mixed[t * PITCH + channel] = silu(vec4f(dot(taps, window) + bias)).x;
            histories[own] = window.yzw;
            for (var places = keepers(first + t); any(places != vec2u(NONE)); places = vec2u(places.y, NONE)) {
                if places.x == NONE { continue; }
#for i in range(3)
                store(places.x, history_address(channel) + {{ i }}u * FILTERED, window[{{ i + 1 }}]);
#endfor
            }
        }
    }
#endcall
}

fn sum_of_eighths(t: u32) -> vec4f {
    var sum = vec4f(0.0);
    for (var i = 0u; i < 8u; i++) { sum += eighths[8u * t + i]; }
    return sum;
}

fn find_facts(count: u32) {
    for (var item = me; item < 8u * count; item += THREADS) {
        var sum = vec4f(0.0);
        for (var i = item % 8u; i < KEY; i += 8u) {
            let both = vec2f(mixed[item / 8u * PITCH + i], mixed[item / 8u * PITCH + KEY + i]);
            sum += both.xyxx * both.xyyy;
        }
        eighths[item] = sum;
    }
    workgroupBarrier();
    if me < count {
        let sums = sum_of_eighths(me);
        let step = softplus(mixed[me * PITCH + FILTERED] + float_at(p.alpha_biases + group.x));
        let decay = exp(float_at(p.decays + group.x) * step);
#if DELTA
        facts[me] = vec4f(inverseSqrt((sums.xy + p.epsilon) * vec2f(f32(KEY), 1.0)), sums.z, decay);
        strengths[me] = sigmoid(vec4f(mixed[me * PITCH + FILTERED + 1u])).x;
#else
        facts[me] = vec4f(1.0, 1.0, sums.z, decay);
        strengths[me] = step;
#endif
    }
}

fn mixed_four(at: u32) -> vec4f { return vec4f(mixed[at], mixed[at + 1u], mixed[at + 2u], mixed[at + 3u]); }
