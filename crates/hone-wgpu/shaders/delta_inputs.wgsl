// DeltaNet's convolution with four channels to a thread, for a workgroup that takes one head. Its
// first threads have the query, the next the key, and then the value.
#const QUADS = SIZE // 4
{{ pool("vec4u") }}
{{ scan_parameters() }}

const HEAD_QUADS = (SIZE + 9u) * QUADS;

// Any further threads repeat the value.
fn own_column() -> u32 {
    let key_head = select(quotient(group.x * p.key_heads, p.heads), remainder(group.x, p.key_heads), p.tiled_heads != 0u);
    let of_keys = select(p.keys, p.queries, me < QUADS) + key_head * SIZE;
    return select(of_keys, p.values + group.x * SIZE, me >= 2u * QUADS) + me % QUADS * 4u;
}

fn own_input(span: Span, row: u32) -> vec4f { return four_at(p.input + (span.first_row + row) * p.input_width + own_column()); }

// The oldest first.
fn own_taps() -> mat4x4f {
    return transpose(mat4x4f({% for i in range(4) %}four_at(p.filters + 4u * own_column() + {{ 4 * i }}u), {% endfor %}));
}

fn convolved(taps: mat4x4f, window: mat4x4f) -> vec4f {
    return silu({% for i in range(4) %}{{ " + " if i else "" }}taps[{{ i }}] * window[{{ i }}]{% endfor %});
}

// Within a head's state. The oldest of three comes first.
fn history_quad(age: u32) -> u32 { return (SIZE + 3u * age) * QUADS + min(me, 3u * QUADS - 1u); }

fn state_quad(span: Span, at: u32) -> vec4f {
    return bitcast<vec4f>(select(load(span.state, group.x * HEAD_QUADS + at), vec4u(0u), span.is_blank));
}

fn keep(place: u32, at: u32, x: vec4f) { store(place, group.x * HEAD_QUADS + at, bitcast<vec4u>(x)); }

// A row's alpha, its bias, the head's rate of decay, and beta.
fn gate_inputs(span: Span, row: u32) -> vec4f {
    let head = (span.first_row + row) * p.heads + group.x;
    return vec4f(float_at(p.alpha + head), float_at(p.alpha_biases + group.x), float_at(p.decays + group.x), float_at(p.beta + head));
}

fn decay_and_strength(inputs: vec4f) -> vec2f { return vec2f(exp(inputs.z * softplus(inputs.x + inputs.y)), sigmoid(inputs).w); }

// The squares of a query and a key, and their product.
fn products_of(query: vec4f, key: vec4f) -> vec3f { return vec3f(dot(query, query), dot(key, key), dot(query, key)); }
fn scales_of(products: vec3f) -> vec2f { return inverseSqrt((products.xy + p.epsilon) * vec2f(f32(SIZE), 1.0)); }
