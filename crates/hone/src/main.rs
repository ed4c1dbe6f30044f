//! The command line.

mod agents;
mod app;
mod checks;
mod client;
mod commands;
mod config_file;
mod count;
mod error;
mod host;
mod load;
mod machine;
mod printer;
mod program;
mod settings;
mod size;
mod store;
mod text_file;
mod token;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::{
    bench, completions, connect, doctor, launch, run, running, serve, service, stored, tune,
};

#[derive(Parser)]
#[command(name = "hone", version, about)]
enum Command {
    /// Answer a prompt, or chat; fetches and tunes the model if need be
    Run(run::Arguments),
    /// Serve every stored model over the OpenAI and Anthropic protocols
    Serve(serve::Arguments),
    /// Open the app, in its own window or in the browser
    App(commands::app::Arguments),
    /// Show the processor, memory and GPUs, with their measured speed
    Hardware(commands::hardware::Arguments),
    /// Show which models fit this machine and how fast they would run, and pick one
    Recommend(commands::recommend::Arguments),
    /// Download a model, or list a file as a stored model
    Pull(stored::Pull),
    /// List the stored models, and those that other programs hold
    List(stored::List),
    /// Show a model's shape, window and memory needs
    Show(commands::show::Arguments),
    /// Remove stored models; a file that was listed in place is kept
    Rm(stored::Remove),
    /// List the models that the server has loaded
    Ps(running::Ps),
    /// Unload a model from the server, and save its context
    Stop(running::Stop),
    /// Delete the context that is saved on disk
    Clear,
    /// Point a coding agent at hone, or list the agents
    Connect(connect::Arguments),
    /// Restore an agent's own settings
    Disconnect(connect::Disconnect),
    /// Run a coding agent on a local model, with none of its files changed
    Launch(launch::Arguments),
    /// Look for what keeps an agent from working, and say how to fix it
    Doctor(doctor::Arguments),
    /// Have the server start when you log in
    Service(service::Arguments),
    /// Tune a model's kernels again, and show how close each comes to the device's limit
    Tune(tune::Arguments),
    /// Measure prefill and decode speed at several context depths
    Bench(bench::Arguments),
    /// Time agents' workloads on any OpenAI-compatible server, or compare two
    SessionBench(commands::session_bench::Arguments),
    /// Measure what each cache format costs a model, against f16
    Quality(commands::quality::Arguments),
    /// Print the script that completes hone's commands in a shell
    Completions(completions::Arguments),
    #[command(hide = true)]
    ServeForDesktop(commands::app::Arguments),
    #[command(hide = true)]
    ModelProcess,
    #[command(hide = true)]
    ProbeGpus,
    #[command(hide = true)]
    CheckGpu { number: usize },
    #[command(hide = true)]
    ServeForLaunch(serve::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => run::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::App(arguments) => commands::app::run(arguments),
        Command::ServeForDesktop(arguments) => commands::app::serve_for_desktop(arguments),
        Command::Completions(arguments) => completions::run(&arguments, &Command::command()),
        Command::Hardware(arguments) => commands::hardware::run(&arguments),
        Command::Recommend(arguments) => commands::recommend::run(&arguments),
        Command::ProbeGpus => machine::gpus::probe(),
        Command::CheckGpu { number } => machine::portable::check(number),
        Command::Pull(arguments) => stored::pull(&arguments),
        Command::List(arguments) => stored::list(&arguments),
        Command::Show(arguments) => commands::show::run(&arguments),
        Command::Rm(arguments) => stored::remove(&arguments),
        Command::Ps(arguments) => running::ps(&arguments),
        Command::Stop(arguments) => running::stop(&arguments),
        Command::Clear => stored::clear(),
        Command::ModelProcess => host::child::run(),
        Command::Connect(arguments) => connect::run(arguments),
        Command::Disconnect(arguments) => connect::disconnect(arguments),
        Command::Launch(arguments) => launch::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Service(arguments) => service::run(arguments),
        Command::ServeForLaunch(arguments) => launch::serve(arguments),
        Command::Tune(arguments) => tune::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::SessionBench(arguments) => commands::session_bench::run(&arguments),
        Command::Quality(arguments) => commands::quality::run(&arguments),
    };
    match result {
        Err(error) if !error.is_closed_pipe => {
            error.print();
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
