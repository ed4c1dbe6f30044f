//! `hone app`, and the server behind `hone-desktop`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use clap::{Args, Parser};
use hone_client::LocalServer;
use hone_connect::Environment;
use hone_messages::{Error, Result, note};

use super::serve;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A server that has gone gets this long to come back, as the service does after 5 s.
const RESTART_TIME: Duration = Duration::from_secs(8);

#[derive(Args)]
pub struct Arguments {
    /// Use the browser, even where hone-desktop is installed
    #[arg(long)]
    browser: bool,
    /// The port of the server to use or to start [default: a running server's, or 10100]
    #[arg(long, env = "HONE_PORT")]
    port: Option<u16>,
}

pub fn run(Arguments { browser, port }: Arguments) -> Result<()> {
    if let Some(program) = desktop().filter(|_| !browser) {
        let mut command = Command::new(&program);
        command.envs(port.map(|port| ("HONE_PORT", port.to_string())));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // It outlives the terminal.
        hone_process::detach(&mut command);
        command.spawn().map_err(|error| Error::at(&program, error).hint("use --browser"))?;
        return Ok(());
    }
    if let Some(server) = running(port) {
        open_in_browser(&server);
        return Ok(());
    }
    note!("No server is running, so this command is one until Ctrl-C.");
    serve::start(
        server_arguments(port),
        Some(|server| _ = thread::spawn(move || open_in_browser(&server))),
    )
}

/// Prints the app's address whenever that is new, and ends when its input closes. A server that is
/// already there is used for as long as it runs.
pub fn serve_for_desktop(Arguments { port, .. }: Arguments) -> Result<()> {
    serve::exit_on_stdin_close();
    let link = || running(port).as_ref().map(LocalServer::app_link);
    while let Some(url) = link() {
        print(&url);
        while link().as_ref() == Some(&url) {
            thread::sleep(WATCH_INTERVAL);
        }
        thread::sleep(RESTART_TIME);
    }
    serve::start(server_arguments(port), Some(|server| print(&server.app_link())))
}

/// `hone-desktop`, if there is a screen for it.
fn desktop() -> Option<PathBuf> {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| env::var_os(it).is_some());
    if cfg!(target_os = "linux") && !has_screen {
        return None;
    }
    let name = format!("hone-desktop{}", env::consts::EXE_SUFFIX);
    let beside = env::current_exe().ok().map(|own| own.with_file_name(name));
    beside
        .filter(|it| it.is_file())
        .or_else(|| Environment::of_process().find_program("hone-desktop"))
}

fn running(port: Option<u16>) -> Option<LocalServer> {
    LocalServer::find(port.filter(|&port| port != 0)).into_iter().find(|it| it.has_app)
}

fn server_arguments(port: Option<u16>) -> serve::Arguments {
    let port = port.map(|port| format!("--port={port}"));
    serve::Arguments::parse_from(["hone".into()].into_iter().chain(port))
}

fn print(url: &str) {
    let _ = writeln!(io::stdout(), "{url}");
}

fn open_in_browser(server: &LocalServer) {
    print(&server.app_link());
    if !server.one_time_link().is_ok_and(|url| open::that_detached(url).is_ok()) {
        note!("warning: no browser could be started, so open that address yourself");
    }
}
