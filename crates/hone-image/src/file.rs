//! An image as the user's file holds it. Only its header is read until its pixels are asked for.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::ImageError;
use crate::limits::{MAX_DECODED_BYTES, MAX_FILE_BYTES, MAX_IMAGES, MAX_PIXELS, MAX_TOTAL_PIXELS};

/// It is within the limits, and cheap to clone. It is serialised as its file, in base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Image {
    bytes: Arc<[u8]>,
    format: ImageFormat,
    orientation: Orientation,
    width: u32,
    height: u32,
    hash: u128,
}

impl Image {
    /// The format is told from the bytes, since clients often name another.
    pub fn new(bytes: Vec<u8>) -> Result<Self, ImageError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ImageError::FileTooLarge);
        }
        let format = image::guess_format(&bytes).ok().filter(|it| FORMATS.contains(it));
        let format = format.ok_or(ImageError::Format)?;
        let mut header = decoder(&bytes, format)?;
        let (width, height) = header.dimensions();
        let pixels = u64::from(width) * u64::from(height);
        if pixels > MAX_PIXELS || header.total_bytes() > MAX_DECODED_BYTES {
            return Err(ImageError::TooManyPixels { width, height });
        }
        if pixels == 0 {
            return Err(ImageError::Damaged("it has no pixels".into()));
        }
        let orientation = header.orientation()?;
        drop(header);
        let (width, height) =
            if QUARTER_TURNS.contains(&orientation) { (height, width) } else { (width, height) };
        Ok(Self { hash: xxh3_128(&bytes), bytes: bytes.into(), format, orientation, width, height })
    }

    pub fn open(path: &Path) -> Result<Self, ImageError> {
        let mut bytes = Vec::new();
        let most = MAX_FILE_BYTES as u64 + 1;
        let read = File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
        read.map_err(|error| ImageError::Unreadable(error.to_string()))?;
        Self::new(bytes)
    }

    /// Line breaks, which the `base64` command writes, are passed over.
    pub fn from_base64(text: &str) -> Result<Self, ImageError> {
        let digits = Vec::from_iter(text.bytes().filter(|it| !it.is_ascii_whitespace()));
        Self::new(STANDARD_PAD_INDIFFERENT.decode(digits).map_err(|_| ImageError::Base64)?)
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.format.to_mime_type(), STANDARD.encode(&self.bytes))
    }

    /// Once it is turned upright.
    pub fn width(&self) -> u32 {
        self.width
    }

    pub fn height(&self) -> u32 {
        self.height
    }

    pub fn pixels(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    /// Of the file's bytes.
    pub fn hash(&self) -> u128 {
        self.hash
    }

    /// Upright, and on white where it is transparent. Of an animation, the first frame.
    pub fn decode(&self) -> Result<RgbImage, ImageError> {
        let decoded = self.decode_as_stored()?;
        let mut image = DynamicImage::from(match decoded.has_alpha() {
            true => on_white(decoded),
            false => decoded.into_rgb8(),
        });
        image.apply_orientation(self.orientation);
        Ok(image.into_rgb8())
    }

    pub(crate) fn decode_as_stored(&self) -> Result<DynamicImage, ImageError> {
        // The decoder would paint what is missing grey.
        if self.format == ImageFormat::Jpeg && !jpeg_has_end(&self.bytes) {
            return Err(ImageError::Damaged("its file is cut short".into()));
        }
        Ok(DynamicImage::from_decoder(decoder(&self.bytes, self.format)?)?)
    }
}

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif];
const QUARTER_TURNS: [Orientation; 4] = [
    Orientation::Rotate90,
    Orientation::Rotate270,
    Orientation::Rotate90FlipH,
    Orientation::Rotate270FlipH,
];

fn decoder(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder, ImageError> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    // This bounds what the size in the header does not: a GIF's frames, and a PNG's compressed
    // colour profile.
    let most = if format == ImageFormat::Gif { MAX_DECODED_BYTES } else { MAX_FILE_BYTES as u64 };
    let mut limits = Limits::default();
    limits.max_alloc = Some(most);
    reader.limits(limits);
    Ok(reader.into_decoder()?)
}

fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|it| ((it * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// Whether the end marker follows the first scan. A thumbnail before it has markers of its own.
fn jpeg_has_end(mut bytes: &[u8]) -> bool {
    loop {
        let skipped = match *bytes {
            [] => return false,
            [0xFF, 0xDA, ..] => return bytes.windows(2).any(|pair| pair == [0xFF, 0xD9]),
            [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        bytes = bytes.get(skipped..).unwrap_or_default();
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Image({} × {}, {:032x})", self.width, self.height, self.hash)
    }
}

impl TryFrom<String> for Image {
    type Error = ImageError;

    fn try_from(text: String) -> Result<Self, ImageError> {
        Self::from_base64(&text)
    }
}

impl From<Image> for String {
    fn from(image: Image) -> Self {
        STANDARD.encode(&image.bytes)
    }
}

/// The limits on all the images of one request.
pub fn check_together<'a>(images: impl IntoIterator<Item = &'a Image>) -> Result<(), ImageError> {
    let pixels = Vec::from_iter(images.into_iter().map(Image::pixels));
    match pixels.len() <= MAX_IMAGES && pixels.iter().sum::<u64>() <= MAX_TOTAL_PIXELS {
        true => Ok(()),
        false => Err(ImageError::TooMany),
    }
}
