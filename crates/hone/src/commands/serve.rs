//! `hone serve`

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::{process, thread};

use clap::Parser;
use hone_app::App;
use hone_client::{ApiServer, LocalServer, Registration, admin_token};
use hone_devices::{executable, nvrtc, usable_devices};
use hone_embed::Purpose;
use hone_host::{Host, ModelRegistry};
use hone_loader::fetch;
use hone_messages::{Error, Result, log, note};
use hone_settings::{Config, DEFAULT_PORT, LoadSettings, ServerSettings, ServingSettings, store};
use hone_store::Model;

use crate::pickers;

#[derive(Parser)]
pub struct Arguments {
    /// Serve this model too, beside the stored ones; may be repeated
    #[arg(long = "model", value_name = "MODEL")]
    models: Vec<String>,
    #[command(flatten)]
    server: ServerSettings,
    #[command(flatten)]
    served: ServingSettings,
    #[command(flatten)]
    load: LoadSettings,
}

pub fn run(arguments: Arguments) -> Result<()> {
    start(arguments, Some(|_| {}))
}

/// From now on, the end of this process's input counts as SIGTERM.
pub fn exit_on_stdin_close() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        if !hone_server::request_stop() {
            // It has not served yet, so there is nothing to save.
            process::exit(0);
        }
    });
}

/// With `on_app` it serves the app too, and tells of itself just before it does.
pub fn start(arguments: Arguments, on_app: Option<fn(LocalServer)>) -> Result<()> {
    log::start();
    log::record(concat!("Starting hone ", env!("CARGO_PKG_VERSION")));
    let config = Config::read()?;
    let settings = config.resolve(None, &arguments.server);
    let mut named: Vec<Model> = Vec::new();
    for name in &arguments.models {
        let model = store().distinct_from(&named, fetch(name)?)?;
        if !named.contains(&model) {
            named.push(model);
        }
    }
    nvrtc::offer(&config.resolve(None, &arguments.load));
    if !arguments.load.limits().devices.is_automatic() {
        usable_devices(&config.resolve(None, &arguments.load))?;
    }
    let required = named.len();
    if required > 0 && on_app.is_some() {
        pickers::add_new_models();
    }
    let registry = ModelRegistry::new(named, (arguments.load, arguments.served), config);
    let setups = registry.setups();
    for (index, setup) in setups.iter().enumerate() {
        match registry.offer(setup) {
            Ok(_) if index >= required => {}
            Ok(offer) if offer.purpose == Purpose::Chat => drop(registry.chat(setup)?),
            Ok(offer) => drop(registry.task_builder(&offer)?),
            Err(error) if index < required => return Err(error),
            Err(error) => note!("warning: {} cannot be served: {error}", setup.id),
        }
    }
    registry.retain_tokenizers(|_| false);

    let mut server = hone_server::Config {
        api_key: settings.api_key,
        // Where the home cannot be written, the token lasts for this run.
        admin_token: Arc::new(admin_token().unwrap_or_default()),
        allowed_hosts: settings.allowed_hosts.unwrap_or_default(),
        allowed_origins: settings.allowed_origins.unwrap_or_default(),
        ..hone_server::Config::default()
    };
    let (name, port) =
        (settings.host.as_deref().unwrap_or("127.0.0.1"), settings.port.unwrap_or(DEFAULT_PORT));
    let listener = hone_server::bind(name, port, &server).map_err(|cause| {
        let error = Error::new(format!("cannot listen on {name}:{port}: {cause}"));
        match cause.kind() {
            ErrorKind::AddrInUse => {
                error.hint("stop the server that is there, or choose another --port")
            }
            _ => error,
        }
    })?;
    let address = listener.local_addr()?;
    let record = LocalServer::starting(address, &server, on_app.is_some());
    let _announcement = Registration::new(&record).inspect_err(|error| {
        note!("warning: other hone commands will not find this server: {error}")
    });
    if let Err(error) = executable::keep_copy(record.program_copy()) {
        note!("warning: after an upgrade, this server will load no model: {error}");
    }
    let host = Arc::new(Host::start(registry)?);
    match &setups[..] {
        [] => note!(
            "Serving at http://{address}, with no model yet; `hone pull MODEL` fetches one, \
             and `hone pull --existing` adds Ollama's and LM Studio's"
        ),
        [only] => note!("Serving {} at http://{address}", only.id),
        all => note!("Serving {} models at http://{address}", all.len()),
    }
    if let Some(on_app) = on_app {
        let (url, api_key) = (record.url(""), record.api_key.clone());
        on_app(record);
        server.app = Some(Arc::new(App::new(host.clone(), ApiServer { url, api_key })));
    }
    let served = hone_server::serve(listener, host.clone(), server);
    host.unload(None);
    log::record(&format!("Stopped serving at http://{address}"));
    Ok(served?)
}
