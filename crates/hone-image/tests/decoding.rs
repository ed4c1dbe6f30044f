//! Files as users have them, and files that are damaged.

use std::io::Cursor;

use hone_image::{Image, ImageError, RgbImage, limits};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder, webp::WebPEncoder};
use image::{DynamicImage, ImageEncoder, ImageFormat, Luma, Rgb, Rgba, RgbaImage};

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif];

/// 32 by 16 and black, with a white corner at the top left.
fn marked() -> RgbImage {
    RgbImage::from_fn(32, 16, |x, y| Rgb([if x < 8 && y < 8 { 255 } else { 0 }; 3]))
}

fn file(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn decode(bytes: Vec<u8>) -> Result<RgbImage, ImageError> {
    Image::new(bytes)?.decode()
}

#[test]
fn every_format_decodes_and_survives_its_serialised_form() {
    for format in FORMATS {
        let image = Image::new(file(marked(), format)).unwrap();
        let pairs = image.decode().unwrap().into_raw().into_iter().zip(marked().into_raw());
        assert!(pairs.map(|(a, b)| a.abs_diff(b)).max() < Some(8), "{format:?}");
        let sent: Image = serde_json::from_str(&serde_json::to_string(&image).unwrap()).unwrap();
        assert_eq!((sent.width(), sent.height(), sent.hash()), (32, 16, image.hash()));
    }
    let deep = image::ImageBuffer::from_pixel(2, 2, Luma([0x8080_u16]));
    assert_eq!(decode(file(deep, ImageFormat::Png)).unwrap()[(1, 1)], Rgb([128; 3]));
}

#[test]
fn base64_may_have_line_breaks_and_lack_its_padding() {
    let image = Image::new(file(marked(), ImageFormat::Png)).unwrap();
    let text = String::from(image.clone());
    let wrapped = format!("{}\r\n{}\n", &text[..76], text[76..].trim_end_matches('='));
    assert_eq!(Image::from_base64(&wrapped), Ok(image));
    assert_eq!(Image::from_base64("a*b="), Err(ImageError::Base64));
}

#[test]
fn an_image_is_turned_as_its_exif_says() {
    fn write(mut encoder: impl ImageEncoder, orientation: u8) {
        let exif = [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[orientation][..], &[0; 7]];
        encoder.set_exif_metadata(exif.concat()).unwrap();
        marked().write_with_encoder(encoder).unwrap();
    }
    // Whether the stored top left corner is then at the right, and at the bottom.
    let corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (1, 0), (1, 1), (0, 1)];
    for (orientation, (right, bottom)) in (1..).zip(corners) {
        let [mut jpeg, mut png, mut webp] = <[Vec<u8>; 3]>::default();
        write(JpegEncoder::new(&mut jpeg), orientation);
        write(PngEncoder::new(&mut png), orientation);
        write(WebPEncoder::new_lossless(&mut webp), orientation);
        for image in [jpeg, png, webp].map(|bytes| Image::new(bytes).unwrap()) {
            let (size, pixels) =
                (if orientation > 4 { (16, 32) } else { (32, 16) }, image.decode().unwrap());
            assert_eq!(((image.width(), image.height()), pixels.dimensions()), (size, size));
            assert!(
                pixels[(right * (size.0 - 1), bottom * (size.1 - 1))][0] > 200,
                "{orientation}"
            );
        }
    }
}

#[test]
fn what_is_transparent_lies_on_white() {
    let image = RgbaImage::from_fn(3, 1, |x, _| Rgba([0, 100, 0, [0, 255, 128][x as usize]]));
    for format in [ImageFormat::Png, ImageFormat::WebP] {
        let pixels = decode(file(image.clone(), format)).unwrap().into_raw();
        assert_eq!(pixels, [255, 255, 255, 0, 100, 0, 127, 177, 127]);
    }
    assert_eq!(decode(file(image, ImageFormat::Gif)).unwrap()[(0, 0)], Rgb([255; 3]));
}

#[test]
fn a_file_that_is_cut_short_is_refused_and_one_with_a_trailer_is_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = RgbImage::from_fn(48, 48, |_, _| Rgb([random.u8(..); 3]));
    for format in FORMATS {
        let bytes = file(noise.clone(), format);
        let cut = Image::new(bytes[..bytes.len() * 3 / 4].into()).and_then(|it| it.check());
        assert!(matches!(cut, Err(ImageError::Damaged(_))), "{format:?}: {cut:?}");
        // Phones put a video behind a photo.
        assert_eq!(Image::new([&bytes[..], b"\xFF\xDA more"].concat()).unwrap().check(), Ok(()));
    }
}

#[test]
fn a_damaged_file_is_refused_or_decodes_to_the_size_that_was_counted() {
    let mut random = fastrand::Rng::with_seed(2);
    for format in FORMATS {
        let sound = file(marked(), format);
        for _ in 0..500 {
            let mut bytes = sound.clone();
            (0..random.usize(1..4))
                .for_each(|_| bytes[random.usize(..sound.len())] = random.u8(..));
            let Some(image) = Image::new(bytes).ok().filter(|it| it.pixels() < 1 << 14) else {
                continue;
            };
            let expected = image.check().map(|()| (image.width(), image.height()));
            assert_eq!(image.decode().map(|it| it.dimensions()), expected);
        }
    }
}

#[test]
fn the_limits_hold_before_anything_is_decoded() {
    let claiming = |width: u16, height: u16| {
        let mut bytes = file(marked(), ImageFormat::Gif);
        bytes.splice(6..10, [width.to_le_bytes(), height.to_le_bytes()].concat());
        Image::new(bytes)
    };
    assert_eq!(claiming(8000, 6501), Err(ImageError::TooManyPixels { width: 8000, height: 6501 }));
    let (largest, smallest) = (claiming(8000, 6500).unwrap(), claiming(1, 1).unwrap());
    for (image, most) in [(largest, 19), (smallest, limits::MAX_IMAGES)] {
        let together = |count| hone_image::check_together(std::iter::repeat_n(&image, count));
        assert_eq!([together(most), together(most + 1)], [Ok(()), Err(ImageError::TooMany)]);
    }
    assert_eq!(Image::new(vec![0; limits::MAX_FILE_BYTES + 1]), Err(ImageError::FileTooLarge));
    assert_eq!(Image::new(b"BM a bitmap".into()), Err(ImageError::Format));
}
