//! A grammar lets a value fit several branches, so it enforces a `oneOf` only where none can.

use std::mem::swap;

use foldhash::HashSet;
use serde_json::Value;

use super::JsonTypes;
use super::keyword_lists::Keywords;
use super::resolver::{Conjunction, Resolver};

/// How many objects deep the property may lie that tells two branches apart.
const MAX_DEPTH: usize = 3;

/// Takes in all that fits a branch, and perhaps more.
struct Outline<'a> {
    parts: Vec<Keywords<'a>>,
    types: JsonTypes,
    constants: Option<HashSet<&'a Value>>,
    required: Vec<&'a str>,
}

impl<'a> Resolver<'a> {
    /// False also if that cannot be shown.
    pub fn are_exclusive(&mut self, branches: &[Conjunction<'a>]) -> bool {
        swap(&mut self.steps, &mut self.proof_steps);
        let outlines: Option<Vec<_>> = branches.iter().map(|it| self.outline(it)).collect();
        let are_exclusive = outlines.is_some_and(|outlines| {
            outlines.iter().enumerate().all(|(index, one)| {
                outlines[..index]
                    .iter()
                    .all(|other| self.differ(one, other, MAX_DEPTH) == Some(true))
            })
        });
        swap(&mut self.steps, &mut self.proof_steps);
        are_exclusive
    }

    fn outline(&mut self, all: &Conjunction<'a>) -> Option<Outline<'a>> {
        let constants = self.constants(&all.parts)?.map(HashSet::from_iter);
        let mut types = self.declared_types(&all.parts).unwrap_or(JsonTypes::all());
        if let Some(constants) = &constants {
            types &= constants.iter().map(|value| JsonTypes::of_value(value)).collect();
        }
        let types = if all.is_false { JsonTypes::empty() } else { types };
        Some(Outline {
            parts: all.parts.clone(),
            types,
            constants,
            required: self.required(&all.parts)?,
        })
    }

    fn differ(&mut self, one: &Outline<'a>, other: &Outline<'a>, depth: usize) -> Option<bool> {
        self.spend(one.constants.as_ref().map_or(1, HashSet::len))?;
        let shared = one.types & other.types;
        if let (Some(ones), Some(others)) = (&one.constants, &other.constants) {
            return Some(shared == JsonTypes::empty() || ones.is_disjoint(others));
        }
        if shared != JsonTypes::OBJECT || depth == 0 {
            return Some(shared == JsonTypes::empty());
        }
        for key in one.required.iter().chain(&other.required) {
            let (one, other) = (self.outline_of(one, key)?, self.outline_of(other, key)?);
            if self.differ(&one, &other, depth - 1)? {
                return Some(true);
            }
        }
        Some(false)
    }

    fn outline_of(&mut self, object: &Outline<'a>, key: &str) -> Option<Outline<'a>> {
        let schemas = self.property_schemas(&object.parts, key)?;
        let all = self.conjunction(&schemas)?;
        self.outline(&all)
    }
}
