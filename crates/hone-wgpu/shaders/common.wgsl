// What every kernel starts with. A kernel declares `Parameters`, `THREADS` and `run`.
//
// Lines that start with `#` are Jinja statements. `#const` names a number for both languages.
#if MATRIX or WARPS
enable f16;
#endif
#if MATRIX or WARPS and not EMULATED
enable wgpu_cooperative_matrix;
#endif
// Branches around barriers and matrices depend on values that all their threads load alike.
diagnostic(off, derivative_uniformity);

// WGSL cannot ask for unrolling, and an array stays in registers only under constant indices.
#macro each(index, count)
#if ROLLED and count > 1
for (var {{ index }} = 0u; {{ index }} < {{ count }}u; {{ index }}++) { {{ caller() }} }
#else
#set body = caller()
#for value in range(count)
{ let {{ index }} = {{ value }}u; {{ body }} }
#endfor
#endif
#endmacro

@group(0) @binding(0) var<storage, read> tables: array<u32>;
// Two views of the scratch buffer. Addresses count words.
#set COHERENT = "@coherent" if CHAINED else ""
@group(0) @binding(1) {{ COHERENT }} var<storage, read_write> words: array<u32>;
@group(0) @binding(2) {{ COHERENT }} var<storage, read_write> quads: array<vec4u>;
var<immediate> p: Parameters;

const NONE = 0xffffffffu;

var<private> me: u32;
var<private> group: vec3u;
#if SUBGROUPS
var<private> lane: u32;
var<private> lanes: u32;
var<private> subgroup: u32;
var<private> subgroup_count: u32;
#endif

@compute @workgroup_size(THREADS)
fn main(
    @builtin(local_invocation_index) index: u32,
    @builtin(workgroup_id) id: vec3u,
#if SUBGROUPS
    @builtin(subgroup_invocation_id) own_lane: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_id) own_subgroup: u32,
    @builtin(num_subgroups) count: u32,
#endif
) {
    me = index;
    // A long dispatch comes in slices.
    group = id{{ "" if CHAINED else " + vec3u(p.first, 0u, 0u)" }};
#if SUBGROUPS
    lane = own_lane;
    lanes = size;
    subgroup = own_subgroup;
    subgroup_count = count;
#endif
#if not LOADS_FIRST
    wait_for_inputs();
#endif
    run();
    count_as_finished();
}

fn float_at(address: u32) -> f32 { return bitcast<f32>(words[address]); }
fn four_at(address: u32) -> vec4f { return bitcast<vec4f>(quads[address / 4u]); }
fn set_float(address: u32, x: f32) { words[address] = bitcast<u32>(x); }
fn set_four(address: u32, x: vec4f) { quads[address / 4u] = bitcast<vec4u>(x); }

// For `a` below 2^19. Dividing integers takes a GPU twenty instructions, one after the other.
fn quotient(a: u32, b: u32) -> u32 { return u32((f32(a) + 0.5) / f32(b)); }
fn remainder(a: u32, b: u32) -> u32 { return a - quotient(a, b) * b; }
fn ceil_div(a: u32, b: u32) -> u32 { return (a + b - 1u) / b; }
// An index would send the vector to memory.
fn component(x: vec4f, index: u32) -> f32 {
    let two = select(x.xy, x.zw, index >= 2u);
    return select(two.x, two.y, index % 2u == 1u);
}
fn sum_of(x: vec4f) -> f32 { return x.x + x.y + x.z + x.w; }

// Bit patterns order as magnitudes do, and unlike `max` they keep a NaN.
const TINY_MAGNITUDE = 0x0da24260u;
fn magnitudes(x: vec4f) -> vec4u { return bitcast<vec4u>(x) & vec4u(0x7fffffffu); }
fn largest_of(x: vec4u) -> u32 { return max(max(x.x, x.y), max(x.z, x.w)); }

// Integers that order as the floats do.
fn ordered(x: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(x);
    return bits ^ (bitcast<vec4u>(bitcast<vec4i>(bits) >> vec4u(31u)) | vec4u(0x80000000u));
}

fn from_ordered(x: vec4u) -> vec4f {
    return bitcast<vec4f>(x ^ (bitcast<vec4u>(bitcast<vec4i>(~x) >> vec4u(31u)) | vec4u(0x80000000u)));
}

fn halves_of(low: u32, high: u32) -> vec4f { return vec4f(unpack2x16float(low), unpack2x16float(high)); }
fn to_halves(a: vec4f, b: vec4f) -> vec4u {
    return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw));
}

