//! Compiles a schema breadth first, with each `anyOf` and `oneOf` expanded into a union.

use serde_json::Value;

use super::keyword_lists::Keywords;
use super::resolver::{Conjunction, MAX_WIDTH, Purpose, Resolver, address, sorted};
use super::{CompiledSchema, Node, UnionId};

/// These two stand among the relaxed keywords.
const UNSATISFIABLE: &str = "a schema that no value fits";
const TOO_LARGE: &str = "a schema of this size";

impl CompiledSchema {
    pub fn of_answer(schema: &Value) -> Self {
        Self::compile(schema, Purpose::Answer)
    }

    /// Always an object. A tool that lists no properties takes none, unless it says otherwise.
    pub fn of_arguments(schema: &Value) -> Self {
        Self::compile(schema, Purpose::Arguments)
    }

    fn compile(schema: &Value, purpose: Purpose) -> Self {
        let nodes = Resolver::compile(schema, purpose);
        if nodes.is_empty(nodes.root) {
            return Self {
                relaxed: vec![UNSATISFIABLE],
                ..Resolver::compile(&Value::Null, purpose)
            };
        }
        nodes
    }
}

impl<'a> Resolver<'a> {
    fn compile(document: &'a Value, purpose: Purpose) -> CompiledSchema {
        let mut this = Self::new(document, purpose);
        this.found.unions[UnionId::ANY.0] = this.alternative(&[], false).unwrap_or_default();
        let is_call = purpose == Purpose::Arguments;
        let any_root = this.alternative(&[], is_call).unwrap_or_default();
        let members = this.conjunction(&[document]).and_then(|all| this.members(all, is_call));
        this.found.unions[this.found.root.0] = this.or_relaxed(members, any_root);
        while let Some((id, all)) = this.unread.pop_front() {
            let (members, any) =
                (this.members(all, false), this.found.unions[UnionId::ANY.0].clone());
            this.found.unions[id.0] = this.or_relaxed(members, any);
        }
        this.found.drop_unsatisfiable();
        this.found
    }

    fn or_relaxed<T>(&mut self, read: Option<T>, anything: T) -> T {
        read.unwrap_or_else(|| {
            self.relax(TOO_LARGE);
            anything
        })
    }

    /// The nodes of each way to take one branch of every choice.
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

    fn alternative(&mut self, parts: &[Keywords<'a>], is_call: bool) -> Option<Vec<usize>> {
        let key = sorted(parts.iter().map(|part| address(part)).chain(is_call.then_some(0)));
        if let Some(known) = self.alternatives.get(&key) {
            return Some(known.clone());
        }
        let nodes: Vec<Node> = self.nodes(parts, is_call)?;
        let size =
            |node: &Node| if matches!(node, Node::Array(_) | Node::Object(_)) { 3 } else { 1 };
        self.grow(nodes.iter().map(size).sum())?;
        let first = self.found.nodes.len();
        self.found.nodes.extend(nodes);
        let indices = Vec::from_iter(first..self.found.nodes.len());
        self.alternatives.insert(key, indices.clone());
        Some(indices)
    }
}
