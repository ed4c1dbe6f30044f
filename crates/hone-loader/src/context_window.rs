//! The window that is asked of a model, which is never more than it can read.

use hone_messages::{Error, Result};
use hone_models::Checkpoint;
use hone_settings::LoadSettings;

/// Before memory lowers it.
pub fn wanted(id: &str, checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<usize> {
    let (reach, longest) = (reach(checkpoint), longest(checkpoint));
    match settings.context.map(usize::from) {
        None => Ok(checkpoint.context_length()),
        Some(asked) if asked <= reach || settings.context_is_general => Ok(asked.min(reach)),
        Some(asked) => Err(Error::new(format!(
            "{id} was trained for a window of {longest} tokens, and cannot answer at {asked}"
        ))
        .hint(format!("set --context, or its `context` in config.toml, to at most {longest}"))),
    }
}

/// Turns YaRN on if the model's own settings need it, and returns its factor. A window for all
/// models is no reason to make this one worse on short texts.
pub fn extend(checkpoint: &mut Checkpoint, settings: &LoadSettings) -> Option<usize> {
    let asked = settings.context.filter(|_| !settings.context_is_general)?;
    checkpoint.extend_window(asked.into())
}

/// The most that may be asked for.
pub fn longest(checkpoint: &Checkpoint) -> usize {
    checkpoint.longest_extension().unwrap_or_else(|| reach(checkpoint))
}

/// The trained window, or as far as the model's own scaling stretches its original one.
fn reach(checkpoint: &Checkpoint) -> usize {
    let (metadata, family) = (checkpoint.metadata(), checkpoint.architecture());
    let key = |name| format!("{family}.rope.scaling.{name}");
    let number = |name| metadata.float(&key(name));
    let scaled = number("original_context_length").zip(number("factor"));
    let scaled = scaled.filter(|_| metadata.string(&key("type")) != Some("none"));
    checkpoint.context_length().max(scaled.map_or(0, |(window, factor)| (window * factor) as usize))
}

/// How a user gets more than `window` tokens, where the settings asked for `wanted`.
pub fn advice(window: usize, wanted: usize, longest: usize) -> String {
    match () {
        () if window < wanted => {
            "give it more memory with --memory, which limits its window".into()
        }
        () if window < longest => format!("raise --context, up to {longest}"),
        () => "use a model with a longer window".into(),
    }
}
