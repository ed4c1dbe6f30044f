//! Decoding users' images within limits, and resizing them.

mod damage;
mod error;
mod file;
pub mod limits;

pub use error::ImageError;
pub use file::Image;
pub use image::RgbImage;
