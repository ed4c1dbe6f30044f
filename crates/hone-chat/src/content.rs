//! What a user or a tool says: text, with images in their places.

use hone_image::Image;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Text(String),
    Image(Image),
}

impl Content {
    /// `gap` goes only where a text meets a text.
    pub fn join(contents: impl IntoIterator<Item = Self>, gap: &str) -> Self {
        let mut parts = Vec::new();
        for part in contents.into_iter().flat_map(|content| content.0) {
            match (parts.last_mut(), part) {
                (Some(Part::Text(before)), Part::Text(text)) => before.extend([gap, &text]),
                (_, part) => parts.push(part),
            }
        }
        Self(parts)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(text) if text.is_empty()))
    }

    /// The text before any image.
    pub fn opening(&self) -> &str {
        match self.0.first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Image> for Content {
    fn from(image: Image) -> Self {
        Self(vec![Part::Image(image)])
    }
}
