//! A layout in words, and the refusal of a model for which there is none.

use hone_catalog::{Entry, Quant, catalog};
use hone_messages::{Error, Size};
use hone_placement::{AGENT_CONTEXT, DeviceSet, DeviceShare, Footprint, Layout};

/// Such as `40 layers` or `the experts of 12 layers`.
pub fn layers_text(layout: &Layout, share: &DeviceShare, model: &Footprint) -> String {
    let layers = |count: usize| format!("{count} layer{}", if count == 1 { "" } else { "s" });
    let is_host = std::ptr::eq(share, &layout.shares[0]);
    let ffns = if model.has_experts() { "experts" } else { "FFNs" };
    let held = match share.layers {
        0 => format!("the {ffns} of {}", layers(share.ffns)),
        own if is_host && share.ffns > own => {
            format!("{}, and the {ffns} of {} more", layers(own), share.ffns - own)
        }
        own => layers(own),
    };
    match share.paged_bytes {
        0 => held,
        bytes => format!("{held} (with {} of experts left on disk)", Size(bytes)),
    }
}

/// Such as `cuda: 40 layers in 14.9 GiB; cpu: the experts of 12 layers in 6.0 GiB`.
pub fn describe(layout: &Layout, model: &Footprint) -> String {
    let words = |share: &DeviceShare| {
        format!(
            "{}: {} in {}",
            share.device,
            layers_text(layout, share, model),
            Size(share.memory_bytes)
        )
    };
    Vec::from_iter(layout.active_shares().rev().map(words)).join("; ")
}

pub fn refusal(id: &str, model: &Footprint, layout: &Layout, devices: &DeviceSet) -> Error {
    let host = Some(&devices.host).filter(|_| devices.host_computes);
    let sizes = devices.gpus.iter().chain(host).map(|it| format!("{} on {it}", Size(it.capacity)));
    let limit = match devices.memory.filter(|_| devices.gpus.iter().chain(host).count() > 1) {
        Some(all) => format!("{} in all", Size(all)),
        None => Vec::from_iter(sizes).join(" and "),
    };
    let needed = Size(layout.sum(|share| share.memory_bytes));
    let more = match devices.memory {
        _ if !devices.host_computes => "add cpu to --device",
        Some(_) => "raise --memory",
        None => "see `hone recommend`",
    };
    let hint = match best_that_fits(model, devices) {
        Some(it) => format!(
            "{} ({}) fits; or {more}",
            it.name,
            Size(Footprint::in_catalog(it).weight_bytes)
        ),
        None => format!("no model of the catalogue fits either; {more}"),
    };
    Error::new(format!("{id} needs {needed} of memory, but hone may use {limit}")).hint(hint)
}

/// The most intelligent of the smaller models, with an agent's window if any has that.
fn best_that_fits(refused: &Footprint, devices: &DeviceSet) -> Option<&'static Quant> {
    let merit = |(entry, quant): (&Entry, &'static Quant)| {
        let model = Footprint::in_catalog(quant);
        let layout = devices.lay_out(&model.needs, AGENT_CONTEXT, AGENT_CONTEXT);
        let window = if layout.is_paged() { 0 } else { layout.window };
        let quality = entry.intelligence().unwrap_or(0.0) * quant.accuracy();
        (window > 0 && model.weight_bytes < refused.weight_bytes)
            .then_some((window, quality, quant))
    };
    let all = catalog().iter().flat_map(|entry| entry.quants.iter().map(move |it| (entry, it)));
    all.filter_map(merit).max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|it| it.2)
}
