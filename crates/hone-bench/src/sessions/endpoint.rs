//! A client of any OpenAI-compatible server, which times streamed replies.

use std::io::{BufRead, BufReader, Read};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hone_messages::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

use super::messages::Reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Far more than any reply's stream, so that an endless one ends.
const MAX_REPLY_BYTES: u64 = 256 << 20;
const QUOTED_CHARACTERS: usize = 400;

pub struct Endpoint {
    /// Without `/v1`.
    pub url: String,
    pub model: String,
    key: Option<String>,
    agent: Agent,
}

/// One request, as the client saw it.
#[derive(Debug, Serialize)]
pub struct RequestTiming {
    pub name: String,
    pub prompt_tokens: usize,
    /// `None` if the server does not say.
    pub cached_tokens: Option<usize>,
    pub generated_tokens: usize,
    /// 0 where the model decides.
    pub wanted_tokens: usize,
    pub first_token_seconds: f64,
    pub seconds: f64,
}

impl Endpoint {
    pub fn new(
        url: &str,
        model: Option<&String>,
        key: Option<&String>,
        silence: Duration,
    ) -> Result<Self> {
        let url = url.trim_end_matches('/').trim_end_matches("/v1");
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri =
            url.parse::<Uri>().ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let host = uri.as_ref().and_then(Uri::host).ok_or_else(|| {
            Error::new(format!("{url} is not a URL")).hint("write it like http://127.0.0.1:10100")
        })?;
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let mut config = hone_http::client_config();
        if host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback()) {
            config = config.proxy(None);
        }
        // A kept connection may have been closed while the other server had its turn.
        let config = config.max_idle_connections(0).timeout_connect(Some(CONNECT_TIMEOUT));
        let agent = config.timeout_per_read(Some(silence)).build().into();
        let mut endpoint = Self { url, model: String::new(), key: key.cloned(), agent };
        endpoint.model = model.cloned().map_or_else(|| endpoint.only_model(), Ok)?;
        Ok(endpoint)
    }

    pub fn send(&self, name: String, mut body: Value) -> Result<(RequestTiming, Reply)> {
        (body["model"], body["stream"]) = (self.model.as_str().into(), true.into());
        body["stream_options"] = json!({"include_usage": true});
        let request = self.agent.post(format!("{}/v1/chat/completions", self.url));
        let (request, body) = (self.authorised(request), body.to_string());
        let start = Instant::now();
        let body = self.checked(request.content_type("application/json").send(body))?;
        let stream = BufReader::new(body.into_reader().take(MAX_REPLY_BYTES));
        read_stream(stream, name, || start.elapsed().as_secs_f64()).map_err(|it| self.failure(it))
    }

    fn only_model(&self) -> Result<String> {
        let request = self.authorised(self.agent.get(format!("{}/v1/models", self.url)));
        let text = self.checked(request.call())?.read_to_string().map_err(|it| self.failure(it))?;
        let listing: Value = serde_json::from_str(&text).unwrap_or_default();
        let models = listing["data"].as_array().into_iter().flatten();
        match Vec::from_iter(models.filter_map(|it| it["id"].as_str()))[..] {
            [only] => Ok(only.into()),
            [] => Err(self.failure("it lists no model").hint("name one with --model")),
            ref ids => Err(self
                .failure("it has several models")
                .hint(format!("with --model, name one of {}", ids.join(", ")))),
        }
    }

    fn authorised<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        self.key.iter().fold(request, |it, key| it.header("authorization", format!("Bearer {key}")))
    }

    fn checked(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Body> {
        let silent =
            |error| self.failure(error).hint("check that the server runs, or raise --timeout");
        let (parts, mut body) = response.map_err(silent)?.into_parts();
        if parts.status.is_success() {
            return Ok(body);
        }
        let text = body.read_to_string().unwrap_or_default();
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = json["error"]["message"].as_str().unwrap_or(&text);
        let hint = match parts.status.as_u16() {
            401 | 403 => "give its key with --api-key",
            404 => "check the URL and --model",
            _ => "each of the server's sequences needs a window of --context tokens",
        };
        Err(self.failure(format!("it answered {}: {}", parts.status, quoted(message))).hint(hint))
    }

    pub fn failure(&self, cause: impl ToString) -> Error {
        Error::new(format!("{}: {}", self.url, cause.to_string()))
    }
}

