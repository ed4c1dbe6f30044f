//! Why an image is refused.

use crate::limits::{MAX_FILE_BYTES, MAX_IMAGES, MAX_PIXELS, MAX_TOTAL_PIXELS};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ImageError {
    #[error("the image cannot be read: {0}")]
    Unreadable(String),
    #[error("the image is no valid base64: encode the file's bytes again")]
    Base64,
    #[error("the image is no PNG, JPEG, WebP or GIF file: convert it to one")]
    Format,
    #[error("the image's file is larger than {} MiB: scale it down", MAX_FILE_BYTES >> 20)]
    FileTooLarge,
    #[error(
        "the image has {width} × {height} pixels, and the limit is {} million, or half that with \
         16 bits a colour: scale it down",
        MAX_PIXELS / 1_000_000
    )]
    TooManyPixels { width: u32, height: u32 },
    #[error(
        "a request may hold {MAX_IMAGES} images, of {} million pixels in all: leave some out",
        MAX_TOTAL_PIXELS / 1_000_000
    )]
    TooMany,
    #[error("the image is damaged ({0}): save it again, or leave it out")]
    Damaged(String),
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        Self::Damaged(error.to_string().trim().into())
    }
}
