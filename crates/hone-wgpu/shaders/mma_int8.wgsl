// Products of signed bytes, 16 x 32 by 32 x 8, whose sums lie in the lanes as in `mma.wgsl`.
//
// Both sides load rows of two quads from the workgroup's array `quads`, `pitch` quads apart. Put
// together from single elements, they would cost twenty instructions for each product.
#macro byte_fragments(quads)
#if EMULATED
// The two rows that this lane needs.
alias ByteLeft = array<vec4u, 4>;
alias ByteRight = array<vec4u, 4>;
alias ByteSums = vec4i;

fn two_rows(first: u32, second: u32) -> array<vec4u, 4> {
    return array({% for at in ["first", "first + 1u", "second", "second + 1u"] %}bitcast<vec4u>({{ quads }}[{{ at }}]), {% endfor %});
}

fn byte_left(at: u32, pitch: u32) -> ByteLeft { return two_rows(at + lane_row() * pitch, at + (lane_row() + 8u) * pitch); }
fn byte_right(at: u32, pitch: u32) -> ByteRight { return two_rows(at + 2u * lane_place() * pitch, at + (2u * lane_place() + 1u) * pitch); }
fn byte_sums(sums: ByteSums) -> vec4i { return sums; }

fn mma_bytes(left: ByteLeft, right: ByteRight, sums: ByteSums) -> ByteSums {
    var result = sums;
#for i in range(4)
#for word in range(8)
    result[{{ i }}] += dot4I8Packed(left[{{ i // 2 * 2 + word // 4 }}][{{ word % 4 }}], right[{{ i % 2 * 2 + word // 4 }}][{{ word % 4 }}]);
#endfor
#endfor
    return result;
}
#else
// WGSL has no matrices of integers. `spirv.rs` retypes those that `byte_matrices` takes.
alias ByteLeft = coop_mat16x16<f32, A>;
alias ByteRight = coop_mat16x16<f32, B>;
alias ByteSums = coop_mat16x16<f32, C>;
fn byte_matrices(left: ByteLeft, right: ByteRight, sums: ByteSums) {}
#for i in range(4)
fn extract_element_ByteSums_{{ i }}(matrix: ByteSums) -> i32 { return 0; }
#endfor

fn byte_left(at: u32, pitch: u32) -> ByteLeft { return coopLoadT<ByteLeft>(&{{ quads }}[at], pitch); }
fn byte_right(at: u32, pitch: u32) -> ByteRight { return coopLoad<ByteRight>(&{{ quads }}[at], pitch); }
fn byte_sums(sums: ByteSums) -> vec4i { return vec4i({% for i in range(4) %}extract_element_ByteSums_{{ i }}(sums), {% endfor %}); }
fn mma_bytes(left: ByteLeft, right: ByteRight, sums: ByteSums) -> ByteSums { return coopMultiplyAdd(left, right, sums); }
#endif
#endmacro
