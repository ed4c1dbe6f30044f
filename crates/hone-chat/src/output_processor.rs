//! Turns the engine's tokens into a reply's events: detokenizes, parses, and applies stop strings.

use std::sync::Arc;
use std::time::Instant;

use hone_engine as engine;

use crate::grammar::Constraint;
use crate::line_limits::LineWatcher;
use crate::stop_strings::StopStrings;
use crate::syntax::Parser;
use crate::utf8_stream::Utf8Stream;
use crate::{Chat, Event, Failure, Finish, Job, Logprob, Summary};

pub struct OutputProcessor {
    chat: Arc<Chat>,
    job: Job,
    /// `None` for a prompt that is no conversation.
    parser: Option<Parser>,
    characters: Utf8Stream,
    stops: StopStrings,
    lines: LineWatcher,
    /// How many of the prompt's tokens have had their log-probabilities.
    scored: usize,
    /// Counted here too, since a stop string ends a reply before the engine does.
    summary: Summary,
    /// The start of the prefill, and then of the decoding.
    clock: Instant,
    has_called: bool,
    is_over: bool,
}

impl Chat {
    /// What to ask of the engine, and the processor of its events. This may compile a grammar, so
    /// it belongs on another thread than the engine's.
    pub fn begin(self: &Arc<Self>, job: Job) -> (engine::Request, OutputProcessor) {
        let mut request = self.engine_request(&job);
        let parser = job.rules.as_ref().map(|rules| {
            let mut parser = Parser::new(self.syntax, rules.tools.as_slice().into())
                .with_leading_calls(rules.answer.is_some());
            parser.push(&rules.reply_prefix, &mut Vec::new());
            if let Some(constraint) = Constraint::new(self, rules, &parser) {
                request.grammar = Some(Box::new(constraint));
            }
            parser
        });
        (request, OutputProcessor::new(self.clone(), job, parser))
    }
}

impl OutputProcessor {
    fn new(chat: Arc<Chat>, job: Job, parser: Option<Parser>) -> Self {
        let summary = Summary { prompt_tokens: job.prompt.len(), ..Summary::default() };
        Self {
            stops: StopStrings::new(&job.options.stop),
            lines: LineWatcher::default(),
            characters: Utf8Stream::default(),
            clock: Instant::now(),
            scored: 1,
            has_called: false,
            is_over: false,
            chat,
            job,
            parser,
            summary,
        }
    }

    /// After an event that [`Event::is_last`], cancel the engine's request. Nothing more comes.
    pub fn read(&mut self, event: engine::Event) -> Vec<Event> {
        let mut events = Vec::new();
        match event {
            _ if self.is_over => {}
            engine::Event::Started(reuse) => self.start(reuse.cached, &mut events),
            engine::Event::PromptLogprobs(logprobs) => {
                let token = self.job.prompt.get(self.scored);
                events.extend(token.map(|&token| self.logprob(token, Some(logprobs))));
                self.scored += 1;
                self.echo_once_scored(&mut events);
            }
            engine::Event::Token { token, logprobs } => {
                events.extend(logprobs.map(|logprobs| self.logprob(token, Some(logprobs))));
                self.token(token, &mut events);
            }
            engine::Event::Finished(summary) => self.finish(summary, &mut events),
            engine::Event::Failed(failure) => events.push(Event::Failed(failure.into())),
        }
        self.is_over |= events.last().is_some_and(Event::is_last);
        events
    }

    fn start(&mut self, cached_tokens: usize, events: &mut Vec<Event>) {
        (self.summary.cached_tokens, self.clock) = (cached_tokens, Instant::now());
        events.push(Event::Started { cached_tokens });
        match self.job.prompt.first() {
            Some(&first) if self.job.options.echo && self.job.options.logprobs.is_some() => {
                events.extend((self.job.echo_from == 0).then(|| self.logprob(first, None)));
            }
            _ => self.scored = self.job.prompt.len(),
        }
        self.echo_once_scored(events);
    }

    fn echo_once_scored(&self, events: &mut Vec<Event>) {
        if self.job.options.echo && self.scored == self.job.prompt.len() {
            events.push(Event::Text(
                self.chat.tokenizer.decode(&self.job.prompt[self.job.echo_from..]),
            ));
        }
    }

