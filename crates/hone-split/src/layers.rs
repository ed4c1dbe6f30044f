//! The units in which a graph is shared out.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hone_graph::{CacheFormat, Graph, Op, Weight};

/// An attention or recurrent op with all that follows it, up to the next. Those that share a cache
/// or a matrix are one layer, and the last has the head and the later entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layer {
    /// Without embedding tables, which the host keeps.
    pub weight_bytes: usize,
    /// What the host can take of those: the experts, or in a model without any the FFNs.
    pub ffn_bytes: usize,
    pub page_bytes: usize,
    pub state_bytes: usize,
}

pub fn layers(graph: &Graph, format: CacheFormat) -> Vec<Layer> {
    let (ops, hostable) = (graph.all_ops(), hostable(graph));
    let bytes = |numbers: &mut dyn Iterator<Item = usize>| {
        let ops = numbers.map(|at| &ops[at]).filter(|op| !matches!(op, Op::Embed { .. }));
        let weights: HashSet<Weight> = ops.flat_map(Op::weights).collect();
        weights.into_iter().map(|weight| graph[weight].size()).sum()
    };
    let layer = |range: Range<usize>| {
        let ordinary = range.start..range.end.min(graph.ops().len());
        let own = graph.part(&[ordinary.collect()], Vec::new());
        Layer {
            weight_bytes: bytes(&mut range.clone()),
            ffn_bytes: bytes(&mut range.filter(|&at| hostable[at])),
            page_bytes: own.page_bytes(format),
            state_bytes: own.state_len() * size_of::<f32>(),
        }
    };
    layer_ranges(graph).into_iter().map(layer).collect()
}

/// Whether the host may take each op in place of the layer's own device.
pub fn hostable(graph: &Graph) -> Vec<bool> {
    let has_experts = graph.ops().iter().any(|op| matches!(op, Op::AddExperts { .. }));
    let is_ffn = |op: &Op| match op {
        Op::AddFfn { .. } => !has_experts,
        op => matches!(op, Op::Route { .. } | Op::AddExperts { .. }),
    };
    let cut = cut(graph);
    graph.all_ops().iter().enumerate().map(|(at, op)| at < cut && is_ffn(op)).collect()
}

pub fn layer_ranges(graph: &Graph) -> Vec<Range<usize>> {
    let ops = graph.ops();
    let opens = |&at: &usize| {
        let is_mixer = |op: &Op| matches!(op, Op::Attend { .. } | Op::Recurrent { .. });
        matches!(&ops[at..], [Op::Project { .. }, next, ..] if is_mixer(next))
    };
    let parts_a_cache = |&at: &usize| {
        let earlier: Vec<_> = ops[..at].iter().filter_map(cache_of).collect();
        graph.all_ops()[at..].iter().filter_map(cache_of).any(|it| earlier.contains(&it))
    };
    let mut uses = HashMap::<Weight, Range<usize>>::new();
    for (at, op) in ops.iter().enumerate() {
        op.matrices().into_iter().for_each(|it| uses.entry(it).or_insert(at..at).end = at);
    }
    let parts_a_matrix = |&at: &usize| uses.values().any(|it| it.start < at && at <= it.end);
    let later = (0..cut(graph)).filter(opens).skip(1);
    let later = later.filter(|at| !parts_a_matrix(at) && !parts_a_cache(at));
    let borders: Vec<_> = [0].into_iter().chain(later).chain([graph.all_ops().len()]).collect();
    borders.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Where only the output rows go on.
fn cut(graph: &Graph) -> usize {
    graph.ops().iter().take_while(|op| !matches!(op, Op::KeepOutputRows { .. })).count()
}

/// Whether it slides, and its number.
fn cache_of(op: &Op) -> Option<(bool, usize)> {
    match op {
        Op::StoreKv { attention, cache, .. } | Op::Attend { attention, cache, .. } => {
            Some((attention.window.is_some(), *cache))
        }
        _ => None,
    }
}
