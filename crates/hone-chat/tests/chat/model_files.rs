//! Tokenizers and defaults, from a model's files. `tools/accuracy/check_tokenizers.py` holds them to
//! llama.cpp and transformers on real vocabularies.

use std::fs;
use std::path::Path;

use hone_chat::{Chat, Input, Options, Request, Sampling, Settings, Tokenizer};
use hone_weights::{Metadata, Value};
use serde_json::json;

use crate::families::THINKER;
use crate::support::{hello, job};

const SPLITTERS: [&str; 8] =
    ["gpt-2", "smollm", "llama-bpe", "minicpm5", "qwen2", "qwen35", "pixtral", "llama4"];

fn byte_spellings() -> Vec<String> {
    let mut spare = 256..;
    let printable = |byte| matches!(byte, 33..=126 | 161..=172 | 174..);
    let code = |byte: u32| if printable(byte) { byte } else { spare.next().unwrap() };
    (0..256).map(code).map(|code| char::from_u32(code).unwrap().into()).collect()
}

/// A vocabulary that can merge any part of `text`, so that its tokens are the splitter's words.
pub fn merging_all_of(text: &str, splitter: &str) -> Metadata {
    let mut tokens = byte_spellings();
    let spelled: Vec<String> = text.bytes().map(|byte| tokens[usize::from(byte)].clone()).collect();
    let mut merges = Vec::new();
    for part in (2..=spelled.len().min(12)).flat_map(|length| spelled.windows(length)) {
        tokens.push(part.concat());
        merges.extend(
            (1..part.len()).map(|at| format!("{} {}", part[..at].concat(), part[at..].concat())),
        );
    }
    let mut metadata = Metadata::default();
    metadata.insert("tokenizer.ggml.model", Value::String("gpt2".into()));
    metadata.insert("tokenizer.ggml.pre", Value::String(splitter.into()));
    metadata.insert("tokenizer.ggml.tokens", Value::Strings(tokens.iter().collect()));
    metadata.insert("tokenizer.ggml.merges", Value::Strings(merges.iter().collect()));
    metadata
}

#[test]
fn each_family_splits_as_its_regular_expression_does() {
    let expected = [
        "I|'|M| getURL|(|e|\u{301}|  | 12345|)|\n\n| x|'s",
        "I|'|M| getURL|(|e|\u{301}|   |1|2|3|4|5|)|\n\n| x|'s",
        "I|'M| getURL|(e|\u{301}|  | |123|45|)\n\n| x|'s",
        "I|'M| getURL|(e|\u{301}|   |123|45|)\n\n| x|'s",
        "I|'M| getURL|(e|\u{301}|  | |1|2|3|4|5|)\n\n| x|'s",
        "I|'M| getURL|(e\u{301}|  | |1|2|3|4|5|)\n\n| x|'s",
        "I|'M| get|URL|(e\u{301}|  | |1|2|3|4|5|)\n\n| x|'s",
        "I'M| get|URL|(e\u{301}|  | |123|45|)\n\n| x's",
    ];
    for (splitter, expected) in SPLITTERS.into_iter().zip(expected) {
        let text = expected.replace('|', "");
        let tokenizer = Tokenizer::from_gguf(&merging_all_of(&text, splitter)).unwrap();
        let words: Vec<_> =
            tokenizer.encode(&text).iter().map(|&it| tokenizer.decode(&[it])).collect();
        assert_eq!(words.join("|"), expected, "{splitter}");
    }
}

#[test]
fn any_text_comes_back_whole_and_again_from_the_cache() {
    let mut random = fastrand::Rng::with_seed(5);
    let common: Vec<char> = " \n\r\tabAB'sé1▁\u{301}\u{a0}<|>🦀".chars().collect();
    let tokenizers =
        SPLITTERS.map(|it| Tokenizer::from_gguf(&merging_all_of("ab 's é1\n\n  AB", it)).unwrap());
    for tokenizer in tokenizers.iter().chain([THINKER.tokenizer()]) {
        for _ in 0..300 {
            let character = |_| match random.usize(..4) {
                0 => random.char(..),
                _ => common[random.usize(..common.len())],
            };
            let text: String = (0..30).map(character).collect();
            let tokens = tokenizer.encode(&text);
            assert_eq!(tokenizer.decode(&tokens), text);
            assert_eq!(tokenizer.encode(&text), tokens);
        }
    }
}

