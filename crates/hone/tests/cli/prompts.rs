//! Where `hone run` takes its prompt from, and what it asks of the answer.

use crate::rig::*;

const RUN: [&str; 4] = ["run", HYBRID, "--max-tokens=6", "--temperature=0"];

fn answer(home: &Home, prompt: &[&str], input: &str) -> String {
    let (stdout, stderr, code) = home.output(&[&RUN, prompt].concat(), input);
    assert_eq!((stderr.as_str(), code), ("", Some(0)));
    stdout
}

#[test]
fn piped_text_joins_the_prompt_as_one_turn() {
    let home = Home::new();
    let whole = answer(&home, &["The word is PLUM.\n\nRepeat it."], "");
    assert_ne!(answer(&home, &["Repeat it."], ""), whole);
    assert_eq!(answer(&home, &["Repeat it."], "The word is PLUM.\n"), whole);
    for argument in [&[][..], &["-"]] {
        assert_eq!(answer(&home, argument, "The word is PLUM.\n\nRepeat it.\n"), whole);
    }
}

#[test]
fn a_prompt_with_a_byte_order_mark_reads_like_a_clean_one() {
    let home = Home::new();
    let clean = answer(&home, &["a\nb"], "");
    assert_eq!(answer(&home, &[], "\u{feff}a\r\nb\r\n"), clean);
    assert_eq!(answer(&home, &["\u{feff}a\r\nb"], ""), clean);
}

#[test]
fn empty_input_is_refused() {
    let home = Home::new();
    for (argument, input) in [(&[][..], ""), (&["-"], "\u{feff}\r\n"), (&[" "], "")] {
        let (stdout, stderr, code) = home.output(&[&RUN, argument].concat(), input);
        assert!(stderr.starts_with("error: the prompt is empty\nhint: "), "{stderr}");
        assert_eq!((stdout.as_str(), code), ("", Some(1)));
    }
}

#[test]
fn reasoning_format_and_speed_are_the_same_with_a_server_and_without() {
    let home = Home::with(&[HYBRID]);
    std::fs::write(home.path("schema"), "\u{feff}{\"enum\": [\r\n7]}").unwrap();
    let run = |flags: &[&str]| {
        let start = ["run", HYBRID, "--max-tokens=12", "--temperature=0", "--verbose"];
        let (stdout, stderr, code) = home.output(&[&start, flags, &["hi"]].concat(), "");
        assert!(code == Some(0) && stderr.contains(" tokens/s\nanswer: "), "{stderr}");
        (stdout, !stderr.contains("(0 of reasoning)"))
    };
    let all = || {
        let formatted = |format| run(&["--think=false", "--format", format]);
        [run(&["--think"]), run(&["--think=low"]), formatted("schema"), formatted("JSON")]
    };
    let template = concat!(env!("CARGO_MANIFEST_DIR"), "/../hone-chat/src/scripted.jinja");
    home.configure(&format!("reasoning_effort = 'none'\ntemplate = '{template}'"));
    let alone = all();
    assert_eq!(alone.each_ref().map(|it| it.1), [true, true, false, false]);
    assert!(alone[2].0.trim() == "7" && alone[3].0.trim().starts_with('{'), "{alone:?}");
    let server = home.serve(&[]);
    assert_eq!((all(), server.loaded().len()), (alone, 1));
    for format in ["yaml", "{", "{\"type\": \"array\", \"uniqueItems\": true}"] {
        home.refuses(&["run", HYBRID, "--format", format, "hi"], "");
    }
    home.refuses(&["run", HYBRID, "--think=much", "hi"], "xhigh");
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_a_chat_that_remembers() {
    let home = Home::new();
    let first = answer(&home, &["hi"], "");
    std::fs::write(home.path("typed"), "hi\nhi\n/help\n/set nothink\n/clear\nhi\n/bye\nhi\n")
        .unwrap();
    let run = format!("'{}' {} > said", env!("CARGO_BIN_EXE_hone"), RUN.join(" "));
    let mut command = std::process::Command::new("script");
    command.args(["-qec", &run, "/dev/null"]).current_dir(home.path("")).env_clear();
    command.env("HONE_HOME", home.path("")).env("TERM", "dumb");
    let output = command.stdin(std::fs::File::open(home.path("typed")).unwrap()).output();
    let terminal = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(terminal.matches("Start over").count(), 2, "{terminal}");
    let said = std::fs::read_to_string(home.path("said")).unwrap();
    assert!(
        said.starts_with(&format!("> {first}> ")) && said.ends_with(&format!("> > > > {first}> ")),
        "{said:?}"
    );
    assert_eq!(said.matches(&first).count(), 2, "{said:?}");
}
