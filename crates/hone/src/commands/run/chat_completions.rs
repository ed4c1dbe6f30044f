//! Asking a running server for an answer, as any client would.

use std::io;
use std::time::Duration;

use hone_chat::{Conversation, Event, Failure, Finish, Message, Options, Part, Summary};
use serde_json::{Value, json};

pub fn request_body(id: &str, conversation: &Conversation, options: &Options) -> Value {
    let messages = conversation.messages.iter().map(|message| match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(content) | Message::Tool { text: content, .. } => {
            let parts = content.0.iter().map(|part| match part {
                Part::Text(text) => json!({"type": "text", "text": text}),
                Part::Image(it) => {
                    json!({"type": "image_url", "image_url": {"url": it.data_url()}})
                }
            });
            json!({"role": "user", "content": Value::from_iter(parts)})
        }
        Message::Assistant { reasoning, text, .. } => {
            json!({"role": "assistant", "content": text, "reasoning_content": reasoning})
        }
    });
    let format = conversation.answer.as_ref().map(|answer| {
        json!({"type": "json_schema", "json_schema": {"schema": answer.schema, "strict": answer.strict}})
    });
    json!({
        "model": id,
        "messages": Vec::from_iter(messages),
        "stream": true,
        "max_tokens": options.max_tokens,
        "temperature": options.sampling.temperature,
        "seed": options.sampling.seed,
        "reasoning_effort": conversation.effort,
        "chat_template_kwargs": conversation.variables,
        "response_format": format,
    })
}

/// The events in one line of the stream.
pub fn read_chunk(line: io::Result<String>) -> Vec<Event> {
    let failed = |cause: String| vec![Event::Failed(Failure::Internal(cause))];
    let line = match line {
        Ok(line) => line,
        Err(error) => return failed(format!("the server has stopped answering: {error}")),
    };
    let data = line.strip_prefix("data:").unwrap_or_default();
    let chunk: Value = serde_json::from_str(data).unwrap_or_default();
    if let Some(message) = chunk["error"]["message"].as_str() {
        return failed(message.into());
    }
    let choice = &chunk["choices"][0];
    let delta = |name: &str| choice["delta"][name].as_str().map(String::from);
    let done = choice["finish_reason"].as_str().map(|reason| Event::Done(summary(&chunk, reason)));
    let (reasoning, text) = (delta("reasoning_content"), delta("content"));
    [reasoning.map(Event::Reasoning), text.map(Event::Text), done].into_iter().flatten().collect()
}

fn summary(chunk: &Value, finish_reason: &str) -> Summary {
    let count = |place: &str| chunk.pointer(place).and_then(Value::as_u64).unwrap_or(0) as usize;
    let time = |name: &str| {
        let seconds = chunk["timings"][name].as_f64().unwrap_or(0.0) / 1e3;
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    };
    Summary {
        finish: if finish_reason == "length" { Finish::Length } else { Finish::Answered },
        prompt_tokens: count("/usage/prompt_tokens"),
        cached_tokens: count("/usage/prompt_tokens_details/cached_tokens"),
        generated_tokens: count("/usage/completion_tokens"),
        reasoning_tokens: count("/usage/completion_tokens_details/reasoning_tokens"),
        prefill_time: time("prompt_ms"),
        decode_time: time("predicted_ms"),
    }
}
