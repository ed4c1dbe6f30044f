//! OpenClaw. A key that it does not know stops its gateway.

use serde_json::json;

use super::*;

const FILE_VARIABLE: &str = "OPENCLAW_CONFIG_PATH";
const ROOTS_VARIABLE: &str = "OPENCLAW_INCLUDE_ROOTS";

pub const AGENT: Agent = Agent {
    name: "openclaw",
    title: "OpenClaw",
    program: "openclaw",
    least_window: 48_000,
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
    launch: Launch::File(FILE_VARIABLE, |beside| {
        let own =
            beside.environment.get(ROOTS_VARIABLE).into_iter().flat_map(std::env::split_paths);
        let roots = std::env::join_paths(own.chain([beside.source.into()]));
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

fn keys(setup: &Setup) -> Vec<Vec<Key>> {
    let mut entry = pi::provider_entry(setup.target);
    entry["timeoutSeconds"] = PATIENCE_SECONDS.into();
    let mut keys = vec![
        provider(&["models", "providers"], entry),
        setup.choice(&["agents", "defaults", "model", "primary"], "hone/"),
        // The model may name another for a sub-agent or a scheduled job.
        Key::new(&["agents", "defaults", "modelPolicy", "allow"], vec!["hone/*"])
            .claim(Claim::Whole),
    ];
    // Unless they are set, these go to any provider with a key.
    let existing = &setup.existing[0];
    if existing["agents"]["defaults"]["imageModel"].is_null() {
        keys.push(setup.side_model(&["agents", "defaults", "imageModel"], "hone/"));
    }
    if existing["memory"]["search"]["provider"].is_null() {
        keys.push(Key::new(&["memory", "search", "provider"], "none").keeping_local());
    }
    let unread = |kind| Key::new(&["tools", "media", kind, "enabled"], false);
    keys.extend(["image", "audio", "video"].map(unread));
    // Where the user has such a list, no other model is allowed.
    if existing["agents"]["defaults"]["models"].as_object().is_some_and(|it| !it.is_empty()) {
        keys.extend(setup.target.models().map(|model| {
            let path = ["agents", "defaults", "models", &format!("hone/{}", model.id)];
            Key::new(&path, json!({})).claim(Claim::Whole)
        }));
    }
    vec![setup.with_edits(keys, 0, |settings| keep_local(setup, settings))]
}

fn keep_local(setup: &Setup, settings: &mut Value) {
    let local_embeddings = |provider: &mut Value| {
        if !provider.as_str().is_some_and(|it| LOCAL_EMBEDDINGS.contains(&it)) {
            *provider = "none".into();
        }
    };
    for owner in OWNERS {
        for place in MODELS.map(|model| format!("{owner}{model}")) {
            setup.redirect(settings, &[format!("{place}.primary"), place.clone()], "hone/");
            each(settings, &format!("{place}.fallbacks"), &|it| *it = json!([]));
        }
        each(settings, &format!("{owner}decisionModel"), &|it| *it = "".into());
        each(settings, &format!("{owner}modelPolicy.allow"), &|it| *it = json!(["hone/*"]));
        for name in ["provider", "fallback"] {
            each(settings, &format!("{owner}memory.search.{name}"), &local_embeddings);
        }
    }
}
