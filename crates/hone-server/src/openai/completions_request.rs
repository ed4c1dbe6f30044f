//! Completions: the request.

use hone_chat::{Infill, Input, Request};

use super::choices::{ChoicesWriter, choices_per_prompt};
use super::completions_reply::CompletionText;
use crate::error::Result;
use crate::json::Field;
use crate::reply::ParsedRequest;
use crate::sampling_options::options;

/// OpenAI's, since a model that only continues a text may never stop by itself.
const DEFAULT_MAX_TOKENS: usize = 16;

pub(crate) fn parse(body: &Field, model: &str) -> Result<ParsedRequest> {
    body.refuse(&["response_format"])?;
    if body.get("best_of").optional::<usize>()? > body.get("n").optional()?.or(Some(1)) {
        return Err(body.get("best_of").unsupported_field());
    }
    let prompt = body.get("prompt");
    let prompts = match prompt.lists_strings_or_lists() {
        true => prompt.items()?.collect(),
        false => vec![prompt],
    };
    let n = choices_per_prompt(body, prompts.len())?;
    let suffix = body.get("suffix").string()?;
    let inputs = prompts.iter().map(|it| input(it, &suffix)).collect::<Result<Vec<_>>>()?;
    let mut options = options(body)?;
    if !body.first(&["max_tokens", "max_completion_tokens"]).is_given() {
        options.max_tokens = Some(DEFAULT_MAX_TOKENS);
    }
    options.logprobs = body.get("logprobs").optional()?;
    options.echo = body.get("echo").or_default()?;
    if options.echo && !suffix.is_empty() {
        return Err(body.get("echo").invalid("is not supported with a suffix: leave it out"));
    }
    let writer = ChoicesWriter::<CompletionText>::new(
        body,
        model,
        inputs.len(),
        n,
        options.logprobs.is_some(),
    )?;
    let requests = inputs.into_iter().map(|input| Request { input, options: options.clone() });
    let (requests, writer) = (requests.collect(), Box::new(writer));
    Ok(ParsedRequest { requests, choices_per_prompt: n, writer, notices: Default::default() })
}

fn input(prompt: &Field, suffix: &str) -> Result<Input> {
    match (prompt.is_array(), suffix) {
        (true, "") => prompt.required().map(Input::Tokens),
        (true, _) => Err(prompt.invalid("must be text, since there is a suffix")),
        (false, "") => prompt.required().map(Input::Text),
        (false, _) => {
            let (prefix, suffix) = (prompt.required()?, suffix.into());
            Ok(Input::Infill(Infill { prefix, suffix, ..Infill::default() }))
        }
    }
}
