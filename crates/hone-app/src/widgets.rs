//! The parts that several pages share.

use hone_host::WorkerStatus;
use hone_messages::Error;
use maud::{Markup, Render, html};

use crate::cli_wording;
use crate::format::{percent, sentence};
use crate::icons::{self, Icon};

pub fn heading(title: &str, lead: &str, tools: Markup) -> Markup {
    html! { header.heading.spread.wraps { div { h1 { (title) } p { (lead) } } (tools) } }
}

pub fn empty(icon: Icon, title: &str, rest: Markup) -> Markup {
    html! { div.empty { span.emblem { (icon) } h2 { (title) } (rest) } }
}

pub fn no_models() -> Markup {
    let rest = html! {
        p { "Discover picks one that fits this machine, and tunes it to your chip." }
        a.button.primary href="#discover" { "Find a model" }
    };
    empty(icons::MODELS, "No models yet", rest)
}

pub fn failed_page(error: &Error) -> Markup {
    html! { h1.unseen { "Error" } (empty(icons::ALERT, "This page cannot be shown", cause(error))) }
}

/// `tone` is `good`, `warm`, `bad` or `plain`, here and below.
pub fn badge(tone: &str, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn state(status: &WorkerStatus) -> Markup {
    match status.state {
        _ if status.tuning.is_some() => badge("warm", "Tuning"),
        "loading" => badge("warm", "Loading"),
        "unloading" => badge("warm", "Unloading"),
        "busy" => badge("good", "Working"),
        _ => badge("good", "Loaded"),
    }
}

pub fn fact(name: impl Render, value: impl Render, note: impl Render) -> Markup {
    html! { div.fact { dt.row.note { (name) } dd { (value) small { (note) } } } }
}

/// Parts laid end to end, each with its class and share. Text beside it must say the same.
pub fn bar(parts: &[(&str, f64)]) -> Markup {
    let starts = parts.iter().scan(0.0, |end, part| Some(std::mem::replace(end, *end + part.1)));
    html! {
        svg.bar aria-hidden="true" {
            @for (&(class, share), start) in parts.iter().zip(starts) {
                rect.(class) x=(percent(start, 2)) width=(percent(share, 2)) height="100%" {}
            }
        }
    }
}

/// Without a share, it only shows that something goes on.
pub fn progress(label: &str, detail: &str, share: Option<f64>) -> Markup {
    html! {
        div.progress {
            p { strong { (label) } span.note { (detail) } }
            progress aria-label=(label) value=[share.filter(|it| it.is_finite())] {}
        }
    }
}

/// Nothing once the model has loaded.
pub fn loading(status: &WorkerStatus) -> Option<Markup> {
    let Some(tuning) = status.tuning else {
        return status.device.is_none().then(|| progress("Loading the weights", "", None));
    };
    let (done, total) = (tuning.done, tuning.total);
    let detail = format!("{done} of {total} kernels · about {} s left", tuning.seconds_left);
    Some(progress("Tuning to this chip", &detail, Some(done as f64 / (total + 1) as f64)))
}

pub fn copyable(what: &str, text: &str) -> Markup {
    html! { div.copyable.spread { code.clipped title=(text) { (text) } (copy_button(what)) } }
}

/// It copies the text of the element before it, unless a script has set `data-copy`.
pub fn copy_button(what: &str) -> Markup {
    html! {
        button.quiet type="button" data-copy aria-label={ "Copy " (what) } title="Copy" {
            (icons::COPY) (icons::CHECK)
        }
    }
}

pub fn options<'a>(values: impl IntoIterator<Item = &'a str>, chosen: &str) -> Markup {
    html! { @for value in values { option value=(value) selected[value == chosen] { (value) } } }
}

/// A message of the command line's in the app's words, with its `quoted` parts as code.
pub fn prose(message: &str) -> Markup {
    html! {
        @for (index, part) in sentence(&cli_wording::in_app(message)).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn cause(error: &Error) -> Markup {
    html! { p { (prose(&error.message)) } @if let Some(hint) = &error.hint { p { (prose(hint)) } } }
}

pub fn callout(tone: &str, content: Markup) -> Markup {
    html! { div.callout.(tone) { (icons::ALERT) div { (content) } } }
}

/// Says that an action is done, and goes by itself.
pub fn notice(content: Markup) -> Markup {
    toast("good", icons::CHECK, content)
}

/// Stays until it is closed, like a failure.
pub fn warning(content: Markup) -> Markup {
    toast("warm", icons::ALERT, content)
}

pub fn failure(error: &Error) -> Markup {
    toast("bad", icons::ALERT, cause(error))
}

/// Answers a form with its mistakes, each of which the script moves to its field's place.
pub fn refusal(mistakes: &[(&str, Error)]) -> Markup {
    html! {
        div.refusal { @for (field, error) in mistakes { div data-for=(field) { (cause(error)) } } }
    }
}

/// Stands beside a field, which names it in `aria-describedby`.
pub fn mistake_place(field: &str) -> Markup {
    html! { div.mistake id=(mistake_id(field)) role="alert" data-own {} }
}

pub fn mistake_id(field: &str) -> String {
    format!("{field}-mistake")
}

fn toast(tone: &str, icon: Icon, content: Markup) -> Markup {
    html! {
        div.toast.(tone) {
            (icon) div { (content) }
            button.quiet type="button" data-close aria-label="Close" { (icons::CLOSE) }
        }
    }
}

pub fn dialog(title: &str, content: Markup, confirm: Markup) -> Markup {
    html! {
        dialog aria-labelledby="dialog-title" {
            form {
                h2 #dialog-title { (title) }
                div.content { (content) }
                footer { button type="button" data-close autofocus { "Cancel" } (confirm) }
            }
        }
    }
}
