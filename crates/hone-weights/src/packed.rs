//! The quantised matrices of MLX and AWQ folders, as tensor types that hold the same values.

use std::collections::HashMap;

use half::f16;
use serde_json::Value;

use crate::{Problem, Tensor, TensorType};

const BLOCK: usize = 32;
/// The nibble of an AWQ word that each of its eight outputs has.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
/// The powers of two that may bring a matrix's scales into the range of f16.
const MOST_SHIFT: i32 = 24;

/// How a folder's integer tensors are to be read.
#[derive(Debug)]
pub enum Packing {
    /// With its settings, among which a matrix may have its own.
    Mlx(Value),
    Awq,
}

impl Packing {
    /// From `config.json`. The error names what is not supported.
    pub fn of(config: &Value) -> Result<Option<Self>, String> {
        let (mlx, other) = (&config["quantization"], &config["quantization_config"]);
        if mlx.is_object() {
            return Ok(Some(Self::Mlx(mlx.clone())));
        }
        let Some(settings) = other.as_object() else { return Ok(None) };
        let name = |key: &str| other[key].as_str().map(str::to_uppercase);
        let version = name("version").or(name("format")).unwrap_or("GEMM".into());
        match name("quant_method").as_deref() {
            Some("AWQ") if version != "GEMM" => Err(format!("AWQ packing for {version}")),
            Some("AWQ") if settings.get("bits").is_some_and(|it| it != 4) => {
                Err(format!("AWQ packing in {} bits", other["bits"]))
            }
            Some("AWQ") if other["zero_point"] == false => {
                Err("AWQ packing without zero points".into())
            }
            Some("AWQ") => Ok(Some(Self::Awq)),
            // These tensors say themselves what they are.
            Some("MXFP4") => Ok(None),
            Some("FP8") if other["weight_block_size"].is_null() => Ok(None),
            method => Err(format!("{} packing", method.unwrap_or("this"))),
        }
    }

    /// Joins each matrix's `integers` and scales. Its blocks are written when they are first read.
    pub(crate) fn unpack(
        &self,
        floats: Vec<Tensor>,
        integers: Vec<Tensor>,
    ) -> Result<Vec<Tensor>, Problem> {
        let suffix = if matches!(self, Self::Awq) { ".qweight" } else { ".weight" };
        let (matrices, zeros): (Vec<_>, _) =
            integers.into_iter().partition(|it| it.name().ends_with(suffix));
        let by_name = |all: &[Tensor]| -> HashMap<String, Tensor> {
            all.iter().map(|it| (it.name().into(), it.clone())).collect()
        };
        let (mut left, mut zeros) = (by_name(&floats), by_name(&zeros));
        let mut tensors = Vec::new();
        for codes in matrices {
            let stem = codes.name().strip_suffix(suffix).unwrap_or_default().to_owned();
            let take = |from: &mut HashMap<_, _>, part: &str| {
                let lacking = || Problem::Damaged(format!("tensor {stem}.{part} is missing"));
                from.remove(&format!("{stem}.{part}")).ok_or_else(lacking)
            };
            let matrix = match self {
                Self::Mlx(all) => {
                    let own = if all[&stem].is_object() { &all[&stem] } else { all };
                    if let Some(mode) = own["mode"].as_str().filter(|&it| it != "affine") {
                        return Err(Problem::Unsupported(format!("MLX's {mode} packing")));
                    }
                    mlx(codes, [take(&mut left, "scales")?, take(&mut left, "biases")?], own)
                }
                Self::Awq => awq(codes, take(&mut left, "scales")?, take(&mut zeros, "qzeros")?),
            };
            tensors.push(matrix?.renamed(&format!("{stem}.weight")));
        }
        if let Some(name) = zeros.into_keys().min() {
            return Err(Problem::Damaged(format!("tensor {name} belongs to no matrix")));
        }
        tensors.extend(floats.into_iter().filter(|it| left.contains_key(it.name())));
        Ok(tensors)
    }
}

/// A weight is `code * scale + bias`. Codes follow each other from the low bits on.
fn mlx(codes: Tensor, terms: [Tensor; 2], settings: &Value) -> Result<Tensor, Problem> {
    let number = |key: &str| settings[key].as_u64().map(|it| it.min(1 << 16) as usize);
    let (bits, group) = (number("bits").unwrap_or(4), number("group_size").unwrap_or(64));
    let kind = match bits {
        1..=4 => TensorType::Q4_1,
        5 => TensorType::Q5_1,
        6 => TensorType::Affine6,
        8 => TensorType::Affine8,
        _ => return Err(Problem::Unsupported(format!("MLX packing in {bits} bits"))),
    };
    let mut shape = terms[0].shape().to_vec();
    shape[0] *= group;
    let fits = group.is_multiple_of(BLOCK)
        && terms[0].shape() == terms[1].shape()
        && codes.shape()[1..] == shape[1..]
        && codes.columns() * 32 == shape[0] * bits;
    if !fits {
        return Err(misfit(&codes));
    }
    let gain = gain(&terms)?;
    let tensor = Tensor::deferred(kind, &shape, move || {
        let [scales, biases] = terms.each_ref().map(|it| halves(it, gain));
        let mut blocks = vec![0; kind.bytes_for(scales.len() * group)];
        let pairs = whole(&codes).chunks(4 * bits).zip(blocks.chunks_mut(kind.block_bytes()));
        for (index, (packed, block)) in pairs.enumerate() {
            let at = index * BLOCK / group;
            block[..2].copy_from_slice(&scales[at].to_le_bytes());
            block[2..4].copy_from_slice(&biases[at].to_le_bytes());
            let mut unpacked = [0; BLOCK];
            for (eight, bytes) in unpacked.chunks_mut(8).zip(packed.chunks(bits)) {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                for (place, code) in eight.iter_mut().enumerate() {
                    *code = (word >> (place * bits) & ((1 << bits) - 1)) as u8;
                }
            }
            put_codes(kind, unpacked, &mut block[4..]);
        }
        codes.evict(0..codes.rows());
        blocks
    });
    Ok(divided(tensor, gain))
}

