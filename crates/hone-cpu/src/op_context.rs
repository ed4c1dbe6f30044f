//! The threads, the weights and the setting with which one op runs.

use crate::memory::Scratch;
use crate::setting::Setting;
use crate::thread_pool::ThreadPool;
use crate::weights::Weights;

/// A pass over fewer floats than this ends sooner than other threads could join it.
const FLOATS_PER_TASK: usize = 1 << 15;

pub struct OpContext<'a> {
    pub pool: &'a mut ThreadPool,
    pub weights: &'a Weights,
    pub setting: Setting,
}

impl OpContext<'_> {
    pub fn for_each(&mut self, tasks: usize, task: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        self.pool.run(self.setting.threads, tasks, task);
    }

    /// For light work on rows of `width` floats.
    pub fn for_each_row(
        &mut self,
        rows: usize,
        width: usize,
        task: &(dyn Fn(usize, &mut Scratch) + Sync),
    ) {
        let run = FLOATS_PER_TASK.div_ceil(width);
        self.for_each(rows.div_ceil(run), &|index, scratch| {
            (index * run..rows.min((index + 1) * run)).for_each(|row| task(row, scratch));
        });
    }
}
