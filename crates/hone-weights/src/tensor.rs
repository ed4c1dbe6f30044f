//! A named, typed view of bytes in mapped files or in memory.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use memmap2::{Mmap, MmapMut};

use crate::TensorType;

#[derive(Clone)]
enum Source {
    Mapped(Arc<Mmap>),
    Owned(Arc<[u8]>),
    Held(Arc<MmapMut>),
    Deferred(Arc<Deferred>),
}

/// Bytes that take long to make, which describing a model does not need.
struct Deferred {
    make: Box<dyn Fn() -> Vec<u8> + Send + Sync + std::panic::RefUnwindSafe>,
    made: OnceLock<Source>,
}

impl Source {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(file) => file,
            Self::Owned(owned) => owned,
            Self::Held(held) => held,
            Self::Deferred(it) => it.made.get_or_init(|| Self::evictable((it.make)())).bytes(),
        }
    }

    /// In a file without a name, if the disk has room for it.
    fn evictable(bytes: Vec<u8>) -> Self {
        let mapped = tempfile::tempfile().and_then(|mut file| {
            file.write_all(&bytes)?;
            // SAFETY: nothing else can open the file.
            #[allow(unsafe_code)]
            unsafe {
                Mmap::map(&file)
            }
        });
        mapped.map_or_else(|_| Self::Owned(bytes.into()), |file| Self::Mapped(file.into()))
    }

    #[cfg(unix)]
    fn file(&self) -> Option<&Mmap> {
        match self {
            Self::Mapped(file) => Some(file),
            Self::Deferred(it) => it.made.get()?.file(),
            Self::Owned(_) | Self::Held(_) => None,
        }
    }
}

#[derive(Clone)]
struct Piece {
    source: Source,
    bytes: Range<usize>,
}

/// Cheap to clone: the bytes are shared.
#[derive(Clone)]
pub struct Tensor {
    name: Arc<str>,
    kind: TensorType,
    shape: Arc<[usize]>,
    /// One for the whole tensor, or one for each matrix of a stack.
    pieces: Arc<[Piece]>,
    /// What the decoded values are multiplied by, divided in the same way. Most have none.
    factors: Arc<[f32]>,
}

impl Tensor {
    /// `shape` starts with the row length. Panics unless `bytes` has the size that it implies.
    pub fn new(name: &str, kind: TensorType, shape: &[usize], bytes: Vec<u8>) -> Self {
        let piece = Piece { bytes: 0..bytes.len(), source: Source::Owned(bytes.into()) };
        Self::of_pieces(name, kind, shape, vec![piece])
    }

    pub fn from_f32(name: &str, shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(name, TensorType::F32, shape, bytes)
    }

    /// The tensor that starts at `offset` of `file`. The caller has checked that it fits.
    pub(crate) fn mapped(
        name: &str,
        kind: TensorType,
        shape: &[usize],
        file: Arc<Mmap>,
        offset: usize,
    ) -> Self {
        let bytes = offset..offset + kind.bytes_for(shape.iter().product());
        Self::of_pieces(name, kind, shape, vec![Piece { source: Source::Mapped(file), bytes }])
    }

    /// A tensor without a name, whose bytes are made when they are first read.
    pub(crate) fn deferred(
        kind: TensorType,
        shape: &[usize],
        make: impl Fn() -> Vec<u8> + Send + Sync + std::panic::RefUnwindSafe + 'static,
    ) -> Self {
        let source =
            Source::Deferred(Deferred { make: Box::new(make), made: OnceLock::new() }.into());
        let bytes = 0..kind.bytes_for(shape.iter().product());
        Self::of_pieces("", kind, shape, vec![Piece { source, bytes }])
    }

    /// A stack of matrices that stay where they are, if they are of one shape and type.
    pub fn stack(name: &str, matrices: &[Self]) -> Option<Self> {
        let first = matrices.first()?;
        let is_alike = |it: &Self| it.kind == first.kind && it.shape == first.shape;
        (first.shape.len() == 2 && matrices.iter().all(is_alike)).then(|| {
            let pieces = matrices.iter().map(|matrix| matrix.pieces[0].clone()).collect();
            let shape = [first.columns(), first.rows(), matrices.len()];
            let stack = Self::of_pieces(name, first.kind, &shape, pieces);
            if matrices.iter().all(|it| it.factors.is_empty()) {
                return stack;
            }
            Self {
                factors: matrices.iter().map(|it| it.factor(0).unwrap_or(1.0)).collect(),
                ..stack
            }
        })
    }

    /// Some rows of a matrix, or of each matrix of a stack, if it has them. Nothing is copied.
    pub fn part(&self, name: &str, rows: Range<usize>) -> Option<Self> {
        let height = *self.shape.get(1).filter(|&&it| !rows.is_empty() && rows.end <= it)?;
        let pieces = (0..self.rows()).step_by(height);
        let pieces = pieces.map(|first| self.piece(first + rows.start..first + rows.end));
        let pieces = pieces.map(|(source, bytes)| Piece { source: source.clone(), bytes });
        let mut shape = self.shape.to_vec();
        shape[1] = rows.len();
        let part = Self::of_pieces(name, self.kind, &shape, pieces.collect());
        Some(Self { factors: self.factors.clone(), ..part })
    }

