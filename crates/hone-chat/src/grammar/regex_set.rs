//! A set of texts, given by regular expressions that match them whole.

use llguidance::derivre::{RegexAst, RegexBuilder};

use super::lark::pattern;

/// Ends a search for a member that would take long.
const FUEL: u64 = 200_000;

#[derive(Default)]
pub(super) struct RegexSet {
    pub all_of: Vec<String>,
    pub none_of: Vec<String>,
}

impl RegexSet {
    /// A grammar that leads to an empty set is a dead end. `None` if that takes too long to tell.
    pub fn is_empty(&self) -> Option<bool> {
        let regex = |regex: &String| RegexAst::Regex(regex.clone());
        let excluded = self.none_of.iter().map(|it| RegexAst::Not(regex(it).into()));
        let all = RegexAst::And(self.all_of.iter().map(regex).chain(excluded).collect());
        let mut builder = RegexBuilder::new();
        let expression = builder.mk(&all).ok()?;
        Some(builder.into_regex_limited(expression, FUEL).ok()?.always_empty())
    }

    /// The body of a terminal for each text between two regular expressions. They are joined to
    /// every part, since llguidance masks quickly only an intersection that is outermost.
    pub fn between(&self, before: &str, after: &str) -> String {
        let whole = |regex: &String| pattern(&format!("{before}(?:{regex}){after}"));
        let excluded = self.none_of.iter().map(|regex| format!("~{}", whole(regex)));
        self.all_of.iter().map(whole).chain(excluded).collect::<Vec<_>>().join(" & ")
    }
}
