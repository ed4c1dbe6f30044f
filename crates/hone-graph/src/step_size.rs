//! How large a GPU's steps may be. Larger ones are faster, and take more scratch memory.

/// What a whole model's weights leave is mostly for context.
pub fn whole_scratch_limit(left: usize) -> usize {
    left / 3
}

/// A part has as many weights as fit under its `cap`, and its large steps are worth a few of them.
pub fn part_scratch_limit(cap: usize) -> usize {
    cap / 8
}

/// The number of the first step whose scratch fits, or else of the last, which is the smallest.
pub fn largest_step_within(scratch: &[usize], limit: usize) -> usize {
    scratch.iter().position(|&bytes| bytes <= limit).unwrap_or(scratch.len() - 1)
}
