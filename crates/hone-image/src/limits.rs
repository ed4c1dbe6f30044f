//! How much a request may bring. All of it is known before a pixel is decoded.

pub const MAX_FILE_BYTES: usize = 32 << 20;
/// A phone's largest usual photo has 50 million.
pub const MAX_PIXELS: u64 = 52_000_000;
/// What an image of the most pixels takes with 8 bits for each colour and for its transparency.
pub const MAX_DECODED_BYTES: u64 = MAX_PIXELS * 4;
pub const MAX_IMAGES: usize = 500;
pub const MAX_TOTAL_PIXELS: u64 = 1_000_000_000;
