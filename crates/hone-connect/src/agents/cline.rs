//! Cline's command line. hone is a provider of its own, so the user's entries stay.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::sub_agent_files::sub_agent_files;
use crate::agent::{Agent, EnvVariables, LaunchFolder, LaunchMode};
use crate::key_inputs::edit_at;
use crate::symlinks::{entries, link, needs_copy, remove_links};
use crate::{ConnectError, Environment, Key, KeyContext, Ownership, ServedModel, SettingsFile};

const FILE_VARIABLE: &str = "CLINE_PROVIDER_SETTINGS_PATH";

pub const AGENT: Agent = Agent {
    name: "cline",
    title: "Cline",
    program: "cline",
    min_window: 32_000,
    notes: |_| Vec::new(),
    files: |environment| {
        let usual = data_folder(environment).join("settings/providers.json");
        let providers = environment.path(FILE_VARIABLE).unwrap_or(usual);
        let keys = ["providerId", "modelId"];
        let sub_agents =
            sub_agent_files(&root(environment).join("agents"), 0, &["yml", "yaml"], &keys);
        [vec![providers.clone(), providers.with_file_name("models.json")], sub_agents].concat()
    },
    keys,
    launch: LaunchMode::File(FILE_VARIABLE, with_sub_agents),
};

fn root(environment: &Environment) -> PathBuf {
    environment.path_or("CLINE_DIR", ".cline")
}

fn data_folder(environment: &Environment) -> PathBuf {
    environment.path("CLINE_DATA_DIR").unwrap_or(root(environment).join("data"))
}

fn keys(context: &KeyContext) -> Vec<Vec<Key>> {
    let (target, model) = (context.target, &context.target.model);
    let login = json!({
        // Required, and fixed so that connecting again changes nothing.
        "updatedAt": "1970-01-01T00:00:00.000Z",
        "tokenSource": "manual",
        "settings": {
            "provider": "hone",
            "model": model.id,
            "baseUrl": target.openai_url(),
            "apiKey": target.key_or_dummy(),
            "contextWindow": model.window,
            "maxTokens": model.output_limit(),
        },
    });
    let describe = |model: &ServedModel| {
        let limits = json!({"contextWindow": model.window, "maxTokens": model.output_limit()});
        model.with_images(limits, "capabilities", json!(["streaming", "tools", "images"]))
    };
    let models = json!({
        "provider": {"name": "hone", "baseUrl": target.openai_url(), "defaultModelId": model.id},
        "models": context.models_by_id(describe),
    });
    let version = Key::new(&["version"], 1).with_ownership(Ownership::Required);
    let sub_agents = (2..context.existing.len()).map(|file| {
        context.with_edits(Vec::new(), file, |settings| {
            edit_at(settings, "providerId", &|it| *it = "hone".into());
            context.redirect(settings, &["modelId"], "");
        })
    });
    let settings = [
        vec![
            version.clone(),
            Key::new(&["lastUsedProvider"], "hone"),
            Key::provider(&["providers"], login),
        ],
        vec![version, Key::provider(&["providers"], models)],
    ];
    settings.into_iter().chain(sub_agents).collect()
}

/// Cline finds its sub-agents only in its own folder, so it gets one with edited copies of them.
fn with_sub_agents(
    LaunchFolder { environment, folder, others, .. }: &LaunchFolder,
) -> Result<EnvVariables, ConnectError> {
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let (own, substitute) = (root(environment), folder.with_extension("home"));
    let agents = substitute.join("agents");
    remove_links(&substitute, &own, std::slice::from_ref(&agents))?;
    entries(&agents).try_for_each(|it| fs::remove_file(&it).map_err(ConnectError::io(&it)))?;
    // It follows no link there.
    for path in entries(&own.join("agents")) {
        let edited = others.iter().find(|it| it.0 == path).map(|it| it.1.text().to_owned());
        let text = edited.or_else(|| SettingsFile(&path).read().ok().flatten());
        SettingsFile(&agents.join(path.file_name().unwrap_or_default())).write(text.as_deref())?;
    }
    for original in entries(&own) {
        let place = substitute.join(original.file_name().unwrap_or_default());
        match needs_copy(&original) {
            true => _ = fs::copy(&original, &place).map_err(ConnectError::io(&place))?,
            false => _ = link(&original, place),
        }
    }
    Ok(vec![("CLINE_DIR", substitute.into()), ("CLINE_DATA_DIR", data_folder(environment).into())])
}
