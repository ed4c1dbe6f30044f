//! Nothing is scripted here: `hone launch` starts the server, and trained weights do the work.

use std::fs;
use std::time::Duration;

use crate::sandbox::{Sandbox, read};
use crate::session::Client;

/// Two cores need a quarter of an hour for Claude Code's first prompt.
const PATIENCE: Duration = Duration::from_secs(3600);
/// Replies are sampled, and a small model fails often.
const TRIES: usize = 5;
const TEST: &str = "from calc import add\n\nassert add(2, 3) == 5\nprint('passed')\n";

pub fn fixes_a_test(client: &Client, sandbox: &Sandbox) {
    let passes = || sandbox.run(&["python3", "-B", "test_calc.py"]).trim() == "passed";
    succeeds_once(client, sandbox, |ask| {
        fs::write(sandbox.work("calc.py"), "def add(a, b):\n    return a - b\n").unwrap();
        fs::write(sandbox.work("test_calc.py"), TEST).unwrap();
        assert!(!passes());
        // Without the files in its prompt, a small model edits what it guesses that they hold.
        ask(&["@test_calc.py", "@calc.py", "The test fails. Fix calc.py with the edit tool."]);
        read(&sandbox.work("test_calc.py")) == TEST && passes()
    });
}

pub fn answers_from_a_file(client: &Client, sandbox: &Sandbox) {
    succeeds_once(client, sandbox, |ask| {
        let (file, port) = (sandbox.work("notes.txt"), fastrand::u32(11_000..30_000).to_string());
        fs::write(&file, format!("The staging server listens on port {port}.\n")).unwrap();
        let file = file.display();
        // Behind these agents' long prompts, a small model forgets how a call is written.
        let reminder = "Write only the call, between <tool_call> and </tool_call>. \
                        When its result comes, tell me the port in it.";
        let prompt = match client.name {
            "codex" => format!("Call exec_command with the cmd `cat {file}`. {reminder}"),
            "claude-code" => format!("Call Read on {file}. {reminder}"),
            _ => format!("Call a tool to read {file}. Then tell me the port in it."),
        };
        ask(&[&prompt]).contains(&port)
    });
}

/// `attempt` gets a way to ask the agent, and says whether the task was done.
fn succeeds_once(
    client: &Client,
    sandbox: &Sandbox,
    attempt: impl Fn(&dyn Fn(&[&str]) -> String) -> bool,
) {
    let settings = sandbox.root.join("home/.hone");
    fs::create_dir_all(&settings).unwrap();
    fs::write(settings.join("config.toml"), "reasoning_effort = 'none'").unwrap();
    let mut patient = Sandbox { patience: PATIENCE, ..sandbox.clone() };
    // These agents ask for reasoning, which would take minutes a turn on a processor.
    patient.shell.insert("MAX_THINKING_TOKENS".into(), "0".into());
    let no_reasoning: &[&str] = match client.name {
        "pi" => &["--thinking", "off"],
        "codex" => &["--config=model_reasoning_effort='none'"],
        _ => &[],
    };
    let launch = ["hone", "launch", client.name, "--model", sandbox.model.to_str().unwrap(), "--"];
    let ask = |prompt: &[&str]| {
        let output = patient.run(&[&launch, &client.command[1..], no_reasoning, prompt].concat());
        println!("{output}");
        output
    };
    let tries = (1..=TRIES).find(|_| attempt(&ask));
    println!("{} succeeded at try {}", client.name, tries.expect("every try failed"));
}
