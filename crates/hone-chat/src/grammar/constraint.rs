//! Follows one reply token by token, and gives the engine the mask of the stage that it is in.

use std::collections::VecDeque;
use std::sync::Arc;

use hone_engine::Grammar;
use llguidance::Matcher;

use super::compile::first_line;
use super::stages::{self, Answer};
use crate::Chat;
use crate::reply_rules::ReplyRules;
use crate::syntax::{Parser, Stage};
use crate::utf8_stream::Utf8Stream;

/// The engine takes back no more tokens than this at once.
const MAX_ROLL_BACK: usize = 32;

type Mask = Arc<[u32]>;

pub(crate) struct Constraint {
    chat: Arc<Chat>,
    rules: ReplyRules,
    answer: Option<Answer>,
    /// The reply so far, as the parser has seen it.
    text: String,
    now: Position,
    earlier: VecDeque<Position>,
    active: Option<Active>,
    /// Ends reasoning that has used up its budget.
    reasoning_end: Vec<u32>,
    only_stops: Mask,
    no_stops: Mask,
    /// `None` if the marker is no token of its own.
    no_marker: Option<Mask>,
}

#[derive(Clone)]
struct Position {
    parser: Parser,
    characters: Utf8Stream,
    text_length: usize,
    reasoning_tokens: usize,
}

struct Active {
    stage: Stage,
    /// `None` if the stage's grammar has failed, which leaves the stage free.
    matcher: Option<Matcher>,
    /// The tokens that the matcher has taken one by one, and so can take back.
    tokens: usize,
}

impl Constraint {
    /// `None` if the reply is free throughout.
    pub fn new(chat: &Arc<Chat>, rules: &ReplyRules, parser: &Parser) -> Option<Self> {
        let budgeted = rules.reasoning_budget.is_some() && chat.syntax.reasoning.is_some();
        let marker = chat.tokenizer.added_token(chat.syntax.calls.marker);
        let banned = marker.filter(|_| rules.must_not_call);
        if rules.tools.is_empty() && rules.answer.is_none() && !budgeted && banned.is_none() {
            return None;
        }
        let mask =
            |tokens: &[u32], allowed| mask_of(tokens, allowed, chat.tokenizer.vocabulary_size());
        let close = chat.syntax.reasoning.map_or("", |reasoning| reasoning.close);
        let now = Position {
            parser: parser.clone(),
            characters: Utf8Stream::default(),
            text_length: rules.reply_prefix.len(),
            reasoning_tokens: 0,
        };
        let mut this = Self {
            chat: chat.clone(),
            rules: rules.clone(),
            answer: rules.answer.as_ref().map(|answer| Answer::new(&answer.schema, &rules.relaxed)),
            text: rules.reply_prefix.clone(),
            now,
            earlier: VecDeque::new(),
            active: None,
            reasoning_end: chat.tokenizer.encode(&format!("\n{close}")),
            only_stops: mask(&chat.stop_tokens, true),
            no_stops: mask(&chat.stop_tokens, false),
            no_marker: banned.map(|marker| mask(&[marker], false)),
        };
        if !rules.tools.is_empty() {
            chat.grammars.precompile(rules.tools.as_slice().into(), rules.single_call);
        }
        if this.answer.is_some() && (rules.may_think || parser.is_thinking()) {
            let after_reasoning =
                stages::part(&chat.syntax, rules, this.answer.as_ref(), false, false);
            chat.grammars.precompile_source(after_reasoning);
        }
        // What the first token needs is compiled here, off the engine's thread. A fault shows
        // again when the engine asks.
        let _ = this.mask();
        Some(this)
    }

    fn is_constrained(&self) -> bool {
        self.rules.must_call || self.rules.answer.is_some()
    }

    /// The reply from byte `since`, given to a new matcher.
    fn replay(&self, matcher: Result<Matcher, String>, since: usize) -> Result<Matcher, String> {
        let mut matcher = matcher?;
        let bytes = [&self.text.as_bytes()[since..], &self.now.characters.held].concat();
        let tokens = self.chat.grammars.spell(&bytes)?;
        matcher.consume_tokens(&tokens).map_err(|problem| first_line(&problem.to_string()))?;
        Ok(matcher)
    }

    fn start(&self, stage: Stage) -> Result<Matcher, String> {
        let (Chat { grammars, syntax, .. }, rules) = (&*self.chat, &self.rules);
        match stage {
            Stage::Part { since, calls, has_reasoned } => {
                let may_think = rules.may_think && !has_reasoned && calls == 0;
                let source =
                    stages::part(syntax, rules, self.answer.as_ref(), calls > 0, may_think);
                self.replay(grammars.matcher(&source), since)
            }
            Stage::Header { since, after_separator, .. } => {
                let source = stages::header(syntax.calls, &rules.tools, after_separator);
                self.replay(grammars.matcher(&source), since)
            }
            Stage::Call { since, tool } => {
                self.replay(grammars.call(&rules.tools[tool], rules.single_call), since)
            }
            Stage::Thinking => Err("reasoning has no grammar".into()),
        }
    }

