//! A schema's regular expressions, which match anywhere in a text.

use llguidance::derivre::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look};

/// Matches every text.
pub(crate) const ANYTHING: &str = "(?s:.*)";
const MAX_BYTES: usize = 8192;
/// Ends a match that would take long.
const FUEL: u64 = 1_000_000;

pub(crate) struct Pattern {
    /// Matches the whole of each text in which the pattern finds a match.
    pub whole: String,
    automaton: Regex,
}

impl Pattern {
    /// `None` if it has look-around, back-references or an anchor anywhere but at an end.
    pub fn new(source: &str) -> Option<Self> {
        Self::is_short(source).then_some(())?;
        // A schema's \d and \w are ASCII.
        let whole =
            whole_text(&regex_syntax::parse(&llguidance::regex_to_lark(source, "dw")).ok()?)?;
        let mut builder = RegexBuilder::new();
        let expression = builder.mk_regex(&whole).ok()?;
        Some(Self { automaton: builder.into_regex_limited(expression, FUEL).ok()?, whole })
    }

    pub(super) fn is_short(source: &str) -> bool {
        source.len() <= MAX_BYTES
    }

    /// `None` once the fuel is used up.
    pub(super) fn is_found_in(&mut self, text: &str) -> Option<bool> {
        let automaton = &mut self.automaton;
        let mut state = automaton.initial_state();
        for byte in text.bytes() {
            (automaton.cost() <= FUEL).then_some(())?;
            state = automaton.transition(state, byte);
        }
        Some(automaton.is_accepting(state))
    }
}

/// Recurses no deeper than the 250 levels that regex-syntax parses.
fn whole_text(regex: &Hir) -> Option<String> {
    let parts = match regex.kind() {
        HirKind::Alternation(branches) => {
            let branches: Vec<String> = branches.iter().map(whole_text).collect::<Option<_>>()?;
            return Some(branches.join("|"));
        }
        HirKind::Capture(group) => return whole_text(&group.sub),
        HirKind::Concat(parts) => parts.as_slice(),
        _ => std::slice::from_ref(regex),
    };
    // regex-syntax turns `^a|^b$` into `^(a|b$)`.
    if let [start, rest] = parts
        && let HirKind::Alternation(branches) = rest.kind()
        && *start == Hir::look(Look::Start)
    {
        let anchored = |branch: &Hir| whole_text(&Hir::concat(vec![start.clone(), branch.clone()]));
        return Some(branches.iter().map(anchored).collect::<Option<Vec<_>>>()?.join("|"));
    }
    let (start, end) = ([Hir::look(Look::Start)], [Hir::look(Look::End)]);
    let (before, parts) = parts.strip_prefix(&start).map_or((ANYTHING, parts), |rest| ("", rest));
    let (after, parts) = parts.strip_suffix(&end).map_or((ANYTHING, parts), |rest| ("", rest));
    let middle = Hir::concat(parts.to_vec());
    middle.properties().look_set().is_empty().then(|| format!("{before}(?:{middle}){after}"))
}
