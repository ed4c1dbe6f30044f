//! Activity: what the server is doing, and has just done.

use std::time::{Duration, Instant};

use hone_host::WorkerStatus;
use hone_host::activity_log::{End, Request};
use maud::{Markup, html};

use super::memory_chart;
use crate::format::{self, count, percent, rate, sentence};
use crate::widgets::{self, badge, bar, fact};
use crate::{App, icons};

pub fn page(app: &App, loaded: &[WorkerStatus]) -> Markup {
    let log = app.host.activity.log();
    let (live, ended): (Vec<_>, Vec<_>) =
        log.requests.iter().rev().partition(|it| it.end.is_none());
    let running = live.iter().filter(|it| it.started.is_some()).count();
    let speed = live.iter().filter_map(|it| decode_rate(it)).reduce(|a, b| a + b);
    let (speed, of) = match speed {
        Some(speed) => (Some(speed), "over all running replies"),
        None => (ended.iter().find_map(|it| decode_rate(it)), "in the last reply"),
    };
    let started = || log.requests.iter().filter(|it| it.started.is_some());
    let cached: usize = started().map(|it| it.cached_tokens).sum();
    let prompts: usize = started().map(|it| it.prompt_tokens).sum();
    let resident = loaded.iter().map(|it| it.resident_bytes).sum();
    let context = loaded.iter().map(|it| it.context_bytes).sum();
    let hits = if prompts > 0 { percent(cached as f64 / prompts as f64, 0) } else { "–".into() };
    html! {
        (widgets::heading("Activity", "Requests, the cache and memory, as they happen.", html! {}))
        dl.tiles data-busy[!live.is_empty()] {
            (fact("Running", running, format!("{} waiting", live.len() - running)))
            (fact("Tokens a second", speed.map_or("–".into(), rate), of))
            (fact("Cache hits", hits, format!("of {} recent prompt tokens", count(prompts))))
            (fact("Memory", format::size(resident), format!("{} of context", format::size(context))))
        }
        (memory_chart::card(&log.memory))
        section.card {
            h2 { "Requests" }
            @if log.requests.is_empty() {
                (widgets::empty(icons::ACTIVITY, "No requests yet", html! {
                    p {
                        a href="#connections" { "Connect an agent" } " or "
                        a href="#chat" { "start a chat" } ", and each request shows here."
                    }
                }))
            } @else {
                ol.requests { @for request in live.into_iter().chain(ended) { (row(request)) } }
            }
        }
    }
}

fn row(request: &Request) -> Markup {
    let &Request { prompt_tokens, cached_tokens, .. } = request;
    let read = read_tokens(request);
    let state = match &request.end {
        Some(End::Done(_)) => badge("plain", "Done"),
        Some(End::Failed(_)) => badge("bad", "Failed"),
        Some(End::Refused(_)) => badge("bad", "Refused"),
        Some(End::Cancelled) => badge("plain", "Cancelled"),
        None if request.started.is_none() => badge("warm", "Waiting"),
        None if read < prompt_tokens => badge("warm", "Reading"),
        None => badge("good", "Writing"),
    };
    // Of a refused request only the cause is known.
    let is_counted = !matches!(request.end, Some(End::Refused(_)));
    let share = |tokens: usize| tokens as f64 / prompt_tokens as f64;
    let per_second = |it: Option<f64>| it.map(|it| format!("{} a second", rate(it)));
    html! {
        li id={ "request-" (request.id) } {
            div.who {
                strong { (request.model) }
                span.note { (state) (format::time(request.arrival.elapsed())) " ago" }
            }
            div.prompt {
                @if is_counted {
                    p {
                        span {
                            @if read < prompt_tokens { (count(read)) " of " }
                            (format::plural(prompt_tokens, "prompt token"))
                        }
                        span { (count(cached_tokens)) " cached" }
                    }
                    (bar(&[("context", share(cached_tokens)), ("weights", share(read - cached_tokens))]))
                }
                @if let Some(End::Failed(cause) | End::Refused(cause)) = &request.end {
                    small.bad { (widgets::prose(cause)) }
                } @else if let Some(why) = &request.miss {
                    small { (sentence(why)) }
                }
            }
            @if is_counted {
                dl {
                    (fact("Read", count(read - cached_tokens), per_second(prefill_rate(request)).unwrap_or_default()))
                    (fact("Written", count(written_tokens(request)), per_second(decode_rate(request)).unwrap_or_default()))
                }
            }
        }
    }
}

fn read_tokens(request: &Request) -> usize {
    match (&request.end, request.first_token) {
        (Some(End::Done(_)), _) | (_, Some(_)) => request.prompt_tokens,
        _ => request.computed.min(request.prompt_tokens),
    }
}

fn written_tokens(request: &Request) -> usize {
    match &request.end {
        Some(End::Done(summary)) => summary.generated_tokens,
        _ if request.started.is_none() => 0,
        // The newest token has been sampled, but not yet computed.
        _ => (request.computed + 1).saturating_sub(request.prompt_tokens),
    }
}

fn prefill_rate(request: &Request) -> Option<f64> {
    let time = match (&request.end, request.first_token) {
        (Some(End::Done(summary)), _) => summary.prefill_time,
        (Some(_), None) => return None,
        (_, end) => end.unwrap_or_else(Instant::now).saturating_duration_since(request.started?),
    };
    per_second(read_tokens(request) - request.cached_tokens, time)
}

fn decode_rate(request: &Request) -> Option<f64> {
    let time = match &request.end {
        Some(End::Done(summary)) => summary.decode_time,
        Some(_) => return None,
        None => request.first_token?.elapsed(),
    };
    per_second(written_tokens(request).saturating_sub(1), time)
}

fn per_second(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}
