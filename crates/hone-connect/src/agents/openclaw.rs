//! OpenClaw. A key that it does not know stops its gateway.

use serde_json::{Value, json};

use crate::agent::{Agent, LaunchMode, TIMEOUT_SECONDS};
use crate::key_inputs::edit_at;
use crate::{Key, KeyContext, Ownership};

const FILE_VARIABLE: &str = "OPENCLAW_CONFIG_PATH";
const ROOTS_VARIABLE: &str = "OPENCLAW_INCLUDE_ROOTS";

pub const AGENT: Agent = Agent {
    name: "openclaw",
    title: "OpenClaw",
    program: "openclaw",
    min_window: 48_000,
    notes: |_| {
        vec![
            "OpenClaw uses only hone's models, unless you add one to `modelPolicy.allow`. Its memory \
             is searched by keyword, and media in messages go unread.",
        ]
    },
    files: |environment| {
        let usual = environment.path_or("OPENCLAW_HOME", "").join(".openclaw");
        let folder = environment.path("OPENCLAW_STATE_DIR").unwrap_or(usual);
        vec![environment.path(FILE_VARIABLE).unwrap_or(folder.join("openclaw.json"))]
    },
    keys,
    // The files that it takes in with `$include` must lie in a folder that it trusts.
    launch: LaunchMode::File(FILE_VARIABLE, |launch| {
        let own =
            launch.environment.get(ROOTS_VARIABLE).into_iter().flat_map(std::env::split_paths);
        let roots = std::env::join_paths(own.chain([launch.source.into()]));
        Ok(Vec::from_iter(roots.map(|roots| (ROOTS_VARIABLE, roots))))
    }),
};

/// Where the defaults, and each agent, have their settings. The last is from older releases.
const OWNERS: [&str; 4] = ["", "agents.defaults.", "agents.entries.*.", "agents.list.*."];
/// Each is a name, or has a `primary` and `fallbacks`.
const MODELS: [&str; 14] = [
    "model",
    "utilityModel",
    "imageModel",
    "pdfModel",
    "compaction.model",
    "compaction.memoryFlush.model",
    "subagents.model",
    "heartbeat.model",
    "tools.exec.reviewer.model",
    "hooks.mappings.*.model",
    "hooks.gmail.model",
    "channels.modelByChannel.*.*",
    "plugins.entries.active-memory.config.model",
    "plugins.entries.active-memory.config.modelFallback",
];
const LOCAL_EMBEDDINGS: [&str; 4] = ["none", "local", "ollama", "lmstudio"];

fn keys(context: &KeyContext) -> Vec<Vec<Key>> {
    let mut entry = super::pi::provider_entry(context.target);
    entry["timeoutSeconds"] = TIMEOUT_SECONDS.into();
    let mut keys = vec![
        Key::provider(&["models", "providers"], entry),
        context.model_key(&["agents", "defaults", "model", "primary"], "hone/"),
        // The model may name another for a sub-agent or a scheduled job.
        Key::new(&["agents", "defaults", "modelPolicy", "allow"], vec!["hone/*"])
            .with_ownership(Ownership::Whole),
    ];
    // Unless they are set, these go to any provider with a key.
    let existing = &context.existing[0];
    if existing["agents"]["defaults"]["imageModel"].is_null() {
        keys.push(context.side_model(&["agents", "defaults", "imageModel"], "hone/"));
    }
    if existing["memory"]["search"]["provider"].is_null() {
        keys.push(Key::new(&["memory", "search", "provider"], "none").keeping_local());
    }
    let unread = |kind| Key::new(&["tools", "media", kind, "enabled"], false);
    keys.extend(["image", "audio", "video"].map(unread));
    // Where the user has such a list, no other model is allowed.
    if existing["agents"]["defaults"]["models"].as_object().is_some_and(|it| !it.is_empty()) {
        keys.extend(context.target.models().map(|model| {
            let path = ["agents", "defaults", "models", &format!("hone/{}", model.id)];
            Key::new(&path, json!({})).with_ownership(Ownership::Whole)
        }));
    }
    vec![context.with_edits(keys, 0, |settings| keep_local(context, settings))]
}

fn keep_local(context: &KeyContext, settings: &mut Value) {
    let local_embeddings = |provider: &mut Value| {
        if !provider.as_str().is_some_and(|it| LOCAL_EMBEDDINGS.contains(&it)) {
            *provider = "none".into();
        }
    };
    for owner in OWNERS {
        for place in MODELS.map(|model| format!("{owner}{model}")) {
            context.redirect(settings, &[format!("{place}.primary"), place.clone()], "hone/");
            edit_at(settings, &format!("{place}.fallbacks"), &|it| *it = json!([]));
        }
        edit_at(settings, &format!("{owner}decisionModel"), &|it| *it = "".into());
        edit_at(settings, &format!("{owner}modelPolicy.allow"), &|it| *it = json!(["hone/*"]));
        for name in ["provider", "fallback"] {
            edit_at(settings, &format!("{owner}memory.search.{name}"), &local_embeddings);
        }
    }
}
