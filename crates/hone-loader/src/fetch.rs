//! Finding or downloading a model, with progress on the terminal.

use std::time::Instant;

use hone_messages::{ProgressLine, Result, Size, note, seconds};
use hone_settings::store;
use hone_store::Model;

/// Finds a model, and downloads it with progress if need be.
pub fn fetch(name: &str) -> Result<Model> {
    let (start, mut line, mut fetched) = (Instant::now(), ProgressLine::default(), None);
    let model = store().fetch(name, &mut |progress| {
        let [done, total] = [progress.done, progress.total].map(|it| Size(it as usize));
        if let Some(left) = progress.waiting_seconds {
            return line.show(|| format!("Fetching {name}: the hub asks for a wait of {left} s"));
        }
        if progress.checking {
            return line.show(|| format!("Checking a copy of {name}: {done} of {total}"));
        }
        let new = fetched.insert(progress.done.saturating_sub(progress.resumed));
        let rate = *new as f64 / start.elapsed().as_secs_f64();
        line.show(|| {
            let left = (progress.total.saturating_sub(progress.done) as f64 / rate).ceil();
            let pace = (rate > 1e3).then(|| format!(", {}/s, {left} s left", Size(rate as usize)));
            format!("Fetching {name}: {done} of {total}{}", pace.unwrap_or_default())
        });
    })?;
    drop(line);
    if let Some(bytes) = fetched {
        let time = seconds(start.elapsed().as_secs_f64());
        note!("Fetched {} ({}) in {time}", model.id, Size(bytes as usize));
    }
    Ok(model)
}
