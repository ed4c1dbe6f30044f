//! `hone launch`

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{self, Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::Args;
use hone_client::{ApiServer, ServerState};
use hone_connect::{Agent, LaunchOverrides, Target};
use hone_messages::log::Log;
use hone_messages::{Error, Result, note};
use hone_settings::{LoadSettings, connections, flags_set, store};
use hone_store::Model;
use serde_json::Value;

use super::serve;
use crate::agent_flags::{TargetFlags, by_name, warn_of_small_window};
use crate::pickers;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_parser = by_name(), ignore_case = true)]
    agent: &'static Agent,
    #[command(flatten)]
    target: TargetFlags,
    /// For the agent
    #[arg(last = true, value_name = "ARGUMENTS")]
    rest: Vec<OsString>,
}

/// Ends the process as the agent ends.
pub fn run(Arguments { agent, target: flags, rest }: Arguments) -> Result<()> {
    let connections = connections();
    let program = connections.environment.find_program(agent.program).ok_or_else(|| {
        let hint = format!("install {}, so that `{}` is on the PATH", agent.title, agent.program);
        Error::new(format!("{} is not installed", agent.title)).hint(hint)
    })?;
    let flags = flags.or_as_connected(agent)?;
    let (mut target, file) = flags.resolve(true)?;
    pickers::add_new_models();
    warn_of_small_window(agent, &target.model);
    let server = ApiServer::of(&target);
    let is_usual = flags.url.is_some() || flags_set(&flags.load).is_empty();
    let own_server = match (server.state(), file.filter(|_| flags.url.is_none())) {
        (ServerState::Serving(models), _) if is_usual && models.contains(&target.model) => None,
        (_, Some(file)) => Some(start_server(&mut target, &file, &flags.load)?),
        (state, None) => return Err(state.problem(&server)),
    };

    let launched = connections.prepare_launch(agent, &target)?;
    let LaunchOverrides { arguments, variables } = &launched.overrides;
    warn(&launched.warnings);
    let mut command = Command::new(&program);
    command.args(arguments).args(rest).envs(variables.clone());
    let status = hone_process::run_in_foreground(&mut command);
    let status = status.map_err(|error| Error::at(&program, error))?;
    warn(&connections.finish_launch(agent, launched).unwrap_or_else(|error| {
        vec![format!("what was changed in {}'s settings is not saved yet: {error}", agent.title)]
    }));
    if let Some(mut server) = own_server {
        // Waiting closes its input first.
        server.wait()?;
    }
    process::exit(status.code().unwrap_or(1))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note!("warning: {warning}"));
}

/// On a port of its own, so that no other agent comes to rely on it.
fn start_server(target: &mut Target, model: &Model, flags: &LoadSettings) -> Result<Child> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    target.url = format!("http://127.0.0.1:{port}");
    let mut log = Log::of_home().follow();

    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve-for-launch", "--host=127.0.0.1", &format!("--port={port}"), "--model"]);
    // Ollama's weights are named by their hash, so only the id leads back to such a model.
    let is_found_by_id = store().find(&model.id)?.as_ref() == Some(model);
    command
        .arg(if is_found_by_id { model.id.as_ref() } else { model.path.as_os_str() })
        .args(flags_set(flags).iter().map(|(name, value)| as_flag(name, value)));
    command.envs(target.api_key.as_ref().map(|key| ("HONE_API_KEY", key)));
    // Ctrl-C is meant for the agent. Nor is it bound to this process: it saves after that has gone.
    hone_process::detach(&mut command);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;

    let server = ApiServer::of(target);
    while !matches!(server.state(), ServerState::Serving(_)) {
        if let Some(status) = child.try_wait()? {
            let said = log.last_error().unwrap_or(status.to_string());
            let cause = said.trim_start_matches("error: ");
            return Err(Error::new(format!("the server did not start: {cause}")));
        }
        thread::sleep(Duration::from_millis(50));
    }
    note!("Started a server for {} at {}; `hone logs` shows its log", model.id, target.url);
    Ok(child)
}

fn as_flag(name: &str, value: &Value) -> String {
    let name = name.replace('_', "-");
    match value {
        Value::Bool(_) => format!("--no-{name}"),
        Value::String(text) => format!("--{name}={text}"),
        number => format!("--{name}={number}"),
    }
}

/// Serves until its input closes, which happens however `hone launch` ends.
pub fn serve(arguments: serve::Arguments) -> Result<()> {
    serve::exit_on_stdin_close();
    serve::start(arguments, None)
}
