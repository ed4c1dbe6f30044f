//! Safetensors files, and folders of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use serde_json::{Map, Value};

use crate::file::{check_unique, map, place};
use crate::{FileError, Packing, Problem, Tensor, TensorType, read_json};

/// The weights of a folder that is not sharded.
pub const WHOLE_FILE: &str = "model.safetensors";
/// Names the shards of a folder that is.
pub const INDEX_FILE: &str = "model.safetensors.index.json";
/// About 150,000 tensors.
const MAX_HEADER_BYTES: u64 = 1 << 24;
const PACKED_EXPERTS: [&str; 6] =
    ["_blocks", "_scales", ".w13_weight", ".w13_weight_scale", ".w2_weight", ".w2_weight_scale"];

/// Maps a folder's weights. Shapes are reversed into GGUF's order.
pub fn open_folder(folder: &Path) -> Result<Vec<Tensor>, FileError> {
    open_packed(folder, None)
}

/// The same for a folder whose matrices may be packed into integers.
pub fn open_packed(folder: &Path, packing: Option<&Packing>) -> Result<Vec<Tensor>, FileError> {
    let (mut tensors, mut integers) = (Vec::new(), Vec::new());
    let shards = shards(folder)?;
    for (index, shard) in shards.iter().enumerate() {
        if shards.len() > 1 && !shard.exists() {
            return Err(Problem::MissingPart { part: index + 1, parts: shards.len() }.at(shard));
        }
        for stored in open_file(shard, packing.is_some()).map_err(|problem| problem.at(shard))? {
            match stored {
                Stored::Floats(tensor) => tensors.push(tensor),
                Stored::Integers(tensor) => integers.push(tensor),
            }
        }
    }
    if let Some(packing) = packing {
        let unique = check_unique(&tensors);
        let unpacked = unique.and_then(|()| packing.unpack(tensors, integers));
        tensors = unpacked.map_err(|problem| problem.at(folder))?;
    }
    check_unique(&tensors).map_err(|problem| problem.at(folder))?;
    Ok(tensors)
}

fn shards(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let (whole, path) = (folder.join(WHOLE_FILE), folder.join(INDEX_FILE));
    if whole.exists() || !path.exists() {
        return Ok(vec![whole]);
    }
    let index = read_json(&path)?;
    let names = index["weight_map"].as_object().and_then(|files| {
        let in_folder = |name: &&str| Path::new(name).file_name().is_some_and(|it| it == *name);
        files.values().map(|name| name.as_str().filter(in_folder)).collect::<Option<BTreeSet<_>>>()
    });
    let why = "its weight_map must name files in the same folder";
    let names = names.ok_or_else(|| Problem::Damaged(why.into()).at(&path))?;
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

enum Stored {
    Floats(Tensor),
    /// Words of four bytes, under the type F32.
    Integers(Tensor),
}

fn open_file(path: &Path, is_packed: bool) -> Result<Vec<Stored>, Problem> {
    let file = map(path)?;
    let len = match file.split_first_chunk() {
        Some((len, [b'{', ..])) => u64::from_le_bytes(*len),
        _ => return Err(Problem::foreign("safetensors", &file)),
    };
    if len > MAX_HEADER_BYTES {
        return Err(Problem::Damaged(format!("its header has an absurd length of {len}")));
    }
    let start = 8 + len;
    let header = file.get(8..start as usize).ok_or_else(|| Problem::Truncated {
        what: "its header".into(),
        needed: start,
        len: file.len() as u64,
    })?;
    let header: Map<String, Value> = serde_json::from_slice(header)
        .map_err(|error| Problem::Damaged(format!("in its header, {error}")))?;
    // Old BERT checkpoints keep a buffer of the numbers 0 to n.
    let entries = header
        .iter()
        .filter(|(name, _)| *name != "__metadata__" && !name.ends_with(".position_ids"));
    let stored = |(name, entry): (&String, &Value)| match entry["dtype"].as_str() {
        Some("U32" | "I32") if is_packed => {
            tensor(&file, start, name, entry, Some("F32")).map(Stored::Integers)
        }
        dtype => tensor(&file, start, name, entry, dtype).map(Stored::Floats),
    };
    entries.map(stored).collect()
}

fn tensor(
    file: &Arc<Mmap>,
    start: u64,
    name: &str,
    entry: &Value,
    dtype: Option<&str>,
) -> Result<Tensor, Problem> {
    let numbers = |key: &str| -> Option<Vec<u64>> {
        entry[key].as_array()?.iter().map(Value::as_u64).collect()
    };
    let damaged = || Problem::Damaged(format!("tensor {name} has a wrong type, shape or range"));
    let (Some(dtype), Some(mut shape), Some([first, end])) = (
        dtype,
        numbers("shape"),
        numbers("data_offsets").and_then(|range| <[u64; 2]>::try_from(range).ok()),
    ) else {
        return Err(damaged());
    };
    let is_fp8 = dtype == "F8_E4M3";
    // The codes and scales of gpt-oss's and Inkling's experts stay bytes, for `minifloats` to join.
    let is_raw = PACKED_EXPERTS.iter().any(|it| name.ends_with(it)) && (is_fp8 || dtype == "U8");
    // The numbers of an n-gram table's hash come as pairs of words.
    let is_hash = dtype == "I64" && name.contains(".ple_embedding.") && shape.len() == 1;
    let dtype = if is_hash { "F32" } else { dtype };
    shape.iter_mut().filter(|_| is_hash).for_each(|len| *len = len.saturating_mul(2));
    let kind = TensorType::named(if is_fp8 || is_raw { "F16" } else { dtype })
        .ok_or_else(|| Problem::TensorType { tensor: name.into(), kind: dtype.into() })?;
    shape.reverse();
    shape.resize(shape.len().max(1), 1);
    shape[0] /= if is_fp8 || is_raw { 2 } else { 1 };
    let tensor = place(file, name, kind, &shape, start.saturating_add(first))?;
    let fills_range = end.checked_sub(first) == Some(tensor.size() as u64);
    if !fills_range {
        return Err(damaged());
    }
    Ok(if is_fp8 && !is_raw { Tensor::from_fp8(tensor) } else { tensor })
}
