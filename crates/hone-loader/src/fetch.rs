//! Finding or downloading a model, with progress on the terminal.

use std::time::Instant;

use hone_messages::{ProgressLine, Result, Size, note, seconds};
use hone_settings::store;
use hone_store::{Model, Progress, StoreError};

/// Finds a model, and downloads it with progress if need be.
pub fn fetch(name: &str) -> Result<Model> {
    let (model, fetched) = with_progress(name, |report| store().fetch(name, report))?;
    if let Some(fetched) = fetched {
        note!("Fetched {} {fetched}", model.id);
    }
    Ok(model)
}

/// Fetches what has changed in a stored model's repository, and an encoder or a drafter that the
/// model lacks. It is of use even if the hub is out of reach.
pub fn update(stored: &Model) -> Result<Model> {
    let id = &stored.id;
    let model = match with_progress(id, |report| store().find_update(stored, report)) {
        Ok((Some(update), _)) => {
            let (model, fetched) = with_progress(id, |report| store().update(update, report))?;
            note!("Updated {id} {}", fetched.unwrap_or("without a download".into()));
            model
        }
        Ok((None, _)) => {
            if store().is_download(stored) {
                note!("{id} is up to date");
            }
            stored.clone()
        }
        Err(error) if error.is_unanswered() => {
            note!("warning: {id} stays as it is stored: {error}");
            return Ok(stored.clone());
        }
        Err(error) => return Err(error.into()),
    };
    fetch_encoder(&model)?;
    fetch_drafter(&model);
    Ok(model)
}

fn fetch_drafter(model: &Model) {
    let name = format!("the drafter of {}", model.id);
    match with_progress(&name, |report| store().fetch_drafter(model, report)) {
        Ok(((), fetched)) => fetched.iter().for_each(|it| note!("Fetched {name} {it}")),
        Err(error) => note!("warning: {name} is not fetched: {error}"),
    }
}

fn fetch_encoder(model: &Model) -> Result<()> {
    let name = format!("the image encoder of {}", model.id);
    match with_progress(&name, |report| store().fetch_encoder(model, report)) {
        Ok(((), Some(fetched))) => note!("Fetched {name} {fetched}"),
        Ok(((), None)) => {}
        Err(error) if error.is_unanswered() => {
            note!("warning: if {} has an image encoder, that is not fetched: {error}", model.id);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// Also gives the size and the time, if anything was downloaded.
fn with_progress<T>(
    name: &str,
    download: impl FnOnce(&mut dyn FnMut(Progress)) -> Result<T, StoreError>,
) -> Result<(T, Option<String>), StoreError> {
    let (start, mut line, mut fetched) = (Instant::now(), ProgressLine::default(), None);
    let result = download(&mut |progress| {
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
    let time = seconds(start.elapsed().as_secs_f64());
    Ok((result, fetched.map(|bytes| format!("({}) in {time}", Size(bytes as usize)))))
}