pub fn write_folder(folder: &Path) {
    let spellings = byte_spellings().into_iter().chain(["ab", "bc"].map(String::from));
    let added = |id, content| json!({"id": id, "content": content, "special": true});
    let tokenizer = json!({
        "model": {"vocab": spellings.zip(0..).collect::<serde_json::Value>(), "merges": [["b", "c"], "a b"]},
        "added_tokens": [added(258, "<s>"), added(259, "</s>"), added(260, "<end>")],
        "pre_tokenizer": {"type": "ByteLevel"},
    });
    let template = "{{ bos_token }}{{ messages[0].content }}";
    let files = [
        ("tokenizer.json", tokenizer),
        (
            "tokenizer_config.json",
            json!({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": true, "chat_template": template}),
        ),
        (
            "generation_config.json",
            json!({"eos_token_id": [260], "temperature": 0.25, "top_p": 0.5}),
        ),
        ("config.json", json!({"text_config": {"model_type": "gemma3_text"}})),
    ];
    for (name, contents) in files {
        fs::write(folder.join(name), format!("\u{feff}{contents}")).unwrap();
    }
}

#[test]
fn a_folder_gives_tokens_stops_and_layered_defaults() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path());
    let sampling = Sampling { top_p: Some(0.75), min_p: Some(0.5), ..Sampling::default() };
    let chat = Chat::open(folder.path(), &Settings { sampling, ..Settings::default() }).unwrap();
    assert_eq!(chat.stop_tokens(), [259, 260]);
    let request = Request { input: Input::Text("abc ab".into()), options: Options::default() };
    assert_eq!(chat.prepare(request, 99).unwrap().prompt, [258, 97, 257, 32, 256]);

    let sampling = Sampling { min_p: Some(0.125), ..Sampling::default() };
    let job = job(&chat, hello(&[]), Options { sampling, ..Options::default() });
    assert_eq!(chat.tokenizer().decode(&job.prompt), "<s>hello");
    let sampler = job.sampler;
    assert_eq!(
        (sampler.min_p, sampler.top_p, sampler.temperature, sampler.top_k),
        (0.125, 0.75, 0.25, 64)
    );
}

#[test]
fn a_template_file_replaces_the_models_own() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path());
    let settings =
        Settings { template: Some(folder.path().join("mine.jinja")), ..Settings::default() };
    let open = |source: &str| {
        fs::write(settings.template.as_ref().unwrap(), source).unwrap();
        Chat::open(folder.path(), &settings)
    };
    let chat =
        open("\u{feff}{% if true %}\r\n{{ messages[0].content }}\r\n!{% endif %}\r\n").unwrap();
    assert_eq!(
        chat.tokenizer().decode(&job(&chat, hello(&[]), Options::default()).prompt),
        "<s>hello\n!"
    );
    let error = open("\n{% if %}").err().unwrap().to_string();
    assert!(error.contains("mine.jinja") && error.contains("line 2"), "{error}");
}

#[test]
fn unusable_tokenizers_are_refused_by_name() {
    let error = Tokenizer::from_gguf(&merging_all_of("", "falcon")).err().unwrap();
    assert!(error.contains("falcon"), "{error}");
    let error =
        Tokenizer::from_json(&json!({"model": {"type": "Unigram", "vocab": []}})).err().unwrap();
    assert!(error.contains("Unigram"), "{error}");
    let wild = json!({"model": {"vocab": {"a": 1u64 << 40}, "merges": [], "byte_fallback": true}});
    assert!(Tokenizer::from_json(&wild).err().unwrap().contains("out of range"));
}
