//! One sequence's draft, while a graph's own entries make it.

use hone_graph::{Output, PAGE_TOKENS, PageId, Sampling, Slot, Span};

/// How the draft of this number is chosen, after those of the earlier ones that are known.
type DraftSampling<'a> = Box<dyn Fn(usize, &[u32]) -> Sampling + 'a>;

/// The device has decoded the sequence up to its last token, and no step is running.
pub struct Proposal<'a> {
    pub slot: Slot,
    /// With room for all rows of the draft.
    pub pages: &'a [PageId],
    /// The last token, which is in no cache yet.
    pub token: u32,
    pub position: usize,
    /// Less than that after an image with M-RoPE.
    pub rope_position: u32,
    /// The model's hidden state before the token, for drafters that read it.
    pub hidden: Vec<f32>,
    pub sampling: DraftSampling<'a>,
    pub wants_logits: bool,
}

/// It ends early where a drafter's logits are not finite.
#[derive(Clone, Default)]
pub struct Proposed {
    pub tokens: Vec<u32>,
    /// What each was chosen from, if that was wanted.
    pub logits: Vec<Vec<f32>>,
}

impl Proposal<'_> {
    /// Rows from `position` on, with the rotation of those `offset` after the last token.
    pub(super) fn span(&self, position: usize, offset: usize, tokens: Vec<u32>) -> Span {
        let rotary = |row: usize| [self.rope_position + (offset + row) as u32; 3];
        Span {
            slot: self.slot,
            position,
            pages: self.pages[..(position + tokens.len()).div_ceil(PAGE_TOKENS)].to_vec(),
            rope_positions: (0..tokens.len()).map(rotary).collect(),
            tokens,
            ..Span::default()
        }
    }

    /// For the draft of this number.
    pub(super) fn sampled(&self, row: usize, number: usize, drafted: &[u32]) -> Output {
        let sampling = Some((self.sampling)(number, drafted));
        Output { row, sampling, logits: self.wants_logits, hidden: false }
    }

    /// Samples the next draft on the host, with the noise of the row that will check it.
    pub(super) fn choose(&self, proposed: &mut Proposed, mut logits: Vec<f32>) {
        let (number, kept) = (proposed.tokens.len(), self.wants_logits.then(|| logits.clone()));
        let sampling = (self.sampling)(number, &proposed.tokens);
        let token = sampling.sample(&mut logits, self.position + number, None);
        if let Some(token) = token {
            proposed.push(token, kept.unwrap_or_default());
        }
    }

    /// The token that the next draft follows.
    pub(super) fn last_token(&self, proposed: &Proposed) -> u32 {
        proposed.tokens.last().copied().unwrap_or(self.token)
    }
}

impl Proposed {
    pub(super) fn push(&mut self, token: u32, logits: Vec<f32>) {
        self.tokens.push(token);
        self.logits.push(logits);
    }
}

/// The numbers of those that have got a token in every round before this one.
pub(super) fn unbroken(all: &[Proposed], round: usize) -> Vec<usize> {
    (0..all.len()).filter(|&at| all[at].tokens.len() == round).collect()
}
