//! Rows of activations, prepared for the tensor types that they will meet.

#![allow(unsafe_code)]

use hone_weights::TensorType;

use super::matrix_unit::{SPARE_INPUT_ROWS, UnitFormat};
use super::panel::Prepared;
use super::unpackers::with_format;
use crate::memory::{Rows, Shared};
use crate::op_context::OpContext;
use crate::simd::at_level;

impl Prepared {
    fn fill<F: UnitFormat>(&mut self, cx: &mut OpContext, source: &Rows, rows: &[usize]) {
        self.rows = rows.len();
        let unit = F::ON_UNIT.filter(|_| cx.setting.matrix_unit);
        let input_words = unit.map_or(F::INPUT_WORDS, |unit| unit.input_words);
        let len = (rows.len() * source.width() / F::COLUMNS + SPARE_INPUT_ROWS) * input_words;
        let words = Shared::new(self.words.take(len));
        let level = cx.setting.level;
        cx.for_each_row(rows.len(), source.width(), &|row, _| {
            let target = |block: usize| {
                let start = (block * rows.len() + row) * input_words;
                // SAFETY: each row has its own words in each block.
                unsafe { words.part(start..start + input_words) }
            };
            at_level!(level, |s| {
                for (block, floats) in source.row(rows[row]).chunks_exact(F::COLUMNS).enumerate() {
                    match unit {
                        Some(_) => F::prepare_for_unit(s, floats, target(block)),
                        // A constant length lets the loops unroll.
                        None => F::prepare(s, floats, &mut target(block)[..F::INPUT_WORDS]),
                    }
                }
            });
        });
    }
}

/// The same rows, once for each tensor type of an op.
#[derive(Default)]
pub struct Inputs {
    kinds: Vec<TensorType>,
    prepared: Vec<Prepared>,
}

impl Inputs {
    /// Takes these `rows` of `source`, in this order.
    pub fn prepare(
        &mut self,
        cx: &mut OpContext,
        kinds: impl IntoIterator<Item = TensorType>,
        source: &Rows,
        rows: &[usize],
    ) {
        self.kinds.clear();
        self.kinds.extend(kinds);
        self.kinds.sort_unstable();
        self.kinds.dedup();
        self.prepared.resize_with(self.prepared.len().max(self.kinds.len()), Prepared::default);
        for (&kind, prepared) in self.kinds.iter().zip(&mut self.prepared) {
            with_format!(kind, |F| prepared.fill::<F>(cx, source, rows));
        }
    }

    pub fn for_kind(&self, kind: TensorType) -> &Prepared {
        &self.prepared[self.kinds.binary_search(&kind).expect("a prepared type")]
    }
}
