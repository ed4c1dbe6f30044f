//! Claude Code. Its requests pass through hone's gateway, so cloud models keep working.

use std::path::PathBuf;

use serde_json::Value;

use crate::agent::{Agent, LaunchMode, LaunchOverrides, TIMEOUT_SECONDS};
use crate::key_inputs::edit_at;
use crate::{Document, Key, KeyContext, Target};

pub const AGENT: Agent = Agent {
    name: "claude-code",
    title: "Claude Code",
    program: "claude",
    min_window: 64_000,
    notes,
    files: |environment| {
        vec![environment.path_or("CLAUDE_CONFIG_DIR", ".claude").join("settings.json")]
    },
    keys,
    launch: LaunchMode::Overlay(|_, path, _| LaunchOverrides {
        arguments: vec!["--settings".into(), path.into()],
        variables: Vec::new(),
    }),
};

const PREFIX: &str = "anthropic-local/";
const API_KEY: &str = "ANTHROPIC_API_KEY";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
/// The models that Claude Code turns to by itself, or behind a word such as `haiku`.
const SIDE_MODELS: [&str; 9] = [
    "ANTHROPIC_DEFAULT_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "CLAUDE_CODE_AUTO_MODE_MODEL",
    "CLAUDE_CODE_BG_CLASSIFIER_MODEL",
];
/// These outrank the `model` setting or the base URL. They are emptied whether or not they are set
/// now, since any shell may have them.
const OVERRIDES: [&str; 12] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_WEB_SEARCH_MODEL",
    "CLAUDE_CODE_WORKFLOW_SUBAGENT_MODEL",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_GATEWAY_AUTH",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
];

/// Also stands in the settings themselves, which are all that is left once hone has been removed.
const UNDO_BY_HAND: &str = "Claude Code needs hone running, also for cloud models. If hone is \
    removed before `hone disconnect --all`, edit Claude Code's settings.json: delete `model`, any \
    `fallbackModel`, and the keys under `env` that begin with ANTHROPIC_ or CLAUDE_.";

/// A key for hone takes the place of the user's login, and must not be relayed.
fn is_local_only(target: &Target) -> bool {
    target.local_only || target.api_key.is_some()
}

fn keys(context: &KeyContext) -> Vec<Vec<Key>> {
    let (target, model) = (context.target, &context.target.model);
    let variable = |name: &str, value: &dyn ToString| Key::new(&["env", name], value.to_string());
    let route = if is_local_only(target) { "" } else { "/proxies/claude-code" };
    let mut keys = vec![
        context.model_key(&["model"], PREFIX),
        variable("HONE_NOTE", &UNDO_BY_HAND),
        variable("ANTHROPIC_BASE_URL", &format!("{}/inference/anthropic{route}", target.url)),
        context.model_key(&["env", "ANTHROPIC_CUSTOM_MODEL_OPTION"], PREFIX),
        variable("CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY", &1),
        variable("CLAUDE_CODE_MAX_CONTEXT_TOKENS", &model.window),
        // That header differs in every conversation, and opens the prompt.
        variable("CLAUDE_CODE_ATTRIBUTION_HEADER", &0),
        variable("CLAUDE_STREAM_IDLE_TIMEOUT_MS", &(TIMEOUT_SECONDS * 1000)),
    ];
    keys.extend(SIDE_MODELS.map(|name| context.side_model(&["env", name], PREFIX)));
    // Else a sub-agent's own file, or the model that starts it, could name a cloud model.
    keys.push(variable("CLAUDE_CODE_SUBAGENT_MODEL_FORCE", &1).keeping_local());
    keys.extend(OVERRIDES.map(|name| variable(name, &"").keeping_local()));

    // The token would hide a login, and the limit would cap cloud models too.
    if is_local_only(target) || !has_login(context) {
        keys.push(variable("ANTHROPIC_AUTH_TOKEN", &target.key_or_dummy()));
        keys.push(variable("CLAUDE_CODE_MAX_OUTPUT_TOKENS", &model.output_limit()));
    } else if !holds_anthropic_key(context, "ANTHROPIC_AUTH_TOKEN") {
        keys.push(variable("ANTHROPIC_AUTH_TOKEN", &""));
    }
    let is_set = |name: &str| user_variable(context, name).is_some();
    if !holds_anthropic_key(context, API_KEY)
        && (is_set(API_KEY) || context.has_overridden(API_KEY))
    {
        keys.push(variable(API_KEY, &""));
    }
    if is_set(HEADERS) && names_another_provider(context) || context.has_overridden(HEADERS) {
        keys.push(variable(HEADERS, &"").keeping_local());
    }
    vec![context.with_edits(keys, 0, |settings| keep_local(context, settings))]
}

