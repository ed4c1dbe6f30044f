//! Recording the ops that prepare attention's inputs, head by head.

use super::{Builder, VECTOR};
use crate::{Clip, Op, Value, Weight};

/// Kernels keep a few columns of all profiles in registers.
const MAX_PROFILES: usize = 32;

impl Builder {
    pub fn clip_heads(&mut self, input: Value, clip: Clip) -> Value {
        assert!(clip.size > 0 && clip.growth_from > 0);
        self.expect_run(input.width, clip.size);
        if let Some(scales) = clip.scales {
            self.expect_shape(scales, &[clip.size, input.width / clip.size]);
        }
        let output = self.value(input.width);
        self.ops.push(Op::ClipHeads { input, clip, output });
        output
    }

    pub fn mix_profiles(&mut self, input: Value, profiles: Weight) -> Value {
        let (len, count) = (self.weights[profiles.0].columns(), self.rows(profiles));
        self.expect_run(input.width, count);
        self.expect_run(len, VECTOR);
        if count > MAX_PROFILES {
            self.problem(format!("a bias by distance cannot mix {count} profiles"));
        }
        let output = self.value(input.width.checked_div(count).unwrap_or(0) * len);
        self.ops.push(Op::MixProfiles { input, profiles, output });
        output
    }
}
