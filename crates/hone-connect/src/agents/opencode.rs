//! OpenCode.

use std::path::Path;

use serde_json::{Value, json};

use super::sub_agent_files::sub_agent_files;
use crate::agent::{Agent, LaunchMode, LaunchOverrides, Overlay, TIMEOUT_SECONDS};
use crate::format;
use crate::settings_file::first_existing;
use crate::{Environment, Key, KeyContext, Ownership, ServedModel, provider_entry};

const CONTENT_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub const AGENT: Agent = Agent {
    name: "opencode",
    title: "OpenCode",
    program: "opencode",
    min_window: 32_000,
    notes: |_| {
        vec!["OpenCode uses only hone's models, unless you add a provider to `enabled_providers`."]
    },
    files: |environment| {
        let folder = environment.path_or("XDG_CONFIG_HOME", ".config").join("opencode");
        let usual = first_existing(["opencode.jsonc", "opencode.json"].map(|it| folder.join(it)));
        let mut files = vec![environment.path("OPENCODE_CONFIG").unwrap_or(usual)];
        for name in DEFINITION_FOLDERS {
            let found = sub_agent_files(&folder.join(name), 4, &["md"], &["model"]).into_iter();
            // One that cannot be edited is left to `enabled_providers`.
            files.extend(
                found.filter(|it| it.metadata().is_ok_and(|it| !it.permissions().readonly())),
            );
        }
        files
    },
    keys,
    launch: LaunchMode::Overlay(overrides),
};

/// Each holds Markdown files, which outrank the settings.
const DEFINITION_FOLDERS: [&str; 6] = ["agent", "agents", "mode", "modes", "command", "commands"];
const SIDE_MODELS: [&str; 4] = ["small_model", "agent.*.model", "mode.*.model", "command.*.model"];

fn keys(context: &KeyContext) -> Vec<Vec<Key>> {
    let timeout = TIMEOUT_SECONDS * 1000;
    let mut options = json!({"baseURL": context.target.openai_url(), "headerTimeout": timeout, "chunkTimeout": timeout});
    if let Some(key) = &context.target.api_key {
        options["apiKey"] = json!(key);
    }
    let describe = |model: &ServedModel| {
        let limits = json!({"limit": {"context": model.window, "output": model.output_limit()}});
        let modalities = json!({"input": ["text", "image"], "output": ["text"]});
        model.with_images(
            model.with_images(limits, "attachment", true.into()),
            "modalities",
            modalities,
        )
    };
    let entry = json!({
        "npm": "@ai-sdk/openai-compatible",
        "name": "hone",
        "options": options,
        "models": context.models_by_id(describe),
    });
    let keys = vec![
        context.model_key(&["model"], "hone/"),
        // A project's files name models too, and outrank these.
        Key::new(&["enabled_providers"], vec!["hone"]).with_ownership(Ownership::Whole),
        Key::provider(&["provider"], entry),
    ];
    let redirect = |file, keys, places: &[&str]| {
        context.with_edits(keys, file, |settings| context.redirect(settings, places, "hone/"))
    };
    let sub_agents = (1..context.existing.len()).map(|file| redirect(file, Vec::new(), &["model"]));
    [redirect(0, keys, &SIDE_MODELS)].into_iter().chain(sub_agents).collect()
}

fn overrides(environment: &Environment, _: &Path, mut layers: Vec<Overlay>) -> LaunchOverrides {
    let Overlay { own, keys: mut settings, .. } = layers.remove(0);
    // Each layer is checked by itself, and a command is not valid without its template.
    if let Some(Value::Object(commands)) = settings.get_mut("command") {
        for (name, command) in commands {
            command["template"] = own["command"][name]["template"].clone();
        }
    }
    for Overlay { path, keys, .. } in layers.iter().filter(|it| it.keys["model"].is_string()) {
        if let Some(name) = agent_name(path) {
            settings["agent"][name]["model"] = keys["model"].clone();
        }
    }
    let in_shell =
        environment.get(CONTENT_VARIABLE).and_then(|it| format::json::parse(it.to_str()?).ok());
    let settings = provider_entry::merge(&in_shell.unwrap_or_default(), &Value::Null, &settings);
    LaunchOverrides {
        arguments: Vec::new(),
        variables: vec![(CONTENT_VARIABLE, settings.to_string().into())],
    }
}

/// `None` for a command's file.
fn agent_name(path: &Path) -> Option<String> {
    let is_root = |it: &&Path| {
        DEFINITION_FOLDERS[..4].iter().any(|name| it.ends_with(Path::new("opencode").join(name)))
    };
    let name = path.strip_prefix(path.ancestors().find(is_root)?).ok()?.with_extension("");
    Some(name.to_str()?.replace('\\', "/"))
}
