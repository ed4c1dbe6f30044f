//! `/tokenize` and `/detokenize`. They load no weights.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use hone_chat::{Chat, Failure, Input, Options, Request};
use hone_embed::Purpose;
use serde::Serialize;
use serde_json::json;

use crate::error::{Result, json_response};
use crate::handler::read_json;
use crate::json::Field;
use crate::model_list;
use crate::state::Server;

/// Each is more than any window holds. A reply can be many times the size of its request.
const MAX_TEXT_BYTES: usize = 8 << 20;
const MAX_TOKENS: usize = 2 << 20;

#[derive(Serialize)]
struct Tokens<'a> {
    tokens: Vec<Token<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Token<'a> {
    Id(u32),
    Text {
        id: u32,
        piece: &'a str,
    },
    /// A part of a character.
    Bytes {
        id: u32,
        piece: &'a [u8],
    },
}

pub(crate) async fn tokenize(server: Arc<Server>, body: Bytes) -> Result<Response> {
    read_json(&server, body, |server, body| {
        let (chat, with_pieces) = (chat(server, body)?, body.get("with_pieces").or_default()?);
        let token = |id| {
            let piece = chat.tokenizer().piece(id);
            match with_pieces {
                true => str::from_utf8(piece)
                    .map_or(Token::Bytes { id, piece }, |piece| Token::Text { id, piece }),
                false => Token::Id(id),
            }
        };
        let tokens = encode(&chat, body)?.into_iter().map(token).collect();
        let json = serde_json::to_string(&Tokens { tokens });
        Ok(json_response(&json.map_err(|error| Failure::Internal(error.to_string()))?))
    })
    .await
}

pub(crate) async fn detokenize(server: Arc<Server>, body: Bytes) -> Result<Response> {
    read_json(&server, body, |server, body| {
        let (chat, field) = (chat(server, body)?, body.get("tokens"));
        let (tokens, size) = (field.or_default::<Vec<u32>>()?, chat.tokenizer().vocabulary_size());
        if tokens.len() > MAX_TOKENS {
            return Err(field.invalid(&format!("may have {MAX_TOKENS} items: send fewer at once")));
        }
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= size) {
            return Err(
                field.invalid(&format!("has {token}, and this model has only {size} tokens"))
            );
        }
        Ok(json_response(&json!({"content": chat.tokenizer().decode(&tokens)})))
    })
    .await
}

fn chat(server: &Server, body: &Field) -> Result<Arc<Chat>> {
    let name: Option<String> = body.get("model").optional()?;
    let model = model_list::find_for(&*server.models, name.as_deref(), Purpose::Chat)?;
    Ok(server.models.chat(&model.id)?)
}

fn encode(chat: &Chat, body: &Field) -> Result<Vec<u32>> {
    let text = body.get("content").string()?;
    if text.len() > MAX_TEXT_BYTES {
        let problem = format!("is larger than {} MiB: send it in parts", MAX_TEXT_BYTES >> 20);
        return Err(body.get("content").invalid(&problem));
    }
    let parses_special = body.get("parse_special").optional()?.unwrap_or(true);
    let tokens = chat.tokenizer().encode_parts(&[(&text, parses_special)]);
    if !body.get("add_special").or_default::<bool>()? {
        return Ok(tokens);
    }
    let (before, after) = special_tokens(chat)?;
    let before = if tokens.starts_with(&before) { Vec::new() } else { before };
    Ok([before, tokens, after].concat())
}

/// Those that the model puts before a prompt's text, and after it.
fn special_tokens(chat: &Chat) -> Result<(Vec<u32>, Vec<u32>)> {
    let request = Request { input: Input::Text("a".into()), options: Options::default() };
    let (prompt, text) = (chat.prepare(request, usize::MAX)?.prompt, chat.tokenizer().encode("a"));
    let start = usize::from(!prompt.starts_with(&text));
    Ok((prompt[..start].into(), prompt[start + text.len()..].into()))
}
