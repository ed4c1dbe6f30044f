//! The server's recent past, for the app: its requests, and its memory over time. It holds counts
//! and times, and no text of a prompt or reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_chat::{Event, Summary};
use hone_server::Sink;
use parking_lot::Mutex;

use crate::cache_miss::{self, Lookup, PromptHashes, SeenPrefix};
use crate::protocol::JobId;

const ENDED_REQUESTS: usize = 50;
/// In characters, of what a refused request may have chosen itself.
const LONGEST_TEXT: usize = 400;
pub const MEMORY_SPAN: Duration = Duration::from_secs(30 * 60);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct ActivityLog(Arc<Mutex<Log>>);

/// Both are oldest first.
#[derive(Clone, Default)]
pub struct Log {
    pub requests: VecDeque<Request>,
    pub memory: VecDeque<MemorySample>,
}

#[derive(Clone)]
pub struct Request {
    pub id: JobId,
    pub model: String,
    pub arrival: Instant,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    /// Why no more of the prompt was cached.
    pub miss: Option<String>,
    /// The tokens of the prompt and the reply that the model has behind it.
    pub computed: usize,
    /// When it left the queue.
    pub started: Option<Instant>,
    pub first_token: Option<Instant>,
    pub end: Option<End>,
    fingerprint: Arc<PromptHashes>,
    /// Which of its model's processes ran it.
    load: u64,
}

#[derive(Clone)]
pub enum End {
    Done(Summary),
    Failed(String),
    /// It has no counts, and its model is the name that was asked for, which may be empty.
    Refused(String),
    Cancelled,
}

/// Over all loaded models.
#[derive(Clone, Copy)]
pub struct MemorySample {
    pub time: Instant,
    pub resident_bytes: usize,
    pub context_bytes: usize,
}

impl Request {
    fn new(id: JobId, model: &str, prompt: &[u32]) -> Self {
        Self {
            id,
            model: model.into(),
            arrival: Instant::now(),
            prompt_tokens: prompt.len(),
            cached_tokens: 0,
            miss: None,
            computed: 0,
            started: None,
            first_token: None,
            end: None,
            fingerprint: Arc::new(PromptHashes::of(prompt)),
            load: 0,
        }
    }
}

impl ActivityLog {
    pub fn log(&self) -> Log {
        self.0.lock().clone()
    }

    /// Notes a new request, and returns a sink that notes its events too.
    pub fn follow(&self, id: JobId, model: &str, prompt: &[u32], mut sink: Sink) -> Sink {
        let request = Request::new(id, model, prompt);
        self.0.lock().requests.push_back(request);
        let (activity, mut is_answering) = (self.clone(), false);
        Box::new(move |event| {
            match &event {
                Event::Started { .. } => {}
                Event::Done(summary) => activity.end(id, End::Done(summary.clone())),
                Event::Failed(failure) => activity.end(id, End::Failed(failure.to_string())),
                _ if std::mem::replace(&mut is_answering, true) => {}
                _ => activity.update(id, |it| it.first_token = Some(Instant::now())),
            }
            sink(event);
        })
    }

    /// Notes a request that never became a job, and so has no counts.
    pub fn refuse(&self, id: JobId, model: &str, cause: &str) {
        let shorten = |text: &str| text.chars().take(LONGEST_TEXT).collect::<String>();
        self.0.lock().requests.push_back(Request::new(id, &shorten(model), &[]));
        self.end(id, End::Refused(shorten(cause)));
    }

    /// Notes that a request has left the queue in its model's `load`th process, and tells why no
    /// more of it was cached.
    pub fn start(&self, id: JobId, load: u64, lookup: &Lookup, saves: bool) -> Option<String> {
        let known = self.known(id, load).unwrap_or_default();
        let (miss, cached) = (cache_miss::explain(lookup, known, saves), lookup.reuse.cached);
        self.update(id, |it| {
            (it.cached_tokens, it.computed) = (cached, it.computed.max(cached));
            (it.started, it.load, it.miss) = (Some(Instant::now()), load, miss.clone());
        });
        miss
    }

    fn known(&self, id: JobId, load: u64) -> Option<SeenPrefix> {
        let log = self.0.lock();
        let request = log.requests.iter().rfind(|it| it.id == id)?;
        let earlier = log.requests.iter().filter(|it| it.id != id && it.model == request.model);
        let known = earlier.map(|it| {
            let is_read = it.first_token.is_some() || matches!(it.end, Some(End::Done(_)));
            let read = if is_read { it.prompt_tokens } else { it.computed };
            let tokens = request.fingerprint.shared_with(&it.fingerprint).min(read);
            SeenPrefix { tokens, was_unloaded: it.load != load }
        });
        known.max_by_key(|it| (it.tokens, !it.was_unloaded))
    }

    /// The last counts of a request that was stopped come after its end.
    pub fn update(&self, id: JobId, change: impl FnOnce(&mut Request)) {
        self.0.lock().requests.iter_mut().rfind(|it| it.id == id).map(change);
    }

    /// Only the first end counts.
    pub fn end(&self, id: JobId, end: End) {
        self.update(id, |it| _ = it.end.get_or_insert(end));
        let requests = &mut self.0.lock().requests;
        if requests.iter().filter(|it| it.end.is_some()).count() > ENDED_REQUESTS {
            requests.iter().position(|it| it.end.is_some()).map(|oldest| requests.remove(oldest));
        }
    }

    pub fn wants_sample(&self) -> bool {
        self.0.lock().memory.back().is_none_or(|last| last.time.elapsed() >= SAMPLE_INTERVAL)
    }

    pub fn add_sample(&self, resident_bytes: usize, context_bytes: usize) {
        let memory = &mut self.0.lock().memory;
        memory.retain(|sample| sample.time.elapsed() < MEMORY_SPAN);
        memory.push_back(MemorySample { time: Instant::now(), resident_bytes, context_bytes });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ended_requests_are_forgotten() {
        let activity = ActivityLog::default();
        for id in 0..100 {
            let mut sink = activity.follow(id, "a", &[9], Box::new(drop));
            if id > 0 {
                sink(Event::Failed(hone_chat::Failure::Busy("full".into())));
                activity.end(id, End::Cancelled);
            }
        }
        let requests = activity.log().requests;
        assert!(requests.iter().map(|it| it.id).eq([0].into_iter().chain(50..100)));
        assert!(matches!(requests[1].end, Some(End::Failed(_))));
    }
}
