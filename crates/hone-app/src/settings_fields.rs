//! The keys of `config.toml` that Settings offers, and their values as text.

use hone_messages::{Error, Result, Size};
use hone_settings::token_count;
use serde_json::Value;

pub struct Group {
    pub title: &'static str,
    pub note: &'static str,
    pub scope: Scope,
    pub fields: &'static [Field],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Server,
    OneModel,
    Both,
}

pub struct Field {
    pub key: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    pub default: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Lines,
    Secret,
    List,
    Size,
    Tokens,
    /// With its least and greatest value, like the next.
    Whole(u32, u32),
    Number(f64, f64),
    Switch,
    Choice(&'static [&'static str]),
}

/// Those for one model, or without one for all.
pub fn groups(model: Option<&str>) -> impl Iterator<Item = &'static Group> + use<> {
    let other = if model.is_some() { Scope::Server } else { Scope::OneModel };
    GROUPS.iter().filter(move |group| group.scope != other)
}

impl Field {
    pub fn parse(&self, text: &str) -> Result<Value> {
        let wrong = |kind: String| Error::new(format!("{text:?} is not {kind}"));
        Ok(match self.kind {
            Kind::Text | Kind::Lines | Kind::Secret | Kind::Choice(_) => text.into(),
            Kind::Switch => (text == "on").into(),
            Kind::List => text.split(',').map(str::trim).filter(|it| !it.is_empty()).collect(),
            Kind::Size => text.parse::<Size>().map(|_| text).map_err(Error::new)?.into(),
            Kind::Tokens => token_count::tokens::<u32>(text).map_err(Error::new)?.into(),
            Kind::Whole(least, most) => {
                let number = text.parse().ok().filter(|it: &u32| (least..=most).contains(it));
                let range = if most < u32::MAX {
                    format!(" from {least} to {most}")
                } else {
                    String::new()
                };
                number.ok_or_else(|| wrong(format!("a whole number{range}")))?.into()
            }
            Kind::Number(least, most) => {
                let number = text.parse().ok().filter(|it: &f64| (least..=most).contains(it));
                number.ok_or_else(|| wrong(format!("a number from {least} to {most}")))?.into()
            }
        })
    }
}

pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(as_text)).join(", "),
        number => number.to_string(),
    }
}

const fn field(
    key: &'static str,
    label: &'static str,
    help: &'static str,
    default: &'static str,
    kind: Kind,
) -> Field {
    Field { key, label, help, default, kind }
}

const DEVICES: Kind = Kind::Choice(&["auto", "cpu", "cuda", "vulkan", "metal"]);
const FORMATS: Kind = Kind::Choice(&["auto", "k8v4", "k8v8", "f16"]);
const EFFORTS: Kind = Kind::Choice(&["none", "minimal", "low", "medium", "high", "xhigh"]);
const ANY_WHOLE: Kind = Kind::Whole(0, u32::MAX);
const OWN: &str = "the model's";

#[rustfmt::skip]
pub const GROUPS: [Group; 5] = [
    Group {
        title: "Loading",
        note: "A loaded model reloads with its next request.",
        scope: Scope::Both,
        fields: &[
            field("device", "Device", "A device that is named is used or refused.", "auto", DEVICES),
            field("context", "Context window", "In tokens, such as 32k. It costs nothing until it is used.", OWN, Kind::Tokens),
            field("kv", "Cache format", "k8v4 is the smallest, and f16 the most exact.", "auto", FORMATS),
            field("threads", "Threads", "For the CPU.", "all", Kind::Whole(1, 1024)),
            field("tune", "Tune kernels", "Once for each model. Off also skips its self-check.", "on", Kind::Switch),
            field("speculation", "Speculation", "Drafts tokens where text repeats.", "on", Kind::Switch),
        ],
    },
    Group {
        title: "Memory and disk",
        note: "Sizes are written like 12G.",
        scope: Scope::Both,
        fields: &[
            field("memory", "Memory budget", "For weights and context.", "automatic", Kind::Size),
            field("gpu_memory", "Memory of each GPU", "What does not fit runs on the CPU.", "all but 512M", Kind::Size),
            field("idle_unload", "Unload when idle", "After this many seconds; 0 for never.", "600", ANY_WHOLE),
            field("idle_save", "Move idle context to disk", "After this many seconds.", "60", ANY_WHOLE),
            field("disk_cache", "Context on disk", "The most to keep; 0 for none.", "16G", Kind::Size),
        ],
    },
    Group {
        title: "Replies",
        note: "For requests that do not say.",
        scope: Scope::Both,
        fields: &[
            field("system", "System prompt", "For conversations that have none.", OWN, Kind::Lines),
            field("max_tokens", "Reply limit", "In tokens, such as 4k.", OWN, Kind::Tokens),
            field("reasoning_effort", "Reasoning effort", "For models that reason.", OWN, EFFORTS),
            field("temperature", "Temperature", "0 takes the likeliest token.", OWN, Kind::Number(0.0, 100.0)),
            field("top_p", "Top P", "The share of probability to draw from.", OWN, Kind::Number(0.0, 1.0)),
            field("top_k", "Top K", "How many tokens to draw from; 0 for all.", OWN, ANY_WHOLE),
        ],
    },
    Group {
        title: "Names",
        note: "Lists are separated by commas.",
        scope: Scope::OneModel,
        fields: &[field("aliases", "Aliases", "Further names, such as coder or claude-*.", "none", Kind::List)],
    },
    Group {
        title: "Server",
        note: "These apply from hone's next start.",
        scope: Scope::Server,
        fields: &[
            field("port", "Port", "Update connected agents after a change.", "10100", Kind::Whole(1, 65_535)),
            field("host", "Address", "0.0.0.0 serves other machines too, and needs a key.", "127.0.0.1", Kind::Text),
            field("api_key", "API key", "Every request must then carry it.", "none", Kind::Secret),
            field("allowed_hosts", "Allowed names", "That the server may be reached by.", "none", Kind::List),
            field("allowed_origins", "Allowed web pages", "They may use models, but not manage them.", "none", Kind::List),
        ],
    },
];
