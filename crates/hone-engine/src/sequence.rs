//! One request's tokens on their way through the device.

use std::collections::BTreeMap;
use std::time::Instant;

use hone_graph::{Indexer, Output, RowOutput, SAMPLED_TOKEN, Span};

use crate::cache::{Allocation, SnapshotKind, SnapshotPriority};
use crate::config::{MOST_INTERVAL_SNAPSHOTS, SNAPSHOT_INTERVAL};
use crate::media::{PromptMedia, is_text};
use crate::output_state::Reply;
use crate::{CacheHit, Failure, Finish, MAX_BOUNDARIES, Request};

/// Fewer tokens than this are quicker to compute again than to wait for or to snapshot.
pub const MIN_REUSED_TOKENS: usize = 32;

pub struct Sequence {
    /// Increases with arrival.
    pub id: u64,
    pub arrival: Instant,
    /// The prompt with its media [stamped](PromptMedia::stamp), and as much of the reply as is known.
    pub tokens: Vec<u32>,
    pub media: PromptMedia,
    pub reply: Reply,
    pub allocation: Allocation,
    /// The rows given to the device, without drafts that are not yet accepted.
    pub submitted: usize,
    /// How many uncollected steps it is part of.
    pub in_flight: usize,
    drafts_in_flight: bool,
    accepted_drafts: usize,
    /// What is still being read from disk.
    pub loading: Option<CacheHit>,
    /// The length from which it resumed.
    pub resumed: usize,
    boundaries: Vec<usize>,
    /// The lengths after which to take a snapshot.
    pub planned_snapshots: BTreeMap<usize, SnapshotKind>,
    /// The next row whose logits the caller wants for the prompt's log-probabilities.
    unscored: Option<usize>,
    /// Whether the device's results for it are not to be kept.
    pub is_invalid: bool,
    /// What may follow the last known token.
    pub draft: Draft,
    /// The hidden state after this many tokens, which a drafter may go on from.
    pub hidden: Option<(usize, Vec<f32>)>,
}

/// Tokens that may come next, each with the chance that it and all before it are right.
#[derive(Default)]
pub struct Draft {
    pub tokens: Vec<u32>,
    pub chances: Vec<f64>,
}

impl Draft {
    /// Each token is right at its rate, if those before it are.
    pub fn new(tokens: Vec<u32>, rates: impl IntoIterator<Item = f64>) -> Self {
        let chances = rates.into_iter().take(tokens.len()).scan(1.0, |chance, rate| {
            *chance *= rate;
            Some(*chance)
        });
        Self { chances: chances.collect(), tokens }
    }
}

/// What a sequence needs of the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// This many rows of known tokens.
    Prefill(usize),
    /// A row for its last token.
    Decode,
    /// A row for the token that the running step will sample.
    RunAhead,
    /// The running step's result, before which it cannot go on.
    Result,
    /// Those of the media in its next row.
    Embeddings,
}

/// What must be remembered of a span until its step is collected.
pub struct SubmittedSpan {
    pub id: u64,
    position: usize,
    /// Without drafts.
    rows: usize,
    drafts: usize,
    /// The row of each output, and whether it samples.
    pub outputs: Vec<(usize, bool)>,
    drafted: Vec<u32>,
    pub ran_ahead: bool,
    /// Whether its token may have to be chosen again, since a grammar woke after it was sent.
    may_lack_mask: bool,
    /// The lengths of its snapshots.
    pub snapshots: Vec<usize>,
}

impl Sequence {
    pub fn new(id: u64, request: Request, reply: Reply, arrival: Instant) -> Self {
        let Request { prompt: mut tokens, media, mut boundaries, prompt_logprobs, .. } = request;
        let media = PromptMedia::stamp(media, &mut tokens);
        boundaries.retain(|boundary| (1..=tokens.len()).contains(boundary));
        boundaries.sort_unstable();
        boundaries.dedup();
        if boundaries.len() > MAX_BOUNDARIES {
            boundaries.drain(1..=boundaries.len() - MAX_BOUNDARIES);
        }
        Self {
            id,
            arrival,
            tokens,
            media,
            reply,
            allocation: Allocation::default(),
            submitted: 0,
            in_flight: 0,
            drafts_in_flight: false,
            accepted_drafts: 0,
            loading: None,
            resumed: 0,
            boundaries,
            planned_snapshots: BTreeMap::new(),
            unscored: prompt_logprobs.then_some(0),
            is_invalid: false,
            draft: Draft::default(),
            hidden: None,
        }
    }

    /// The tokens that may come from the cache: those whose logits nobody needs.
    pub fn reusable(&self) -> &[u32] {
        &self.tokens[..self.scoring_from().unwrap_or(self.tokens.len() - 1)]
    }

    /// The next row to score, while the prompt's log-probabilities are being reported.
    pub fn scoring_from(&self) -> Option<usize> {
        self.unscored.filter(|row| row + 1 < self.reply.summary.prompt_tokens)
    }

