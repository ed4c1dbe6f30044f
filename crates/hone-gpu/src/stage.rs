//! Launches that are tuned together, and their parameters.

use std::collections::HashMap;

use hone_graph::Cost;
use hone_tune::Parameter;

use crate::scratch::Address;

/// The tuner's choices, by stage name. Other stages use their defaults.
pub type Settings = HashMap<String, Vec<u32>>;

/// Launches that are tuned and timed together. Stages of one name share a setting.
pub struct Stage<Launch> {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub launches: Vec<Launch>,
    /// Among [`hone_graph::Graph::all_ops`].
    pub op: usize,
    /// `None` if it is the whole op's.
    pub cost: Option<Cost>,
    /// Floats that the stage writes and no setting may change: their address and number.
    pub result: (Address, usize),
}

pub fn launches<Launch>(stages: &[Stage<Launch>]) -> impl Iterator<Item = &Launch> + Clone {
    stages.iter().flat_map(|stage| &stage.launches)
}

/// A [`Parameter`] as a planner writes it down.
#[derive(Clone, Copy)]
pub struct ParameterSpec {
    name: &'static str,
    default: usize,
    alternative: usize,
    others: &'static [usize],
}

pub const fn parameter(
    name: &'static str,
    default: usize,
    others: &'static [usize],
) -> ParameterSpec {
    ParameterSpec { name, default, alternative: default, others }
}

impl ParameterSpec {
    /// Gives it this value in the tuner's second starting point, if that is among its values.
    pub fn or_try(self, value: usize) -> Self {
        Self {
            alternative: if self.others.contains(&value) { value } else { self.default },
            ..self
        }
    }

    /// Its value as number `index` of a stage's setting, unless that is none of the allowed ones.
    pub fn value(self, setting: Option<&Vec<u32>>, index: usize) -> usize {
        let stored = setting.and_then(|it| it.get(index)).map(|&it| it as usize);
        stored.filter(|it| self.others.contains(it)).unwrap_or(self.default)
    }
}

impl From<ParameterSpec> for Parameter {
    fn from(ParameterSpec { name, default, alternative, others }: ParameterSpec) -> Self {
        Self { alternative: alternative as u32, ..Self::new(name, default, others) }
    }
}

/// Rounds of settings, in which each stage takes each of its `candidates` in turn.
pub fn sweep<Launch>(
    stages: &[Stage<Launch>],
    candidates: fn(&[Parameter]) -> Vec<Vec<u32>>,
) -> Vec<Settings> {
    let mut rounds = Vec::new();
    for stage in stages {
        let settings = candidates(&stage.parameters);
        rounds.resize_with(rounds.len().max(settings.len()), Settings::new);
        for (round, setting) in rounds.iter_mut().zip(settings) {
            round.insert(stage.name.clone(), setting);
        }
    }
    rounds
}
