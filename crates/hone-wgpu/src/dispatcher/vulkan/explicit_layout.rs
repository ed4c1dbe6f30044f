//! naga gives every struct and array offsets and strides. Vulkan allows those only in buffers and
//! push constants (VUID-StandaloneSpirv-None-10684).

use std::collections::HashSet;

use spirv::{Decoration, Op, StorageClass};

use super::spirv_instruction::{Instruction, op_of};

pub fn keep_only_where_allowed(instructions: &mut Vec<Instruction>) {
    // A type comes after its parts, so one pass backwards finds them all.
    let with_layout = [StorageClass::StorageBuffer, StorageClass::PushConstant].map(|it| it as u32);
    let mut laid_out = HashSet::<u32>::new();
    for it in instructions.iter().rev() {
        match op_of(it) {
            Some(Op::TypePointer) if with_layout.contains(&it[2]) => laid_out.extend(&it[3..]),
            Some(Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray)
                if laid_out.contains(&it[1]) =>
            {
                laid_out.extend(&it[2..]);
            }
            _ => {}
        }
    }
    instructions.retain(|it| match op_of(it) {
        Some(Op::Decorate) if it[2] == Decoration::ArrayStride as u32 => laid_out.contains(&it[1]),
        Some(Op::MemberDecorate) => laid_out.contains(&it[1]),
        _ => true,
    });
}
