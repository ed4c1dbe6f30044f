//! Speculative decoding's sources of draft tokens.

mod block;
mod chain;
mod drafter;
mod ngram;
mod proposal;
mod selector;
mod trained;

pub use self::drafter::Drafter;
use self::ngram::NgramDrafter;
pub use self::proposal::{Proposal, Proposed};
use self::trained::TrainedDrafter;
pub use self::trained::propose;
use crate::Config;

/// The cheapest first. A later one replaces a draft only with a likelier one.
pub fn for_model(config: &Config) -> Vec<Box<dyn Drafter>> {
    let mut drafters: Vec<Box<dyn Drafter>> = vec![Box::<NgramDrafter>::default()];
    drafters.extend(config.drafting.clone().map(|it| Box::new(TrainedDrafter::new(it)) as _));
    drafters.retain(|_| config.speculation);
    drafters
}
