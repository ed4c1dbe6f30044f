//! hone's side of `tools/accuracy/check_tokenizers.py`: answers each JSON line of its input with one.
//!
//! `{"model": PATH, "text": TEXT}` gives the tokens, `{"template": SOURCE, "variables": {…}}` the
//! rendering, and `{"model": PATH, "settings": {…}, "conversation": {…}}` the prompt's tokens. With
//! a `"reply"` in pieces, it gives the calls in that, if the grammar allows each piece's tokens.
//! For `check_infill.py`, an `"infill"` takes the place of the conversation.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use hone_chat::{Chat, Event, Input, Job, Options, Request, Template};
use serde_json::{Value, from_value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let mut opened = HashMap::new();
    for line in std::io::stdin().lines() {
        let question: Value = serde_json::from_str(&line?)?;
        let started = Instant::now();
        let result = answer(question, &mut opened);
        let milliseconds = started.elapsed().as_secs_f64() * 1e3;
        match result {
            Ok(answer) => println!("{}", json!({"answer": answer, "ms": milliseconds})),
            Err(error) => println!("{}", json!({"error": error.to_string()})),
        }
    }
    Ok(())
}

fn answer(mut question: Value, opened: &mut HashMap<String, Arc<Chat>>) -> Result<Value> {
    if let Some(source) = question["template"].as_str() {
        return Ok(Template::new(source)?.render(&question["variables"])?.into());
    }
    let key = format!("{} {}", question["model"], question["settings"]);
    if !opened.contains_key(&key) {
        let settings: Option<_> = from_value(question["settings"].take())?;
        let path = Path::new(question["model"].as_str().ok_or("no model")?);
        opened.insert(key.clone(), Chat::open(path, &settings.unwrap_or_default())?.into());
    }
    let chat = &opened[&key];
    if let Some(text) = question["text"].as_str() {
        return Ok(chat.tokenizer().encode(text).into());
    }
    let input = match from_value(question["infill"].take())? {
        Some(infill) => Input::Infill(infill),
        None => Input::Conversation(from_value(question["conversation"].take())?),
    };
    let job = chat.prepare(Request { input, options: Options::default() }, usize::MAX)?;
    match from_value::<Option<Vec<String>>>(question["reply"].take())? {
        Some(reply) => calls_in(chat, job, &reply),
        None => Ok(job.prompt.into()),
    }
}

fn calls_in(chat: &Arc<Chat>, job: Job, reply: &[String]) -> Result<Value> {
    let (request, mut processor) = chat.begin(job);
    let mut grammar = request.grammar.ok_or("there is no grammar")?;
    let tokens = Vec::from_iter(reply.iter().flat_map(|piece| chat.tokenizer().encode(piece)));
    let (mut calls, mut arguments) = (vec![], String::new());
    for (index, &token) in tokens.iter().enumerate() {
        if grammar.mask()?.is_some_and(|mask| mask[token as usize / 32] >> (token % 32) & 1 == 0) {
            return Err(format!("forbidden: {}", chat.tokenizer().decode(&tokens[..=index])).into());
        }
        grammar.advance(token)?;
        for event in processor.read(hone_engine::Event::Token { token, logprobs: None }) {
            match event {
                Event::Call(_) => arguments.clear(),
                Event::Arguments(part) => arguments += &part,
                Event::CallEnd => calls.push(serde_json::from_str::<Value>(&arguments)?),
                _ => {}
            }
        }
    }
    Ok(calls.into())
}
