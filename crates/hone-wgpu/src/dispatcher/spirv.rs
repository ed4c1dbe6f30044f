//! From WGSL to SPIR-V, with what `fragments.wgsl` needs and WGSL cannot say.

use std::collections::HashMap;
use std::ffi::CStr;

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::Op;

const HEADER_WORDS: usize = 5;

pub fn translate(source: &str, capabilities: Capabilities) -> Result<Vec<u32>, String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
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
    let mut words = spv::write_vec(&module, &info, &options, None).map_err(|it| it.to_string())?;
    expose_elements(&mut words);
    Ok(words)
}

/// Turns each call of `insert_element_…_N` or `extract_element_…_N` into that instruction, which
/// has the same length. In a module with such calls, all matrices get the rows of the first.
fn expose_elements(words: &mut [u32]) {
    let (mut stubs, mut rows, mut rest) = (HashMap::new(), None, &mut words[HEADER_WORDS..]);
    while let Some(&mut first) = rest.first_mut() {
        let instruction = rest.split_off_mut(..first as usize >> 16).expect("naga wrote all of it");
        match Op::from_u32(first & 0xffff) {
            Some(Op::Name) => stubs.extend(stub(&instruction[2..]).map(|it| (instruction[1], it))),
            Some(Op::TypeCooperativeMatrixKHR) if !stubs.is_empty() => {
                instruction[4] = *rows.get_or_insert(instruction[4]);
            }
            Some(Op::FunctionCall) => {
                if let Some(&(op, element)) = stubs.get(&instruction[3]) {
                    instruction[0] = first & !0xffff | op as u32;
                    instruction[3] = element;
                    instruction[3..].rotate_left(1);
                }
            }
            _ => {}
        }
    }
}

fn stub(name: &[u32]) -> Option<(Op, u32)> {
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(name)).ok()?.to_str().ok()?;
    let op = match name.split_once("_element_")?.0 {
        "insert" => Op::CompositeInsert,
        "extract" => Op::CompositeExtract,
        _ => return None,
    };
    Some((op, name.rsplit_once('_')?.1.parse().ok()?))
}
