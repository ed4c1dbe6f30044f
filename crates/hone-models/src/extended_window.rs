//! The models whose makers say to reach past their window with YaRN, though their files leave it
//! off: it costs short texts some quality.

use hone_weights::{Metadata, Value};

use crate::builder::ORIGINAL_WINDOW;

/// From each model's card. A file does not say which release it is, but its architecture, window
/// and width tell.
struct Extension {
    architectures: &'static [&'static str],
    /// The window in its files.
    stated: i64,
    /// The smaller sizes of a release have no extension.
    least_width: i64,
    original: usize,
    longest: usize,
}

const EXTENSIONS: [Extension; 6] = {
    const fn row(
        architectures: &'static [&str],
        (stated, least_width): (i64, i64),
        [original, longest]: [usize; 2],
    ) -> Extension {
        Extension { architectures, stated, least_width, original, longest }
    }
    [
        row(&["qwen2"], (32_768, 3584), [32_768, 131_072]),
        row(&["qwen3"], (40_960, 2560), [32_768, 131_072]),
        row(&["qwen3moe"], (40_960, 0), [32_768, 131_072]),
        row(&["qwen35"], (262_144, 2560), [262_144, 1_010_000]),
        row(
            &["qwen3moe", "qwen35moe", "qwen3next", "qwen4exp"],
            (262_144, 0),
            [262_144, 1_010_000],
        ),
        row(&["smollm3"], (65_536, 0), [65_536, 131_072]),
    ]
};

fn find(metadata: &Metadata, architecture: &str) -> Option<&'static Extension> {
    let key = |name| format!("{architecture}.{name}");
    if metadata.float(&key("rope.scaling.factor")).is_some_and(|factor| factor > 1.0) {
        return None;
    }
    let stated = metadata.integer(&key("context_length"))?;
    let width = metadata.integer(&key("embedding_length"))?;
    EXTENSIONS.iter().find(|it| {
        it.architectures.contains(&architecture) && it.stated == stated && width >= it.least_width
    })
}

pub fn longest(metadata: &Metadata, architecture: &str) -> Option<usize> {
    find(metadata, architecture).map(|it| it.longest)
}

/// Turns YaRN on, if `window` needs it and may have it. Returns its factor, which is the least
/// whole one that reaches so far.
pub fn extend(metadata: &mut Metadata, architecture: &str, window: usize) -> Option<usize> {
    let extension = find(metadata, architecture)?;
    if !(extension.stated as usize + 1..=extension.longest).contains(&window) {
        return None;
    }
    let factor = window.div_ceil(extension.original);
    for (name, value) in [
        ("rope.scaling.type", Value::String("yarn".into())),
        ("rope.scaling.factor", Value::Float(factor as f64)),
        (ORIGINAL_WINDOW, Value::Integer(extension.original as i64)),
    ] {
        metadata.insert(&format!("{architecture}.{name}"), value);
    }
    Some(factor)
}
