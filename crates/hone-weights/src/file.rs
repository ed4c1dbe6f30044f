//! What both readers share: mapping a file, and placing tensors in it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::{Problem, Tensor, TensorType};

pub(crate) fn map(path: &Path) -> Result<Arc<Mmap>, Problem> {
    // Checked before opening, which would wait for ever on a pipe.
    match fs::metadata(path)? {
        found if !found.is_file() => return Err(io::Error::other("not a regular file").into()),
        found if found.len() == 0 => return Err(Problem::Empty),
        _ => {}
    }
    // SAFETY: weights are too large to copy, so we rely on nobody rewriting a loaded file in
    // place. Our own downloads replace files by renaming.
    #[allow(unsafe_code)]
    let mapped = unsafe { Mmap::map(&File::open(path)?) }?;
    Ok(Arc::new(mapped))
}

/// The tensor at `offset`, once it is known to lie inside `file`.
pub(crate) fn place(
    file: &Arc<Mmap>,
    name: &str,
    kind: TensorType,
    shape: &[u64],
    offset: u64,
) -> Result<Tensor, Problem> {
    let damaged = |why: &str| Problem::Damaged(format!("tensor {name} {shape:?} {why}"));
    if shape.contains(&0) {
        return Err(damaged("is empty"));
    }
    let block_len = kind.block_len() as u64;
    if !shape[0].is_multiple_of(block_len) {
        return Err(damaged(&format!("does not fill whole {kind} blocks")));
    }
    let end = (shape.iter().try_fold(1u64, |values, &size| values.checked_mul(size)))
        .and_then(|values| (values / block_len).checked_mul(kind.block_bytes() as u64))
        .and_then(|bytes| bytes.checked_add(offset))
        .ok_or_else(|| damaged("is absurdly large"))?;
    let len = file.len() as u64;
    if end > len {
        return Err(Problem::Truncated { what: format!("tensor {name}"), needed: end, len });
    }
    let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
    Ok(Tensor::mapped(name, kind, &shape, file.clone(), offset as usize))
}

pub(crate) fn check_unique(tensors: &[Tensor]) -> Result<(), Problem> {
    let mut names = HashSet::new();
    match tensors.iter().find(|tensor| !names.insert(tensor.name())) {
        Some(tensor) => Err(Problem::Damaged(format!("tensor {} occurs twice", tensor.name()))),
        None => Ok(()),
    }
}
