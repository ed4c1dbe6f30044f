//! Images in each protocol, for a model that sees.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hone_chat::{Settings, scripted};
use hone_image::{EncoderKind, ImageLayout, RgbImage, Sizing};
use image::ImageFormat;
use serde_json::{Value, json};

use crate::scripted::{Script, Scripted};
use crate::support::*;

const MARKERS: [&str; 3] = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];

/// A square of four pixels a side is one row.
pub fn seeing(script: Script) -> Server {
    let (mean, deviation, sizing) = ([0.5; 3], [0.5; 3], Sizing::Within { least: 4, most: 4096 });
    let layout =
        ImageLayout { kind: EncoderKind::Qwen3Vl, patch: 2, merge: 2, sizing, mean, deviation };
    let settings = Settings { images: Some(layout), ..Settings::default() };
    let controls = [&scripted::CONTROLS[..], &MARKERS].concat();
    let chat = scripted::chat(scripted::TEMPLATE, &controls, &[], &settings);
    let model = Scripted::with_chat(chat, WINDOW, move |_| script.clone());
    Server { url: model.serve(config()), model }
}

fn answering() -> Server {
    seeing(Script::saying("</think>A cat."))
}

pub fn file(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let image = RgbImage::from_fn(width, height, |x, y| [(x * y) as u8; 3].into());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn in_prompt(rows: usize) -> String {
    format!("{}{}{}", MARKERS[0], MARKERS[1].repeat(rows), MARKERS[2])
}

fn linked(route: &str, url: &str) -> Value {
    match route {
        CHAT => json!({"type": "image_url", "image_url": {"url": url}}),
        RESPONSES => json!({"type": "input_image", "image_url": url}),
        _ => json!({"type": "image", "source": {"type": "url", "url": url}}),
    }
}

/// It is called a PNG file, whatever it is.
pub fn part(route: &str, file: &[u8]) -> Value {
    let data = STANDARD.encode(file);
    match route {
        MESSAGES => {
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})
        }
        _ => linked(route, &format!("data:image/png;base64,{data}")),
    }
}

fn with_history(route: &str, history: Value) -> Value {
    request(route, "", json!({if route == RESPONSES { "input" } else { "messages" }: history}))
}

pub fn question(route: &str, part: Value) -> Value {
    let content = json!([part, {"type": "text", "text": "What?"}]);
    with_history(route, json!([{"role": "user", "content": content}]))
}

/// Each with what its refusal says.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub fn bad_files() -> Vec<(Vec<u8>, &'static str)> {
    let edited = |format, marker: &[u8], distance: usize, new: &[u8]| {
        let mut bytes = file(64, 64, format);
        let start = bytes.windows(marker.len()).position(|it| it == marker).unwrap() + distance;
        bytes[start..][..new.len()].copy_from_slice(new);
        bytes
    };
    let cut = |format| {
        let bytes = file(64, 64, format);
        bytes[..bytes.len() * 3 / 4].to_vec()
    };
    // 60,000 pixels a side, and the header's checksum.
    let header = b"\0\0\xEA\x60\0\0\xEA\x60\x08\x02\0\0\0\x0F\xB0\xE2\x15";
    vec![
        (edited(ImageFormat::Png, b"IHDR", 4, header), "60000 × 60000"),
        (edited(ImageFormat::Jpeg, b"\xFF\xC0", 5, &[0xEA, 0x60, 0xEA, 0x60]), "60000 × 60000"),
        (edited(ImageFormat::WebP, b"VP8L", 9, &[0xFE, 0xBF, 0xFF, 0x0F]), "16383 × 16383"),
        (edited(ImageFormat::Gif, b"GIF", 6, &[0xFF; 4]), "65535 × 65535"),
        // A frame that is far larger than its image.
        (edited(ImageFormat::Gif, b",\0\0\0\0@\0@\0", 5, &[0xFF; 4]), "damaged"),
        (cut(ImageFormat::Png), "image 1 of 1: the image is damaged"),
        (cut(ImageFormat::Jpeg), "cut short"),
        (b"<svg/>".into(), "no PNG, JPEG, WebP or GIF"),
    ]
}

