//! Whether a GPU is a card, part of the processor or software, and what follows from that.

use crate::chip::Chip;

/// In order of preference, the best last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    Software,
    Integrated,
    Discrete,
}

impl AdapterKind {
    /// What is taken for granted before the device is asked.
    pub(crate) fn usual_chip(self) -> Chip {
        let card = Chip::DISCRETE;
        match self {
            Self::Discrete => card,
            Self::Integrated if cfg!(target_vendor = "apple") => Chip::APPLE,
            Self::Integrated => {
                Chip { workgroups: 64, most_rows: 512, submission_operations: 3e10, ..card }
            }
            Self::Software => Chip {
                is_frugal: true,
                converts_slowly: false,
                workgroups: 8,
                most_rows: 256,
                ..card
            },
        }
    }
}
