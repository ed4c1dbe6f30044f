//! Decoding users' images within limits, and sizing them and cutting them into patches.

mod damage;
mod error;
mod file;
mod layout;
pub mod limits;
mod patches;
mod resize;

pub use error::ImageError;
pub use file::{Image, check_together};
pub use image::RgbImage;
pub use layout::{EncoderKind, ImageLayout, Piece, Size, Sizing, encoder_metadata};
pub use patches::{ChannelOrder, Patches};
