//! Decoding users' images within limits, and resizing them.

pub use image::RgbImage;
