//! Installing and removing the service, through the user's own service manager.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use hone_connect::Environment;
use hone_files::{Durability, replace, text};
use hone_messages::{Error, Result, note};
use hone_store::model_files::is_same_file;

use crate::definition::{self, Definition, Launch};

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

pub struct Service {
    home: String,
    definition: Definition,
    /// The text of the definition that is there now.
    installed: Option<String>,
}

impl Service {
    pub fn of_this_user() -> Result<Self> {
        let home = std::path::absolute(hone_store::home())?.display().to_string();
        let mut variables = kept_variables();
        variables.insert("HONE_HOME".into(), home.clone());
        let variables = variables.into_iter().collect();
        let (environment, running) = (Environment::of_process(), std::env::current_exe()?);
        // A package manager's link outlasts an upgrade, and the version's folder behind it does not.
        let on_path = environment
            .find_program("hone")
            .filter(|it| it.is_absolute() && is_same_file(it, &running));
        let launch =
            Launch { program: on_path.unwrap_or(running).display().to_string(), variables };
        let define = match std::env::consts::OS {
            "macos" => definition::launchd,
            "windows" => definition::log_on_script,
            _ => definition::systemd,
        };
        let definition = define(&launch, &environment);
        let installed =
            match File::open(&definition.path).map_err(Into::into).and_then(text::read_exactly) {
                Err(error) if error.is_not_found() => None,
                read => Some(read.map_err(|it| Error::at(&definition.path, it))?),
            };
        Ok(Self { home, definition, installed })
    }

    /// Where [`install`](Self::install) writes the definition.
    pub fn path(&self) -> &Path {
        &self.definition.path
    }

    /// The definition, or else the link that enables a package's.
    pub fn installed_at(&self) -> Option<&Path> {
        self.installed.as_ref().map(|_| self.path()).or_else(|| self.enabled_link())
    }

    pub fn install(&self) -> Result<()> {
        fs::create_dir_all(&self.home)?;
        if self.installed_at().is_some() {
            // It may not be running.
            let _ = manage(&self.definition.stop);
        }
        self.write(Some(&self.definition.text))?;
        manage(&self.definition.start).or_else(|error| {
            self.write(self.installed.as_deref())?;
            Err(error
                .hint("without a service manager, keep `hone serve` running, or use `hone launch`"))
        })
    }

    /// Running replies finish first.
    pub fn restart(&self) -> Result<()> {
        let restarted = match &self.definition.restart[..] {
            [] => Err(Error::new("no service manager runs hone on this system")),
            commands => manage(commands),
        };
        let hint = "stop the server with Ctrl-C, and run `hone serve`; \
                    for Homebrew's service, run `brew services restart hone`";
        restarted.map_err(|error| error.hint(hint))
    }

    pub fn uninstall(&self) -> Result<()> {
        if let Err(error) = manage(&self.definition.stop) {
            note!("warning: {}", error.message);
        }
        if let Some(link) = self.enabled_link() {
            fs::remove_file(link).map_err(|error| Error::at(link, error))?;
        }
        self.installed.as_ref().map_or(Ok(()), |_| self.write(None))
    }

    fn enabled_link(&self) -> Option<&Path> {
        self.definition.enabled_link.as_deref().filter(|link| link.is_symlink())
    }

    /// The definition may hold keys and a proxy's password, so it is always a new file: those are private.
    fn write(&self, text: Option<&str>) -> Result<()> {
        let (path, failed) = (self.path(), |error| Error::at(self.path(), error));
        let Some(text) = text else { return fs::remove_file(path).map_err(failed) };
        let _ = fs::remove_file(hone_files::link_target(path));
        replace(path, &[text.as_bytes()], Durability::Synced).map_err(failed)
    }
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
