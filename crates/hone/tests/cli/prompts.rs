//! Where `hone run` takes its prompt from.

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

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_a_chat_that_remembers() {
    let home = Home::new();
    let first = answer(&home, &["hi"], "");
    std::fs::write(home.path("typed"), "hi\nhi\n/clear\nhi\n/bye\nhi\n").unwrap();
    let run = format!("'{}' {} > said", env!("CARGO_BIN_EXE_hone"), RUN.join(" "));
    let mut command = std::process::Command::new("script");
    command.args(["-qec", &run, "/dev/null"]).current_dir(home.path("")).env_clear();
    command.env("HONE_HOME", home.path("")).env("TERM", "dumb");
    let output = command.stdin(std::fs::File::open(home.path("typed")).unwrap()).output();
    assert!(output.unwrap().status.success());
    let said = std::fs::read_to_string(home.path("said")).unwrap();
    assert!(
        said.starts_with(&format!("> {first}> ")) && said.ends_with(&format!("> > {first}> ")),
        "{said:?}"
    );
    assert_eq!(said.matches(&first).count(), 2, "{said:?}");
}
