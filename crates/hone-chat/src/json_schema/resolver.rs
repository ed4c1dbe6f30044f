//! Resolves `$ref` and `allOf` within limits, and holds what has been compiled so far.
//!
//! Several schemas may hold at one place of a value. They are never merged: a set of them is
//! known by their addresses, so one that comes round again is recognised.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use super::keyword_lists::{Keywords, constrains};
use super::{CompiledSchema, Pattern, UnionId};

/// llguidance recurses as deep as a grammar is large. A scalar or a property counts once, and an
/// object, an array or an item of a tuple three times.
const MAX_SIZE: usize = 15_000;
/// Of the properties of one object, and of the alternatives at one place.
pub(super) const MAX_WIDTH: usize = 2_000;
/// Bounds the time on schemas whose parts multiply. A step is about one look-up.
const MAX_STEPS: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Answer,
    Arguments,
}

/// All that holds at one place.
#[derive(Clone, Default)]
pub(super) struct Conjunction<'a> {
    pub parts: Vec<Keywords<'a>>,
    pub is_false: bool,
    /// The branches of each `anyOf` and `oneOf` that is still open, with whether it is the latter.
    pub choices: Vec<(&'a [Value], bool)>,
    pub seen: HashSet<usize>,
}

/// A method that gives `None` has met a limit, and what it was reading may then be anything.
pub(super) struct Resolver<'a> {
    pub purpose: Purpose,
    pub steps: usize,
    /// Counted apart, so that a long proof costs only its own `oneOf`.
    pub proof_steps: usize,
    pub patterns: HashMap<&'a str, Option<Pattern>>,
    document: &'a Value,
    pub found: CompiledSchema,
    size: usize,
    pub unread: VecDeque<(UnionId, Conjunction<'a>)>,
    unions: HashMap<Vec<usize>, UnionId>,
    pub alternatives: HashMap<Vec<usize>, Vec<usize>>,
}

impl<'a> Resolver<'a> {
    pub fn new(document: &'a Value, purpose: Purpose) -> Self {
        let (root, unions) = (UnionId(2), vec![Vec::new(); 3]);
        Self {
            purpose,
            steps: 0,
            proof_steps: 0,
            patterns: HashMap::default(),
            document,
            found: CompiledSchema { root, relaxed: Vec::new(), nodes: Vec::new(), unions },
            size: 0,
            unread: VecDeque::new(),
            unions: HashMap::from_iter([(Vec::new(), UnionId::ANY)]),
            alternatives: HashMap::default(),
        }
    }

    pub fn relax(&mut self, keyword: &'static str) {
        if !self.found.relaxed.contains(&keyword) {
            self.found.relaxed.push(keyword);
        }
    }

    pub fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps = self.steps.saturating_add(steps);
        (self.steps <= MAX_STEPS).then_some(())
    }

    pub fn grow(&mut self, size: usize) -> Option<()> {
        self.size += size;
        (self.size <= MAX_SIZE).then_some(())
    }

    /// The union of what fits all of `schemas`, which is read later.
    pub fn union(&mut self, schemas: &[&'a Value]) -> Option<UnionId> {
        let all = self.conjunction(schemas)?;
        if all.is_false {
            return Some(UnionId::NOTHING);
        }
        let choices = all.choices.iter().map(|(branches, _)| branches.as_ptr().addr());
        let key = sorted(all.parts.iter().map(|part| address(part)).chain(choices));
        Some(*self.unions.entry(key).or_insert_with(|| {
            let id = UnionId(self.found.unions.len());
            self.found.unions.push(Vec::new());
            self.unread.push_back((id, all));
            id
        }))
    }

    pub fn conjunction(&mut self, schemas: &[&'a Value]) -> Option<Conjunction<'a>> {
        self.narrowed(Conjunction::default(), schemas)
    }

    /// Takes in `schemas`, with their `$ref` and `allOf`.
    pub fn narrowed(
        &mut self,
        mut all: Conjunction<'a>,
        schemas: &[&'a Value],
    ) -> Option<Conjunction<'a>> {
        let mut pending: Vec<&Value> = schemas.iter().rev().copied().collect();
        while let Some(schema) = pending.pop() {
            self.spend(1 + schema.as_object().map_or(0, Map::len))?;
            all.is_false |= *schema == false;
            let Some(part) = schema.as_object().filter(|part| all.seen.insert(address(part)))
            else {
                continue;
            };
            all.parts.extend(constrains(part).then_some(part));
            for keyword in ["anyOf", "oneOf"] {
                if let Some(branches) = self.keyword(part, keyword, Value::as_array) {
                    all.is_false |= branches.is_empty();
                    all.choices.push((branches, keyword == "oneOf"));
                }
            }
            pending
                .extend(self.keyword(part, "allOf", Value::as_array).into_iter().flatten().rev());
            let document = self.document;
            pending.extend(self.keyword(part, "$ref", |reference| {
                let pointer = reference.as_str()?.strip_prefix('#')?;
                document.pointer(if pointer == "/" { "" } else { pointer })
            }));
        }
        Some(all)
    }

    /// What `read` makes of a keyword's value. If it makes nothing of it, the keyword is relaxed.
    pub fn keyword<T>(
        &mut self,
        part: Keywords<'a>,
        keyword: &'static str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let read = read(part.get(keyword).filter(|value| !value.is_null())?);
        if read.is_none() {
            self.relax(keyword);
        }
        read
    }
}

pub(super) fn address(part: Keywords) -> usize {
    std::ptr::from_ref(part).addr()
}

pub(super) fn sorted(numbers: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