    fn grammar_mask(&mut self, stage: Stage) -> Result<Vec<u32>, String> {
        if self.active.as_ref().is_none_or(|active| active.stage != stage) {
            self.active = Some(Active { stage, matcher: None, tokens: 0 });
            self.active = Some(Active { stage, matcher: Some(self.start(stage)?), tokens: 0 });
        }
        let matcher = self.active.as_mut().and_then(|active| active.matcher.as_mut());
        let mut mask = words(matcher.ok_or("the reply has left its grammar")?)?;
        // The token after a name can reach into the arguments, which only the tool's grammar knows.
        if let Stage::Header { name_at: Some(since), .. } = stage
            && let Some(tool) = self.rules.tools.iter().position(|it| it.name == self.text[since..])
            && let Ok(more) =
                self.start(Stage::Call { since, tool }).and_then(|mut it| words(&mut it))
        {
            mask.iter_mut().zip(more).for_each(|(word, more)| *word |= more);
        }
        Ok(mask)
    }

    fn thinking_mask(&self) -> Option<Mask> {
        let over =
            self.rules.reasoning_budget.and_then(|it| self.now.reasoning_tokens.checked_sub(it));
        match over
            .and_then(|over| self.reasoning_end.get(over.checked_rem(self.reasoning_end.len())?))
        {
            Some(&token) => Some(mask_of(&[token], true, self.chat.tokenizer.vocabulary_size())),
            None => self.is_constrained().then(|| self.no_stops.clone()),
        }
    }
}

impl Grammar for Constraint {
    fn mask(&mut self) -> Result<Option<Mask>, String> {
        let stage = self.now.parser.stage();
        let is_answer = matches!(stage, Stage::Part { calls: 0, .. });
        Ok(match stage {
            Stage::Thinking => self.thinking_mask(),
            Stage::Part { calls: 1.., .. } if self.rules.single_call => {
                Some(self.only_stops.clone())
            }
            Stage::Part { .. } if !self.is_constrained() => self.no_marker.clone(),
            _ => match self.grammar_mask(stage) {
                Ok(mask) => Some(mask.into()),
                // An answer has only its grammar to keep it valid. A call still has the parser.
                Err(problem) if is_answer => return Err(problem),
                Err(_) => None,
            },
        })
    }

    fn advance(&mut self, token: u32) -> Result<(), String> {
        if self.earlier.len() == MAX_ROLL_BACK {
            self.earlier.pop_front();
        }
        self.earlier.push_back(self.now.clone());
        let now = &mut self.now;
        now.reasoning_tokens += usize::from(now.parser.is_thinking());
        now.characters.push(self.chat.reply_bytes(token), &mut self.text);
        now.parser.push(&self.text[now.text_length..], &mut Vec::new());
        now.text_length = self.text.len();

        self.active.take_if(|active| active.stage != now.parser.stage());
        if let Some(active) = &mut self.active {
            active.tokens += 1;
            active.matcher.take_if(|matcher| matcher.consume_token(token).is_err());
        }
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) {
        let kept = self.earlier.len().saturating_sub(tokens);
        let Some(position) = self.earlier.drain(kept..).next() else { return };
        self.text.truncate(position.text_length);
        self.now = position;
        // A matcher that cannot go back so far is started again when it is needed.
        self.active.take_if(|active| {
            let Some(left) = active.tokens.checked_sub(tokens) else { return true };
            active.tokens = left;
            active.matcher.as_mut().is_none_or(|matcher| {
                matcher.invalidate_bias_cache();
                matcher.rollback(tokens).is_err()
            })
        });
    }
}

fn words(matcher: &mut Matcher) -> Result<Vec<u32>, String> {
    let mask = matcher.compute_mask_or_eos().map_err(|problem| first_line(&problem.to_string()))?;
    Ok(mask.as_slice().to_vec())
}

/// Allows only `tokens`, or all but them.
fn mask_of(tokens: &[u32], allowed: bool, vocabulary: usize) -> Mask {
    let mut words = vec![if allowed { 0 } else { u32::MAX }; vocabulary.div_ceil(32)];
    for &token in tokens {
        if let Some(word) = words.get_mut(token as usize / 32) {
            *word ^= 1 << (token % 32);
        }
    }
    words.into()
}
