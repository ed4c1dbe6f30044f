//! From WGSL to SPIR-V, with what `mma.wgsl` and `chain.wgsl` need and WGSL cannot say.

use std::collections::HashMap;
use std::ffi::CStr;

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{Module, Statement};
use spirv::{Capability, CooperativeMatrixOperands, Op};

use super::spirv_instruction::{Instruction, encode, op_of};
use super::{explicit_layout, narrow_matrices};

const HEADER_WORDS: usize = 5;
/// The word of the header that is above all ids.
const BOUND: usize = 3;

pub fn translate(source: &str, capabilities: Capabilities) -> Result<Vec<u32>, String> {
    let mut module =
        naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
    narrow_matrices::reshape(&mut module);
    release_without_waiting(&mut module);
    // `chain.wgsl` has a second view of one binding, which Vulkan allows.
    let checks = ValidationFlags::all() - ValidationFlags::BINDINGS;
    let info = Validator::new(checks, capabilities).validate(&module);
    let info = info.map_err(|it| it.emit_to_string(source))?;
    let unchecked = BoundsCheckPolicy::Unchecked;
    let options = spv::Options {
        lang_version: (1, 6),
        // For the names of functions.
        flags: spv::WriterFlags::DEBUG,
        bounds_check_policies: BoundsCheckPolicies {
            index: unchecked,
            buffer: unchecked,
            image_load: unchecked,
            binding_array: unchecked,
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        use_storage_input_output_16: false,
        emit_int_div_checks: false,
        ..spv::Options::default()
    };
    let words = spv::write_vec(&module, &info, &options, None).map_err(|it| it.to_string())?;
    let (header, mut rest) = words.split_at(HEADER_WORDS);
    let instructions = std::iter::from_fn(|| rest.split_off(..*rest.first()? as usize >> 16));
    let (mut header, mut instructions) = (header.to_vec(), instructions.map(Into::into).collect());
    make_byte_matrices(&mut instructions, &mut header[BOUND]);
    expose_elements(&mut instructions);
    explicit_layout::keep_only_where_allowed(&mut instructions);
    Ok([header, instructions.concat()].concat())
}

/// WGSL has no barrier that orders a thread's writes without waiting for the other threads.
fn release_without_waiting(module: &mut Module) {
    let functions = module.functions.iter_mut().map(|(_, function)| function);
    let named = functions.filter(|it| it.name.as_deref() == Some("release_writes"));
    for statement in named.flat_map(|it| it.body.iter_mut()) {
        if let Statement::ControlBarrier(memory) = *statement {
            *statement = Statement::MemoryBarrier(memory);
        }
    }
}

/// Retypes the matrices that the function `byte_matrices` takes, which are a left side, a right
/// side and their sums, as 16 x 32 and 32 x 8 signed bytes and 16 x 8 integers.
fn make_byte_matrices(instructions: &mut Vec<Instruction>, next_id: &mut u32) {
    let Some(name) = instructions.iter().find(|it| name_in(it) == Some("byte_matrices")) else {
        return;
    };
    let is_marker = |it: &Instruction| op_of(it) == Some(Op::Function) && it[2] == name[1];
    let start = instructions.iter().position(is_marker).expect("a named function");
    let matrices = [1, 2, 3].map(|parameter| instructions[start + parameter][1]);

    // A type is declared only once, and before its use, so these move to the front.
    let (mut front, mut new_id) = (Vec::new(), || std::mem::replace(next_id, *next_id + 1));
    let [word, integer, byte] = [[32, 0], [32, 1], [8, 1]].map(|kind| {
        let is_same = |it: &Instruction| op_of(it) == Some(Op::TypeInt) && it[2..] == kind;
        let known = instructions.iter().position(is_same).map(|at| instructions.remove(at)[1]);
        let id = known.unwrap_or_else(&mut new_id);
        front.push(encode(Op::TypeInt, &[id, kind[0], kind[1]]));
        id
    });
    let [eight, sixteen, thirty_two] = [8, 16, 32].map(|value| {
        let id = new_id();
        front.push(encode(Op::Constant, &[word, id, value]));
        id
    });
    let shapes =
        [[byte, sixteen, thirty_two], [byte, thirty_two, eight], [integer, sixteen, eight]];
    for it in instructions.iter_mut() {
        match op_of(it) {
            Some(Op::TypeCooperativeMatrixKHR) => {
                if let Some(role) = matrices.iter().position(|&id| id == it[1]) {
                    [it[2], it[4], it[5]] = shapes[role];
                }
            }
            Some(Op::CooperativeMatrixMulAddKHR) if it[1] == matrices[2] => {
                let all_signed = CooperativeMatrixOperands::SATURATING_ACCUMULATION_KHR.bits() - 1;
                *it = encode(Op::CooperativeMatrixMulAddKHR, &[&it[1..], &[all_signed]].concat());
            }
            _ => {}
        }
    }
    let types = instructions.iter().position(|it| op_of(it) == Some(Op::TypeVoid));
    let types = types.expect("naga's first type");
    instructions.splice(types..types, front);
    instructions.insert(0, encode(Op::Capability, &[Capability::Int8 as u32]));
}

/// Turns each call of `insert_element_…_N` or `extract_element_…_N` into that instruction, which
/// has the same length. In a module with such calls, matrices of 8 x 8 get the rows of the first.
fn expose_elements(instructions: &mut [Instruction]) {
    let (mut stubs, mut rows) = (HashMap::new(), None);
    for instruction in instructions {
        match op_of(instruction) {
            Some(Op::Name) => stubs.extend(stub(instruction).map(|it| (instruction[1], it))),
            Some(Op::TypeCooperativeMatrixKHR) if !stubs.is_empty() => {
                let first_rows = *rows.get_or_insert(instruction[4]);
                if instruction[4] == instruction[5] {
                    instruction[4] = first_rows;
                }
            }
            Some(Op::FunctionCall) => {
                if let Some(&(op, element)) = stubs.get(&instruction[3]) {
                    instruction[0] = instruction[0] & !0xffff | op as u32;
                    instruction[3] = element;
                    instruction[3..].rotate_left(1);
                }
            }
            _ => {}
        }
    }
}

fn name_in(instruction: &[u32]) -> Option<&str> {
    let name = instruction.get(2..).filter(|_| op_of(instruction) == Some(Op::Name))?;
    CStr::from_bytes_until_nul(bytemuck::cast_slice(name)).ok()?.to_str().ok()
}

fn stub(instruction: &[u32]) -> Option<(Op, u32)> {
    let name = name_in(instruction)?;
    let op = match name.split_once("_element_")?.0 {
        "insert" => Op::CompositeInsert,
        "extract" => Op::CompositeExtract,
        _ => return None,
    };
    Some((op, name.rsplit_once('_')?.1.parse().ok()?))
}
