//! `generate`'s `context`: the conversation so far, as numbers that a client sends back unread.
//!
//! Ollama's are tokens. These hold the turns' text, so that the model's template shapes the next
//! prompt as it does a chat's. Three bytes go to a number, which fits any client's integers.

use hone_chat::{Content, Message};
use serde::{Deserialize, Serialize};

use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::{Body, Field};
use crate::omission::Omission;

const BYTES_PER_NUMBER: usize = 3;

#[derive(Default, Serialize)]
pub(super) struct Context {
    pub system: Option<String>,
    turns: Vec<Turn>,
}

#[derive(Serialize, Deserialize)]
struct Turn {
    prompt: String,
    had_images: bool,
    response: String,
}

impl Context {
    pub fn read(field: &Field) -> Result<Self> {
        let numbers: Vec<u32> = field.or_default()?;
        if numbers.is_empty() {
            return Ok(Self::default());
        }
        let bytes =
            numbers.into_iter().flat_map(|it| it.to_le_bytes().into_iter().take(BYTES_PER_NUMBER));
        Self::parse(&Vec::from_iter(bytes)).map_err(|_| {
            field.invalid("is not supported unless it comes from a reply of hone's: leave it out")
        })
    }

    fn parse(json: &[u8]) -> Result<Self> {
        let body = Body::new(json)?;
        let body = Field::root(&body);
        Ok(Self { system: body.get("system").optional()?, turns: body.get("turns").json()? })
    }

    pub fn add_to(&self, builder: &mut ConversationBuilder) {
        builder.messages.extend(self.system.clone().map(Message::System));
        for Turn { prompt, had_images, response } in &self.turns {
            let note = had_images.then(|| builder.omit(Omission::EARLIER_IMAGE));
            let texts = note.into_iter().chain([prompt.clone()]).map(Content::from);
            builder.messages.push(Message::User(Content::join(texts, "\n")));
            builder.extend_turn(String::new(), response.clone(), Vec::new(), "");
        }
    }

    pub fn ask(&mut self, prompt: String, had_images: bool) {
        self.turns.push(Turn { prompt, had_images, response: String::new() });
    }

    pub fn with_answer(mut self, response: String) -> Vec<u32> {
        if let Some(turn) = self.turns.last_mut() {
            turn.response = response;
        }
        let mut json = serde_json::to_vec(&self).unwrap_or_default();
        json.resize(json.len().next_multiple_of(BYTES_PER_NUMBER), b' ');
        let number = |bytes: &[u8]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
        json.chunks(BYTES_PER_NUMBER).map(number).collect()
    }
}
