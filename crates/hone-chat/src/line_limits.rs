//! Ends a completion of code where its block ends, or at a line's end once its time is up.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineLimits {
    /// Every line but the first must begin with this many spaces or tabs.
    pub indentation: usize,
    /// Counted from the first token.
    pub time: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct LineWatcher {
    /// Of the present line, as long as it holds nothing else.
    indentation: Option<usize>,
}

impl LineWatcher {
    /// How much of the next `text` is kept, if the completion ends in it.
    pub fn end_in(&mut self, text: &str, limits: LineLimits, elapsed: Duration) -> Option<usize> {
        for (at, byte) in text.bytes().enumerate() {
            self.indentation = match (self.indentation, byte) {
                (Some(width), b' ' | b'\t') => Some(width + 1),
                (Some(width), _) if width < limits.indentation => return Some(at),
                (_, b'\n') if limits.time.is_some_and(|it| elapsed > it) => return Some(at + 1),
                (_, b'\n') => Some(0),
                _ => None,
            };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_ends_at_a_lines_end_once_its_time_is_up() {
        let limits = LineLimits { indentation: 0, time: Some(Duration::from_secs(1)) };
        let mut watcher = LineWatcher::default();
        let mut end = |text, seconds| watcher.end_in(text, limits, Duration::from_secs(seconds));
        assert_eq!([end("a\nb", 0), end("c", 2), end("d\ne", 2)], [None, None, Some(2)]);
    }
}
