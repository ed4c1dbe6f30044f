//! A processor with one kernel that is wrong.

use std::ops::Range;

use hone_cpu::Cpu;
use hone_graph::{Device, DeviceError, Graph, Op, Part, Step, StepOutput, Value};

type Result<T> = std::result::Result<T, DeviceError>;

/// Whether an op is wrong in a step of so many rows.
pub type IsWrong = fn(&Op, usize) -> bool;

pub struct Planted {
    pub cpu: Cpu,
    pub is_wrong: IsWrong,
    /// What such an op's results are multiplied by.
    pub factor: f32,
    pub rows: usize,
}

impl Part for Planted {
    fn graph(&self) -> &Graph {
        self.cpu.graph()
    }

    fn begin(&mut self, step: Step) -> Result<()> {
        self.rows = step.rows();
        self.cpu.begin(step)
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<()> {
        for at in ops {
            let op = self.graph().all_ops()[at].clone();
            if !(self.is_wrong)(&op, self.rows) {
                self.cpu.advance(at..at + 1)?;
                continue;
            }
            let value = op.residual().unwrap_or_else(|| op.outputs()[0]);
            let zeros = || Ok(vec![0.0; self.rows * value.width]);
            let before = op.residual().map_or_else(zeros, |_| self.cpu.read(value, self.rows))?;
            self.cpu.advance(at..at + 1)?;
            let after = self.cpu.read(value, self.rows)?;
            let wrong = before.iter().zip(after).map(|(a, b)| a + (b - a) * self.factor);
            self.cpu.write(value, &Vec::from_iter(wrong))?;
        }
        Ok(())
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>> {
        self.cpu.read(value, rows)
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<()> {
        self.cpu.write(value, floats)
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<()> {
        self.cpu.finish(ops)
    }
}

impl Device for Planted {
    fn max_rows(&self) -> usize {
        self.cpu.max_rows()
    }

    fn is_asynchronous(&self) -> bool {
        false
    }

    fn submit(&mut self, step: Step) -> Result<()> {
        self.submit_alone(step)
    }

    fn collect(&mut self) -> Result<StepOutput> {
        self.cpu.collect()
    }

    hone_testkit::forward_context_to!(cpu);
}
