//! OpenCode.

use serde_json::json;

use super::*;

pub const AGENT: Agent = Agent {
    name: "opencode",
    title: "OpenCode",
    program: "opencode",
    least_window: 32_000,
    notes: |_| {
        vec!["OpenCode uses only hone's models, unless you add a provider to `enabled_providers`."]
    },
    files: |environment| {
        let folder = environment.path_or("XDG_CONFIG_HOME", ".config").join("opencode");
        let usual = first_existing(["opencode.jsonc", "opencode.json"].map(|it| folder.join(it)));
        vec![environment.path("OPENCODE_CONFIG").unwrap_or(usual)]
    },
    keys,
    launch: Launch::Layer(|_, settings| Overrides {
        arguments: Vec::new(),
        variables: vec![("OPENCODE_CONFIG_CONTENT", settings.to_string().into())],
    }),
};

const SIDE_MODELS: [&str; 4] = ["small_model", "agent.*.model", "mode.*.model", "command.*.model"];

fn keys(setup: &Setup) -> Vec<Vec<Key>> {
    let patience = PATIENCE_SECONDS * 1000;
    let mut options = json!({"baseURL": setup.target.openai_url(), "headerTimeout": patience, "chunkTimeout": patience});
    if let Some(key) = &setup.target.api_key {
        options["apiKey"] = json!(key);
    }
    let limits = |model: &ServedModel| json!({"limit": {"context": model.window, "output": model.output_limit()}});
    let entry = json!({
        "npm": "@ai-sdk/openai-compatible",
        "name": "hone",
        "options": options,
        "models": setup.models_by_id(limits),
    });
    let keys = vec![
        setup.choice(&["model"], "hone/"),
        // Projects, and the files of sub-agents and commands, name models too, and outrank this file.
        Key::new(&["enabled_providers"], vec!["hone"]).claim(Claim::Whole),
        provider(&["provider"], entry),
    ];
    vec![setup.with_edits(keys, 0, |settings| setup.redirect(settings, &SIDE_MODELS, "hone/"))]
}
