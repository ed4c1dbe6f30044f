//! Oh My Pi.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::pi::{FOLDER_VARIABLE, enable_models, provider_entry};
use crate::agent::{Agent, LaunchMode};
use crate::key_inputs::edit_at;
use crate::settings_file::first_existing;
use crate::{Key, KeyContext, Ownership};

pub const AGENT: Agent = Agent {
    name: "oh-my-pi",
    title: "Oh My Pi",
    program: "omp",
    min_window: 64_000,
    notes: |_| {
        vec!["Oh My Pi uses only local models, unless you take a provider off `disabledProviders`."]
    },
    files: |environment| {
        let root =
            environment.home.join(environment.get("PI_CONFIG_DIR").unwrap_or(".omp".as_ref()));
        let folder = environment.path(FOLDER_VARIABLE).unwrap_or(root.join("agent"));
        let file = |stem| {
            first_existing(["yml", "yaml", "yml"].map(|it| folder.join(stem).with_extension(it)))
        };
        vec![file("models"), file("config")]
    },
    keys: |context| {
        vec![vec![Key::provider(&["providers"], provider_entry(context.target))], settings(context)]
    },
    launch: LaunchMode::Folder(FOLDER_VARIABLE, &[]),
};

/// One that is not set goes to the best cloud model that has a key.
const ROLES: [&str; 8] = ["smol", "slow", "vision", "plan", "commit", "tiny", "task", "advisor"];
const SIDE_MODELS: [&str; 3] = ["modelRoles.*", "task.agentModelOverrides.*", "sharpshooter.model"];
/// Those that are built in and run on other machines.
const CLOUD_PROVIDERS: &str = "\
    abliteration aiand aimlapi alibaba-coding-plan alibaba-token-plan amazon-bedrock anthropic \
    azure baseten bedrock-mantle cerebras charm-hyper cline-pass cloudflare-ai-gateway \
    commandcode coreweave cursor deepinfra deepseek devin firepass fireworks github-copilot \
    gitlab-duo gitlab-duo-agent gmi-cloud google google-antigravity google-gemini-cli \
    google-vertex groq huggingface kilo kimi-code litellm meta minimax minimax-code \
    minimax-code-cn mistral moonshot muse-code nanogpt novita nvidia ollama-cloud openai \
    openai-codex opencode-go opencode-zen openrouter qianfan qwen-portal sakana siliconflow \
    siliconflow-cn synthetic together umans venice vercel-ai-gateway wafer-serverless xai \
    xai-oauth xiaomi xiaomi-token-plan-ams xiaomi-token-plan-cn xiaomi-token-plan-sgp yolo-auto \
    zai zenmux zhipu-coding-plan";

fn settings(context: &KeyContext) -> Vec<Key> {
    let mut keys =
        vec![context.model_key(&["modelRoles", "default"], "hone/"), disabled_providers(context)];
    keys.extend(ROLES.map(|role| context.side_model(&["modelRoles", role], "hone/")));
    context.with_edits(keys, 1, |settings| {
        context.redirect(settings, &SIDE_MODELS, "hone/");
        enable_models(settings);
        edit_at(settings, "retry.fallbackChains.*", &|chain| *chain = json!([]));
        edit_at(settings, "compaction.remoteEndpoint", &|url| *url = "".into());
        edit_at(settings, "mnemopi.llmMode", &|mode| {
            if mode == "remote" {
                *mode = "smol".into();
            }
        });
    })
}

/// An image, or a compaction that fails here, goes to any provider with a key that is not listed.
fn disabled_providers(KeyContext { existing, .. }: &KeyContext) -> Key {
    let own = existing[0]["providers"].as_object().into_iter().flat_map(|it| it.keys());
    let listed = || existing[1]["disabledProviders"].as_array().into_iter().flatten();
    let names = CLOUD_PROVIDERS.split(' ').chain(own.map(String::as_str));
    let mut names: BTreeSet<&str> = names.chain(listed().filter_map(Value::as_str)).collect();
    names.remove("hone");
    // The other items hold for single folders.
    let items =
        names.into_iter().map(Value::from).chain(listed().filter(|it| !it.is_string()).cloned());
    Key::new(&["disabledProviders"], Value::from_iter(items)).with_ownership(Ownership::Whole)
}
