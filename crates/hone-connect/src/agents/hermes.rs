//! Hermes. Its picker asks the server for the other models.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::agent::{Agent, LaunchMode, TIMEOUT_SECONDS};
use crate::key_inputs::edit_at;
use crate::{Key, KeyContext};

pub const AGENT: Agent = Agent {
    name: "hermes",
    title: "Hermes",
    program: "hermes",
    min_window: 64_000,
    notes: |_| Vec::new(),
    files: |environment| {
        let local = environment.path("LOCALAPPDATA").filter(|_| cfg!(windows));
        let usual = local.map_or(environment.home.join(".hermes"), |it| it.join("hermes"));
        let folder = environment.path("HERMES_HOME").unwrap_or(usual);
        vec![folder.join("config.yaml"), folder.join(".env")]
    },
    keys: |context| vec![settings(context), variables(context)],
    launch: LaunchMode::Folder("HERMES_HOME", &[]),
};

/// Left to itself, each goes on to any provider with a key once the local model is slow or away.
const SIDE_TASKS: [&str; 14] = [
    "approval",
    "compression",
    "goal_judge",
    "kanban_decomposer",
    "mcp",
    "memory_query_rewrite",
    "monitor",
    "profile_describer",
    "skills_hub",
    "title_generation",
    "triage_specifier",
    "tts_audio_tags",
    "vision",
    "web_extract",
];
/// Together, these say where a task goes.
const ROUTE: [&str; 7] =
    ["provider", "model", "base_url", "api_key", "key_env", "api_key_env", "api_mode"];
/// Each outranks `config.yaml` in some mode, and `.env` outranks the shell.
const VARIABLES: [&str; 9] = [
    "HERMES_MODEL",
    "HERMES_INFERENCE_MODEL",
    "HERMES_INFERENCE_PROVIDER",
    "HERMES_TUI_PROVIDER",
    "CUSTOM_BASE_URL",
    "AUXILIARY_VISION_MODEL",
    "AUXILIARY_VIDEO_MODEL",
    "AUXILIARY_WEB_EXTRACT_MODEL",
    "AUXILIARY_APPROVAL_MODEL",
];
/// Those that are built in.
const OTHER_PROVIDERS: &str = "\
    alibaba alibaba-coding-plan anthropic arcee azure-foundry bedrock cohere copilot copilot-acp \
    deepinfra deepseek fireworks gemini github-copilot gmi google groq huggingface kilo kilocode \
    kimi kimi-coding kimi-coding-cn kimi-for-coding minimax minimax-cn minimax-oauth mistral \
    moonshot nous novita nvidia ollama-cloud openai openai-api openai-codex opencode opencode-go \
    opencode-zen openrouter perplexity qwen-oauth stepfun tencent-tokenhub togetherai upstage \
    vertex xai xai-oauth xiaomi zai";

fn settings(context: &KeyContext) -> Vec<Key> {
    let target = context.target;
    let entry = json!({
        "base_url": target.openai_url(),
        "api_key": target.key_or_dummy(),
        "api_mode": "chat_completions",
    });
    let mut keys = vec![
        // A provider with a name, since a variable can move the nameless one.
        Key::new(&["model", "provider"], "custom:hone"),
        context.model_key(&["model", "default"], ""),
        Key::new(&["model", "base_url"], target.openai_url()),
        // Also in place of a key that the user has for another endpoint.
        Key::new(&["model", "api_key"], target.key_or_dummy()),
        Key::new(&["model", "context_length"], target.model.window),
        Key::new(&["model", "max_tokens"], target.model.output_limit()),
        Key::new(&["agent", "local_stream_stale_timeout"], TIMEOUT_SECONDS),
        Key::provider(&["providers"], entry),
        excluded_providers(context),
    ];
    keys.extend(target.model.sees_images.then(|| Key::new(&["model", "supports_vision"], true)));
    let on_main_model = |task| Key::new(&["auxiliary", task, "provider"], "main").keeping_local();
    keys.extend(SIDE_TASKS.map(on_main_model));
    context.with_edits(keys, 0, |settings| {
        let mut set =
            |place: &str, value: Value| edit_at(settings, place, &|it| *it = value.clone());
        for name in ROUTE {
            set(&format!("delegation.{name}"), "".into());
            set(
                &format!("auxiliary.*.{name}"),
                if name == "provider" { "main" } else { "" }.into(),
            );
            set(&format!("curator.auxiliary.{name}"), "".into());
            set(&format!("compression.summary_{name}"), "".into());
        }
        for place in ["fallback_providers", "fallback_model", "auxiliary.*.fallback_chain"] {
            set(place, json!([]));
        }
        set("model.api_mode", "chat_completions".into());
        let stop_listing = |entry: &mut Value| {
            if entry.is_object() {
                entry["discover_models"] = false.into();
            }
        };
        edit_at(settings, "custom_providers.*", &stop_listing);
        let named = settings.get_mut("providers").and_then(Value::as_object_mut);
        let others = named.into_iter().flatten().filter(|(name, _)| *name != "hone");
        others.for_each(|(_, entry)| stop_listing(entry));
    })
}

/// At each start, the picker asks every other provider that has a key for its models.
fn excluded_providers(KeyContext { existing, .. }: &KeyContext) -> Key {
    let listed = existing[0]["model_catalog"]["excluded_providers"].as_array();
    let listed = listed.into_iter().flatten().filter_map(Value::as_str);
    let names: BTreeSet<&str> = OTHER_PROVIDERS.split(' ').chain(listed).collect();
    Key::new(&["model_catalog", "excluded_providers"], Value::from_iter(names))
}

/// Only those that are set, since `.env` would also undo `hermes --tui --model`.
fn variables(context: &KeyContext) -> Vec<Key> {
    let is_set = |name: &&str| {
        let is_in_file = context.existing[1][name].as_str().is_some_and(|it| !it.is_empty());
        is_in_file || context.environment.get(name).is_some() || context.has_overridden(name)
    };
    let blank = |name| Key::new(&[name], "").keeping_local();
    VARIABLES.into_iter().filter(is_set).map(blank).collect()
}