/// A weight is `(code - zero) * scale`, and all three are stored input by input. The offset that
/// Q4_1 would need has too many digits for an f16, but the difference fits Q5_0.
fn awq(codes: Tensor, scales: Tensor, zeros: Tensor) -> Result<Tensor, Problem> {
    const KIND: TensorType = TensorType::Q5_0;
    let (inputs, outputs, groups) = (codes.rows(), scales.columns(), scales.rows());
    let fits = inputs.is_multiple_of(groups * BLOCK)
        && 8 * codes.columns() == outputs
        && zeros.shape() == [codes.columns(), groups];
    if !fits {
        return Err(misfit(&codes));
    }
    let gain = gain(std::slice::from_ref(&scales))?;
    let tensor = Tensor::deferred(KIND, &[inputs, outputs], move || {
        let (scales, all_codes, zeros) = (halves(&scales, gain), whole(&codes), whole(&zeros));
        let nibble = |bytes: &[u8], row: usize, output: usize| {
            let at = row * outputs + output / 8 * 8 + AWQ_NIBBLES[output % 8];
            bytes[at / 2] >> (at % 2 * 4) & 15
        };
        let mut blocks = vec![0; KIND.bytes_for(inputs * outputs)];
        for first in (0..inputs).step_by(BLOCK) {
            let group = first / (inputs / groups);
            for (output, row) in blocks.chunks_mut(KIND.bytes_for(inputs)).enumerate() {
                let (block, zero) =
                    (&mut row[KIND.bytes_for(first)..], nibble(zeros, group, output));
                block[..2].copy_from_slice(&scales[group * outputs + output].to_le_bytes());
                let code = |at| 16 + nibble(all_codes, first + at, output) - zero;
                put_codes(KIND, std::array::from_fn(code), &mut block[2..]);
            }
        }
        codes.evict(0..inputs);
        blocks
    });
    Ok(divided(tensor, gain))
}

/// Fills the zeros that follow a block's scales.
fn put_codes(kind: TensorType, codes: [u8; BLOCK], bytes: &mut [u8]) {
    let nibbles: [u8; 16] = std::array::from_fn(|at| codes[at] & 15 | codes[at + 16] << 4);
    match kind {
        TensorType::Affine8 => bytes[..BLOCK].copy_from_slice(&codes.map(|code| code ^ 128)),
        TensorType::Affine6 => {
            bytes[..16].copy_from_slice(&nibbles);
            (0..BLOCK).for_each(|at| bytes[16 + at % 8] |= codes[at] >> 4 << (at / 8 * 2));
        }
        TensorType::Q5_0 | TensorType::Q5_1 => {
            (0..BLOCK).for_each(|at| bytes[at / 8] |= codes[at] >> 4 << (at % 8));
            bytes[4..20].copy_from_slice(&nibbles);
        }
        _ => bytes[..16].copy_from_slice(&nibbles),
    }
}

/// The least power of two under which every one of these scales is exactly an f16.
fn gain(terms: &[Tensor]) -> Result<f32, Problem> {
    // Nearly all of a bfloat tensor needs no trial: such values fit if the largest does.
    let is_plain = |value: &f32| value.abs() >= 1.0 / 16384.0 && value.to_bits() & 0x1fff == 0;
    let (mut others, mut largest) = (Vec::new(), 0.0_f32);
    for tensor in terms.iter().filter(|it| it.kind() != TensorType::F16) {
        let values = floats(tensor);
        largest = values.iter().fold(largest, |largest, value| largest.max(value.abs()));
        others.extend(values.into_iter().filter(|it| !is_plain(it)));
    }
    others.push(largest);
    let is_alike = terms.iter().all(|it| it.kind() == terms[0].kind());
    let is_exact = |gain: &f32| others.iter().all(|x| f16::from_f32(x * gain).to_f32() == x * gain);
    let gains = (0..=if is_alike { MOST_SHIFT } else { 0 }).map(|shift| 2f32.powi(shift));
    gains.into_iter().find(is_exact).ok_or_else(|| {
        let (name, kind) = (terms[0].name(), terms[0].kind());
        Problem::Unsupported(format!("{name}, with {kind} scales that f16 would round,"))
    })
}

fn halves(tensor: &Tensor, gain: f32) -> Vec<f16> {
    floats(tensor).into_iter().map(|value| f16::from_f32(value * gain)).collect()
}

/// Bfloats are read whenever a folder is opened, and the plain decoder would take seconds.
fn floats(tensor: &Tensor) -> Vec<f32> {
    let widened = |&bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16);
    let values = match tensor.kind() {
        TensorType::Bf16 => whole(tensor).as_chunks().0.iter().map(widened).collect(),
        _ => tensor.to_f32(),
    };
    tensor.evict(0..tensor.rows());
    values
}

fn divided(tensor: Tensor, gain: f32) -> Tensor {
    tensor.scaled(&[gain.recip()]).filter(|_| gain != 1.0).unwrap_or(tensor)
}

fn whole(tensor: &Tensor) -> &[u8] {
    tensor.bytes(0..tensor.rows())
}

fn misfit(codes: &Tensor) -> Problem {
    Problem::Damaged(format!("tensor {} does not fit its scales or config.json", codes.name()))
}