    /// Begins to compute after the tokens that its allocation holds.
    pub fn start(&mut self, hit: CacheHit) {
        (self.submitted, self.resumed, self.accepted_drafts) = (hit.cached, hit.cached, 0);
        self.reply.start(hit);
    }

    /// Its device is gone, with the steps that were running. It keeps the tokens that it knows.
    pub fn forget_device(&mut self) {
        (self.allocation, self.loading) = (Allocation::default(), None);
        (self.in_flight, self.drafts_in_flight) = (0, false);
    }

    /// Chooses where a recurrent model's state is worth keeping.
    pub fn plan_snapshots(&mut self, hit: CacheHit) {
        let last = self.reply.summary.prompt_tokens - 1;
        self.planned_snapshots = self
            .boundaries
            .iter()
            .map(|&boundary| (boundary, SnapshotKind::EarlierMessage))
            .collect();
        self.planned_snapshots
            .extend(self.boundaries.last().map(|&boundary| (boundary, SnapshotKind::NextTurn)));
        self.planned_snapshots.extend(
            self.boundaries.first().map(|&boundary| (boundary, SnapshotKind::SharedPrefix)),
        );
        if self.boundaries.last().is_none_or(|boundary| boundary + MIN_REUSED_TOKENS <= last) {
            self.planned_snapshots.insert(last, SnapshotKind::NextTurn);
        }
        let interval = last.div_ceil(MOST_INTERVAL_SNAPSHOTS + 1).next_power_of_two();
        let interval = interval.max(SNAPSHOT_INTERVAL);
        let intervals = (interval..last).step_by(interval).map(|len| (len, SnapshotKind::Interval));
        for (len, kind) in intervals.chain([(hit.shared, SnapshotKind::SharedPrefix)]) {
            if len >= hit.cached + MIN_REUSED_TOKENS {
                self.plan_snapshot_near(len, kind);
            }
        }
    }

    /// Asks for a snapshot at `len`, or makes one just before it last.
    pub fn plan_snapshot_near(&mut self, len: usize, kind: SnapshotKind) {
        let near = self
            .planned_snapshots
            .range((len + 1).saturating_sub(MIN_REUSED_TOKENS)..=len)
            .next_back();
        let len = near.map(|(&near, _)| near).filter(|&near| near > self.submitted).unwrap_or(len);
        self.planned_snapshots
            .entry(len)
            .and_modify(|it| *it = SnapshotKind::SharedPrefix)
            .or_insert(kind);
    }

    /// What the snapshot after `len` tokens is to its conversation now.
    pub fn kind_at(&self, len: usize) -> SnapshotKind {
        let unplanned = if len == self.resumed {
            SnapshotKind::EarlierMessage
        } else {
            SnapshotKind::Superseded
        };
        self.planned_snapshots.get(&len).copied().unwrap_or(unplanned)
    }

    /// For one of its `planned_snapshots`. The snapshots that the next turn relies on will outlive those before
    /// them, so they stand for the whole conversation after the system text.
    pub fn priority_at(&self, len: usize) -> SnapshotPriority {
        let kind = self.planned_snapshots[&len];
        let start = match kind {
            SnapshotKind::SharedPrefix | SnapshotKind::NextTurn => {
                self.boundaries.first().copied().filter(|&first| first < len).unwrap_or(0)
            }
            _ => self.last_snapshot_before(len),
        };
        SnapshotPriority { kind, saved_tokens: len - start, source: Some(self.id) }
    }

    /// Where it resumed, or has asked for one since.
    fn last_snapshot_before(&self, len: usize) -> usize {
        self.planned_snapshots.range(..len).next_back().map_or(0, |(&len, _)| len).max(self.resumed)
    }

    /// After the reply has ended, whether one more row should run for the sake of its snapshot,
    /// from which the next turn or a retry can resume.
    pub fn wants_closing_snapshot(&self) -> bool {
        let last = self.last_snapshot_before(self.submitted + 1);
        let is_worth_it = self.submitted >= last + MIN_REUSED_TOKENS;
        is_worth_it
            && self.tokens.get(self.submitted).is_some_and(|&next| is_text(next))
            && !self.is_invalid
            && self.loading.is_none()
    }

    /// Its first step is plain, so that drafts are measured against a step at its own depth.
    pub fn takes_drafts(&self) -> bool {
        !self.reply.has_ended() && self.reply.summary.generated_tokens >= 2
    }

    pub fn need(&self) -> Need {
        if self.loading.is_some() || self.reply.has_ended() {
            return Need::Nothing;
        }
        if let Some(missing) = self.media.first_missing(self.submitted) {
            let rows = missing - self.submitted;
            return if rows == 0 { Need::Embeddings } else { Need::Prefill(rows) };
        }
        match self.tokens.len() - self.submitted {
            0 if self.reply.tokens_left() <= 1 => Need::Nothing,
            0 if self.drafts_in_flight || self.reply.is_biased() => Need::Result,
            0 => Need::RunAhead,
            1 => Need::Decode,
            rows => Need::Prefill(rows),
        }
    }

