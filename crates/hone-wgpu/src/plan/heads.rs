//! The ops that prepare attention's inputs, head by head.

use hone_graph::{Clip, Value, Weight};

use super::planner::Planner;
use crate::launch::words;

/// From this many rows on, all of a row's heads share one reading of the profiles.
const MANY_ROWS: usize = 32;

impl Planner<'_> {
    pub fn clip_heads(&mut self, input: Value, clip: Clip, output: Value) {
        self.begin_plain("clip heads");
        // As in `clip_heads.wgsl`.
        let (heads, together) = (input.width / clip.size, if clip.size < 64 { 16 } else { 4 });
        let parameters = words![
            self.sections.rows[0],
            self.at(input),
            clip.scales.map(|it| self.vector(it)),
            self.at(output),
            heads,
            clip.limit,
            clip.growth_rate,
            clip.growth_from as f32,
        ];
        let kernel = self.kernel("clip_heads").with("SIZE", clip.size);
        self.push(kernel.launch([self.rows, heads.div_ceil(together), 1], parameters));
    }

    pub fn mix_profiles(&mut self, input: Value, profiles: Weight, output: Value) {
        self.begin_plain("mix profiles");
        let (size, len) = (self.model.graph[profiles].rows(), self.model.graph[profiles].columns());
        let heads = input.width / size;
        let run = if self.rows < MANY_ROWS { 1 } else { heads };
        let parameters =
            words![self.at(input), self.vector(profiles), self.at(output), len, heads, run];
        let kernel = self.kernel("mix_profiles").with("SIZE", size);
        self.push(kernel.launch([self.rows, len.div_ceil(256), heads / run], parameters));
    }
}
