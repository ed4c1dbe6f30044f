//! `hone service`

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use hone_client::{ApiServer, ServerState};
use hone_messages::{Result, note, printer};
use hone_service::Service;
use hone_settings::Config;
use serde_json::json;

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
    Restart,
    Status,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let service = Service::of_this_user()?;
    let installed = service.installed_at().is_some();
    let path = service.installed_at().unwrap_or(service.path()).display();
    match arguments.action {
        Action::Install => {
            service.install()?;
            note!("Installed {}: hone now starts when you log in", service.path().display());
        }
        Action::Uninstall if !installed => note!("The service is not installed"),
        Action::Uninstall => {
            service.uninstall()?;
            note!("Removed {path}");
        }
        Action::Restart => {
            service.restart()?;
            note!("Restarted the service");
        }
        Action::Status => {
            let server = ApiServer::local(&Config::read()?)?;
            let running = matches!(server.state(), ServerState::Serving(_));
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
