//! `hone bench --image`: how long a model's encoder takes for an image. The language model is not
//! loaded.

use std::io::{self, Write};
use std::time::Instant;

use hone_image::{RgbImage, Size};
use hone_loader::{LoadedEncoder, Plan};
use hone_messages::{Result, printer};
use serde_json::json;

const MAX_SIDE: u32 = 8192;
/// An image is encoded again until this much time has passed, or this often. The median counts.
const REPEATS: (f64, usize) = (3.0, 9);

pub fn size(text: &str) -> Result<Size, String> {
    let side = |text: &str| text.parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    let sides = text.split_once(['x', 'X']);
    (sides.and_then(|(width, height)| Some(Size { width: side(width)?, height: side(height)? })))
        .ok_or_else(|| format!("write WIDTHxHEIGHT, such as 1280x720, with sides up to {MAX_SIDE}"))
}

pub fn run(plan: &Plan, sizes: &[Size], as_json: bool) -> Result<()> {
    let mut loaded = plan.load_encoder(&mut |_| {})?;
    let limit = loaded.device.device.measure_limits().operations_per_second;
    if !as_json {
        writeln!(io::stdout(), "      IMAGE  TOKENS  PREPARE MS  ENCODE MS  TFLOP/S  OF LIMIT")?;
    }
    for &size in sizes {
        let (tokens, [prepare, encode]) = time(&mut loaded, size)?;
        let rate = loaded.encoder.operations(size) / encode;
        let (image, share) = (format!("{}x{}", size.width, size.height), rate / limit);
        let [prepare, encode] = [prepare, encode].map(|it| (it * 1e4).round() / 10.0);
        if as_json {
            printer::json(&json!({
                "image": image,
                "tokens": tokens,
                "prepare_ms": prepare,
                "encode_ms": encode,
                "operations_per_second": rate.round(),
                "share_of_limit": (share * 1e3).round() / 1e3,
            }))?;
        } else {
            let (rate, percent) = (rate / 1e12, 100.0 * share);
            writeln!(
                io::stdout(),
                "{image:>11}{tokens:8}{prepare:12.1}{encode:11.1}{rate:9.3}{percent:9.0}%"
            )?;
        }
    }
    Ok(())
}

/// The image's tokens, and the seconds from its pixels to its patches and from those to its rows.
fn time(loaded: &mut LoadedEncoder, size: Size) -> Result<(usize, [f64; 2])> {
    let LoadedEncoder { encoder, device, .. } = loaded;
    let image = RgbImage::from_fn(size.width, size.height, |_, _| {
        [(); 3].map(|()| fastrand::u8(..)).into()
    });
    let (mut times, mut values, began) = ([Vec::new(), Vec::new()], 0, Instant::now());
    while times[0].len() < REPEATS.1 && began.elapsed().as_secs_f64() < REPEATS.0 {
        let start = Instant::now();
        let steps = encoder.steps(&image);
        let prepared = Instant::now();
        values = 0;
        for step in steps {
            values += encoder.run(&mut *device.device, step)?.len();
        }
        times[0].push(prepared - start);
        times[1].push(prepared.elapsed());
    }
    let medians = times.map(|mut times| {
        times.sort_unstable();
        times[(times.len() - 1) / 2].as_secs_f64()
    });
    Ok((values / encoder.width(), medians))
}
