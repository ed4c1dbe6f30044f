//! The processor as a [`Tunable`]. A kernel is a whole op, with all the layers that share its shape.

mod limits;
mod trial;

use std::time::Duration;

use hone_graph::{DeviceError, Graph};
use hone_tune::{Kernel, Limits, Phase, Tunable};
use hone_weights::Tensor;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub use self::trial::Trials;
use self::trial::{Expected, Trial, workload};
use crate::Cpu;
use crate::setting::{Setting, phase_index};
use crate::weights::Weights;

impl Cpu {
    /// Makes the kernels read the weights of another graph of the same shapes, to test the check.
    #[doc(hidden)]
    pub fn plant_weights(&mut self, other: &Graph) -> Result<(), DeviceError> {
        self.executor.weights = Weights::load(other, &mut self.executor.pool, self.space.level)?;
        Ok(())
    }

    fn setting(&self, kernel: usize, values: &[u32]) -> Setting {
        let (shape, phase) = self.trials.kernels[kernel];
        self.space.setting(&self.graph.all_ops()[self.trials.shapes[shape].ops[0]], phase, values)
    }

    /// Makes the kernel's trial the current one, if there is memory for it.
    fn set_up(&mut self, kernel: usize) -> Option<()> {
        if self.trials.current.take_if(|(current, _)| *current != kernel).is_some()
            || self.trials.current.is_none()
        {
            let (shape, phase) = self.trials.kernels[kernel];
            let op = &self.graph.all_ops()[self.trials.shapes[shape].ops[0]];
            let trial = Trial::new(&self.graph, op, phase, self.executor.pages.format()).ok()?;
            self.trials.current = Some((kernel, trial));
        }
        Some(())
    }
}

impl Tunable for Cpu {
    fn identity(&self) -> String {
        let names = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system = System::new_with_specifics(names);
        let chip = system.cpus().first().map_or("unknown processor", |cpu| cpu.brand());
        format!("{chip}, {}, kernels {}", self.description(), env!("KERNEL_VERSION"))
    }

    fn kernels(&self) -> Vec<Kernel> {
        let describe = |&(shape, phase): &(usize, Phase)| {
            let shape = &self.trials.shapes[shape];
            let op = &self.graph.all_ops()[shape.ops[0]];
            let cost =
                self.graph.cost(op, workload(&self.graph, phase), self.executor.pages.format());
            Kernel {
                name: format!("{} {}", shape.signature, format!("{phase:?}").to_lowercase()),
                phase,
                parameters: self.space.parameters(op, phase),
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
        Limits {
            bytes_per_second: limits::bandwidth(
                pool,
                level,
                self.executor.weights.panels_from(None)[0],
            ),
            operations_per_second: limits::arithmetic(pool, level, quantised),
        }
    }

    fn verify(&mut self, kernel: usize, values: &[u32]) -> bool {
        let (setting, format) = (self.setting(kernel, values), self.executor.pages.format());
        let ready = self.set_up(kernel);
        let (Some(()), Some((_, trial))) = (ready, &mut self.trials.current) else { return false };
        let shape = &mut self.trials.shapes[self.trials.kernels[kernel].0];
        let op = &self.graph.all_ops()[shape.ops[0]];
        let expected = shape.expected.get_or_insert_with(|| Expected::new(&self.graph, op, format));
        trial.matches(&self.graph, &mut self.executor, setting, expected)
    }

    fn time(&mut self, kernel: usize, values: &[u32]) -> Option<Duration> {
        let setting = self.setting(kernel, values);
        let ready = self.set_up(kernel);
        let (Some(()), Some((_, trial))) = (ready, &mut self.trials.current) else {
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
