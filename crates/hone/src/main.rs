//! The command line.

mod agent_flags;
mod commands;
mod model_choice;
mod pickers;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use hone_bench::{quality, sessions, throughput};
use hone_client::LocalServer;
use hone_devices::{check_gpu, probe_gpus};
use hone_host::run_worker;
use hone_messages::{Error, log};

use crate::commands::{
    app, completions, connect, disconnect, doctor, hardware, launch, logs, models, ps_stop, pull,
    recommend, run, serve, service, show, tune,
};

#[derive(Parser)]
#[command(name = "hone", version, about)]
enum Command {
    /// Answer a prompt, or chat; fetches and tunes the model if need be
    Run(run::Arguments),
    /// Serve every stored model over OpenAI's, Anthropic's and Ollama's APIs
    Serve(serve::Arguments),
    /// Open the app, in its own window or in the browser
    App(app::Arguments),
    /// Show the processor, memory and GPUs, with their measured speed
    Hardware(hardware::Arguments),
    /// Show which models fit this machine and how fast they would run, and pick one
    Recommend(recommend::Arguments),
    /// Download or update a model, or list a file as a stored model
    Pull(pull::Arguments),
    /// List the stored models, and those that other programs hold
    #[command(alias = "ls")]
    List(models::List),
    /// Show a model's shape, window and memory needs
    Show(show::Arguments),
    /// Remove stored models; a file that was listed in place is kept
    Rm(models::Remove),
    /// List the models that the server has loaded
    Ps(ps_stop::Ps),
    /// Unload a model from the server, and save its context
    Stop(ps_stop::Stop),
    /// Show what the server has logged
    Logs(logs::Arguments),
    /// Delete the context that is saved on disk
    Clear,
    /// Point a coding agent at hone, or list the agents
    Connect(connect::Arguments),
    /// Restore an agent's own settings
    Disconnect(disconnect::Arguments),
    /// Run a coding agent on a local model, with none of its files changed
    Launch(launch::Arguments),
    /// Look for what keeps an agent from working; with --report, test each device
    Doctor(doctor::Arguments),
    /// Have the server start when you log in
    Service(service::Arguments),
    /// Tune a model's kernels again, and show how close each comes to the device's limit
    Tune(tune::Arguments),
    /// Measure prefill and decode speed at several context depths
    Bench(throughput::Arguments),
    /// Time agents' workloads on any OpenAI-compatible server, or compare two
    SessionBench(sessions::Arguments),
    /// Measure what each KV cache format costs a model, against f16
    Quality(quality::Arguments),
    /// Print the script that completes hone's commands in a shell
    Completions(completions::Arguments),
    /// Ollama's commands, which get a pointer to what hone has in their place
    #[command(hide = true, alias = "cp")]
    Create {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        _arguments: Vec<String>,
    },
    #[command(hide = true)]
    ServeForDesktop(app::Arguments),
    #[command(hide = true)]
    ModelProcess,
    #[command(hide = true)]
    ProbeGpus,
    #[command(hide = true)]
    CheckGpu { number: usize },
    #[command(hide = true)]
    CheckDevice(doctor::CheckDevice),
    #[command(hide = true)]
    ServeForLaunch(serve::Arguments),
}

impl Command {
    /// `doctor` has a check of its own.
    fn relies_on_server(&self) -> bool {
        use Command::{App, Connect, Launch, Logs, Ps, Pull, Rm, Run, Serve, Stop};
        matches!(
            self,
            App(_)
                | Connect(_)
                | Launch(_)
                | Logs(_)
                | Ps(_)
                | Pull(_)
                | Rm(_)
                | Run(_)
                | Serve(_)
                | Stop(_)
        )
    }
}

fn main() -> ExitCode {
    hone_process::refuse_power_throttling();
    let command = Command::parse();
    if command.relies_on_server() {
        LocalServer::version_mismatches().iter().for_each(Error::warn);
    }
    let result = match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::App(arguments) => app::run(arguments),
        Command::ServeForDesktop(arguments) => app::serve_for_desktop(arguments),
        Command::Completions(arguments) => completions::run(&arguments, &Command::command()),
        Command::Hardware(arguments) => hardware::run(&arguments),
        Command::Recommend(arguments) => recommend::run(&arguments),
        Command::ProbeGpus => probe_gpus(),
        Command::CheckGpu { number } => check_gpu(number),
        Command::CheckDevice(arguments) => doctor::check_device(&arguments),
        Command::Pull(arguments) => pull::run(&arguments),
        Command::List(arguments) => models::list(&arguments),
        Command::Show(arguments) => show::run(&arguments),
        Command::Rm(arguments) => models::remove(&arguments),
        Command::Ps(arguments) => ps_stop::ps(&arguments),
        Command::Stop(arguments) => ps_stop::stop(&arguments),
        Command::Logs(arguments) => logs::run(&arguments),
        Command::Create { .. } => Err(Error::new("hone neither creates nor copies models").hint(
            "`hone pull FILE` adds a GGUF file, and a model's table in config.toml takes `system`, \
             `aliases` and sampling defaults",
        )),
        Command::Clear => models::clear(),
        Command::ModelProcess => {
            log::start();
            run_worker()
        }
        Command::Connect(arguments) => connect::run(arguments),
        Command::Disconnect(arguments) => disconnect::run(&arguments),
        Command::Launch(arguments) => launch::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Service(arguments) => service::run(arguments),
        Command::ServeForLaunch(arguments) => launch::serve(arguments),
        Command::Tune(arguments) => tune::run(arguments),
        Command::Bench(arguments) => throughput::run(arguments),
        Command::SessionBench(arguments) => sessions::run(&arguments),
        Command::Quality(arguments) => quality::run(&arguments),
    };
    match result {
        Err(error) if !error.is_closed_pipe => {
            error.print();
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
