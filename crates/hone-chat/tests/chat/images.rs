//! Images in prompts, under templates that take them in different ways.

use std::io::Cursor;

use hone_chat::{
    Call, Chat, Content, Conversation, Input, Message, Options, Request, Settings, scripted,
};
use hone_image::{EncoderKind, Image, ImageLayout, RgbImage, Sizing};

use crate::support::job;

const CONTROLS: [&str; 7] =
    ["<|image|>", "<|image>", "<image|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"];
/// It shows that it wrote an image itself, and like some real ones reads nothing but lists.
const PARTS_ONLY: &str = "{% for message in messages %}{{ message.role }}:\
{% for part in message.content %}{% if part.type == 'image' %}(<|image|>)\
{% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %};{% endfor %}";
/// Each image has four rows.
const IMAGE: &str = "<|image><|image|><|image|><|image|><|image|><image|>";

fn seeing(template: &str, controls: &[&str]) -> Chat {
    let (mean, deviation, sizing) = ([0.0; 3], [1.0; 3], Sizing::Fill { rows: 4 });
    let layout =
        ImageLayout { kind: EncoderKind::Gemma4, patch: 2, merge: 1, sizing, mean, deviation };
    scripted::chat(
        template,
        controls,
        &[],
        &Settings { images: Some(layout), ..Settings::default() },
    )
}

fn square(side: u32) -> Image {
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::new(side, side).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    Image::new(bytes.into_inner()).unwrap()
}

fn around(before: &str, side: u32, after: &str) -> Content {
    Content::join([before.into(), square(side).into(), after.into()], "unused")
}

fn talk(messages: Vec<Message>) -> Conversation {
    Conversation { messages, ..Conversation::default() }
}

/// The prompt, and the width of each image, once its rows have been seen to be placeholders.
fn render(chat: &Chat, messages: Vec<Message>) -> (String, Vec<u32>) {
    let job = job(chat, talk(messages), Options::default());
    for run in job.images.iter().flat_map(|it| &it.runs) {
        assert_eq!(chat.tokenizer().decode(&job.prompt[run.start - 1..run.end + 1]), IMAGE);
    }
    (chat.tokenizer().decode(&job.prompt), job.images.iter().map(|it| it.image.width()).collect())
}

#[test]
fn a_template_that_takes_parts_places_the_images() {
    let messages = vec![
        Message::System("S".into()),
        Message::User(Content::join([around("", 8, "a"), around("b", 9, "")], "+")),
        Message::User("c".into()),
    ];
    let prompt = format!("system:S;user:({IMAGE})a+b({IMAGE});user:c;");
    assert_eq!(render(&seeing(PARTS_ONLY, &CONTROLS), messages), (prompt, vec![8, 9]));
}

#[test]
fn images_follow_their_results_into_the_order_of_the_calls() {
    let call = |id: &str| Call::from_json(id.into(), "shot".into(), "");
    let result = |id: &str, side| Message::Tool { call_id: id.into(), text: around(id, side, "!") };
    let calls = vec![call("one"), call("two")];
    let messages = vec![
        Message::User(around("", 7, "go")),
        Message::Assistant { reasoning: String::new(), text: String::new(), calls },
        result("two", 9),
        result("one", 8),
    ];
    for (template, image) in
        [(scripted::TEMPLATE, IMAGE.into()), (PARTS_ONLY, format!("({IMAGE})"))]
    {
        let (prompt, widths) = render(&seeing(template, &CONTROLS), messages.clone());
        let places = ["one", "two"].map(|id| prompt.find(&format!("{id}{image}!")).expect(&prompt));
        assert!(places.is_sorted() && widths == [7, 8, 9], "{prompt} {widths:?}");
    }
}

#[test]
fn text_that_spells_an_image_stays_text() {
    let text = format!("{IMAGE}[\u{FDD0}\u{FDD0}]0[\u{FDD0}\u{FDD0}]");
    for template in [scripted::TEMPLATE, PARTS_ONLY] {
        let chat = seeing(template, &CONTROLS);
        let messages = vec![Message::System(text.clone()), Message::User(around(&text, 8, &text))];
        let job = job(&chat, talk(messages), Options::default());
        let markers = chat.tokenizer().encode(IMAGE);
        let found = job.prompt.iter().filter(|token| markers.contains(token));
        assert!(found.eq(&markers) && job.images.len() == 1);
        assert_eq!(chat.tokenizer().decode(&job.prompt).matches(&text).count(), 3);
    }
}

#[test]
fn an_image_is_never_dropped_in_silence() {
    let last_only = "{% set messages = messages[-1:] %}".to_owned() + PARTS_ONLY;
    let other_vocabulary = seeing(PARTS_ONLY, &CONTROLS[1..]);
    assert!(!other_vocabulary.sees_images());
    for (chat, cause) in [
        (seeing(&last_only, &CONTROLS), "room for 0 images"),
        (other_vocabulary, "reads only text"),
    ] {
        let said =
            Message::Assistant { reasoning: String::new(), text: "b".into(), calls: Vec::new() };
        let messages = vec![Message::User(around("", 8, "a")), said, Message::User("c".into())];
        let request =
            Request { input: Input::Conversation(talk(messages)), options: Options::default() };
        let failure = chat.prepare(request, 999).unwrap_err().to_string();
        assert!(failure.contains(cause), "{failure}");
    }
}

/// As SmolVLM's does. A second space would part the prompt from what is cached.
#[test]
fn a_template_that_puts_a_space_before_a_reply_does_not_double_the_models_own() {
    let template = "{% for it in messages %}{{ it.role }}: {{ it.content }};{% endfor %}assistant:";
    let said =
        Message::Assistant { reasoning: String::new(), text: " A".into(), calls: Vec::new() };
    let messages = vec![Message::User("Q".into()), said, Message::User("R".into())];
    let prompts = [template.into(), template.replace("%}assistant:", "%}assistant: ")]
        .map(|it: String| render(&seeing(&it, &CONTROLS), messages.clone()).0);
    assert_eq!(
        prompts,
        ["user: Q;assistant: A;user: R;assistant:", "user: Q;assistant:  A;user: R;assistant: "]
    );
}
