//! Looking up which of several Unicode classes a character is in.

use regex_syntax::hir::{self, HirKind};

pub(super) struct CharacterClasses<C>(Vec<(char, char, C)>);

impl<C: Copy + Ord> CharacterClasses<C> {
    /// The classes are written as in regular expressions, and do not overlap.
    pub fn new(classes: &[(&str, C)]) -> Self {
        let mut ranges = Vec::new();
        for &(pattern, class) in classes {
            let parsed = regex_syntax::parse(pattern).map(hir::Hir::into_kind);
            let Ok(HirKind::Class(hir::Class::Unicode(set))) = parsed else {
                unreachable!("{pattern} is a class")
            };
            ranges.extend(set.iter().map(|range| (range.start(), range.end(), class)));
        }
        ranges.sort_unstable();
        Self(ranges)
    }

    pub fn of(&self, character: char) -> Option<C> {
        let next = self.0.get(self.0.partition_point(|&(_, last, _)| last < character));
        next.filter(|&&(first, ..)| first <= character).map(|&(.., class)| class)
    }
}