    /// The next `rows` rows, and after the last known token as many of `drafts` as can be used.
    /// With `late_masks`, the device gets its mask once the token before it is known.
    pub fn span(&mut self, rows: usize, mut drafts: Vec<u32>, late_masks: bool) -> Span {
        let (position, end) = (self.submitted, self.submitted + rows);
        let runs_ahead = position == self.tokens.len();
        let mut tokens = self.tokens.get(position..end).unwrap_or(&[SAMPLED_TOKEN]).to_vec();
        let mut outputs = Vec::new();
        if !self.reply.has_ended() && self.scoring_from().is_some() {
            let scored = position..end.min(self.reply.summary.prompt_tokens - 1);
            outputs.extend((0..scored.len()).map(|row| Output {
                row,
                logits: true,
                ..Output::default()
            }));
        }
        if !self.reply.has_ended() && self.reply.tokens_left() > 0 && end >= self.tokens.len() {
            // The unknown token may wake the grammar, and then the choice is made again here.
            let may_lack_mask = runs_ahead && self.reply.has_grammar() && !late_masks;
            let logits = self.reply.logprobs.is_some() || self.reply.is_biased() || may_lack_mask;
            let first = self.reply.sampling();
            let samplings = [first].into_iter().chain(self.reply.samplings_after(&mut drafts));
            for (row, sampling) in (rows - 1..).zip(samplings) {
                outputs.push(Output { row, sampling: Some(sampling), logits, hidden: false });
            }
            tokens.extend(&drafts);
        }
        let block = position - position % Indexer::BLOCK_TOKENS;
        let mut span = Span {
            slot: self.allocation.slot,
            first_block_rope_position: self.media.rope_positions(block..block + 1).pop(),
            position,
            drafts: tokens.len() - rows,
            rope_positions: self.media.rope_positions(position..position + tokens.len()),
            tokens,
            accepted_drafts: self.accepted_drafts,
            outputs,
            ..Span::default()
        };
        self.media.embed(&mut span);
        span
    }

    /// Notes that the device has taken a span.
    pub fn note_submitted(&mut self, sent: &SubmittedSpan) {
        self.submitted += sent.rows;
        self.in_flight += 1;
        self.accepted_drafts = 0;
        self.drafts_in_flight = sent.drafts > 0;
    }

    /// Takes a span's results, and tells how many tokens the sequence's allocation now holds.
    pub fn apply_results(
        &mut self,
        sent: &SubmittedSpan,
        results: Vec<RowOutput>,
        now: Instant,
    ) -> usize {
        self.in_flight -= 1;
        let mut accepted = 0;
        for (&(row, samples), result) in sent.outputs.iter().zip(results) {
            let position = sent.position + row;
            if self.is_invalid {
                break;
            } else if !samples {
                self.unscored = Some(position + 1);
                self.reply.score(self.tokens[position + 1], &result.logits);
                self.is_invalid = self.reply.failed;
                continue;
            }
            let chooses =
                self.reply.is_biased() || sent.may_lack_mask && self.reply.is_constrained();
            let token = match chooses && !self.reply.has_ended() {
                true => self.reply.choose(&result.logits, position),
                false => result.token,
            };
            let Some(token) = token else {
                self.is_invalid = true;
                self.reply.fail(Failure::NotFinite);
                break;
            };
            // Also after the end: a step that ran ahead has read it, or a closing row will.
            self.tokens.push(token);
            self.hidden = (!result.hidden.is_empty()).then_some((position + 1, result.hidden));
            let is_draft = sent.drafted.get(accepted) == Some(&token);
            if !self.reply.has_ended() {
                self.reply.summary.drafted_tokens += if accepted == 0 { sent.drafts } else { 0 };
                self.reply.summary.accepted_drafts += usize::from(is_draft);
                self.reply.accept(token, &result.logits, now);
            }
            if !is_draft || self.reply.has_ended() {
                break;
            }
            accepted += 1;
        }
        if sent.drafts > 0 {
            self.submitted += accepted;
            (self.accepted_drafts, self.drafts_in_flight) = (accepted, false);
        }
        let len = sent.end() + accepted;
        if self.reply.tokens_left() == 0 && len == self.tokens.len() {
            self.reply.finish(Finish::Length, now);
        }
        len
    }
}

impl SubmittedSpan {
    /// The position after its last row that is no draft.
    pub fn end(&self) -> usize {
        self.position + self.rows
    }

    pub fn new(id: u64, span: &Span, late_masks: bool) -> Self {
        let (rows, ran_ahead) = (span.tokens.len() - span.drafts, span.tokens[0] == SAMPLED_TOKEN);
        Self {
            id,
            position: span.position,
            rows,
            drafts: span.drafts,
            outputs: span.outputs.iter().map(|it| (it.row, it.sampling.is_some())).collect(),
            drafted: span.tokens[rows..].to_vec(),
            ran_ahead,
            may_lack_mask: ran_ahead && !late_masks,
            snapshots: span.snapshots.iter().map(|row| span.position + row + 1).collect(),
        }
    }
}