// Four signed bytes, each plus `BYTE_BIAS`.
#if VIA_HALVES
// As the low bits of halves, for chips that convert integers at a fraction of their full rate.
const BYTE_BIAS = 1152.0;
fn biased_bytes(word: u32) -> vec4f {
    let even = (word & 0x00ff00ffu) ^ 0x64806480u;
    return halves_of(even, ((word >> 8u) & 0x00ff00ffu) ^ 0x64806480u).xzyw;
}
#else
const BYTE_BIAS = 0.0;
fn biased_bytes(word: u32) -> vec4f { return vec4f(unpack4xI8(word)); }
#endif

// Metal assumes that nothing overflows.
fn sigmoid(x: vec4f) -> vec4f { return 1.0 / (1.0 + exp(min(-x, vec4f(80.0)))); }
fn silu(x: vec4f) -> vec4f { return x * sigmoid(x); }
// `cap * tanh(x / cap)`
fn soft_cap(cap: f32, x: vec4f) -> vec4f { return 2.0 * cap * sigmoid(2.0 / cap * x) - cap; }

// What DeltaNet's and Mamba's results are multiplied by.
fn output_gate(x: vec4f) -> vec4f { return {{ "sigmoid" if SIGMOID_GATE else "silu" }}(x); }

fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    // A GPU's logarithm has no precision near one.
    return max(x, 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.02);
}

// The numbers are those of `hone_gpu::activation_code`.
fn activate(activation: u32, x: vec4f) -> vec4f {
    switch activation {
        case 1u: { return silu(x); }
        case 2u: { return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)); }
        case 3u: { return x * x * vec4f(x > vec4f(0.0)); }
        case 4u: { return sigmoid(x); }
        case 5u: {
            // The normal distribution's logit in odd powers, fitted so that this is within 5e-6.
            let y = min(x * x, vec4f(64.0));
            return x * sigmoid(x * (1.5955985 + y * (0.07305241 + y * (-3.097735e-4 + y * (-5.043685e-5 + y * 1.656015e-6)))));
        }
        case 7u: { return soft_cap(4.0, x) * sigmoid(x); }
        default: { return x; }
    }
}

// What becomes of `x` before a gate multiplies it.
fn before_gate(activation: u32, x: vec4f) -> vec4f {
    if activation == 7u { return soft_cap(25.0, x); }
    return x;
}

// `x` through the activation of its `gate`. The clamped SwiGLU exists only here.
fn apply_gate(activation: u32, gate: vec4f, x: vec4f) -> vec4f {
    if activation != 6u { return before_gate(activation, x) * activate(activation, gate); }
    // Not `min` and `clamp`, which would swallow a NaN.
    let limit = vec4f(7.0);
    let capped = select(gate, limit, gate > limit);
    return (select(x, sign(x) * limit, abs(x) > limit) + 1.0) * capped * sigmoid(1.702 * capped);
}

// Each element's sum, and its largest value, over the workgroup. All threads call, and all get it.
var<workgroup> reduced: array<vec4u, THREADS / {{ 8 if SUBGROUPS else 1 }}u>;

#if SUBGROUPS
// In place of `subgroupMax`. For integers, NVIDIA's driver 580 sometimes puts that instruction
// before the one that computes its predicate, and so skips it.
fn largest_in_subgroup(x: vec4u) -> vec4u {
    var largest = x;
    for (var bit = 1u; bit < min(lanes, THREADS); bit *= 2u) { largest = max(largest, subgroupShuffleXor(largest, bit)); }
    return largest;
}
#endif

#macro reduction(name, type, over_subgroup, combined)
fn {{ name }}(x: {{ type }}) -> {{ type }} {
    var a = x;
    workgroupBarrier();
#if SUBGROUPS
    a = {{ over_subgroup }}(a);
    if lane == 0u { reduced[subgroup] = bitcast<vec4u>(a); }
    let count = subgroup_count;
#else
    reduced[me] = bitcast<vec4u>(a);
    workgroupBarrier();
    let count = 16u;
    if me < count {
        for (var i = me + count; i < THREADS; i += count) {
            let b = bitcast<{{ type }}>(reduced[i]);
            a = {{ combined }};
        }
        reduced[me] = bitcast<vec4u>(a);
    }
#endif
    workgroupBarrier();
    a = bitcast<{{ type }}>(reduced[0]);
    for (var i = 1u; i < count; i++) {
        let b = bitcast<{{ type }}>(reduced[i]);
        a = {{ combined }};
    }
    return a;
}
#endmacro
{{ reduction("sum_of_all", "vec4f", "subgroupAdd", "a + b") }}
{{ reduction("largest_of_all", "vec4u", "largest_in_subgroup", "max(a, b)") }}
