//! The service that runs `hone serve` from log-in on: for systemd, launchd or Windows's Startup folder.

use std::path::PathBuf;

use hone_connect::Environment;
use serde_json::json;

/// A service as one system defines it.
pub struct Definition {
    pub path: PathBuf,
    pub text: String,
    /// The link that is there while the service is enabled, also if a package defines it.
    pub enabled_link: Option<PathBuf>,
    pub start: Vec<Vec<String>>,
    pub stop: Vec<Vec<String>>,
    pub restart: Vec<Vec<String>>,
}

/// What the service runs.
pub struct Launch {
    pub program: String,
    pub variables: Vec<(String, String)>,
}

fn commands(lines: &[&[&str]]) -> Vec<Vec<String>> {
    lines.iter().map(|words| words.iter().map(|&word| word.into()).collect()).collect()
}

pub fn systemd(launch: &Launch, environment: &Environment) -> Definition {
    // Its quoted strings are C's, as JSON's are, and `%` starts a specifier.
    let quoted = |text: &str| json!(text.replace('%', "%%")).to_string();
    let setting = |(name, value): &(_, String)| {
        format!("Environment={}\n", quoted(&format!("{name}={value}")))
    };
    let variables: String = launch.variables.iter().map(setting).collect();
    // SIGTERM goes to the server alone, which lets replies finish and saves context.
    let text = format!(
        "[Unit]\nDescription=hone, a server of local language models\n\n\
         [Service]\nExecStart={} serve\n{variables}Restart=on-failure\nRestartSec=5\nKillMode=mixed\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(&launch.program)
    );
    let folder = environment.path_or("XDG_CONFIG_HOME", ".config").join("systemd/user");
    Definition {
        path: folder.join("hone.service"),
        text,
        enabled_link: Some(folder.join("default.target.wants/hone.service")),
        start: commands(&[
            &["systemctl", "--user", "daemon-reload"],
            &["systemctl", "--user", "enable", "--now", "hone.service"],
        ]),
        stop: commands(&[&["systemctl", "--user", "disable", "--now", "hone.service"]]),
        // A package's unit has the same name.
        restart: commands(&[&["systemctl", "--user", "restart", "hone.service"]]),
    }
}

pub fn launchd(launch: &Launch, environment: &Environment) -> Definition {
    let string = |text: &str| {
        format!(
            "<string>{}</string>",
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        )
    };
    let setting = |(name, value): &(_, String)| format!("<key>{name}</key>{}", string(value));
    // launchd throttles a job of any other type, and by default kills one 20 s after SIGTERM.
    let text = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n\
         <key>Label</key><string>hone.serve</string>\n\
         <key>ProgramArguments</key><array>{}<string>serve</string></array>\n\
         <key>EnvironmentVariables</key><dict>{}</dict>\n\
         <key>ProcessType</key><string>Interactive</string>\n\
         <key>ExitTimeOut</key><integer>90</integer>\n\
         <key>RunAtLoad</key><true/>\n\
         <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>\n\
         </dict></plist>\n",
        string(&launch.program),
        launch.variables.iter().map(setting).collect::<String>(),
    );
    let path = environment.home.join("Library/LaunchAgents/hone.serve.plist");
    let order = |verb| commands(&[&["launchctl", verb, &path.to_string_lossy()]]);
    let restart = [order("unload"), order("load")].concat();
    Definition {
        start: order("load"),
        stop: order("unload"),
        restart,
        path,
        text,
        enabled_link: None,
    }
}

/// A script in the Startup folder, which needs no administrator. It takes effect at the next
/// log-on, since a server started from here would hold this command's output open.
pub fn log_on_script(launch: &Launch, environment: &Environment) -> Definition {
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
        enabled_link: None,
        start: Vec::new(),
        stop: Vec::new(),
        restart: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_every_definition() {
        let home = "/a <b> & 100%";
        let variables = vec![("HONE_HOME".into(), home.into())];
        let launch = Launch { program: format!("{home}/hone"), variables };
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

    #[test]
    fn launchd_does_not_throttle_the_server() {
        let launch = Launch { program: "hone".into(), variables: Vec::new() };
        let text = launchd(&launch, &Environment::default()).text;
        assert!(text.contains("<key>ProcessType</key><string>Interactive</string>"));
    }
}
