//! Which activation buffer holds each value. Values that are never alive together share one.

use std::collections::HashSet;

use crate::{Op, Value};

#[derive(Debug)]
pub struct Buffers {
    pub of_value: Vec<usize>,
    pub widths: Vec<usize>,
    /// For each value, how often ops name it.
    pub uses: Vec<usize>,
}

impl Buffers {
    pub fn assign(ops: &[Op], value_count: usize) -> Self {
        let (mut last_use, mut uses) = (vec![0; value_count], vec![0; value_count]);
        for (index, op) in ops.iter().enumerate() {
            for Value { id, .. } in op.values() {
                (last_use[id], uses[id]) = (index, uses[id] + 1);
            }
        }
        // Layers repeat, so reusing only buffers of equal width wastes little.
        // Experts' numbers share with no floats, so that a kernel that is timed alone finds some.
        let routers = ops.iter().filter(|op| matches!(op, Op::Route { .. }));
        let choices: HashSet<usize> = routers.map(|op| op.outputs()[0].id).collect();
        let kind = |it: &Value| (it.width, choices.contains(&it.id));
        let mut buffers: Vec<Value> = Vec::new();
        let mut assigned = vec![None; value_count];
        for (index, op) in ops.iter().enumerate() {
            for value in op.values() {
                assigned[value.id].get_or_insert_with(|| {
                    let free =
                        |held: &Value| kind(held) == kind(&value) && last_use[held.id] < index;
                    let buffer = buffers.iter().position(free).unwrap_or_else(|| {
                        buffers.push(value);
                        buffers.len() - 1
                    });
                    buffers[buffer] = value;
                    buffer
                });
            }
        }
        let widths = buffers.iter().map(|value| value.width).collect();
        Self { of_value: assigned.into_iter().flatten().collect(), widths, uses }
    }
}
