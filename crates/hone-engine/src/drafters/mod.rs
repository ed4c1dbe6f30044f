//! Speculative decoding's sources of draft tokens.

mod drafter;
mod mtp;
mod ngram;

pub use self::drafter::Drafter;
use self::mtp::MtpDrafter;
use self::ngram::NgramDrafter;
use crate::Config;

/// The cheapest first. A later one replaces a draft only with a likelier one.
pub fn for_model(config: &Config) -> Vec<Box<dyn Drafter>> {
    let mut drafters: Vec<Box<dyn Drafter>> = vec![Box::<NgramDrafter>::default()];
    drafters.extend(config.has_mtp.then(|| Box::<MtpDrafter>::default() as _));
    drafters.retain(|_| config.speculation);
    drafters
}
