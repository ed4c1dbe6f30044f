//! The chat in a terminal, and its commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hone_chat::{Content, Message};
use hone_messages::{Error, Result, note};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use signal_hook::consts::SIGINT;

use super::reply_flags::thinking;
use super::speaker::Speaker;

const HELP: &str = "\
/clear        Start over
/think [HOW]  Reason before answering: true, false, minimal, low, medium, high or xhigh
/verbose      Show or hide each answer's tokens and speed
/bye          End the chat, as Ctrl-D does
Ctrl-C ends an answer. Pasted text may have several lines.";

/// `images` go with the first line that is answered.
pub fn run(mut speaker: Speaker, mut messages: Vec<Message>, mut images: Content) -> Result<()> {
    speaker.load()?;
    let (mut editor, start) = (DefaultEditor::new().map_err(Error::new)?, messages.len());
    // The first Ctrl-C ends the answer, and a second one before that the program.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    signal_hook::flag::register(SIGINT, Arc::clone(&interrupted))?;
    note!("/help lists the commands, and /bye or Ctrl-D ends the chat.");
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line.map_err(Error::new)?,
        };
        let _ = editor.add_history_entry(&line);
        match Vec::from_iter(line.split_whitespace())[..] {
            [] => {}
            ["/bye" | "/exit" | "/quit"] => return Ok(()),
            ["/clear"] => messages.truncate(start),
            ["/help" | "/?"] => note!("{HELP}"),
            ["/think"] => set_thinking(&mut speaker, "true"),
            ["/think", how] => set_thinking(&mut speaker, how),
            ["/verbose"] => speaker.shows_speed = !speaker.shows_speed,
            [word, ref rest @ ..] if is_like_a_command(word) && rest.len() < 3 => {
                note!("error: there is no command {}\n{HELP}", line.trim());
            }
            _ => {
                messages.push(Message::User(Content::join([images.clone(), line.into()], "")));
                interrupted.store(false, Ordering::Relaxed);
                match speaker.answer(&messages, &interrupted) {
                    Ok(answer) => {
                        messages.push(answer);
                        images = Content::default();
                    }
                    Err(error) if !error.is_closed_pipe => {
                        error.print();
                        messages.pop();
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

fn set_thinking(speaker: &mut Speaker, how: &str) {
    match thinking(how) {
        Ok(thinking) => thinking.apply(&mut speaker.conversation),
        Err(problem) => note!("error: {how}: {problem}"),
    }
}

/// A path such as `/etc/hosts` is for the model.
fn is_like_a_command(word: &str) -> bool {
    word.strip_prefix('/').is_some_and(|name| name.chars().all(|it| it.is_ascii_alphabetic()))
}
