//! Scaling an image as transformers does: one side after the other, each time to whole bytes.

use std::borrow::Cow;
use std::num::NonZero;
use std::thread;

use image::RgbImage;
use image::imageops::{self, FilterType};

use crate::Size;

/// The library's float copy of a band then stays small, and threads can share the work.
const BAND: u32 = 64;

pub fn resize(image: Cow<RgbImage>, size: Size, filter: FilterType) -> Cow<RgbImage> {
    let old = Size::of(&image);
    let (widened, heightened) =
        (Size { height: old.height, ..size }, Size { width: old.width, ..size });
    // Widening a thin and very tall image first would take gigabytes.
    let is_huge = widened.area() > 4 * old.area().max(size.area());
    let between = resize_one_side(image, if is_huge { heightened } else { widened }, filter);
    resize_one_side(between, size, filter)
}

fn resize_one_side(image: Cow<RgbImage>, size: Size, filter: FilterType) -> Cow<RgbImage> {
    let (source, old) = (&*image, Size::of(&image));
    if old == size {
        return image;
    }
    let keeps_rows = old.height == size.height;
    let resize_band = |&start: &u32| {
        let (x, y, width, height) = match keeps_rows {
            true => (0, start, old.width, BAND),
            false => (start, 0, BAND, old.height),
        };
        let band = imageops::crop_imm(source, x, y, width, height).to_image();
        let (width, height) =
            if keeps_rows { (size.width, band.height()) } else { (band.width(), size.height) };
        (x, y, imageops::resize(&band, width, height, filter))
    };
    let starts = (0..if keeps_rows { size.height } else { size.width }).step_by(BAND as usize);
    let starts = Vec::from_iter(starts);
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let mut resized = RgbImage::new(size.width, size.height);
    thread::scope(|scope| {
        let shares = starts.chunks(starts.len().div_ceil(threads));
        let workers = Vec::from_iter(
            shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(resize_band)))),
        );
        for (x, y, band) in workers.into_iter().flat_map(|it| it.join().expect("a whole band")) {
            imageops::replace(&mut resized, &band, x.into(), y.into());
        }
    });
    Cow::Owned(resized)
}
