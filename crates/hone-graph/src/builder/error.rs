//! How wrong tensors are reported.

const PROBLEMS_SHOWN: usize = 8;

/// Everything that is wrong with a model's tensors.
#[derive(Debug, thiserror::Error)]
#[error("{}", summarise(.problems))]
pub struct GraphError {
    pub problems: Vec<String>,
}

impl GraphError {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { problems: vec![problem.into()] }
    }
}

fn summarise(problems: &[String]) -> String {
    let shown = problems[..problems.len().min(PROBLEMS_SHOWN)].join("; ");
    match problems.len().saturating_sub(PROBLEMS_SHOWN) {
        0 => shown,
        rest => format!("{shown}; and {rest} more"),
    }
}
