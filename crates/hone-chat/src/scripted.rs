//! A stand-in for the engine, for tests: a model that wants to say a given text, and is held to
//! the request's grammar and limits as a real one is.

use std::sync::Arc;

use fastrand::Rng;
use hone_engine as engine;
use hone_weights::{Metadata, Value};

use crate::{Chat, Event, Job, Settings};

/// A ChatML template in the manner of Qwen3.5: calls in tags, reasoning that the prompt opens and
/// that is dropped before the last user message, and a system message only at the start.
pub const TEMPLATE: &str = include_str!("scripted.jinja");
/// The control tokens of [`TEMPLATE`].
pub const CONTROLS: [&str; 6] =
    ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"];

/// From this end of a script on, the model writes what the grammar allows, seeded by the prompt.
pub const AT_RANDOM: &str = "\u{1A}";
/// What it then likes to write, so that its values end.
const PHRASES: [&str; 14] = [
    "\"",
    "'",
    "}",
    "]",
    ",",
    "[",
    "{",
    "7",
    "x",
    "<|\"|>",
    "]]></param><",
    "</param><",
    "\n</parameter>\n<",
    "</atem:parameter>\n<",
];

/// A model whose tokens are the bytes, `words`, and the control tokens `controls`.
pub fn chat(template: &str, controls: &[&str], words: &[&str], settings: &Settings) -> Chat {
    let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let letters = (' '..='~').map(String::from);
    let text = letters.chain(words.iter().map(|&word| word.into())).map(|word| (word, 1));
    let controls = controls.iter().map(|&control| (control.into(), 3));
    let (tokens, types): (Vec<String>, _) = text.chain(bytes).chain(controls).unzip();
    let mut metadata = Metadata::default();
    let mut set = |key: &str, value| metadata.insert(&format!("tokenizer.{key}"), value);
    set("chat_template", Value::String(template.into()));
    set("ggml.model", Value::String("llama".into()));
    set("ggml.add_space_prefix", Value::Integer(0));
    set("ggml.scores", Value::Floats(vec![0.0; tokens.len()]));
    set("ggml.tokens", Value::Strings(tokens.iter().collect()));
    set("ggml.token_type", Value::Integers(types));
    Chat::from_gguf(&metadata, settings).expect("a test's template works")
}

/// Runs `job` until its last event, or until `sink` returns false.
///
/// The model writes the longest allowed token that goes on with `script`, and then ends its turn.
/// Where the grammar forbids that, it gives up the script and heads for the end of its turn.
pub fn run(
    chat: &Arc<Chat>,
    job: Job,
    script: &str,
    cached: usize,
    sink: &mut dyn FnMut(Event) -> bool,
) {
    let (mut request, mut processor) = chat.begin(job);
    let mut emit = |event| processor.read(event).into_iter().all(|it| !it.is_last() & sink(it));
    let mut goes_on =
        emit(engine::Event::Started(engine::CacheHit { cached, ..Default::default() }));
    let (mut script, mut generated) = (script.as_bytes(), 0);
    let limit = request.max_tokens.unwrap_or(usize::MAX).min(script.len() + 1000);
    let mut finish = engine::Finish::Length;
    let seed = request.prompt.iter().fold(0, |seed: u64, &it| seed.rotate_left(7) ^ u64::from(it));
    let (mut random, mut phrase) = (Rng::with_seed(seed), &b""[..]);
    while goes_on && generated < limit {
        let mask = match request.grammar.as_mut().map_or(Ok(None), |grammar| grammar.mask()) {
            Ok(mask) => mask,
            Err(problem) => {
                emit(engine::Event::Failed(engine::Failure::Grammar(problem)));
                return;
            }
        };
        let allowed = allowed_tokens(chat, mask.as_deref());
        let token = match script == AT_RANDOM.as_bytes() {
            true => choose_at_random(chat, &allowed, &mut phrase, &mut random),
            false => follow(chat, &allowed, &mut script).or_else(|| head_for_end(chat, &allowed)),
        };
        let token = token.expect("a mask allows a token");
        generated += 1;
        if request.stop_tokens.contains(&token) {
            finish = engine::Finish::Stop(token);
            break;
        }
        if let Some(grammar) = &mut request.grammar {
            grammar.advance(token).expect("an allowed token is taken");
        }
        let logprobs = request.logprobs.map(|count| engine::Logprobs {
            logprob: -0.5,
            top: [(token, -0.5)].into_iter().take(count).collect(),
        });
        goes_on = emit(engine::Event::Token { token, logprobs });
    }
    if goes_on {
        emit(engine::Event::Finished(engine::Summary {
            finish,
            prompt_tokens: request.prompt.len(),
            cached_tokens: cached,
            generated_tokens: generated,
            drafted_tokens: 0,
            accepted_drafts: 0,
            fetched_media: 0,
            queue_time: Default::default(),
            prefill_time: Default::default(),
            decode_time: Default::default(),
        }));
    }
}

fn allowed_tokens(chat: &Chat, mask: Option<&[u32]>) -> Vec<u32> {
    let is_allowed = |&token: &u32| {
        let bit = |mask: &[u32]| mask.get(token as usize / 32).map(|word| word >> (token % 32) & 1);
        !chat.tokenizer.piece(token).is_empty() && mask.is_none_or(|mask| bit(mask) == Some(1))
    };
    (0..chat.tokenizer.vocabulary_size() as u32).filter(is_allowed).collect()
}

/// Takes the longest allowed token off `script`, or else gives that up.
fn follow(chat: &Chat, allowed: &[u32], script: &mut &[u8]) -> Option<u32> {
    let piece = |token: u32| chat.tokenizer.piece(token);
    let scripted = allowed.iter().copied().filter(|&token| script.starts_with(piece(token)));
    let token = scripted.rev().max_by_key(|&token| piece(token).len());
    *script = token.map_or(&[], |token| &script[piece(token).len()..]);
    token
}

fn stop(chat: &Chat, allowed: &[u32]) -> Option<u32> {
    allowed.iter().copied().find(|token| chat.stop_tokens.contains(token))
}

fn head_for_end(chat: &Chat, allowed: &[u32]) -> Option<u32> {
    let first_byte = |token| chat.tokenizer.piece(token)[0];
    let rank = |token| b"})]\"</|>".iter().position(|&sign| first_byte(token) == sign);
    let closing = allowed.iter().copied().min_by_key(|&token| rank(token).unwrap_or(usize::MAX));
    stop(chat, allowed).or(closing)
}

fn choose_at_random(
    chat: &Chat,
    allowed: &[u32],
    phrase: &mut &[u8],
    random: &mut Rng,
) -> Option<u32> {
    stop(chat, allowed).or_else(|| follow(chat, allowed, phrase)).or_else(|| {
        let begin = |_| {
            *phrase = random.choice(PHRASES)?.as_bytes();
            follow(chat, allowed, phrase)
        };
        (0..4).find_map(begin).filter(|_| random.usize(..4) > 0).or_else(|| {
            *phrase = &[];
            random.choice(allowed).copied()
        })
    })
}
