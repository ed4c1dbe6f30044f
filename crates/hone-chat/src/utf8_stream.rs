//! Decodes UTF-8 that arrives in pieces.

/// Holds the bytes of a character that is not complete yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Utf8Stream {
    pub held: Vec<u8>,
}

impl Utf8Stream {
    /// Bytes that no character can hold become U+FFFD.
    pub fn push(&mut self, bytes: &[u8], text: &mut String) {
        self.held.extend_from_slice(bytes);
        let tail = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let ready = self.held.len() - if unfinished { tail.len() } else { 0 };
        text.push_str(&String::from_utf8_lossy(&self.held[..ready]));
        self.held.drain(..ready);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_of_any_bytes_decodes_as_the_whole_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = "aé€🦀".as_bytes();
        for _ in 0..2000 {
            let mut bytes: Vec<u8> = (0..12).map(|_| alphabet[random.usize(..10)]).collect();
            bytes.extend("🦀".bytes());
            let (mut stream, mut text) = (Utf8Stream::default(), String::new());
            bytes.chunks(random.usize(1..5)).for_each(|chunk| stream.push(chunk, &mut text));
            assert_eq!(text, String::from_utf8_lossy(&bytes));
        }
    }
}
