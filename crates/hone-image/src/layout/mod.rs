//! How a model sees: the size that it gives an image, and the markers and rows that then stand
//! for the image in a prompt. It is read from metadata alone, so no weights need be loaded.

mod folder;
mod sizing;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::Path;

use hone_weights::{FileError, Metadata, Problem};
use serde::{Deserialize, Serialize};

use self::sizing::MIN_RUN_ROWS;
pub use self::sizing::{Size, Sizing};

/// The most rows that one run may have, whatever a model's files allow. With more, the activations
/// of Qwen's larger encoder outgrow one buffer on Vulkan and Metal.
const MAX_RUN_ROWS: u32 = 3072;
/// SmolVLM's vocabulary names no tile beyond.
const MAX_TILES_A_SIDE: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EncoderKind {
    Idefics3,
    Qwen3Vl,
    Gemma4,
    Gemma4Unified,
}

/// By their names in `mmproj` files.
const KINDS: [(&str, EncoderKind); 4] = [
    ("idefics3", EncoderKind::Idefics3),
    ("qwen3vl_merger", EncoderKind::Qwen3Vl),
    ("gemma4v", EncoderKind::Gemma4),
    ("gemma4uv", EncoderKind::Gemma4Unified),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageLayout {
    pub kind: EncoderKind,
    /// The side of a patch, in pixels.
    pub patch: u32,
    /// The side of the square of patches that becomes one row.
    pub merge: u32,
    pub sizing: Sizing,
    /// Of each channel, for pixels from 0 to 1.
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// To be tokenised with its special tokens.
    Markers(String),
    /// A run of this many rows from the encoder.
    Rows(usize),
}

/// An `mmproj` file's keys, or what they would be for a model's folder. `None` if there is no
/// image encoder, or for a folder none that hone knows.
pub fn encoder_metadata(path: &Path) -> Result<Option<Metadata>, FileError> {
    if path.is_dir() {
        return folder::metadata(path);
    }
    let metadata = Metadata::read(path)?;
    Ok((metadata.flag("clip.has_vision_encoder") == Some(true)).then_some(metadata))
}

impl ImageLayout {
    /// `path` is an `mmproj` file or a model's folder.
    pub fn read(path: &Path) -> Result<Option<Self>, FileError> {
        let layout = encoder_metadata(path)?.map(|it| Self::from_metadata(&it)).transpose();
        layout.map_err(|problem| FileError { path: path.into(), problem })
    }

    pub fn from_metadata(metadata: &Metadata) -> Result<Self, Problem> {
        let keys = ["clip.vision.projector_type", "clip.projector_type"];
        let name = keys.into_iter().find_map(|key| metadata.string(key)).unwrap_or("unnamed");
        let unknown = || Problem::Unsupported(format!("the image encoder {name:?}"));
        let (_, kind) = KINDS.into_iter().find(|it| it.0 == name).ok_or_else(unknown)?;
        let count = |key: &str, usual: Option<u32>, range: RangeInclusive<u32>| {
            let stated = metadata.integer(&format!("clip.vision.{key}"));
            let value = stated.map_or(usual, |it| it.try_into().ok());
            value.filter(|it| range.contains(it)).ok_or_else(|| {
                Problem::Damaged(format!("clip.vision.{key} must be a number in {range:?}"))
            })
        };
        let patch = count("patch_size", None, 2..=64)?;
        let merge = match kind {
            EncoderKind::Idefics3 => count("projector.scale_factor", Some(2), 1..=8)?,
            EncoderKind::Qwen3Vl => count("spatial_merge_size", Some(2), 1..=8)?,
            _ => count("projector.scale_factor", Some(3), 1..=8)?,
        };
        let cell = patch * merge;
        let rows = |key: &str, usual: u32| {
            let pixels = count(key, Some(usual * cell * cell), 1..=u32::MAX)?;
            Ok::<_, Problem>((pixels / (cell * cell)).clamp(MIN_RUN_ROWS, MAX_RUN_ROWS))
        };
        let sizing = match kind {
            EncoderKind::Idefics3 => {
                let tile = count("image_size", None, 2 * cell..=MAX_RUN_ROWS.isqrt() * patch)?;
                if !tile.is_multiple_of(cell) {
                    return Err(Problem::Unsupported(format!(
                        "a tile of {tile} pixels in cells of {cell}"
                    )));
                }
                let longest =
                    count("preproc_image_size", Some(4 * tile), 1..=MAX_TILES_A_SIDE * tile)?;
                Sizing::Tiles { tile, longest }
            }
            EncoderKind::Qwen3Vl => {
                let most = rows("image_max_pixels", MAX_RUN_ROWS)?;
                Sizing::Within { least: rows("image_min_pixels", 64)?.min(most), most }
            }
            _ => Sizing::Fill { rows: rows("image_max_pixels", 280)? },
        };
        let channels = |key: &str, range: RangeInclusive<f64>| {
            let values = metadata.floats(&format!("clip.vision.{key}"));
            let values = values.and_then(|it| <[f64; 3]>::try_from(it).ok());
            let values = values.filter(|all| all.iter().all(|it| range.contains(it)));
            values.map(|all| all.map(|it| it as f32)).ok_or_else(|| {
                Problem::Damaged(format!("clip.vision.{key} must be three numbers in {range:?}"))
            })
        };
        let (mean, deviation) =
            (channels("image_mean", 0.0..=1.0)?, channels("image_std", 0.01..=1.0)?);
        Ok(Self { kind, patch, merge, sizing, mean, deviation })
    }

    /// The special token that the model's template writes for an image.
    pub fn placeholder(&self) -> &'static str {
        match self.kind {
            EncoderKind::Idefics3 => "<image>",
            EncoderKind::Qwen3Vl => "<|image_pad|>",
            EncoderKind::Gemma4 | EncoderKind::Gemma4Unified => "<|image|>",
        }
    }

    /// What replaces the placeholder, for an upright image of this size.
    pub fn pieces(&self, width: u32, height: u32) -> Vec<Piece> {
        let image = Size { width, height };
        let (rows, markers) =
            (Piece::Rows(self.run_grid(image).area()), |text: &str| Piece::Markers(text.into()));
        match self.kind {
            EncoderKind::Qwen3Vl => vec![rows],
            EncoderKind::Gemma4 | EncoderKind::Gemma4Unified => {
                vec![markers("<|image>"), rows, markers("<image|>")]
            }
            EncoderKind::Idefics3 => {
                const AROUND: &str = "<fake_token_around_image>";
                let (tiles, mut pieces) = (self.tiles(image), Vec::new());
                for (row, column) in tiles.cells() {
                    let newline = if row > 0 && column == 0 { "\n" } else { "" };
                    let name = format!("{newline}{AROUND}<row_{}_col_{}>", row + 1, column + 1);
                    pieces.extend([Piece::Markers(name), rows.clone()]);
                }
                let gap = if pieces.is_empty() { "" } else { "\n\n" };
                let name = Piece::Markers(format!("{gap}{AROUND}<global-img>"));
                pieces.extend([name, rows, markers(AROUND)]);
                pieces
            }
        }
    }

    /// The rows of each of the image's runs, across and down.
    pub fn run_grid(&self, image: Size) -> Size {
        self.sizing.run_grid(image, self.cell())
    }

    /// The width of a run's grid, for a model whose rotation follows rows and columns.
    pub fn rotary_columns(&self, image: Size) -> Option<usize> {
        (self.kind == EncoderKind::Qwen3Vl).then(|| self.run_grid(image).width as usize)
    }

    /// The tiles that come before the view of the whole image, if any do.
    pub fn tiles(&self, image: Size) -> Size {
        self.sizing.tiles(image)
    }

    /// The most rows in a run of any image.
    pub fn most_run_rows(&self) -> usize {
        match self.sizing {
            Sizing::Tiles { tile, .. } => (tile / self.cell()).pow(2) as usize,
            Sizing::Within { most: rows, .. } | Sizing::Fill { rows } => rows as usize,
        }
    }

    /// The side of what becomes one row, in pixels.
    pub fn cell(&self) -> u32 {
        self.patch * self.merge
    }
}