    /// The tensor times one factor, or a stack times one for each matrix.
    pub fn scaled(&self, factors: &[f32]) -> Option<Self> {
        let fits = factors.len() == 1 || self.shape.get(2..) == Some(&[factors.len()]);
        let count = factors.len().max(self.factors.len());
        let at = |all: &[f32], index: usize| all.get(index * all.len() / count).copied();
        let product =
            |index| at(factors, index).into_iter().chain(at(&self.factors, index)).product::<f32>();
        fits.then(|| Self { factors: (0..count).map(product).collect(), ..self.clone() })
    }

    /// A copy in one piece, on pages of its own, which a driver can pin. The original is evicted.
    pub fn held(&self) -> io::Result<Self> {
        let mut memory = MmapMut::map_anon(self.size())?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let run = self.adjoining_rows();
        for (piece, target) in memory.chunks_mut(run * self.row_bytes()).enumerate() {
            target.copy_from_slice(self.bytes(piece * run..(piece + 1) * run));
            self.evict(piece * run..(piece + 1) * run);
        }
        let piece = Piece { source: Source::Held(memory.into()), bytes: 0..self.size() };
        Ok(Self { pieces: [piece].into(), ..self.clone() })
    }

    pub fn is_held(&self) -> bool {
        matches!(self.pieces[0].source, Source::Held(_))
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    fn of_pieces(name: &str, kind: TensorType, shape: &[usize], pieces: Vec<Piece>) -> Self {
        let (name, shape, pieces) = (name.into(), shape.into(), pieces.into());
        let tensor = Self { name, kind, shape, pieces, factors: Arc::default() };
        let size: usize = tensor.pieces.iter().map(|piece| piece.bytes.len()).sum();
        assert!(tensor.columns().is_multiple_of(kind.block_len()), "{tensor:?}");
        assert_eq!(size, tensor.size(), "{tensor:?}");
        tensor
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> TensorType {
        self.kind
    }

    /// Row length first, as in GGUF: stacked experts are `[inputs, outputs, experts]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The row length, which for a matrix is its input width.
    pub fn columns(&self) -> usize {
        self.shape[0]
    }

    /// The number of rows, over all further dimensions.
    pub fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub fn row_bytes(&self) -> usize {
        self.kind.bytes_for(self.columns())
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    /// Runs of this many rows lie together in memory: the whole tensor, or each matrix of a stack.
    pub fn adjoining_rows(&self) -> usize {
        self.rows() / self.pieces.len()
    }

    /// The blocks of rows that adjoin, not aligned in any way.
    pub fn bytes(&self, rows: Range<usize>) -> &[u8] {
        let (source, bytes) = self.piece(rows);
        &source.bytes()[bytes]
    }

    /// What a row's blocks are to be multiplied by, if anything.
    pub fn factor(&self, row: usize) -> Option<f32> {
        self.factors.get(row * self.factors.len() / self.rows()).copied()
    }

    pub fn decode_row(&self, row: usize, values: &mut [f32]) {
        self.kind.decode(self.bytes(row..row + 1), values);
        if let Some(factor) = self.factor(row) {
            values.iter_mut().for_each(|value| *value *= factor);
        }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.columns()];
        let rows = values.chunks_mut(self.columns().max(1));
        rows.enumerate().for_each(|(row, values)| self.decode_row(row, values));
        values
    }

    /// Has the system start to read rows that adjoin from their file.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn prefetch(&self, rows: Range<usize>) {
        let (source, bytes) = self.piece(rows);
        #[cfg(unix)]
        if let Some(file) = source.file() {
            let _ = file.advise_range(memmap2::Advice::WillNeed, bytes.start, bytes.len());
        }
    }

    /// Drops rows that adjoin from resident memory, once a device has its own copy. They stay
    /// readable.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn evict(&self, rows: Range<usize>) {
        let (source, bytes) = self.piece(rows);
        #[cfg(unix)]
        if let Some(file) = source.file() {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is a read-only file, so dropped pages read back the same.
            #[allow(unsafe_code)]
            let _ = unsafe { file.unchecked_advise_range(advice, bytes.start, bytes.len()) };
        }
    }

    fn piece(&self, rows: Range<usize>) -> (&Source, Range<usize>) {
        let adjoining = self.adjoining_rows().max(1);
        let piece = &self.pieces[rows.start / adjoining];
        let start = piece.bytes.start + rows.start % adjoining * self.row_bytes();
        let end = start + rows.len() * self.row_bytes();
        assert!(end <= piece.bytes.end, "rows {rows:?} of {self:?} do not adjoin");
        (&piece.source, start..end)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.kind, self.shape)
    }
}
