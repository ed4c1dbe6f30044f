//! A reply's counts of tokens and its times, in llama.cpp's form.

use std::time::Duration;

use hone_chat::Summary;
use serde_json::{Value, json};

/// A prompt counts once for all its choices.
pub(crate) fn timings(summaries: &[&Summary], choices_per_prompt: usize) -> Value {
    let prompts = || summaries.iter().step_by(choices_per_prompt);
    let cached: usize = prompts().map(|it| it.cached_tokens).sum();
    let computed = prompts().map(|it| it.prompt_tokens).sum::<usize>() - cached;
    let generated: usize = summaries.iter().map(|it| it.generated_tokens).sum();
    let longest = |time: fn(&Summary) -> Duration| {
        summaries.iter().map(|it| time(it)).max().unwrap_or_default().as_secs_f64()
    };
    let (prefill, decode) = (longest(|it| it.prefill_time), longest(|it| it.decode_time));
    let rate =
        |tokens: usize, seconds: f64| if seconds > 0.0 { tokens as f64 / seconds } else { 0.0 };
    json!({
        "cache_n": cached,
        "prompt_n": computed,
        "prompt_ms": prefill * 1e3,
        "prompt_per_second": rate(computed, prefill),
        "predicted_n": generated,
        "predicted_ms": decode * 1e3,
        // A choice's first token comes with its prefill.
        "predicted_per_second": rate(generated.saturating_sub(summaries.len()), decode),
    })
}
