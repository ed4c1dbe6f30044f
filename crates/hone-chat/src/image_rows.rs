//! Makes room in a prompt for its images: each placeholder becomes markers and runs of rows.

use hone_image::{Image, ImageLayout, Piece, check_together};

use crate::{Failure, PromptImage, Tokenizer};

pub(crate) struct ImageRows {
    pub layout: ImageLayout,
    placeholder: u32,
}

impl ImageRows {
    /// `None` if the vocabulary lacks the placeholder, and so the encoder is another model's.
    pub fn new(layout: &ImageLayout, tokenizer: &Tokenizer) -> Option<Self> {
        let placeholder = tokenizer.added_token(layout.placeholder())?;
        Some(Self { layout: layout.clone(), placeholder })
    }

    /// Whether a token that is spelled so has a part in standing for an image.
    pub fn is_marker(&self, spelling: &str) -> bool {
        // A large square has every marker of a tile.
        let pieces = self.layout.pieces(4096, 4096);
        let names = |piece: &Piece| matches!(piece, Piece::Markers(it) if it.contains(spelling));
        spelling == self.layout.placeholder() || pieces.iter().any(names)
    }

    pub fn place(
        &self,
        prompt: &mut Vec<u32>,
        images: Vec<Image>,
        tokenizer: &Tokenizer,
    ) -> Result<Vec<PromptImage>, Failure> {
        check_together(&images).map_err(|error| Failure::Invalid(error.to_string()))?;
        let rendered = std::mem::take(prompt);
        let mut texts = rendered.split(|&token| token == self.placeholder);
        let places = texts.clone().count() - 1;
        if places != images.len() {
            return Err(Failure::Invalid(format!(
                "the model's chat template makes room for {places} images in a conversation of \
                 {}: set `template` for this model in config.toml",
                images.len()
            )));
        }
        prompt.extend(texts.next().unwrap_or_default());
        let place = |(image, after): (Image, &[u32])| {
            let mut runs = Vec::new();
            for piece in self.layout.pieces(image.width(), image.height()) {
                match piece {
                    Piece::Markers(text) => prompt.extend(tokenizer.encode(&text)),
                    Piece::Rows(rows) => {
                        runs.push(prompt.len()..prompt.len() + rows);
                        prompt.resize(prompt.len() + rows, self.placeholder);
                    }
                }
            }
            prompt.extend(after);
            PromptImage { image, runs }
        };
        Ok(images.into_iter().zip(texts).map(place).collect())
    }
}

/// This decodes, so it comes after every cheaper check.
pub(crate) fn refuse_damaged(images: &[PromptImage]) -> Result<(), Failure> {
    (1..).zip(images).try_for_each(|(number, it)| {
        let named =
            |error| Failure::Invalid(format!("image {number} of {}: {error}", images.len()));
        it.image.check().map_err(named)
    })
}
