//! `hone service`: has the user's own service manager run `hone serve` from log-in on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Args, ValueEnum};
use hone_connect::Environment;
use hone_files::{Durability, replace, text};
use serde_json::json;

use crate::agents::server::{Server, State};
use crate::error::{Error, Result};
use crate::printer::{self, note};
use crate::settings::Config;

/// What is kept for the service, which starts without the shell's environment. A name that ends in
/// `_` stands for all that begin so.
const KEPT_VARIABLES: [&str; 5] = [
    "HONE_",
    // The network
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_",
    // Devices and their libraries
    "CUDA_ __NV_ VK_ MESA_VK_ DRI_PRIME LD_LIBRARY_PATH DYLD_LIBRARY_PATH",
    // Where models come from
    "HF_ HUGGING_FACE_HUB_TOKEN LLAMA_CACHE OLLAMA_MODELS XDG_CACHE_HOME",
    // Where the app finds agents and their settings
    "PATH XDG_CONFIG_HOME XDG_DATA_HOME CLAUDE_CONFIG_DIR CODEX_HOME HERMES_HOME CLINE_DIR \
     CLINE_DATA_DIR CLINE_PROVIDER_SETTINGS_PATH OPENCLAW_HOME OPENCLAW_STATE_DIR \
     OPENCLAW_CONFIG_PATH OPENCODE_CONFIG PI_CODING_AGENT_DIR PI_CONFIG_DIR",
];

#[derive(Args)]
pub struct Arguments {
    #[arg(default_value = "status")]
    action: Action,
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    Install,
    Uninstall,
    Status,
}

/// A service as one system defines it.
struct Definition {
    path: PathBuf,
    text: String,
    start: Vec<Vec<String>>,
    stop: Vec<Vec<String>>,
}

/// What the service runs.
struct Launch {
    program: String,
    home: String,
    variables: Vec<(String, String)>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let home = std::path::absolute(hone_catalog::home())?.display().to_string();
    let mut variables = kept_variables();
    variables.insert("HONE_HOME".into(), home.clone());
    let variables = variables.into_iter().collect();
    let launch =
        Launch { program: std::env::current_exe()?.display().to_string(), home, variables };
    let define = match std::env::consts::OS {
        "macos" => launchd,
        "windows" => log_on_script,
        _ => systemd,
    };
    let service = define(&launch, &Environment::of_process());
    let path = service.path.display();
    let unusable = |error: &dyn std::fmt::Display| Error::new(format!("{path}: {error}"));
    let write = |text: Option<&str>| write(&service.path, text).map_err(|it| unusable(&it));
    let earlier = match File::open(&service.path).map_err(Into::into).and_then(text::read_exactly) {
        Err(error) if error.is_not_found() => None,
        read => Some(read.map_err(|it| unusable(&it))?),
    };
    match arguments.action {
        Action::Install => {
            fs::create_dir_all(&launch.home)?;
            if earlier.is_some() {
                // It may not be running.
                let _ = manage(&service.stop);
            }
            write(Some(&service.text))?;
            if let Err(error) = manage(&service.start) {
                write(earlier.as_deref())?;
                return Err(error.hint(
                    "without a service manager, keep `hone serve` running, or use `hone launch`",
                ));
            }
            note!("Installed {path}: hone now starts when you log in");
        }
        Action::Uninstall if earlier.is_none() => note!("The service is not installed"),
        Action::Uninstall => {
            if let Err(error) = manage(&service.stop) {
                note!("warning: {}", error.message);
            }
            write(None)?;
            note!("Removed {path}");
        }
        Action::Status => {
            let server = Server::local(&Config::read()?)?;
            let (installed, running) =
                (earlier.is_some(), matches!(server.state(), State::Serving(_)));
            if arguments.json {
                let status = json!({"installed": installed, "running": running, "path": path.to_string(), "url": server.url});
                return Ok(printer::json(&status)?);
            }
            let not = |holds: bool| if holds { "" } else { "not " };
            writeln!(io::stdout(), "The service is {}installed at {path}", not(installed))?;
            writeln!(io::stdout(), "hone is {}running at {}", not(running), server.url)?;
        }
    }
    Ok(())
}

fn kept_variables() -> BTreeMap<String, String> {
    let is_kept = |name: &str| {
        let mut kept = KEPT_VARIABLES.iter().flat_map(|group| group.split(' '));
        let name = name.to_uppercase();
        kept.any(|it| name == it || it.ends_with('_') && name.starts_with(it))
    };
    let texts = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    texts.filter(|(name, _)| is_kept(name)).collect()
}

