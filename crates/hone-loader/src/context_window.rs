//! The window that is asked of a model, which is never more than it can read.

use hone_messages::{Error, Result};
use hone_models::Checkpoint;
use hone_settings::LoadSettings;

/// Before memory lowers it.
pub fn wanted(id: &str, checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<usize> {
    let longest = longest(checkpoint);
    match settings.context.map(usize::from) {
        None => Ok(checkpoint.context_length()),
        Some(asked) if asked <= longest || settings.context_is_general => Ok(asked.min(longest)),
        Some(asked) => Err(Error::new(format!(
            "{id} was trained for a window of {longest} tokens, and cannot answer at {asked}"
        ))
        .hint(format!("set --context, or its `context` in config.toml, to at most {longest}"))),
    }
}

/// The trained window, or as far as the model's own scaling stretches its original one.
pub fn longest(checkpoint: &Checkpoint) -> usize {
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
