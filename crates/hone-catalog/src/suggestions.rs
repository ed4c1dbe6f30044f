//! What a mistyped name may have meant.

use crate::{catalog, text_encoders};

/// Up to three of `known` that `name` may have been meant to be, the likeliest first.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Vec<String> {
    const LEAST_LIKENESS: f64 = 0.75;
    let bare = |name: &str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    let name = bare(name);
    let likeness = |known: &'a str| (strsim::jaro_winkler(&name, &bare(known)), known);
    let mut near: Vec<_> = known.map(likeness).filter(|it| it.0 >= LEAST_LIKENESS).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    near.into_iter().take(3).map(|(_, known)| known.to_owned()).collect()
}

pub fn catalog_ids<'a>() -> impl Iterator<Item = &'a str> {
    let encoders = text_encoders().iter().map(|entry| &*entry.id);
    catalog().iter().map(|entry| &*entry.id).chain(encoders)
}

pub fn nearest_catalogued(name: &str) -> Option<String> {
    nearest(name, catalog().iter().map(|entry| &*entry.id)).into_iter().next()
}
