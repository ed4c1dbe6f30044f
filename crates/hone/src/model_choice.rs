//! Choosing a model for a command that names none.

use hone_embed::Purpose;
use hone_messages::{Error, Result, Size, note, printer};
use hone_recommend::{Preference, Recommendations};
use hone_settings::{LoadSettings, store};
use hone_store::ListEntry;

use crate::commands::recommend::this_machine;

/// The top pick if it is stored. Else the user chooses between that and the models that are here.
/// Without a terminal, the error makes the offer. `usage` is what comes before a model's name.
pub fn choose_model(flags: &LoadSettings, usage: &str) -> Result<String> {
    let Recommendations { pick, models } =
        this_machine(Preference::BALANCED, flags)?.recommend(&store().catalogued()?);
    let pick = pick.zip(models.first());
    if let Some((pick, _)) = pick.as_ref().filter(|(_, top)| top.best.stored.is_some()) {
        note!("Using {}, the top pick for this machine", pick.name);
        return Ok(pick.name.clone());
    }
    let mut here = store().inventory()?;
    here.retain(|it| it.problem.is_none() && it.purpose == Some(Purpose::Chat));
    let (mut names, mut lines, mut hints) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((pick, top)) = &pick {
        let (name, size) = (&pick.name, Size(top.best.download_bytes as usize));
        names.push(name);
        lines.push(format!("Fetch {name} ({size}, licence: {}). {}", top.licence, pick.reason));
        hints.push(format!("`{usage} {name}` fetches the top pick for this machine ({size})"));
    }
    names.extend(here.iter().map(|it| &it.id));
    lines.extend(here.iter().map(describe));
    if let Some(index) = printer::choose("Which model?", &lines) {
        return Ok(names[index].clone());
    }
    hints.push(match Vec::from_iter(here.iter().map(|it| it.id.as_str())).join(", ") {
        none if none.is_empty() => "`hone recommend` compares the models".into(),
        ids => format!("already on this machine: {ids}"),
    });
    let why = if pick.is_none() { ", and no ranked one fits" } else { "" };
    Err(Error::new(format!("no model was named{why}")).hint(hints.join("; ")))
}

fn describe(model: &ListEntry) -> String {
    let place = model.held_by.map_or("stored".into(), |program| format!("held by {program}"));
    format!("Use {} ({}, {place})", model.id, Size(model.bytes as usize))
}
