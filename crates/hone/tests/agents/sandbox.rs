//! Where real agents run: a scratch home, an empty environment, and no network but loopback.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/clients/bin");
const PATIENCE: Duration = Duration::from_secs(400);
/// Holds the model's path inside the namespaces.
const INSIDE: &str = "HONE_AGENT_TEST_MODEL";

#[derive(Clone)]
pub struct Sandbox {
    pub model: PathBuf,
    /// Kept after the test, with every prompt and the agent's output.
    pub root: PathBuf,
    /// Variables besides `HOME` and `PATH`.
    pub shell: HashMap<String, String>,
    pub patience: Duration,
}

/// Runs the calling test again in new namespaces, whose processes all end with it. The `model` is
/// made or fetched before, while there is a network.
pub fn isolated(model: fn() -> PathBuf, test: impl FnOnce(Sandbox)) {
    let name = thread::current().name().unwrap().to_owned();
    if let Some(model) = std::env::var_os(INSIDE) {
        // Outside this project, or agents would take its files and history for their workspace's.
        let root = std::env::temp_dir().join("hone-agent-tests").join(name.replace("::", "-"));
        let _ = fs::remove_dir_all(&root);
        ["home", "work"].iter().for_each(|it| fs::create_dir_all(root.join(it)).unwrap());
        return test(Sandbox {
            model: model.into(),
            root,
            shell: HashMap::new(),
            patience: PATIENCE,
        });
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", "ip link set lo up && \"$@\"", "sh"]);
    command.arg(std::env::current_exe().unwrap()).args([
        "--exact",
        &name,
        "--ignored",
        "--nocapture",
    ]);
    assert!(command.env(INSIDE, model()).status().unwrap().success());
}

pub fn random_model() -> PathBuf {
    hone_testkit::preset_with("tiny-qwen35moe", "q4_k_m", &["--context", "500000"])
}

pub fn seeing_model() -> PathBuf {
    hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--context", "500000", "--sees"])
}

pub fn embedding_model() -> PathBuf {
    hone_testkit::text_encoders::folder("tiny-bert")
}

/// Makes both, and gives the first.
pub fn seeing_and_embedding_models() -> PathBuf {
    embedding_model();
    seeing_model()
}

pub fn real_model() -> PathBuf {
    downloaded("SmolLM2-135M-Instruct")
}

pub fn trained_model() -> PathBuf {
    let given = std::env::var_os("HONE_TRAINED_MODEL");
    given.map_or_else(|| downloaded("SmolLM3-3B"), PathBuf::from)
}

fn downloaded(name: &str) -> PathBuf {
    let hone = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hone"));
        command.args(arguments).env("HONE_HOME", Path::new(CLIENTS).with_file_name("models"));
        command.stderr(Stdio::inherit()).output().unwrap().stdout
    };
    hone(&["pull", "--no-tune", &format!("hf:HuggingFaceTB/{name}")]);
    let stored: Value = serde_json::from_slice(&hone(&["list", "--json"])).unwrap();
    let model = stored.as_array().unwrap().iter().find(|it| it["id"] == name);
    model.and_then(|it| it["path"].as_str()).expect("a downloaded model").into()
}

impl Sandbox {
    pub fn work(&self, file: &str) -> PathBuf {
        self.root.join("work").join(file)
    }

    pub fn spawn(&self, words: &[&str]) -> Child {
        self.start(self.command(words).stdin(Stdio::null()))
    }

    /// In a group of its own, for `end_service`.
    pub fn spawn_service(&self, words: &[&str]) -> Child {
        self.start(self.command(words).stdin(Stdio::null()).process_group(0))
    }

    pub fn end_service(&self, service: &mut Child) {
        let signal = |name: &str, group: u32| {
            let kill = format!("kill -{name} -{group} 2>/dev/null");
            Command::new("sh").args(["-c", &kill]).status().unwrap().success()
        };
        assert!(signal("TERM", service.id()));
        self.wait_until(|| service.try_wait().unwrap().is_some() && !signal("0", service.id()));
    }

    /// What is written to its input is typed.
    pub fn spawn_at_terminal(&self, words: &[&str]) -> Child {
        let line = format!("stty rows 50 cols 160; exec '{}'", words.join("' '"));
        let mut command =
            self.command(&["script", "--quiet", "--flush", "--command", &line, "/dev/null"]);
        self.start(command.env("TERM", "xterm-256color").stdin(Stdio::piped()))
    }

    fn command(&self, words: &[&str]) -> Command {
        let program = if words[0] == "hone" { env!("CARGO_BIN_EXE_hone") } else { words[0] };
        let mut command = Command::new(program);
        command.args(&words[1..]).current_dir(self.root.join("work")).env_clear().envs(&self.shell);
        command.env("HOME", self.root.join("home")).env("PATH", format!("{CLIENTS}:/usr/bin:/bin"));
        command
    }

    fn start(&self, command: &mut Command) -> Child {
        // An earlier program may still be writing.
        let path = self.root.join("output");
        let _ = fs::rename(&path, self.root.join("earlier-output"));
        let output = File::create(path).unwrap();
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn();
        child.unwrap_or_else(|error| {
            panic!("{:?}: {error}; run tools/clients/agents.sh", command.get_program())
        })
    }

    /// Gives all that the program printed. Exit codes say little, so they are not checked.
    pub fn run(&self, words: &[&str]) -> String {
        let mut child = self.spawn(words);
        self.wait_until(|| child.try_wait().unwrap().is_some());
        self.output()
    }

    /// Of the latest program.
    pub fn output(&self) -> String {
        read(&self.root.join("output"))
    }

    /// As Ctrl-C does.
    pub fn interrupt(&self, agent: &mut Child) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -INT {}", agent.id())])
                .status()
                .unwrap()
                .success()
        );
        self.wait_until(|| agent.try_wait().unwrap().is_some());
    }

    pub fn wait_until(&self, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < self.patience, "stuck after:\n{}", self.output());
            thread::sleep(Duration::from_millis(50));
        }
    }
}

pub fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}