#[test]
fn an_image_reaches_the_model_and_counts_as_its_rows() {
    let server = answering();
    let formats = [ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif];
    for (route, format) in CONVERSATIONS.into_iter().zip(formats) {
        let body = question(route, part(route, &file(16, 12, format)));
        let reply = server.whole(route, &body);
        let (job, prompt) = server.model.jobs().pop().unwrap();
        assert!(prompt.contains(&format!("user\n{}What?<|im_end|>", in_prompt(12))), "{prompt}");
        assert_eq!(job.images[0].image.decode().unwrap().dimensions(), (16, 12));
        let counted = &reply["usage"][if route == CHAT { "prompt_tokens" } else { "input_tokens" }];
        assert_eq!((counted, reply.get("notices")), (&json!(TEMPLATE_TOKENS + 5 + 14), None));
        if route == MESSAGES {
            assert_eq!(server.whole("/v1/messages/count_tokens", &body)["input_tokens"], *counted);
        }
    }
}

#[test]
fn an_image_in_a_tools_result_stays_in_that_result() {
    let server = answering();
    for route in CONVERSATIONS {
        let result =
            json!([{"type": "text", "text": "Taken."}, part(route, &file(8, 8, ImageFormat::Png))]);
        let turns = match route {
            CHAT => [
                json!({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "write"}}]}),
                json!({"role": "tool", "tool_call_id": "a", "content": result}),
            ],
            RESPONSES => [
                json!({"type": "function_call", "call_id": "a", "name": "write"}),
                json!({"type": "function_call_output", "call_id": "a", "output": result}),
            ],
            _ => [
                json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "write"}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]}),
            ],
        };
        let body =
            with_history(route, json!([{"role": "user", "content": "Go."}, turns[0], turns[1]]));
        let prompt = server.prompt(route, &body);
        assert!(prompt.contains(&format!("tool\nTaken.{}<|im_end|>", in_prompt(4))), "{prompt}");
    }
}

#[test]
fn no_url_is_fetched_and_the_user_is_told() {
    let (server, site) = (answering(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/cat.png", site.local_addr().unwrap());
    for route in CONVERSATIONS {
        let mut body = question(route, linked(route, &url));
        let refusal = server.post(route, &body);
        assert!(refusal.status == 400 && refusal.message().contains("fetches no image"));
        body["tools"] = json!([tool(route)]);
        let notice = server.whole(route, &body)["notices"][0].to_string();
        assert!(notice.contains("only its address was sent"), "{notice}");
    }
    site.set_nonblocking(true).unwrap();
    assert!(site.accept().is_err());
}

#[test]
fn an_image_in_the_system_text_is_left_out_with_a_notice() {
    let (server, image) = (answering(), part(CHAT, &file(8, 8, ImageFormat::Png)));
    let history =
        json!([{"role": "system", "content": [image]}, {"role": "user", "content": "Hi"}]);
    let notice = server.whole(CHAT, &with_history(CHAT, history))["notices"][0].to_string();
    assert!(notice.contains("images from the user or a tool"), "{notice}");
}

#[test]
fn too_many_images_or_rows_are_refused() {
    let server = answering();
    for (count, side, cause) in
        [(501, 8, "too many images: the limit is 500"), (3, 256, "prompt is too long")]
    {
        let parts = vec![part(CHAT, &file(side, side, ImageFormat::Png)); count];
        let answer =
            server.post(CHAT, &with_history(CHAT, json!([{"role": "user", "content": parts}])));
        assert!(answer.status == 400 && answer.message().contains(cause), "{answer:?}");
    }
}

#[test]
fn the_list_of_models_says_which_see() {
    for (server, inputs) in [(answering(), json!(["text", "image"])), (saying(""), json!(["text"]))]
    {
        assert_eq!(
            server.send("GET", "/v1/models", &[], "").json()["data"][0]["input_modalities"],
            inputs
        );
    }
}
