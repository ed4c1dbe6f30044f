//! One SPIR-V instruction, as its words.

use spirv::Op;

pub type Instruction = Vec<u32>;

pub fn op_of(instruction: &[u32]) -> Option<Op> {
    Op::from_u32(instruction[0] & 0xffff)
}

pub fn encode(op: Op, operands: &[u32]) -> Instruction {
    [&[(operands.len() as u32 + 1) << 16 | op as u32], operands].concat()
}
