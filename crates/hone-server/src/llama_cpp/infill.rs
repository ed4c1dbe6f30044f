//! llama.cpp's `/infill`, which editors use to complete code at the cursor.

use std::time::Duration;

use hone_chat::{Event, Finish, Infill, Input, LineLimits, Request, SourceFile, Summary};
use serde_json::{Value, json};

use crate::error::{ApiError, Protocol, Result};
use crate::json::Field;
use crate::reply::ParsedRequest;
use crate::reply_writer::{EventBuffer, ReplyWriter};
use crate::sampling_options::options;
use crate::timings::timings;

const MAX_COMPLETIONS: usize = 128;
/// llama.cpp's, for a file of `input_extra` that has none.
const DEFAULT_FILE_NAME: &str = "tmp";

pub(crate) fn parse(body: &Field, model: &str) -> Result<ParsedRequest> {
    if body.get("n_probs").or_default::<usize>()? > 0 {
        return Err(body.get("n_probs").unsupported_field());
    }
    let files = body.get("input_extra").items()?.map(|file| {
        let name = file.get("filename").optional()?.unwrap_or(DEFAULT_FILE_NAME.to_owned());
        Ok(SourceFile { name, text: file.get("text").required()? })
    });
    let infill = Infill {
        prefix: body.get("input_prefix").required()?,
        typed: body.get("prompt").string()?,
        suffix: body.get("input_suffix").required()?,
        other_files: Some(files.collect::<Result<_>>()?),
    };
    let mut options = options(body)?;
    if let Some(limit) = body.get("n_predict").optional::<i64>()? {
        options.max_tokens = limit.try_into().ok();
    }
    let milliseconds: i64 = body.get("t_max_predict_ms").or_default()?;
    options.line_limits = LineLimits {
        indentation: body.get("n_indent").or_default()?,
        time: (milliseconds > 0).then(|| Duration::from_millis(milliseconds.cast_unsigned())),
    };
    let count = body.first(&["n_cmpl", "n"]);
    let choices_per_prompt = match count.optional()?.unwrap_or(1) {
        count @ 1..=MAX_COMPLETIONS => count,
        _ => return Err(count.invalid(&format!("must be from 1 to {MAX_COMPLETIONS}"))),
    };
    let writer = Box::new(InfillWriter {
        model: model.into(),
        fields: body.get("response_fields").json()?,
        completions: vec![Default::default(); choices_per_prompt],
    });
    let requests = vec![Request { input: Input::Infill(infill), options }];
    Ok(ParsedRequest { requests, choices_per_prompt, writer, notices: Default::default() })
}

struct InfillWriter {
    model: String,
    /// If there are any, the result holds only these. `timings/prompt_n` is one of its own.
    fields: Vec<String>,
    completions: Vec<(String, Summary)>,
}

impl InfillWriter {
    fn result(&self, index: usize, content: &str) -> Value {
        let summary = &self.completions[index].1;
        let (stop_type, stopping_word) = match &summary.finish {
            Finish::Length => ("limit", ""),
            Finish::StopString(word) => ("word", word.as_str()),
            Finish::Answered | Finish::Called => ("eos", ""),
        };
        let result = json!({
            "index": index,
            "content": content,
            "model": self.model,
            "stop": true,
            "stop_type": stop_type,
            "stopping_word": stopping_word,
            "truncated": false,
            "tokens_evaluated": summary.prompt_tokens,
            "tokens_predicted": summary.generated_tokens,
            // What the cache holds now. The last token has not been read.
            "tokens_cached": summary.prompt_tokens + summary.generated_tokens.saturating_sub(1),
            "timings": timings(&[summary], 1),
        });
        let field =
            |path: &String| Some((path.clone(), result.pointer(&format!("/{path}"))?.clone()));
        if self.fields.is_empty() { result } else { self.fields.iter().filter_map(field).collect() }
    }
}

impl ReplyWriter for InfillWriter {
    fn open(&mut self, _: usize, _: usize, _: &mut EventBuffer) {}

    fn event(&mut self, index: usize, event: Event, out: &mut EventBuffer) {
        match event {
            Event::Text(text) => {
                self.completions[index].0 += &text;
                out.data(json!({"index": index, "content": text, "stop": false}));
            }
            Event::Done(summary) => {
                self.completions[index].1 = summary;
                out.data(self.result(index, ""));
            }
            _ => {}
        }
    }

    fn keep_alive(&mut self, out: &mut EventBuffer) {
        self.event(0, Event::Text(String::new()), out);
    }

    fn close(&mut self, _: &mut EventBuffer) {}

    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer) {
        out.data(error.body(Protocol::OpenAi));
    }

    fn whole(&self) -> String {
        let results = self.completions.iter().enumerate().map(|(at, it)| self.result(at, &it.0));
        match &Vec::from_iter(results)[..] {
            [only] => only.to_string(),
            several => json!(several).to_string(),
        }
    }
}
