//! The processor as a [`Tunable`]. A kernel is a whole op, with all the layers that share its shape.

mod limits;
mod trial;
mod trials;

use std::time::Duration;

use hone_graph::{DeviceError, Graph};
use hone_tune::{Kernel, Limits, Phase, Tunable};
use hone_weights::Tensor;

use self::trial::{Expected, workload};
use self::trials::Shape;
pub use self::trials::Trials;
use crate::Cpu;
use crate::cores::chip_name;
use crate::setting::{Setting, phase_index};
use crate::weights::Weights;

impl Cpu {
    /// Makes the kernels read the weights of another graph of the same shapes, to test the check.
    #[doc(hidden)]
    pub fn plant_weights(&mut self, other: &Graph) -> Result<(), DeviceError> {
        self.executor.weights = Weights::load(other, &mut self.executor.pool, self.space.level)?;
        Ok(())
    }

    /// For tests that run AMX's instructions when the CPU refuses them.
    #[doc(hidden)]
    pub fn assume_matrix_unit(&mut self) {
        self.space.has_matrix_unit = true;
    }

    fn setting(&self, kernel: usize, values: &[u32]) -> Setting {
        let (shape, phase) = self.trials.kernels[kernel];
        self.space.tuned(&self.trials.shapes[shape].op, phase, values).1
    }
}

impl Tunable for Cpu {
    fn identity(&self) -> String {
        format!("{}, {}, kernels {}", chip_name(), self.description(), env!("KERNEL_VERSION"))
    }

    fn kernels(&self) -> Vec<Kernel> {
        let describe = |&(shape, phase): &(usize, Phase)| {
            let shape = &self.trials.shapes[shape];
            let cost = self.graph.cost(&shape.op, workload(&self.graph, phase), self.trials.format);
            Kernel {
                name: format!("{} {}", shape.signature, format!("{phase:?}").to_lowercase()),
                phase,
                parameters: self.space.tuned(&shape.op, phase, &[]).0,
                calls: shape.ops.len(),
                bytes: cost.bytes,
                operations: cost.operations,
            }
        };
        self.trials.kernels.iter().map(describe).collect()
    }

    /// The arithmetic limit is that of int8 matmuls, or of f32 ones for a model of float weights.
    fn measure_limits(&mut self) -> Limits {
        let largest = self.graph.weights().iter().max_by_key(|tensor| tensor.size());
        let quantised = largest.map(Tensor::kind).is_some_and(|kind| kind.block_len() > 1);
        let (pool, level) = (&mut self.executor.pool, self.space.level);
        let [panels, _] = self.executor.weights.panels_from(None);
        Limits {
            bytes_per_second: limits::bandwidth(pool, level, panels),
            operations_per_second: limits::arithmetic(pool, level, quantised),
        }
    }

    fn verify(&mut self, kernel: usize, values: &[u32]) -> bool {
        let (setting, format) = (self.setting(kernel, values), self.trials.format);
        let Ok((trial, Shape { op, expected, .. })) = self.trials.set_up(&self.graph, kernel)
        else {
            return false;
        };
        let expected = expected.get_or_insert_with(|| Expected::new(&self.graph, op, format));
        trial.matches(&self.graph, &mut self.executor, setting, expected)
    }

    fn time(&mut self, kernel: usize, values: &[u32]) -> Option<Duration> {
        let setting = self.setting(kernel, values);
        let Ok((trial, _)) = self.trials.set_up(&self.graph, kernel) else {
            return Some(Duration::MAX);
        };
        let time = trial.time(&self.graph, &mut self.executor, setting);
        self.executor.pool.is_undisturbed().then_some(time)
    }

    fn apply(&mut self, kernel: usize, values: &[u32]) {
        let ((shape, phase), setting) = (self.trials.kernels[kernel], self.setting(kernel, values));
        for &op in &self.trials.shapes[shape].ops {
            self.settings[op][phase_index(workload(&self.graph, phase).rows())] = setting;
        }
    }
}
