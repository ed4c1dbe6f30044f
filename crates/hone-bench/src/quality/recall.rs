//! Asking a model for facts that lie far back in its context. A round's questions share one
//! context, so it is read once.

use fastrand::Rng;
use hone_chat::{Chat, Conversation, Input, Message, Options};
use hone_engine::{Engine, Event, Request};
use hone_messages::{Error, ProgressLine, Result};
use serde::Serialize;

use super::needles::{Needles, Question, Task};

const INSTRUCTION: &str = "Some facts and variable assignments are hidden in the text below. \
    Remember them, because a question follows.\n\n";
/// A reply may be this much longer than the bare answer.
const SPARE_TOKENS: usize = 8;
/// Pieces of text may take more tokens once they are cut apart.
const MARGIN_TOKENS: usize = 64;

pub struct RecallTest {
    depth: usize,
    rounds: Vec<Vec<Prompt>>,
}

struct Prompt {
    question: Question,
    prompt: Vec<u32>,
    max_tokens: usize,
}

/// Shares from 0 to 1.
#[derive(Serialize)]
pub struct Recall {
    pub depth: usize,
    pub questions: usize,
    pub single: f64,
    pub multi_key: f64,
    pub variable_tracking: f64,
    pub all: f64,
}

impl RecallTest {
    /// Prompts and their replies come close to `depth` tokens. A short `text` is repeated.
    pub fn new(chat: &Chat, text: &[u32], depth: usize, rounds: u8, window: usize) -> Result<Self> {
        if depth > window {
            return Err(Error::new(format!("a depth of {depth} is beyond the window of {window}"))
                .hint("lower --depth"));
        }
        let round = |round: u8| {
            let random = &mut Rng::with_seed(u64::from(round) + 256 * depth as u64);
            let Needles { facts, questions } = Needles::new(random);
            let last = questions.last().expect("there are questions");
            let (prompt, reply) = prepare(chat, &hide(chat, &facts, &[]), last)?;
            let least = prompt.len() + reply + MARGIN_TOKENS;
            let budget = depth.checked_sub(least).ok_or_else(|| {
                Error::new(format!("a depth of {depth} cannot hold the {least} tokens of facts"))
                    .hint("raise --depth")
            })?;
            // The first token may be a BOS token.
            let filler = text[1..].iter().cycle().skip(random.usize(..text.len())).take(budget);
            let context = hide(chat, &facts, &Vec::from_iter(filler.copied()));
            let ask = |question| {
                let (prompt, max_tokens) = prepare(chat, &context, &question)?;
                Ok(Prompt { question, prompt, max_tokens })
            };
            questions.into_iter().map(ask).collect()
        };
        Ok(Self { depth, rounds: (0..rounds).map(round).collect::<Result<_>>()? })
    }

    /// Replies are greedy.
    pub fn run(&self, chat: &Chat, engine: &Engine) -> Result<Recall> {
        let (mut scores, mut line) = (Vec::new(), ProgressLine::default());
        for (done, round) in self.rounds.iter().enumerate() {
            let (depth, total) = (self.depth, self.rounds.len());
            line.show(|| format!("Testing recall at {depth} tokens: {done} of {total} rounds"));
            let shared = |it: &Prompt| {
                it.prompt.iter().zip(&round[0].prompt).take_while(|(a, b)| a == b).count()
            };
            let boundaries = Vec::from_iter(round.iter().map(shared).min());
            let submit = |asked: &Prompt| {
                engine.generate(Request {
                    prompt: asked.prompt.clone(),
                    max_tokens: Some(asked.max_tokens),
                    stop_tokens: chat.stop_tokens().to_vec(),
                    boundaries: boundaries.clone(),
                    ..Request::default()
                })
            };
            let replies = round.iter().map(submit).collect::<Result<Vec<_>, _>>()?;
            for (Prompt { question, .. }, events) in round.iter().zip(replies) {
                let mut reply = Vec::new();
                for event in events {
                    match event {
                        Event::Token { token, .. } => reply.push(token),
                        Event::Failed(failure) => return Err(failure.into()),
                        _ => {}
                    }
                }
                scores.push((question.task, question.score(&chat.tokenizer().decode(&reply))));
            }
        }
        let mean = |task: Option<Task>| {
            let of_task = scores.iter().filter(|it| task.is_none_or(|task| task == it.0));
            of_task.clone().map(|it| it.1).sum::<f64>() / of_task.count() as f64
        };
        Ok(Recall {
            depth: self.depth,
            questions: scores.len(),
            single: mean(Some(Task::Single)),
            multi_key: mean(Some(Task::MultiKey)),
            variable_tracking: mean(Some(Task::VariableTracking)),
            all: mean(None),
        })
    }
}

/// Spreads the facts evenly over the filler, each on a line of its own.
fn hide(chat: &Chat, facts: &[String], filler: &[u32]) -> String {
    let piece = |index: usize| {
        let edge = |index| index * filler.len() / (facts.len() + 1);
        chat.tokenizer().decode(&filler[edge(index)..edge(index + 1)])
    };
    let hidden = facts.iter().zip(1..).map(|(fact, index)| format!("\n{fact}\n{}", piece(index)));
    format!("{INSTRUCTION}{}{}", piece(0), String::from_iter(hidden))
}

/// The prompt, in the model's own template, and the tokens that its reply may take.
fn prepare(chat: &Chat, context: &str, question: &Question) -> Result<(Vec<u32>, usize)> {
    let (reasoning, text, calls) = (String::new(), question.lead.clone(), Vec::new());
    let messages = vec![
        Message::User(format!("{context}\n\n{}", question.text).into()),
        Message::Assistant { reasoning, text, calls },
    ];
    let input =
        Input::Conversation(Conversation { messages, continues: true, ..Default::default() });
    let job =
        chat.prepare(hone_chat::Request { input, options: Options::default() }, usize::MAX)?;
    Ok((job.prompt, chat.tokenizer().encode(&question.answers.join(", ")).len() + SPARE_TOKENS))
}
