//! How firm a router's choice is, and the least change of a row that brings another choice about.

use hone_graph::reference::math::{dot, rms_norm, selection_scores, sigmoid};
use hone_graph::{Graph, Norm, Op, Value};

/// A row's few near ties are each settled by one move.
const MOST_MOVES: usize = 32;

pub struct Routing<'a> {
    graph: &'a Graph,
    pub input: Value,
    norm: Option<Norm>,
    /// A row of weights for each expert.
    matrix: Vec<f32>,
    matrix_bias: Vec<f32>,
    bias: Vec<f32>,
    used: usize,
}

/// The weakest of the chosen experts, and the strongest of the others.
struct ClosestPair {
    weakest_chosen: usize,
    strongest_other: usize,
    /// By how much the chosen one leads, in standard deviations of the ranks.
    margin: f32,
    deviation: f32,
}

impl<'a> Routing<'a> {
    /// `None` for an op that makes no choice.
    pub fn of(graph: &'a Graph, op: &Op) -> Option<Self> {
        let &Op::Route { input, norm, router, routes } = op else { return None };
        (routes.used < routes.count).then(|| Self {
            graph,
            input,
            norm,
            matrix: graph[router.weight].to_f32(),
            matrix_bias: graph.bias(router.weight).map_or(vec![0.0; routes.count], Vec::from),
            bias: router.bias.map_or_else(Vec::new, |bias| graph[bias].to_f32()),
            used: router.used,
        })
    }

    pub fn choice(&self, row: &[f32]) -> Vec<usize> {
        let ranks = selection_scores(&self.logits(row), &self.bias);
        let mut experts = Vec::from_iter(0..ranks.len());
        experts.sort_by(|&a, &b| ranks[b].total_cmp(&ranks[a]));
        experts.truncate(self.used);
        experts
    }

    /// The lead of the row's own choice, in standard deviations of the ranks.
    pub fn margin(&self, row: &[f32]) -> f32 {
        self.closest_pair(&self.logits(row), &self.choice(row)).margin
    }

    /// Moves `row` until `choice` leads by `margin`. That takes only the few directions in which
    /// the contested experts differ, so for a near tie the move is far smaller than rounding.
    pub fn steer(&self, row: &mut [f32], choice: &[usize], margin: f32) {
        let width = row.len();
        let gains = self.norm.map_or(vec![1.0; width], |norm| self.graph[norm.weight].to_f32());
        for _ in 0..MOST_MOVES {
            let logits = self.logits(row);
            let closest_pair = self.closest_pair(&logits, choice);
            if closest_pair.margin >= margin || closest_pair.margin.is_nan() {
                return;
            }
            let mean_square = dot(row, row) / width as f32;
            let scale = self.norm.map_or(1.0, |it| (mean_square + it.epsilon).sqrt().recip());
            let [weakest_chosen, strongest_other] =
                [closest_pair.weakest_chosen, closest_pair.strongest_other].map(|expert| {
                    let score = sigmoid(logits[expert]);
                    let slope = if self.bias.is_empty() { 1.0 } else { score * (1.0 - score) };
                    let weights = self.matrix[expert * width..][..width].iter().zip(&gains);
                    weights.map(move |(weight, gain)| slope * scale * weight * gain)
                });
            let gradient = Vec::from_iter(weakest_chosen.zip(strongest_other).map(|(a, b)| a - b));
            let wanted = (1.5 * margin - closest_pair.margin) * closest_pair.deviation;
            let length = wanted / dot(&gradient, &gradient);
            row.iter_mut().zip(gradient).for_each(|(x, slope)| *x += length * slope);
        }
    }

    fn logits(&self, row: &[f32]) -> Vec<f32> {
        let normed = self.norm.map_or_else(|| row.to_vec(), |it| rms_norm(self.graph, it, row));
        let experts = self.matrix.chunks(row.len()).zip(&self.matrix_bias);
        experts.map(|(weights, bias)| dot(weights, &normed) + bias).collect()
    }

    fn closest_pair(&self, logits: &[f32], choice: &[usize]) -> ClosestPair {
        let ranks = selection_scores(logits, &self.bias);
        let order = |a: &usize, b: &usize| ranks[*a].total_cmp(&ranks[*b]);
        let weakest_chosen = choice.iter().copied().min_by(order).expect("some are chosen");
        let others = (0..ranks.len()).filter(|expert| !choice.contains(expert));
        let strongest_other = others.max_by(order).expect("some are not chosen");
        let mean = ranks.iter().sum::<f32>() / ranks.len() as f32;
        let squares: f32 = ranks.iter().map(|rank| (rank - mean).powi(2)).sum();
        let deviation = (squares / ranks.len() as f32).sqrt();
        ClosestPair {
            weakest_chosen,
            strongest_other,
            margin: (ranks[weakest_chosen] - ranks[strongest_other]) / deviation,
            deviation,
        }
    }
}
