//! How much a request may bring. All of it is known before a pixel is decoded.

use crate::{Image, ImageError};

pub const MAX_FILE_BYTES: usize = 32 << 20;
/// A phone's largest usual photo has 50 million.
pub const MAX_PIXELS: u64 = 52_000_000;
/// What an image of the most pixels takes with 8 bits for each colour and for its transparency.
pub const MAX_DECODED_BYTES: u64 = MAX_PIXELS * 4;
pub const MAX_IMAGES: usize = 500;
pub const MAX_TOTAL_PIXELS: u64 = 1_000_000_000;

/// The limits on all the images of one request.
pub fn check_together<'a>(images: impl IntoIterator<Item = &'a Image>) -> Result<(), ImageError> {
    let pixels = Vec::from_iter(images.into_iter().map(Image::pixels));
    match pixels.len() <= MAX_IMAGES && pixels.iter().sum::<u64>() <= MAX_TOTAL_PIXELS {
        true => Ok(()),
        false => Err(ImageError::TooMany),
    }
}
