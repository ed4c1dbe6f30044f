//! Reordering a page's words between a GPU's layout and the portable one.

/// Made once, since working out the places takes far longer than moving the words.
pub struct PageOrder {
    /// In the portable order: the first word of each, and how many follow one another.
    runs: Vec<[u32; 2]>,
    /// A page as the GPU has it.
    pub native: Vec<u8>,
}

impl PageOrder {
    pub fn new(places: impl Iterator<Item = usize>) -> Self {
        let (mut runs, mut words) = (Vec::<[u32; 2]>::new(), 0);
        for place in places.map(|place| place as u32) {
            match runs.last_mut() {
                Some([first, len]) if *first + *len == place => *len += 1,
                _ => runs.push([place, 1]),
            }
            words += 1;
        }
        Self { native: vec![0; 4 * words], runs }
    }

    pub fn append_portable(&self, to: &mut Vec<u8>) {
        let start = to.len();
        to.resize(start + self.native.len(), 0);
        let ((native, _), (mut words, _)) = (self.native.as_chunks(), to[start..].as_chunks_mut());
        for &[first, len] in &self.runs {
            let run = words.split_off_mut(..len as usize).expect("a whole page");
            copy(run, &native[first as usize..][..len as usize]);
        }
    }

    pub fn set_portable(&mut self, portable: &[u8]) {
        let ((native, _), (mut words, _)) = (self.native.as_chunks_mut(), portable.as_chunks());
        for &[first, len] in &self.runs {
            let run = words.split_off(..len as usize).expect("a whole page");
            copy(&mut native[first as usize..][..len as usize], run);
        }
    }
}

/// Many runs are one word, which a call would take longer to copy.
fn copy(to: &mut [[u8; 4]], from: &[[u8; 4]]) {
    match (to, from) {
        ([to], [from]) => *to = *from,
        (to, from) => to.copy_from_slice(from),
    }
}
