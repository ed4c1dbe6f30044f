// Matrix products whose operands stay in registers, in the layout of NVIDIA's `mma.m16n8k16`.
//
// A warp's 32 lanes stand in eight rows of four. The lane in row `g` and place `t` has
// - of the 16 x 16 left side: columns `2t` and `2t + 1` of rows `g` and `g + 8`, then the same
//   eight columns on, as four pairs of halves;
// - of the 16 x 8 right side: the matching two pairs of column `g`;
// - of the sums: columns `2t` and `2t + 1` of row `g`, then of row `g + 8`.
// Any order of the inner dimension will do, if both sides have the same.
#const THREADS = 32 * WARPS

alias Pair = vec2<f16>;

fn warp() -> u32 { return me / 32u; }
fn lane_row() -> u32 { return me % 32u / 4u; }
fn lane_place() -> u32 { return me % 4u; }

#if EMULATED
// All of a workgroup's threads must call these together.
var<workgroup> lent_lefts: array<vec4u, THREADS>;
var<workgroup> lent_rights: array<vec2u, THREADS>;

fn mma(left: vec4u, right: vec2u, sums: vec4f) -> vec4f {
    workgroupBarrier();
    lent_lefts[me] = left;
    lent_rights[me] = right;
    workgroupBarrier();
    var result = sums;
#for t in range(4)
#for column in range(2)
    {
        let a = lent_lefts[me / 4u * 4u + {{ t }}u];
        let b = lent_rights[32u * warp() + 8u * lane_place() + {{ 4 * column + t }}u];
        result[{{ column }}] += dot(halves_of(a.x, a.z), halves_of(b.x, b.y));
        result[{{ column + 2 }}] += dot(halves_of(a.y, a.w), halves_of(b.x, b.y));
    }
#endfor
#endfor
    return result;
}
#else
// WGSL has only square matrices, and no access to their elements. `spirv.rs` gives the last two
// types sixteen rows, and puts instructions in place of these functions.
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
#for type, element, count in [("Left", "f16", 8), ("Right", "f16", 4), ("Sums", "f32", 4)]
#for i in range(count)
fn insert_element_{{ type }}_{{ i }}(x: {{ element }}, matrix: {{ type }}) -> {{ type }} { return matrix; }
#endfor
#endfor
#for i in range(4)
fn extract_element_Sums_{{ i }}(matrix: Sums) -> f32 { return 0.0; }
#endfor

fn mma(left: vec4u, right: vec2u, sums: vec4f) -> vec4f {
    let a0 = Left();
    let b0 = Right();
    let c0 = Sums();
    // Vulkan's driver numbers a left side's elements row by row.
#for i in range(8)
    let a{{ i + 1 }} = insert_element_Left_{{ i }}(bitcast<Pair>(left[{{ [0, 2, 1, 3][i // 2] }}])[{{ i % 2 }}], a{{ i }});
#endfor
#for i in range(4)
    let b{{ i + 1 }} = insert_element_Right_{{ i }}(bitcast<Pair>(right[{{ i // 2 }}])[{{ i % 2 }}], b{{ i }});
    let c{{ i + 1 }} = insert_element_Sums_{{ i }}(sums[{{ i }}], c{{ i }});
#endfor
    let result = coopMultiplyAdd(a8, b4, c4);
    return vec4f({% for i in range(4) %}extract_element_Sums_{{ i }}(result), {% endfor %});
}
#endif

// The signed bytes 0 and 2 of a word, by way of the low bits of halves.
fn byte_pair(word: u32) -> Pair { return bitcast<Pair>((word & 0x00ff00ffu) ^ 0x64806480u) - 1152.0h; }
fn words_of(first: Pair, second: Pair) -> vec2u { return vec2u(bitcast<u32>(first), bitcast<u32>(second)); }
fn pairs_of(x: vec4f) -> vec2u { return vec2u(pack2x16float(x.xy), pack2x16float(x.zw)); }

// A left side from two that would each be a right side.
fn stacked(upper: vec2u, lower: vec2u) -> vec4u { return vec4u(upper.x, lower.x, upper.y, lower.y); }
