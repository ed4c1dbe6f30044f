//! Reordering a page's words between a GPU's layout and the portable one.

use rayon::prelude::*;

/// Less is not worth handing to another thread.
const LEAST_PIECE_WORDS: u32 = 1 << 16;

/// Made once, since working out the places takes far longer than moving the words.
pub struct PageOrder {
    pieces: Vec<Piece>,
    /// A page as the GPU has it.
    pub native: Vec<u8>,
}

/// A stretch of the page that has the same words in both layouts.
#[derive(Default)]
struct Piece {
    words: u32,
    /// In the portable order: the first word of each in the piece, and how many follow one another.
    runs: Vec<[u32; 2]>,
}

impl PageOrder {
    pub fn new(places: impl Iterator<Item = usize>) -> Self {
        let (mut pieces, mut piece, mut start, mut end) = (Vec::new(), Piece::default(), 0, 0);
        for place in places {
            end = end.max(place + 1);
            let place = (place - start) as u32;
            match piece.runs.last_mut() {
                Some([first, len]) if *first + *len == place => *len += 1,
                _ => piece.runs.push([place, 1]),
            }
            piece.words += 1;
            if piece.words >= LEAST_PIECE_WORDS && start + piece.words as usize == end {
                pieces.push(std::mem::take(&mut piece));
                start = end;
            }
        }
        pieces.push(piece);
        Self { native: vec![0; 4 * end], pieces }
    }

    pub fn append_portable(&self, to: &mut Vec<u8>) {
        let start = to.len();
        to.resize(start + self.native.len(), 0);
        side_by_side(&self.pieces, &mut to[start..], &self.native, |runs, mut words, native| {
            for &[first, len] in runs {
                let run = words.split_off_mut(..len as usize).expect("a whole piece");
                copy(run, &native[first as usize..][..len as usize]);
            }
        });
    }

    pub fn set_portable(&mut self, portable: &[u8]) {
        side_by_side(&self.pieces, &mut self.native, portable, |runs, native, mut words| {
            for &[first, len] in runs {
                let run = words.split_off(..len as usize).expect("a whole piece");
                copy(&mut native[first as usize..][..len as usize], run);
            }
        });
    }
}

/// Gives `reorder` each piece's runs, and its words of both pages.
fn side_by_side(
    pieces: &[Piece],
    to: &mut [u8],
    from: &[u8],
    reorder: impl Fn(&[[u32; 2]], &mut [[u8; 4]], &[[u8; 4]]) + Sync,
) {
    let ((mut to, _), (mut from, _)) = (to.as_chunks_mut(), from.as_chunks());
    let jobs = Vec::from_iter(pieces.iter().map(|Piece { words, runs }| {
        let both = to.split_off_mut(..*words as usize).zip(from.split_off(..*words as usize));
        (runs, both.expect("a whole page"))
    }));
    jobs.into_par_iter().for_each(|(runs, (to, from))| reorder(runs, to, from));
}

/// Many runs are one word, which a call would take longer to copy.
fn copy(to: &mut [[u8; 4]], from: &[[u8; 4]]) {
    match (to, from) {
        ([to], [from]) => *to = *from,
        (to, from) => to.copy_from_slice(from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_reaches_its_place_and_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut places = Vec::from_iter(0..4 * LEAST_PIECE_WORDS as usize + 7);
        places.chunks_exact_mut(50_000).for_each(|head| random.shuffle(&mut head[1000..]));
        let mut order = PageOrder::new(places.iter().copied());
        assert_eq!(order.pieces.len(), 3);

        let portable = Vec::from_iter(places.iter().flat_map(|&it| (it as u32).to_le_bytes()));
        order.set_portable(&portable);
        assert!(
            order.native.iter().copied().eq((0..places.len() as u32).flat_map(u32::to_le_bytes))
        );
        let mut found = vec![9];
        order.append_portable(&mut found);
        assert!(found[0] == 9 && found[1..] == portable);
    }
}
