// Reads matrices as `tensor_types.rs` lays them out: tiles of 8 rows, in runs of 32 columns.

// Two views of one shard. Addresses count quads. Nothing writes to it, but a compiler that knows so
// puts loads off until they are needed, and kernels with matrices have too few threads to wait.
#set access = "read_write" if MATRIX or WARPS or PINNED else "read"
@group(1) @binding(0) var<storage, {{ access }}> weight_quads: array<vec4u>;
@group(1) @binding(1) var<storage, {{ access }}> weight_words: array<u32>;

// A matrix starts with a header, which holds its factor.
const HEADER = 8u;
fn factor_of(matrix: u32) -> f32 { return bitcast<f32>(weight_words[4u * matrix]); }

fn from_fp8(code: u32) -> f32 {
    let exponent = (code >> 3u) & 15u;
    let normal = bitcast<f32>(((code & 127u) << 20u) + (120u << 23u));
    return select(select(normal, f32(code & 7u) / 512.0, exponent == 0u), 0.0, code == 127u);
}

#for f in FORMATS
#set T = f.name
#if not f.grid
#set run_quads = 2 * f.bits + f.scale_quads
struct Raw{{ T }} { codes: array<u32, {{ f.bits }}>, scale: u32, factor: u32 }

fn tile_len{{ T }}(runs: u32) -> u32 {
    return (runs * {{ run_quads }}u {{ "+ runs / 4u" if f.has_factors else "" }} + 7u) & ~7u;
}

// Only loads, so that a kernel can do other work before it needs the result.
fn fetch{{ T }}(tile: u32, runs: u32, run: u32, row: u32) -> Raw{{ T }} {
    var raw: Raw{{ T }};
#for bits in f.planes
#set before = 0 if loop.first else f.planes[0]
    {
        let at = tile + runs * {{ 2 * before }}u + run * {{ 2 * bits }}u;
#if bits >= 4
#for quad in range(bits // 4)
        let quad{{ quad }} = weight_quads[at + {{ 8 * quad }}u + row];
#for word in range(4)
        raw.codes[{{ 4 * quad + word }}] = quad{{ quad }}[{{ word }}];
#endfor
#endfor
#else
#for word in range(bits)
        raw.codes[{{ before + word }}] = weight_words[4u * at + {{ 8 * word }}u + row];
#endfor
#endif
    }
#endfor
    let scales = 4u * (tile + runs * {{ 2 * f.bits }}u);
#if f.scale_quads == 1
    raw.scale = weight_words[scales + 4u * run + row / 2u];
#elif f.scale_quads == 2
    raw.scale = weight_words[scales + 8u * run + row];
#endif
#if f.has_factors
    raw.factor = weight_words[scales + 4u * runs + (run & ~7u) + row];
#endif
    return raw;
}

#if f.scale_quads
#if f.codebook
// For each byte of two nibbles, their values in bytes 0 and 2.
var<workgroup> pairs{{ T }}: array<u32, 256>;

fn value_of_nibble{{ T }}(nibble: u32) -> u32 {
    let book = vec4u({{ f.codebook | join("u, ") }}u);
    return (book[nibble / 4u] >> (nibble % 4u * 8u)) & 255u;
}
#endif

// Signed bytes, four columns to a word.
fn codes{{ T }}(raw: Raw{{ T }}) -> array<u32, 8> {
    var codes: array<u32, 8>;
#if f.codebook
#for word in range(4)
    {
        let at = unpack4xU8(raw.codes[{{ word }}]);
        let first = pairs{{ T }}[at.x] | (pairs{{ T }}[at.y] << 8u);
        let second = pairs{{ T }}[at.z] | (pairs{{ T }}[at.w] << 8u);
        codes[{{ 2 * word }}] = (first & 0xffffu) | (second << 16u);
        codes[{{ 2 * word + 1 }}] = (first >> 16u) | (second & 0xffff0000u);
    }
#endfor
#else
#for bits in f.planes
#set before = 0 if loop.first else f.planes[0]
#for i in range(8)
    codes[{{ i }}] |= ((raw.codes[{{ before + i * bits // 8 }}] >> {{ i * bits % 8 }}u) & {{ (2 ** bits - 1) * 16843009 }}u) << {{ before }}u;
#endfor
#endfor
#endif
    return codes;
}

// A weight is `scale * code + offset`. These are the scales of the run's halves, then the offsets.
fn scales{{ T }}(raw: Raw{{ T }}, row: u32) -> vec4f {
    let own = raw.scale >> (row % 2u * 16u);
    let factors = unpack2x16float(raw.factor);
#if f.scales == "HalfAndOffset"
    let both = unpack2x16float(raw.scale);
    return vec2f(both.x, both.y{{ " + 128.0 * both.x" if f.bits == 8 else "" }}).xxyy;
#elif f.scales == "NibblesAndMinimums"
    return vec4f((vec4u(raw.scale) >> (vec4u(0u, 8u, 4u, 12u) + row % 2u * 16u)) & vec4u(15u)) * (factors * vec2f(1.0, -1.0)).xxyy;
#elif f.scales == "ByteAndMinimum"
    return (vec2f(unpack4xU8(own).xy) * factors * vec2f(1.0, -1.0)).xxyy;
#else
#if f.scales == "Half"
    let scales = unpack2x16float(own).xx;
#elif f.scales == "Bytes"
    let scales = vec2f(unpack4xI8(own).xy) * factors.x;
#elif f.scales == "Bfloat16"
    let scales = vec2f(bitcast<f32>(own << 16u));
#else
    let scales = 0.5 * vec2f(from_fp8(own & 255u), from_fp8((own >> 8u) & 255u));
#endif
    return vec4f(scales, scales * -{{ f.twice_centre / 2 }});
#endif
}
#endif
#endif

fn values{{ T }}(raw: Raw{{ T }}, row: u32) -> array<vec4f, 8> {
    var values: array<vec4f, 8>;
#if f.is_quantised
    let codes = codes{{ T }}(raw);
    let scales = scales{{ T }}(raw, row);
    let offsets = scales.zw - BYTE_BIAS * scales.xy;
#endif
#for i in range(8)
#if f.is_quantised
    values[{{ i }}] = biased_bytes(codes[{{ i }}]) * scales[{{ i // 4 }}] + offsets[{{ i // 4 }}];
#elif T == "F32"
    values[{{ i }}] = bitcast<vec4f>(vec4u(raw.codes[{{ 4 * i }}], raw.codes[{{ 4 * i + 1 }}], raw.codes[{{ 4 * i + 2 }}], raw.codes[{{ 4 * i + 3 }}]));
#elif T == "F16"
    values[{{ i }}] = halves_of(raw.codes[{{ 2 * i }}], raw.codes[{{ 2 * i + 1 }}]);
#else
    values[{{ i }}] = bitcast<vec4f>((vec2u(raw.codes[{{ 2 * i }}], raw.codes[{{ 2 * i + 1 }}]).xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
#endif
#endfor
    return values;
}
#endfor

// All threads call this before they decode anything.
fn load_codebooks() {
#for f in FORMATS if f.codebook
    for (var i = me; i < 256u; i += THREADS) {
        pairs{{ f.name }}[i] = value_of_nibble{{ f.name }}(i % 16u) | (value_of_nibble{{ f.name }}(i / 16u) << 16u);
    }
    workgroupBarrier();
#endfor
}
