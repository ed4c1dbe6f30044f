//! Follows a schema's references and alternatives, breadth first and within limits.
//!
//! Several schemas may hold at one place of a value. They are never merged: a set of them is
//! known by their addresses, so one that comes round again is recognised.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use super::keywords::constrains;
use super::{Id, Pattern, Shape, Shapes, TOO_LARGE};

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

/// A schema's own keywords, with its references and alternatives aside.
pub(super) type Part<'a> = &'a Map<String, Value>;

/// All that holds at one place.
#[derive(Clone, Default)]
pub(super) struct Conjunction<'a> {
    pub parts: Vec<Part<'a>>,
    pub is_false: bool,
    /// The branches of each `anyOf` and `oneOf` that is still open, with whether it is the latter.
    choices: Vec<(&'a [Value], bool)>,
    seen: HashSet<usize>,
}

/// A method that gives `None` has met a limit, and what it was reading may then be anything.
pub(super) struct Reader<'a> {
    pub purpose: Purpose,
    pub steps: usize,
    /// Counted apart, so that a long proof costs only its own `oneOf`.
    pub proof_steps: usize,
    pub patterns: HashMap<&'a str, Option<Pattern>>,
    document: &'a Value,
    found: Shapes,
    size: usize,
    unread: VecDeque<(Id, Conjunction<'a>)>,
    unions: HashMap<Vec<usize>, Id>,
    alternatives: HashMap<Vec<usize>, Vec<usize>>,
}

impl<'a> Reader<'a> {
    pub fn read(document: &'a Value, purpose: Purpose) -> Shapes {
        let (root, unions) = (Id(2), vec![Vec::new(); 3]);
        let mut this = Self {
            purpose,
            steps: 0,
            proof_steps: 0,
            patterns: HashMap::default(),
            document,
            found: Shapes { root, relaxed: Vec::new(), shapes: Vec::new(), unions },
            size: 0,
            unread: VecDeque::new(),
            unions: HashMap::from_iter([(Vec::new(), Id::ANY)]),
            alternatives: HashMap::default(),
        };
        this.found.unions[Id::ANY.0] = this.alternative(&[], false).unwrap_or_default();
        let is_call = purpose == Purpose::Arguments;
        let any_root = this.alternative(&[], is_call).unwrap_or_default();
        let members = this.conjunction(&[document]).and_then(|all| this.members(all, is_call));
        this.found.unions[root.0] = this.or_relaxed(members, any_root);
        while let Some((id, all)) = this.unread.pop_front() {
            let (members, any) = (this.members(all, false), this.found.unions[Id::ANY.0].clone());
            this.found.unions[id.0] = this.or_relaxed(members, any);
        }
        this.found.drop_empty_shapes();
        this.found
    }

    fn or_relaxed<T>(&mut self, read: Option<T>, anything: T) -> T {
        read.unwrap_or_else(|| {
            self.relax(TOO_LARGE);
            anything
        })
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
    pub fn union(&mut self, schemas: &[&'a Value]) -> Option<Id> {
        let all = self.conjunction(schemas)?;
        if all.is_false {
            return Some(Id::NOTHING);
        }
        let choices = all.choices.iter().map(|(branches, _)| branches.as_ptr().addr());
        let key = sorted(all.parts.iter().map(|part| address(part)).chain(choices));
        Some(*self.unions.entry(key).or_insert_with(|| {
            let id = Id(self.found.unions.len());
            self.found.unions.push(Vec::new());
            self.unread.push_back((id, all));
            id
        }))
    }

    pub fn conjunction(&mut self, schemas: &[&'a Value]) -> Option<Conjunction<'a>> {
        self.narrowed(Conjunction::default(), schemas)
    }

    /// Takes in `schemas`, with their `$ref` and `allOf`.
    fn narrowed(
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
        part: Part<'a>,
        keyword: &'static str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let read = read(part.get(keyword).filter(|value| !value.is_null())?);
        if read.is_none() {
            self.relax(keyword);
        }
        read
    }

    /// The shapes of each way to take one branch of every choice.
    fn members(&mut self, all: Conjunction<'a>, is_call: bool) -> Option<Vec<usize>> {
        let (mut members, mut pending) = (Vec::new(), vec![all]);
        while let Some(mut all) = pending.pop() {
            if all.is_false {
                continue;
            }
            let Some((branches, is_one_of)) = all.choices.pop() else {
                members.extend(self.alternative(&all.parts, is_call)?);
                (members.len() <= MAX_WIDTH).then_some(())?;
                continue;
            };
            self.spend(branches.len() * (all.seen.len() + 1))?;
            let branches = branches.iter().map(|branch| self.narrowed(all.clone(), &[branch]));
            let branches: Vec<_> = branches.collect::<Option<_>>()?;
            if is_one_of && !self.are_exclusive(&branches) {
                self.relax("oneOf");
            }
            pending.extend(branches.into_iter().rev());
        }
        Some(sorted(members.into_iter()))
    }

    fn alternative(&mut self, parts: &[Part<'a>], is_call: bool) -> Option<Vec<usize>> {
        let key = sorted(parts.iter().map(|part| address(part)).chain(is_call.then_some(0)));
        if let Some(known) = self.alternatives.get(&key) {
            return Some(known.clone());
        }
        let shapes: Vec<Shape> = self.shapes(parts, is_call)?;
        let size =
            |shape: &Shape| if matches!(shape, Shape::Array(_) | Shape::Object(_)) { 3 } else { 1 };
        self.grow(shapes.iter().map(size).sum())?;
        let first = self.found.shapes.len();
        self.found.shapes.extend(shapes);
        let indices = Vec::from_iter(first..self.found.shapes.len());
        self.alternatives.insert(key, indices.clone());
        Some(indices)
    }
}

fn address(part: Part) -> usize {
    std::ptr::from_ref(part).addr()
}

fn sorted(numbers: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
