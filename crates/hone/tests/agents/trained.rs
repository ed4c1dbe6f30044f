//! Nothing is scripted here: `hone launch` starts the server, and trained weights do the work.

use std::fs;
use std::time::Duration;

use crate::sandbox::{Sandbox, read};
use crate::session::Client;

/// Two cores need a quarter of an hour for Claude Code's first prompt.
const PATIENCE: Duration = Duration::from_secs(3600);
const TEST: &str = "from calc import add\n\nassert add(2, 3) == 5\nprint('passed')\n";

pub fn fixes_a_test(client: &Client, sandbox: &Sandbox) {
    fs::write(sandbox.work("calc.py"), "def add(a, b):\n    return a - b\n").unwrap();
    fs::write(sandbox.work("test_calc.py"), TEST).unwrap();
    let passes = || sandbox.run(&["python3", "-B", "test_calc.py"]).trim() == "passed";
    assert!(!passes());
    launch(
        client,
        sandbox,
        "A test fails: add(2, 3) must be 5. Read calc.py, then edit it to fix the bug.",
    );
    assert_eq!(read(&sandbox.work("test_calc.py")), TEST);
    assert!(passes(), "{}", read(&sandbox.work("calc.py")));
}

pub fn answers_from_a_file(client: &Client, sandbox: &Sandbox) {
    let (file, port) = (sandbox.work("notes.txt"), fastrand::u32(11_000..30_000).to_string());
    fs::write(&file, format!("The staging server listens on port {port}.\n")).unwrap();
    let question = format!("Read the file {}. Which port does staging use?", file.display());
    assert!(launch(client, sandbox, &question).contains(&port));
}

fn launch(client: &Client, sandbox: &Sandbox, prompt: &str) -> String {
    let settings = sandbox.root.join("home/.hone");
    fs::create_dir_all(&settings).unwrap();
    fs::write(settings.join("config.toml"), "reasoning_effort = 'none'").unwrap();
    let launch = ["hone", "launch", client.name, "--model", sandbox.model.to_str().unwrap(), "--"];
    let mut patient = Sandbox { patience: PATIENCE, ..sandbox.clone() };
    // These agents ask for reasoning, which would take minutes a turn on a processor.
    patient.shell.insert("MAX_THINKING_TOKENS".into(), "0".into());
    let no_reasoning: &[&str] = match client.name {
        "pi" => &["--thinking", "off"],
        "codex" => &["--config=model_reasoning_effort='none'"],
        _ => &[],
    };
    let output = patient.run(&[&launch, &client.command[1..], no_reasoning, &[prompt]].concat());
    println!("{output}");
    output
}
