//! An answer as it is printed: reasoning on stderr, and the rest on stdout.

use std::io::{self, Write};
use std::time::Duration;

use hone_chat::{Event, Finish, Message, Summary};
use hone_messages::{Result, note, seconds, write_to_stderr};

#[derive(Default)]
pub struct Answer {
    reasoning: String,
    text: String,
    /// `None` if it failed or was interrupted.
    summary: Option<Summary>,
}

impl Answer {
    pub fn print(&mut self, events: impl Iterator<Item = Event>) -> Result<()> {
        let result = self.take(events);
        if self.text.is_empty() && !self.reasoning.is_empty() {
            write_to_stderr("\n");
        }
        if !self.text.ends_with('\n') && (result.is_ok() || !self.text.is_empty()) {
            writeln!(io::stdout())?;
        }
        result
    }

    fn take(&mut self, events: impl Iterator<Item = Event>) -> Result<()> {
        for event in events {
            match event {
                Event::Reasoning(text) => {
                    self.reasoning += &text;
                    write_to_stderr(&text);
                }
                Event::Text(text) => self.say(&text)?,
                Event::Failed(failure) => return Err(failure.into()),
                Event::Done(summary) => {
                    self.summary = Some(summary);
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn say(&mut self, text: &str) -> io::Result<()> {
        if self.text.is_empty() && !text.is_empty() && !self.reasoning.is_empty() {
            write_to_stderr("\n\n");
        }
        self.text += text;
        io::stdout().write_all(text.as_bytes())?;
        io::stdout().flush()
    }

    pub fn is_cut_off_before(&self, max_tokens: Option<usize>) -> bool {
        self.summary.as_ref().is_some_and(|it| {
            it.finish == Finish::Length && max_tokens.is_none_or(|most| it.generated_tokens < most)
        })
    }

    pub fn print_speed(&self) {
        let Some(it) = &self.summary else { return };
        let computed = it.prompt_tokens.saturating_sub(it.cached_tokens);
        // The first token comes with the prompt.
        let decoded = it.generated_tokens.saturating_sub(1);
        let (prompt, answer) = (pace(computed, it.prefill_time), pace(decoded, it.decode_time));
        note!("prompt: {} tokens ({} cached){prompt}", it.prompt_tokens, it.cached_tokens);
        note!(
            "answer: {} tokens ({} of reasoning){answer}",
            it.generated_tokens,
            it.reasoning_tokens
        );
    }
}

fn pace(tokens: usize, time: Duration) -> String {
    let time = time.as_secs_f64();
    match tokens > 0 && time > 0.0 {
        true => format!(" in {}, {:.1} tokens/s", seconds(time), tokens as f64 / time),
        false => String::new(),
    }
}

impl From<Answer> for Message {
    fn from(Answer { reasoning, text, .. }: Answer) -> Self {
        Self::Assistant { reasoning, text, calls: Vec::new() }
    }
}