fn keep_local(context: &KeyContext, settings: &mut Value) {
    let local = Value::from(format!("{PREFIX}{}", context.target.model.id));
    edit_at(settings, "fallbackModel", &|it| {
        *it = if it.is_array() { vec![local.clone()].into() } else { local.clone() };
    });
    edit_at(settings, "advisorModel", &|it| *it = "".into());
    if let Some(Value::Object(overrides)) = settings.get_mut("modelOverrides") {
        overrides.iter_mut().for_each(|(name, it)| *it = name.as_str().into());
    }
    // A model that is not on this list gives way to one that is.
    if let Some(Value::Array(allowed)) = settings.get_mut("availableModels") {
        let ours = context.target.models().map(|it| Value::from(format!("{PREFIX}{}", it.id)));
        allowed.splice(..0, Vec::from_iter(ours.filter(|it| !allowed.contains(it))));
    }
}

/// The settings outrank the shell.
fn user_variable<'a>(context: &'a KeyContext, name: &str) -> Option<&'a str> {
    let in_shell = context.environment.get(name).and_then(|it| it.to_str());
    context.existing[0]["env"][name].as_str().or(in_shell).filter(|it| !it.is_empty())
}

/// As the gateway judges it.
fn holds_anthropic_key(context: &KeyContext, name: &str) -> bool {
    let prefix = context.environment.get("HONE_ANTHROPIC_KEY_PREFIX").and_then(|it| it.to_str());
    user_variable(context, name).is_some_and(|it| it.starts_with(prefix.unwrap_or("sk-ant-")))
}

fn names_another_provider(context: &KeyContext) -> bool {
    let upstream = context.environment.get("HONE_ANTHROPIC_UPSTREAM").and_then(|it| it.to_str());
    let known = [upstream.unwrap_or("https://api.anthropic.com"), &context.target.url];
    user_variable(context, "ANTHROPIC_BASE_URL")
        .is_some_and(|url| !known.iter().any(|it| url.starts_with(it.trim_end_matches('/'))))
}

fn has_login(context @ KeyContext { environment, existing, .. }: &KeyContext) -> bool {
    let has_any = |path: PathBuf, keys: &[&str]| {
        Document::read(&path).is_ok_and(|it| keys.iter().any(|key| !it.value()[key].is_null()))
    };
    let logins = environment.path_or("CLAUDE_CONFIG_DIR", ".claude").join(".credentials.json");
    // On macOS the login is in the keychain, and only this file shows that there is one.
    let state = environment.path_or("CLAUDE_CONFIG_DIR", "").join(".claude.json");
    let variables = [API_KEY, "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];
    variables.into_iter().any(|name| holds_anthropic_key(context, name))
        || existing[0]["apiKeyHelper"].is_string() && !names_another_provider(context)
        || has_any(logins, &["claudeAiOauth"])
        || has_any(state, &["oauthAccount", "primaryApiKey"])
}

fn notes(target: &Target) -> Vec<&'static str> {
    let cloud = if is_local_only(target) {
        "Every tier is the local model, and hone relays nothing. Claude Code's own telemetry, \
         updates and web fetches still use the network."
    } else {
        "Only a model that you pick by its full name, such as `/model claude-opus-5`, is relayed \
         to Anthropic, with your login. Every tier and sub-agent is local."
    };
    vec![
        cloud,
        "Auto permission mode does not work with a local model: choose another with Shift+Tab.",
        UNDO_BY_HAND,
    ]
}
