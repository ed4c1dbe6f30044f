// Choosing tokens as `sampling.rs` defines it, without sorting.
//
// Every filter keeps the likeliest tokens, so together they are one bound on a key made of a
// token's score and id. The choice is the best noisy score above that bound.
#const THREADS = 256
#const SLICE = 4 * THREADS

struct Parameters {
    first: u32,
    outputs: u32,
    logits: u32,
    vocabulary: u32,
    // For each output and slice of tokens, the best key without and with noise.
    slices: u32,
    resolved: u32,
    sampled: u32,
    chosen: u32,
}

// The words of an output's record, as `hone-gpu` writes them. An address has an unused high word.
#for name in ["SLOT", "SLOT_HIGH", "MASK", "MASK_HIGH", "PENALISED", "PENALISED_HIGH", "NOISE_LOW", "NOISE_HIGH", "ROW", "SAMPLES", "MASK_WORDS", "PENALISED_COUNT", "UNCOUNTED_ROW", "TOP_K", "REPETITION", "PRESENCE", "FREQUENCY", "TEMPERATURE", "TOP_P", "LEAST_SCORE"]
const {{ name }} = {{ loop.index0 }}u;
#endfor
fn setting(word: u32) -> u32 { return tables[p.outputs + (LEAST_SCORE + 1u) * group.y + word]; }
fn amount(word: u32) -> f32 { return bitcast<f32>(setting(word)); }

// 64 bits, the low half first.
alias Wide = vec2u;

fn is_below(a: Wide, b: Wide) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }
fn larger(a: Wide, b: Wide) -> Wide { return select(a, b, is_below(a, b)); }
fn plus(a: Wide, b: Wide) -> Wide { return a + b + Wide(0u, u32(a.x + b.x < a.x)); }
fn shifted(a: Wide, by: u32) -> Wide { return Wide((a.x >> by) | (a.y << (32u - by)), a.y >> by); }

fn times(a: Wide, b: Wide) -> Wide {
    let parts = vec4u(a.x & 0xffffu, a.x >> 16u, b.x & 0xffffu, b.x >> 16u);
    let products = parts.xxyy * parts.zwzw;
    let carry = ((products.x >> 16u) + (products.y & 0xffffu) + (products.z & 0xffffu)) >> 16u;
    let high = products.w + (products.y >> 16u) + (products.z >> 16u) + carry;
    return Wide(a.x * b.x, high + a.x * b.y + a.y * b.x);
}

// Of two keys side by side.
fn largest_keys(keys: vec4u) -> vec4u {
    let highs = largest_of_all(keys.yyww);
    let lows = largest_of_all(select(vec4u(0u), keys.xxzz, keys.yyww == highs));
    return vec4u(lows.x, highs.y, lows.z, highs.w);
}

// Scores stay finite, since Metal assumes so.
const MASKED = -3.0e38;
const NOT_FINITE = Wide(NONE, NONE);

fn key_of(score: f32, token: u32) -> Wide { return Wide(~token, ordered(vec4f(select(score, 0.0, score == 0.0))).x); }
fn score_of(key: Wide) -> f32 { return from_ordered(vec4u(key.y)).x; }
fn score_address(token: u32) -> u32 { return p.logits + group.y * p.vocabulary + token; }
fn slice_count() -> u32 { return ceil_div(p.vocabulary, SLICE); }
fn slice_address(slice: u32) -> u32 { return p.slices / 4u + group.y * slice_count() + slice; }

fn gumbel(token: u32) -> f32 {
    var z = plus(plus(Wide(setting(NOISE_LOW), setting(NOISE_HIGH)), Wide(token, 0u)), Wide(0x7f4a7c15u, 0x9e3779b9u));
    z = times(z ^ shifted(z, 30u), Wide(0x1ce4e5b9u, 0xbf58476du));
    z = times(z ^ shifted(z, 27u), Wide(0x133111ebu, 0x94d049bbu));
    let bits = (z ^ shifted(z, 31u)).y >> 9u;
    // The winners are the draws near one, where a GPU's logarithm has no precision.
    let gap = (f32(0x7fffffu - bits) + 0.5) / 8388608.0;
    let series = gap * (1.0 + gap * (0.5 + gap * (1.0 / 3.0 + gap * (0.25 + gap * 0.2))));
    return -log(select(-log((f32(bits) + 0.5) / 8388608.0), series, gap < 0.05));
}

// Multiplied through by the temperature, which keeps the order.
fn noisy(key: Wide) -> Wide { return key_of(score_of(key) + amount(TEMPERATURE) * gumbel(~key.x), ~key.x); }