/// Roles and keep-alives are no tokens. Counts are the server's, since a chunk may hold several.
fn read_stream(
    stream: impl BufRead,
    name: String,
    mut clock: impl FnMut() -> f64,
) -> Result<(RequestTiming, Reply), String> {
    let mut reply = Reply::default();
    let (mut first, mut last, mut usage, mut timings) = (None, None, Value::Null, Value::Null);
    for line in stream.lines() {
        let line = line.map_err(|error| format!("its reply broke off: {error}"))?;
        let Some(data) = line.strip_prefix("data:") else { continue };
        let (now, mut chunk) = (clock(), serde_json::from_str::<Value>(data).unwrap_or_default());
        if !chunk["error"].is_null() {
            let message = chunk["error"]["message"].as_str().or(chunk["error"].as_str());
            return Err(format!("its reply failed: {}", quoted(message.unwrap_or(data))));
        }
        let choice = &chunk["choices"][0];
        reply.push(choice);
        let is_last = choice["finish_reason"].is_string();
        if is_last || !reply.is_empty() {
            first.get_or_insert(now);
        }
        last = last.or(is_last.then_some(now));
        for (name, kept) in [("usage", &mut usage), ("timings", &mut timings)] {
            if let Some(found) = chunk.get_mut(name).filter(|it| it.is_object()) {
                *kept = found.take();
            }
        }
    }
    let (first_token_seconds, seconds) = first.zip(last).ok_or("its reply is no whole stream")?;
    let count =
        |value: &Value| value.as_u64().and_then(|it| u32::try_from(it).ok()).map(|it| it as usize);
    let counts = count(&usage["prompt_tokens"]).zip(count(&usage["completion_tokens"]));
    let (prompt_tokens, generated_tokens) = counts.ok_or("its stream reports no `usage`")?;
    let exchange = RequestTiming {
        name,
        prompt_tokens,
        cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"])
            .or(count(&timings["cache_n"])),
        generated_tokens,
        wanted_tokens: 0,
        first_token_seconds,
        seconds,
    };
    Ok((exchange, reply))
}

fn quoted(text: &str) -> String {
    text.trim()
        .chars()
        .take(QUOTED_CHARACTERS)
        .map(|it| if it.is_control() { ' ' } else { it })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = r#": a comment
data: {"choices": [{"delta": {"role": "assistant", "content": ""}}], "usage": null}

data: {"choices": [{"delta": {}}]}
data:{"choices": [{"delta": {"reasoning": "Hm"}, "finish_reason": null}]}
data: {"choices": [{"delta": {"content": "three more tokens"}}]}
data: {"choices": [{"delta": {}, "finish_reason": "length"}], "timings": {"cache_n": 7}}
data: {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 4}}
data: [DONE]
"#;

    /// The clock counts chunks.
    fn read(stream: &[u8]) -> Result<RequestTiming, String> {
        let mut chunks = (1..).map(f64::from);
        read_stream(stream, String::new(), || chunks.next().unwrap()).map(|it| it.0)
    }

    #[test]
    fn only_text_starts_the_clock_and_the_server_counts() {
        for stream in [STREAM.into(), STREAM.replace('\n', "\r\n")] {
            let it = read(stream.as_bytes()).unwrap();
            assert_eq!((it.first_token_seconds, it.seconds), (3.0, 5.0));
            assert_eq!((it.prompt_tokens, it.cached_tokens, it.generated_tokens), (20, Some(7), 4));
        }
    }

    #[test]
    fn a_stream_that_lacks_something_says_what() {
        let cases = [
            (STREAM.replace("\"length\"", "null"), "no whole stream"),
            (STREAM.replace("prompt_tokens", "other"), "no `usage`"),
            (
                STREAM.replace("[DONE]", r#"{"error": {"message": "out of\nmemory"}}"#),
                "out of memory",
            ),
        ];
        for (stream, cause) in cases {
            assert!(read(stream.as_bytes()).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn no_damage_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = STREAM.as_bytes().to_vec();
            for _ in 0..3 {
                bytes[random.usize(..STREAM.len())] = bytes[random.usize(..STREAM.len())];
            }
            let _ = read(&bytes);
        }
    }
}
