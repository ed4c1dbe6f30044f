//! Carries images through the rendering of a conversation, which works on text. Each is a mark in
//! its message's text, until that is handed to the template.

use hone_image::{EncoderKind, Image, ImageLayout};
use serde_json::Value;

use super::TokenEscaper;
use super::capabilities::Capabilities;
use super::messages::parts;
use crate::{Content, Part};

/// On both sides of an image's number. Escaped text never has two breaks in a row.
const EDGE: &str = "[\u{FDD0}\u{FDD0}]";

#[derive(Default)]
pub(super) struct ImageMarks(Vec<Image>);

impl ImageMarks {
    /// The escaped text of `content`, with a mark for each image.
    pub fn mark(&mut self, content: &Content, escaper: &TokenEscaper) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => escaper.escape(text),
            Part::Image(image) => {
                self.0.push(image.clone());
                format!("{EDGE}{}{EDGE}", self.0.len() - 1)
            }
        };
        content.0.iter().map(text).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Turns marks into image parts, and gives the images in their order in `messages`. Where the
    /// template would drop such a part, the mark becomes what the template should have written.
    pub fn resolve(
        &self,
        messages: &mut [Value],
        layout: &ImageLayout,
        supports: &Capabilities,
    ) -> Vec<Image> {
        let mut images = Vec::new();
        for message in messages {
            let Some(text) = message["content"].as_str().filter(|it| it.contains(EDGE)) else {
                continue;
            };
            let pieces = text.split(EDGE);
            let numbers = pieces.clone().skip(1).step_by(2).flat_map(str::parse::<usize>);
            images.extend(numbers.map(|number| self.0[number].clone()));
            let takes_parts = match message["role"] == "tool" {
                true => supports.result_images,
                false => supports.images,
            };
            let texts = pieces.step_by(2);
            let content = match takes_parts {
                true => parts(texts),
                false => Vec::from_iter(texts).join(spelled_out(layout)).into(),
            };
            message["content"] = content;
        }
        images
    }
}

fn spelled_out(layout: &ImageLayout) -> &'static str {
    match layout.kind {
        EncoderKind::Qwen3Vl => "<|vision_start|><|image_pad|><|vision_end|>",
        _ => layout.placeholder(),
    }
}
