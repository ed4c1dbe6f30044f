//! `hone ps` and `hone stop`

use clap::Args;
use hone_client::LocalServer;
use hone_messages::{Error, Result, Size, Slowdown, note, printer};
use hone_settings::store;
use serde_json::Value;

#[derive(Args)]
pub struct Ps {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
    /// Ask only the server on this port
    #[arg(long, env = "HONE_PORT")]
    port: Option<u16>,
}

#[derive(Args)]
pub struct Stop {
    /// The model to unload [default: all]
    model: Option<String>,
    /// Tell only the server on this port
    #[arg(long, env = "HONE_PORT")]
    port: Option<u16>,
}

pub fn ps(arguments: &Ps) -> Result<()> {
    let servers = LocalServer::find(arguments.port);
    let models =
        servers.iter().map(LocalServer::loaded_models).collect::<Result<Vec<_>>>()?.concat();
    if arguments.json {
        return Ok(printer::json(&models.into())?);
    }
    if servers.is_empty() {
        note!("No server is running.");
        return Ok(());
    }
    let row = |model: &Value| {
        let text = |key: &str| model[key].as_str().unwrap_or("-").to_owned();
        let size = |key: &str| Size(model[key].as_u64().unwrap_or(0) as usize).to_string();
        let unloads =
            model["unloads_in_seconds"].as_u64().map_or("-".into(), |it| format!("in {it} s"));
        let [window, requests] = ["context_length", "requests"].map(|key| model[key].to_string());
        [
            text("id"),
            text("state"),
            text("device"),
            window,
            requests,
            size("memory_bytes"),
            size("context_bytes"),
            unloads,
        ]
    };
    let header =
        ["MODEL", "STATE", "DEVICE", ">WINDOW", ">REQUESTS", ">MEMORY", ">CONTEXT", "UNLOADS"];
    printer::table(header, models.iter().map(row).collect())?;
    for model in &models {
        let id = model["id"].as_str().unwrap_or_default();
        for Slowdown { message, hint } in LocalServer::slowdowns_of(model) {
            Slowdown { message: format!("{id}: {message}"), hint }.print();
        }
    }
    Ok(())
}

pub fn stop(arguments: &Stop) -> Result<()> {
    let servers = LocalServer::find(arguments.port);
    if servers.is_empty() {
        return Err(Error::new("no server is running, so no model is loaded"));
    }
    for server in servers {
        let names: Vec<String> = match &arguments.model {
            Some(name) => vec![store().find(name)?.map_or(name.clone(), |model| model.id)],
            None => server
                .loaded_models()?
                .iter()
                .filter_map(|it| Some(it["id"].as_str()?.into()))
                .collect(),
        };
        for name in names {
            server.unload(&name)?;
            note!("Unloaded {name}");
        }
    }
    Ok(())
}
