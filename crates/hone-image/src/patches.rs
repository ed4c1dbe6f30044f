//! From an image's pixels to the rows that its encoder reads.

use std::borrow::Cow;

use image::RgbImage;
use image::imageops::FilterType;

use crate::resize::resize;
use crate::{ImageLayout, Size, Sizing};

const CHANNELS: usize = 3;

/// Those of one run. The patches that become one row follow each other, in reading order.
pub struct Patches {
    /// Across and down.
    pub grid: Size,
    /// The row and column of each.
    pub places: Vec<(u32, u32)>,
    /// Their normalised pixels, end to end.
    pub values: Vec<f32>,
}

/// How the values of a patch are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelOrder {
    /// All red ones, then green, then blue.
    Planar,
    /// Pixel by pixel.
    Interleaved,
}

impl Size {
    pub fn of(image: &RgbImage) -> Self {
        Self { width: image.width(), height: image.height() }
    }
}

impl ImageLayout {
    /// For each of the image's runs.
    pub fn patches(&self, image: &RgbImage, order: ChannelOrder) -> Vec<Patches> {
        let (original, mut image) = (Size::of(image), Cow::Borrowed(image));
        let run = self.run_grid(original);
        let Sizing::Tiles { tile, longest } = self.sizing else {
            let image = resize(image, run.times(self.cell()), FilterType::CatmullRom);
            return vec![self.cut(&image, (0, 0), run, order)];
        };
        for size in Sizing::before_tiling(original, tile, longest) {
            image = resize(image, size, FilterType::Lanczos3);
        }
        let corners = self.tiles(original).cells().map(|(row, column)| (row * tile, column * tile));
        let mut runs = Vec::from_iter(corners.map(|corner| self.cut(&image, corner, run, order)));
        let whole = resize(image, Size::square(tile), FilterType::Lanczos3);
        runs.push(self.cut(&whole, (0, 0), run, order));
        runs
    }

    /// The values in a patch.
    pub fn patch_len(&self) -> usize {
        CHANNELS * self.patch.pow(2) as usize
    }

    fn cut(&self, image: &RgbImage, corner: (u32, u32), run: Size, order: ChannelOrder) -> Patches {
        let (merge, side) = (self.merge, self.patch as usize);
        let places = run.cells().flat_map(|(row, column)| {
            Size::square(merge).cells().map(move |(y, x)| (row * merge + y, column * merge + x))
        });
        let places = Vec::from_iter(places);
        let levels: [[f32; 256]; CHANNELS] = std::array::from_fn(|channel| {
            let (mean, deviation) = (self.mean[channel], self.deviation[channel]);
            std::array::from_fn(|byte| (byte as f32 / 255.0 - mean) / deviation)
        });
        let (pixel_stride, channel_stride) = match order {
            ChannelOrder::Planar => (1, side * side),
            ChannelOrder::Interleaved => (CHANNELS, 1),
        };
        let (pixels, width) = (image.as_raw().as_chunks::<CHANNELS>().0, image.width() as usize);
        let mut values = vec![0.0; places.len() * self.patch_len()];
        for (patch, &(row, column)) in values.chunks_mut(self.patch_len()).zip(&places) {
            let [top, left] = [corner.0 + row * self.patch, corner.1 + column * self.patch];
            for y in 0..side {
                let line = &pixels[(top as usize + y) * width + left as usize..][..side];
                for (x, pixel) in line.iter().enumerate() {
                    for (channel, &byte) in pixel.iter().enumerate() {
                        patch[(y * side + x) * pixel_stride + channel * channel_stride] =
                            levels[channel][usize::from(byte)];
                    }
                }
            }
        }
        Patches { grid: run.times(merge), places, values }
    }
}
