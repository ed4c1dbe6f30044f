// Arrays in workgroup memory that cooperative matrices load from and store to.
// Places and pitches count quads, which hold four floats or eight halves.

// Metal loads matrices only from arrays of scalars, which take four stores in place of one.
#const SCALARS = 1 if SCALAR_TILES and MATRIX else 0

#macro float_tile(name, len)
#if SCALARS
var<workgroup> {{ name }}: array<f32, {{ 4 * len }}>;
fn put_{{ name }}(at: u32, x: vec4f) {
#for i in range(4)
    {{ name }}[4u * at + {{ i }}u] = x[{{ i }}];
#endfor
}
fn get_{{ name }}(at: u32) -> vec4f {
    return vec4({{ name }}[4u * at], {{ name }}[4u * at + 1u], {{ name }}[4u * at + 2u], {{ name }}[4u * at + 3u]);
}
#else
var<workgroup> {{ name }}: array<vec4f, {{ len }}>;
fn put_{{ name }}(at: u32, x: vec4f) { {{ name }}[at] = x; }
fn get_{{ name }}(at: u32) -> vec4f { return {{ name }}[at]; }
#endif
#endmacro

#macro half_tile(name, len)
#if SCALARS
var<workgroup> {{ name }}: array<f16, {{ 8 * len }}>;
fn put_{{ name }}(at: u32, quad: vec4u) {
#for i in range(8)
    {{ name }}[8u * at + {{ i }}u] = bitcast<vec2<f16>>(quad[{{ i // 2 }}])[{{ i % 2 }}];
#endfor
}
#else
var<workgroup> {{ name }}: array<vec4<f16>, {{ 2 * len }}>;
fn put_{{ name }}(at: u32, quad: vec4u) {
    {{ name }}[2u * at] = bitcast<vec4<f16>>(quad.xy);
    {{ name }}[2u * at + 1u] = bitcast<vec4<f16>>(quad.zw);
}
#endif
#endmacro

// The last two arguments of a load or store of the matrix at this row and column, where a quad
// holds `count` elements.
#macro corner(name, count, pitch, row, column)
#set unit = count if SCALARS else count // 4
&{{ name }}[(({{ row }}) * {{ pitch }} + ({{ column }}) / {{ count }}u) * {{ unit }}u], {{ pitch }} * {{ unit }}u
#endmacro

#if MATRIX
alias Left = coop_mat{{ MATRIX }}x{{ MATRIX }}<f16, A>;
alias Right = coop_mat{{ MATRIX }}x{{ MATRIX }}<f16, B>;
alias Sums = coop_mat{{ MATRIX }}x{{ MATRIX }}<f32, C>;
// `THREADS` is this many of the largest subgroups. If they are smaller, the others only load.
#const WORKERS = 8

// Four signed bytes times `scale`, plus `offset`, as halves.
fn scaled_bytes(word: u32, scale: f32, offset: f32) -> vec2u {
    let x = biased_bytes(word) * scale + (offset - BYTE_BIAS * scale);
    return vec2u(pack2x16float(x.xy), pack2x16float(x.zw));
}
#endif
