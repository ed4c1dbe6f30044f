//! Choosing experts from a router's scores: by a launch, or within the experts' own.

use hone_gpu::{Address, Fields};
use hone_graph::{Router, Routes, Scoring};

use super::planner::Planner;
use crate::launch::{Launch, Variant};

/// The settings and the argument of `routing.cuh`.
#[derive(Clone, Copy, Default)]
pub struct Chooser {
    /// Zero if the experts have been chosen.
    experts: usize,
    scores: Address,
    biases: Address,
    is_sigmoid: bool,
    all_shares: f32,
}

impl Chooser {
    pub fn write(self, mut launch: Launch, used: usize) -> Launch {
        let kernel = launch.variant.with("EXPERTS", self.experts);
        let kernel = kernel.with("SIGMOID_SCORES", u8::from(self.is_sigmoid));
        launch.variant = kernel.with("SCORE_BIASES", u8::from(self.biases != 0));
        launch.wide([self.scores, self.biases]).ints([used]).floats([self.all_shares])
    }
}

impl Planner<'_> {
    pub fn chooser(&self, router: Router, routes: Routes) -> Chooser {
        Chooser {
            experts: routes.count,
            scores: self.model.scratch.ffn.scores,
            biases: router.bias.map_or(0, |bias| self.model.weights.vector(bias)),
            is_sigmoid: router.scoring == Scoring::Sigmoid,
            all_shares: router.total,
        }
    }

    pub fn choose(&mut self, chooser: Chooser, routes: Routes) {
        self.begin_plain("route", self.rows * routes.count);
        let launch = Variant::of("routing.cu").launch("route", [self.rows, 1, 1], 32);
        self.push(chooser.write(launch, routes.used).wide([self.at(routes.choices)]));
    }
}
