//! The prompt and its images, from arguments, files and stdin.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use hone_chat::{Content, Part};
use hone_files::text;
use hone_image::Image;
use hone_messages::{Error, Result, note};

const INPUT_PATIENCE: Duration = Duration::from_secs(3);

pub fn read_images(paths: &[PathBuf]) -> Result<Content> {
    let read = |path: &PathBuf| {
        let image = Image::open(path).and_then(|image| image.check().map(|()| Part::Image(image)));
        image.map_err(|error| Error::new(format!("{}: {error}", path.display())))
    };
    paths.iter().map(read).collect::<Result<_>>().map(Content)
}

/// What is piped in, and then the argument. `None` for a chat.
pub fn read_prompt(argument: Option<String>) -> Result<Option<String>> {
    let is_piped = !io::stdin().is_terminal();
    if argument.is_none() && !is_piped {
        return Ok(None);
    }
    let argument = argument.filter(|it| it != "-").map(|it| text::clean(&it));
    let input = (is_piped || argument.is_none()).then(|| read_input(argument.is_some()));
    let input = input.transpose()?;
    let parts = input.iter().chain(&argument).filter(|part| !part.trim().is_empty());
    match Vec::from_iter(parts.map(|part| part.trim_end_matches('\n'))).join("\n\n") {
        prompt if prompt.is_empty() => Err(Error::new("the prompt is empty")
            .hint("give one as an argument or through a pipe, or chat in a terminal")),
        prompt => Ok(Some(prompt)),
    }
}

fn read_input(is_optional: bool) -> Result<String> {
    // A pipe that was only inherited may never close, which would look like a hang.
    let (_reading, done) = mpsc::channel::<()>();
    thread::spawn(move || {
        if is_optional && done.recv_timeout(INPUT_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            note!("Waiting for stdin to end; `< /dev/null` runs without it");
        }
    });
    text::read(io::stdin())
        .map_err(|error| Error::new(format!("stdin: {error}")).hint(error.hint()))
}