/// The definition may hold keys and a proxy's password, so it is always a new file: those are private.
fn write(path: &Path, text: Option<&str>) -> io::Result<()> {
    let Some(text) = text else { return fs::remove_file(path) };
    let _ = fs::remove_file(hone_files::link_target(path));
    replace(path, &[text.as_bytes()], Durability::Synced)
}

fn manage(commands: &[Vec<String>]) -> Result<()> {
    for words in commands {
        let failed =
            |why: &str| Error::new(format!("`{}` failed: {}", words.join(" "), why.trim()));
        let output = Command::new(&words[0]).args(&words[1..]).output();
        let output = output.map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr)));
        }
    }
    Ok(())
}

fn commands(lines: &[&[&str]]) -> Vec<Vec<String>> {
    lines.iter().map(|words| words.iter().map(|&word| word.into()).collect()).collect()
}

fn systemd(launch: &Launch, environment: &Environment) -> Definition {
    // Its quoted strings are C's, as JSON's are, and `%` starts a specifier.
    let quoted = |text: &str| json!(text.replace('%', "%%")).to_string();
    let setting = |(name, value): &(_, String)| {
        format!("Environment={}\n", quoted(&format!("{name}={value}")))
    };
    let variables: String = launch.variables.iter().map(setting).collect();
    // The models' processes must outlive the server's SIGTERM, to finish replies and save context.
    let text = format!(
        "[Unit]\nDescription=hone, a server of local language models\n\n\
         [Service]\nExecStart={} serve\n{variables}Restart=on-failure\nRestartSec=5\nKillMode=mixed\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(&launch.program)
    );
    Definition {
        path: environment.path_or("XDG_CONFIG_HOME", ".config").join("systemd/user/hone.service"),
        text,
        start: commands(&[
            &["systemctl", "--user", "daemon-reload"],
            &["systemctl", "--user", "enable", "--now", "hone.service"],
        ]),
        stop: commands(&[&["systemctl", "--user", "disable", "--now", "hone.service"]]),
    }
}

fn launchd(launch: &Launch, environment: &Environment) -> Definition {
    let string = |text: &str| {
        format!(
            "<string>{}</string>",
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        )
    };
    let setting = |(name, value): &(_, String)| format!("<key>{name}</key>{}", string(value));
    let text = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n\
         <key>Label</key><string>hone.serve</string>\n\
         <key>ProgramArguments</key><array>{}<string>serve</string></array>\n\
         <key>EnvironmentVariables</key><dict>{}</dict>\n\
         <key>StandardErrorPath</key>{}\n\
         <key>RunAtLoad</key><true/>\n\
         <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>\n\
         </dict></plist>\n",
        string(&launch.program),
        launch.variables.iter().map(setting).collect::<String>(),
        string(&format!("{}/service.log", launch.home)),
    );
    let path = environment.home.join("Library/LaunchAgents/hone.serve.plist");
    let order = |verb| commands(&[&["launchctl", verb, &path.to_string_lossy()]]);
    Definition { start: order("load"), stop: order("unload"), path, text }
}

/// A script in the Startup folder, which needs no administrator. It takes effect at the next
/// log-on, since a server started from here would hold this command's output open.
fn log_on_script(launch: &Launch, environment: &Environment) -> Definition {
    let literal = |text: &str| text.replace('%', "%%");
    let setting = |(name, value): &(_, String)| format!("set \"{name}={}\"\r\n", literal(value));
    let variables: String = launch.variables.iter().map(setting).collect();
    let program = literal(&launch.program);
    let startup = "Microsoft/Windows/Start Menu/Programs/Startup/hone.cmd";
    Definition {
        path: environment.path_or("APPDATA", "AppData/Roaming").join(startup),
        text: format!(
            "@echo off\r\nchcp 65001 >nul\r\n{variables}start \"hone\" /min \"{program}\" serve\r\n"
        ),
        start: Vec::new(),
        stop: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_every_definition() {
        let home = "/a <b> & 100%";
        let variables = vec![("HONE_HOME".into(), home.into())];
        let launch = Launch { program: format!("{home}/hone"), home: home.into(), variables };
        let text = |define: fn(&Launch, &Environment) -> Definition| {
            define(&launch, &Environment::default()).text
        };
        assert!(text(systemd).contains(
            "ExecStart=\"/a <b> & 100%%/hone\" serve\nEnvironment=\"HONE_HOME=/a <b> & 100%%\"\n"
        ));
        assert!(
            text(launchd).contains("<key>HONE_HOME</key><string>/a &lt;b&gt; &amp; 100%</string>")
        );
        assert!(text(log_on_script).ends_with("set \"HONE_HOME=/a <b> & 100%%\"\r\nstart \"hone\" /min \"/a <b> & 100%%/hone\" serve\r\n"));
    }
}
