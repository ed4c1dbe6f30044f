//! Content that the model cannot read. A note takes its place, so that one attachment does not
//! block every later turn.

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Omission {
    pub note_to_model: &'static str,
    pub notice: &'static str,
    /// For a question about it, which would get a made-up answer.
    pub refusal: Option<&'static str>,
}

impl Omission {
    /// Any attachment, for a model that cannot see.
    pub const ATTACHMENT: Self = Self {
        note_to_model: "[An image or file is left out here, because this model reads only text.]",
        notice: "The model did not see an image or file in this conversation. It reads only text.",
        refusal: Some(
            "images, audio and files are not supported by this model: send only text, or use a \
             model that sees",
        ),
    };
    pub const FILE: Self = Self {
        note_to_model: "[A file is left out here, because this model reads only text and images.]",
        notice: "The model did not see a file in this conversation. It reads only text, and \
                 images from the user or a tool.",
        refusal: Some("audio and files are not supported: send only text and images"),
    };
    pub const LINKED_IMAGE: Self = Self {
        note_to_model: "[An image is left out here, because only its address was sent.]",
        notice: "The model did not see an image in this conversation, since only its address was \
                 sent. hone fetches nothing.",
        refusal: Some("hone fetches no image by URL or file id: send the image itself, in base64"),
    };
    pub const EARLIER_IMAGE: Self = Self {
        note_to_model: "[An image is left out here, because only the text of earlier turns is kept.]",
        notice: "The model no longer sees an earlier image, since a context holds only text. Send \
                 it again.",
        refusal: None,
    };
    pub const ENCRYPTED: Self = Self {
        note_to_model: "[Part of the conversation is left out here, since another provider \
                        encrypted it.]",
        notice: "The model did not see a part of this conversation that another provider \
                 compacted or encrypted. Repeat what it must know.",
        refusal: None,
    };
}
