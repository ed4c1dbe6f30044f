//! Reordering a page's words between a GPU's layout and the portable one.

/// Made once, since working out the places takes far longer than moving the words.
pub struct PageOrder {
    places: Vec<u32>,
    /// A page as the GPU has it.
    pub native: Vec<u8>,
}

impl PageOrder {
    pub fn new(places: impl Iterator<Item = usize>) -> Self {
        let places = Vec::from_iter(places.map(|place| place as u32));
        Self { native: vec![0; 4 * places.len()], places }
    }

    pub fn append_portable(&self, to: &mut Vec<u8>) {
        let (native, _) = self.native.as_chunks::<4>();
        to.extend(self.places.iter().flat_map(|&place| native[place as usize]));
    }

    pub fn set_portable(&mut self, portable: &[u8]) {
        let ((native, _), (words, _)) = (self.native.as_chunks_mut(), portable.as_chunks::<4>());
        self.places.iter().zip(words).for_each(|(&place, word)| native[place as usize] = *word);
    }
}
