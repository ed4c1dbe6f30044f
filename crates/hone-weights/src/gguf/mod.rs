//! GGUF files, whole or split into parts.

mod header;
mod split;

use std::path::Path;

use self::header::Header;
pub use self::split::SplitName;
use crate::file::{check_unique, map, place};
use crate::{FileError, Metadata, Problem, Tensor, TensorType};

const DEFAULT_ALIGNMENT: i64 = 32;

#[derive(Debug)]
pub struct Gguf {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

impl Gguf {
    /// Maps a file, or all the parts that it is one of. No weight is read.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut gguf = Self::open_part(path).map_err(|problem| problem.at(path))?;
        let parts = gguf.metadata.integer("split.count").unwrap_or(1);
        if parts > 1 {
            gguf = Self::open_parts(path, parts)?;
        }
        check_unique(&gguf.tensors).map_err(|problem| problem.at(path))?;
        Ok(gguf)
    }

    fn open_parts(path: &Path, parts: i64) -> Result<Self, FileError> {
        let name = SplitName::of(path).filter(|name| name.parts as i64 == parts);
        let name = name.ok_or_else(|| {
            let why = format!("it is one of {parts} parts, but not named NAME-0000N-of-{parts:05}");
            Problem::Damaged(why).at(path)
        })?;
        let open = |part: usize| {
            let path = path.with_file_name(name.part(part));
            let gguf = match path.exists() {
                true => Self::open_part(&path),
                false => Err(Problem::MissingPart { part, parts: name.parts }),
            };
            gguf.map_err(|problem| problem.at(&path))
        };
        let mut whole = open(1)?;
        for part in 2..=name.parts {
            whole.tensors.extend(open(part)?.tensors);
        }
        let found = whole.tensors.len() as i64;
        match whole.metadata.integer("split.tensors.count") {
            Some(count) if count != found => {
                let why = format!("its parts hold {found} tensors, not {count}");
                Err(Problem::Damaged(why).at(path))
            }
            _ => Ok(whole),
        }
    }

    fn open_part(path: &Path) -> Result<Self, Problem> {
        let file = map(path)?;
        let Header { metadata, entries, len } = Header::parse(&file)?;
        let alignment = metadata.integer("general.alignment").unwrap_or(DEFAULT_ALIGNMENT);
        let start = match u32::try_from(alignment) {
            Ok(alignment) if alignment.is_power_of_two() => len.next_multiple_of(alignment.into()),
            _ => return Err(Problem::Damaged(format!("its alignment is {alignment}"))),
        };
        let tensors = entries.iter().map(|entry| {
            let kind = tensor_type(entry.kind)
                .map_err(|kind| Problem::TensorType { tensor: entry.name.clone(), kind })?;
            place(&file, &entry.name, kind, &entry.shape, start.saturating_add(entry.offset))
        });
        Ok(Self { metadata, tensors: tensors.collect::<Result<_, _>>()? })
    }
}

impl Metadata {
    /// Reads a GGUF file's header alone, or that of the first part. Its tensors are not checked.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let read = |path: &Path| {
            let header = map(path).and_then(|file| Header::parse(&file));
            header.map(|header| header.metadata).map_err(|problem| problem.at(path))
        };
        let metadata = read(path)?;
        match (SplitName::of(path), metadata.integer("split.no")) {
            (Some(name), Some(1..)) => read(&path.with_file_name(name.part(1))),
            _ => Ok(metadata),
        }
    }
}

/// GGUF's type numbers. Retired ones have no name.
const TYPE_NAMES: [&str; 41] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K",
    "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",
    "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "",
    "", "", "MXFP4", "NVFP4",
];

impl TensorType {
    /// The types that a GGUF file can have.
    pub fn in_gguf() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kind| TYPE_NAMES.contains(&kind.to_string().as_str()))
    }
}

/// The type with this number, or else what to call it.
fn tensor_type(number: u32) -> Result<TensorType, String> {
    match TYPE_NAMES.get(number as usize) {
        None | Some(&"") => Err(format!("number {number}")),
        Some(&name) => TensorType::named(name).ok_or_else(|| name.to_owned()),
    }
}