    fn logprob(&self, token: u32, logprobs: Option<engine::Logprobs>) -> Event {
        let piece = |token| self.chat.tokenizer.piece(token).to_vec();
        let top = logprobs.iter().flat_map(|logprobs| &logprobs.top);
        Event::Logprob(Logprob {
            token: piece(token),
            logprob: logprobs.as_ref().map(|logprobs| logprobs.logprob),
            top: top.map(|&(token, logprob)| (piece(token), logprob)).collect(),
        })
    }

    fn token(&mut self, token: u32, events: &mut Vec<Event>) {
        if self.summary.generated_tokens == 0 {
            self.summary.prefill_time =
                std::mem::replace(&mut self.clock, Instant::now()).elapsed();
            if let Some(rules) = self.job.rules.as_ref().filter(|rules| !rules.relaxed.is_empty()) {
                events.push(not_enforced("the answer", &rules.relaxed));
            }
        }
        self.summary.generated_tokens += 1;
        self.summary.decode_time = self.clock.elapsed();
        let (mut text, mut parsed) = (String::new(), Vec::new());
        self.characters.push(self.chat.reply_bytes(token), &mut text);
        match &mut self.parser {
            Some(parser) => {
                self.summary.reasoning_tokens += usize::from(parser.is_thinking());
                parser.push(&text, &mut parsed);
            }
            None => {
                let limits = self.job.options.line_limits;
                let end = self.lines.end_in(&text, limits, self.summary.decode_time);
                text.truncate(end.unwrap_or(text.len()));
                parsed.push(Event::Text(text));
                let ended = |_| Summary { finish: Finish::Length, ..self.summary.clone() };
                parsed.extend(end.map(ended).map(Event::Done));
            }
        }
        self.pass(parsed, events);
    }

    /// Passes events on, up to a stop string or to prose after a call.
    fn pass(&mut self, parsed: Vec<Event>, events: &mut Vec<Event>) {
        for event in parsed {
            // A model that writes on makes up the call's result, and believes it in the next turn.
            let is_prose = matches!(event, Event::Text(_) | Event::Reasoning(_));
            if is_prose && self.has_called && !self.job.options.ignore_eos {
                self.summary.finish = Finish::Called;
                return events.push(Event::Done(self.summary.clone()));
            }
            self.has_called |= matches!(event, Event::CallEnd);
            let (text, stop, other) = match event {
                Event::Text(text) => {
                    let (text, stop) = self.stops.push(&text);
                    (text, stop, None)
                }
                other => (self.stops.flush(), None, Some(other)),
            };
            events.extend((!text.is_empty()).then_some(Event::Text(text)));
            if let Some(Event::Call(name)) = &other {
                events.extend(self.call_notice(name));
            }
            events.extend(other);
            if let Some(stop) = stop {
                self.summary.finish = Finish::StopString(stop);
                events.push(Event::Done(self.summary.clone()));
                return;
            }
        }
    }

    fn call_notice(&self, name: &str) -> Option<Event> {
        let rules = self.job.rules.as_ref()?;
        let tool = rules.tools.iter().find(|tool| tool.name == name)?;
        let relaxed = self.chat.grammars.relaxed(tool, rules.single_call);
        (!relaxed.is_empty()).then(|| not_enforced(&format!("the tool {name}"), &relaxed))
    }

    fn finish(&mut self, summary: engine::Summary, events: &mut Vec<Event>) {
        let cut_off = match summary.finish {
            engine::Finish::Stop(_) => false,
            engine::Finish::Length => true,
            engine::Finish::Cancelled => {
                return events
                    .push(Event::Failed(Failure::Busy("the request was cancelled".into())));
            }
        };
        self.summary = Summary {
            cached_tokens: summary.cached_tokens,
            generated_tokens: summary.generated_tokens,
            prefill_time: summary.prefill_time,
            decode_time: summary.decode_time,
            ..self.summary.clone()
        };
        let mut parsed = Vec::new();
        self.parser.iter_mut().for_each(|parser| parser.finish(cut_off, &mut parsed));
        self.summary.finish = match &self.parser {
            _ if cut_off => Finish::Length,
            Some(parser) if parser.is_in_arguments() => Finish::Length,
            Some(parser) if parser.has_called() => Finish::Called,
            _ => Finish::Answered,
        };
        parsed.push(Event::Done(self.summary.clone()));
        self.pass(parsed, events);
    }
}

fn not_enforced(owner: &str, relaxed: &[String]) -> Event {
    Event::Notice(format!(
        "In the schema of {owner}, this is not enforced: {}.",
        relaxed.join(", ")
    ))
}
