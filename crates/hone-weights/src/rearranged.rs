//! Copies of matrices in another order. Each is made when it is first read.

use crate::Tensor;

impl Tensor {
    /// These rows of a matrix.
    pub fn gathered(&self, name: &str, rows: Vec<usize>) -> Self {
        let (source, shape) = (self.clone(), [self.columns(), rows.len()]);
        let copy = Self::deferred(self.kind(), &shape, move || {
            let bytes = Vec::from_iter(rows.iter().map(|&row| source.bytes(row..row + 1))).concat();
            source.evict(0..source.adjoining_rows());
            bytes
        });
        self.factor(0).and_then(|factor| copy.scaled(&[factor])).unwrap_or(copy).renamed(name)
    }

    /// Every `step`th row from `first` on, of each matrix of a stack whose rows divide so.
    pub fn alternate_rows(&self, first: usize, step: usize) -> Option<Self> {
        let &[columns, rows, count] = self.shape() else { return None };
        let source = self.clone();
        if step == 1 || !rows.is_multiple_of(step) {
            return (step == 1).then_some(source);
        }
        Some(Self::deferred(self.kind(), &[columns, rows / step, count], move || {
            let own = (first..rows * count).step_by(step).map(|row| source.bytes(row..row + 1));
            let bytes = Vec::from_iter(own).concat();
            source.evict(0..source.adjoining_rows());
            bytes
        }))
    }

    /// A matrix as `count` equal ones that lie side by side. `None` unless each has whole blocks.
    pub fn column_parts(&self, count: usize) -> Option<Vec<Self>> {
        let &[columns, rows] = self.shape() else { return None };
        if columns == 0 || !columns.is_multiple_of(count * self.kind().block_len()) {
            return None;
        }
        let part = |index: usize| {
            let (source, len) = (self.clone(), self.row_bytes() / count);
            let copy = Self::deferred(self.kind(), &[columns / count, rows], move || {
                let parts = (0..rows).map(|row| &source.bytes(row..row + 1)[index * len..][..len]);
                let bytes = Vec::from_iter(parts).concat();
                source.evict(0..source.adjoining_rows());
                bytes
            });
            let name = format!("{} part {index}", self.name());
            self.factor(0).and_then(|factor| copy.scaled(&[factor])).unwrap_or(copy).renamed(&name)
        };
        Some((0..count).map(part).collect())
    }

    /// Every `step`th column from `first` on, as the rows of each matrix of a stack. `None` unless
    /// it is a stack of plain numbers whose columns divide so.
    pub fn transposed(&self, name: &str, first: usize, step: usize) -> Option<Self> {
        let &[columns, rows, count] = self.shape() else { return None };
        if self.kind().block_len() > 1 || !columns.is_multiple_of(step) {
            return None;
        }
        let (source, size) = (self.clone(), self.kind().block_bytes());
        let copy = Self::deferred(self.kind(), &[rows, columns / step, count], move || {
            let mut bytes = vec![0; source.size() / step];
            for (matrix, target) in bytes.chunks_mut(rows * columns / step * size).enumerate() {
                for row in 0..rows {
                    let values = source.bytes(matrix * rows + row..matrix * rows + row + 1);
                    let values = values.chunks(size).skip(first).step_by(step);
                    for (value, line) in values.zip(target.chunks_mut(rows * size)) {
                        line[row * size..][..size].copy_from_slice(value);
                    }
                }
                source.evict(matrix * rows..(matrix + 1) * rows);
            }
            bytes
        });
        Some(copy.renamed(name))
    }
}
