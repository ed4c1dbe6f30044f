//! Cutting a graph into one for each device, and the order in which those take turns.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;

use hone_graph::{Entry, Graph, Op, Value, parallel};

use crate::layers::{hostable, layer_ranges};

/// The part that has the embedding tables, and the FFNs for which the others have no room.
pub const HOST: usize = 0;

/// Where each of a graph's [`layers`](crate::layers()) runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// Each layer's part. The numbers never fall, and skip none but [`HOST`].
    pub parts: Vec<usize>,
    /// Whether the host takes each layer's FFN.
    pub hosted: Vec<bool>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub parts: Vec<Graph>,
    pub(crate) usual: Vec<Turn>,
    /// For steps of so many rows that it pays to send weights and not activations.
    pub(crate) streaming: Vec<Turn>,
    pub(crate) later_entries: HashMap<Entry, Vec<Turn>>,
    /// For each part, how many of its streamed ops it runs in the usual turns too.
    kept: Vec<usize>,
    whole: Graph,
    /// Each op's part while none is kept, and each part's ops, by their numbers in `whole`.
    owners: Vec<usize>,
    members: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Turn {
    Run { part: usize, ops: Range<usize> },
    Carry { value: Value, from: usize, to: usize },
}

impl Partition {
    /// A part that `streams` also gets its layers' hosted ops, as [`Graph::streamed`].
    pub fn new(graph: &Graph, placement: &Placement, streams: impl Fn(usize) -> bool) -> Self {
        let usual = owners_of(graph, placement, |_| false);
        let streaming = owners_of(graph, placement, streams);
        let decode = graph.entry(Entry::DECODE);
        let sections = |part: usize| -> Vec<Vec<usize>> {
            let owns = |&op: &usize| usual[op] == part;
            let streamed = decode.clone().filter(|op| !owns(op) && streaming[*op] == part);
            let entries = graph.entries().map(|entry| graph.entry(entry).filter(owns).collect());
            entries.chain([streamed.collect()]).collect()
        };
        let sections: Vec<_> = (0..=usual[usual.len() - 1]).map(sections).collect();
        let members: Vec<_> = sections.iter().map(|it| it.concat()).collect();
        let turns =
            [&usual, &streaming].map(|owners| turns_of(graph, decode.clone(), owners, &members));
        let later = |entry| (entry, turns_of(graph, graph.entry(entry), &usual, &members));
        let later_entries: HashMap<_, _> = graph.entries().skip(1).map(later).collect();
        let part = |(number, sections): (usize, &Vec<Vec<usize>>)| {
            let borders = |turn: &Turn| match turn {
                Turn::Run { part, ops } if *part == number => Some([ops.start, ops.end]),
                _ => None,
            };
            let all = turns.iter().chain(later_entries.values()).flatten();
            graph.part(sections, all.filter_map(borders).flatten().collect())
        };
        let parts = sections.iter().enumerate().map(part).collect();
        let (kept, whole, owners) = (vec![0; members.len()], graph.clone(), usual);
        let [usual, streaming] = turns;
        Self { parts, usual, streaming, later_entries, kept, whole, owners, members }
    }

    /// Gives a part the first `count` of its streamed ops in the usual turns.
    pub(crate) fn keep(&mut self, part: usize, count: usize) {
        if std::mem::replace(&mut self.kept[part], count) == count {
            return;
        }
        let mut owners = self.owners.clone();
        for (part, members) in self.members.iter().enumerate() {
            let streamed = &members[self.parts[part].streamed()];
            streamed[..self.kept[part]].iter().for_each(|&op| owners[op] = part);
        }
        self.usual = turns_of(&self.whole, self.whole.entry(Entry::DECODE), &owners, &self.members);
    }

    /// Moves the matrices that are streamed from their file into memory that a card can read by
    /// itself. The host multiplies by the same copy.
    pub fn hold_streamed_weights(&mut self) -> io::Result<()> {
        let streamed = self.parts.iter().flat_map(|part| &part.all_ops()[part.streamed()]);
        let (mut weights, mut seen) =
            (Vec::from_iter(streamed.flat_map(Op::matrices)), HashSet::new());
        weights.retain(|&it| seen.insert(it));
        let host = &self.parts[HOST];
        let copies = parallel::map(&weights, parallel::cores(), |&weight| host[weight].held());
        let copies = copies.into_iter().collect::<io::Result<Vec<_>>>()?;
        for (weight, copy) in weights.into_iter().zip(copies) {
            self.parts.iter_mut().for_each(|part| part.replace_weight(weight, &copy));
        }
        Ok(())
    }
}

/// Each op's part.
fn owners_of(graph: &Graph, placement: &Placement, streams: impl Fn(usize) -> bool) -> Vec<usize> {
    let (ops, hostable, mut owners) = (graph.all_ops(), hostable(graph), Vec::new());
    for (layer, range) in layer_ranges(graph).into_iter().enumerate() {
        let part = placement.parts[layer];
        let is_hosted = placement.hosted[layer] && !streams(part);
        owners.extend(range.map(|op| match ops[op] {
            Op::Embed { .. } | Op::EmbedNgrams { .. } => HOST,
            _ if is_hosted && hostable[op] => HOST,
            _ => part,
        }));
    }
    // Zeros are made where they are first added to, so that they need not travel.
    for (at, op) in ops.iter().enumerate().filter(|(_, op)| matches!(op, Op::Zeros { .. })) {
        let next = at + 1 + usize::from(matches!(ops[at + 1], Op::Route { .. }));
        if ops[next].residual() == Some(op.outputs()[0]) {
            owners[at] = owners[next];
        }
    }
    owners
}

/// `members` has each part's ops, by their numbers in the whole graph.
fn turns_of(
    graph: &Graph,
    entry: Range<usize>,
    owners: &[usize],
    members: &[Vec<usize>],
) -> Vec<Turn> {
    let (mut turns, mut holders) = (Vec::new(), HashMap::<Value, Vec<usize>>::new());
    for at in entry {
        let (op, owner) = (&graph.all_ops()[at], owners[at]);
        for value in op.values() {
            let holders = holders.entry(value).or_insert_with(|| vec![owner]);
            if !holders.contains(&owner) {
                turns.push(Turn::Carry { value, from: holders[0], to: owner });
                holders.push(owner);
            }
        }
        holders.extend(op.residual().map(|changed| (changed, vec![owner])));
        let own = members[owner].iter().position(|&it| it == at).expect("its owner has it");
        match turns.last_mut() {
            Some(Turn::Run { part, ops }) if (*part, ops.end) == (owner, own) => ops.end += 1,
            _ => turns.push(Turn::Run { part: owner, ops: own..own + 1 }),
        }
    }
    turns
}
