//! `hone completions`

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;
use hone_messages::Result;

#[derive(Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(arguments: &Arguments, all: &Command) -> Result<()> {
    // The generators would offer hidden commands too.
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = Command::new("hone").version(env!("CARGO_PKG_VERSION")).subcommands(public);
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "hone", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
