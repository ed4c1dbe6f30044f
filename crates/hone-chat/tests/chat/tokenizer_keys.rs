//! A key of a model's files that changes its results is honoured, or refused by name.

use std::fs;
use std::sync::Arc;

use hone_chat::{Chat, Input, Job, OpenError, Options, Request, Settings, Tokenizer};
use hone_weights::{Metadata, Value};
use serde_json::json;

use crate::model_files::{merging_all_of, write_folder};
use crate::prompts::prompt;
use crate::support::{hello, job, tool};

/// Each byte is the token of its own number.
fn header(keys: &[(&str, Value)]) -> Metadata {
    let mut metadata = merging_all_of("", "llama4");
    for (key, value) in keys {
        metadata.insert(&format!("tokenizer.{key}"), value.clone());
    }
    metadata
}

fn gguf(keys: &[(&str, Value)]) -> Arc<Chat> {
    Chat::from_gguf(&header(keys), &Settings::default()).unwrap().into()
}

/// A model's folder, in one of whose files `edit` has been made.
fn folder(file: &str, edit: impl Fn(&mut serde_json::Value)) -> Result<Arc<Chat>, OpenError> {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path());
    let mut contents = hone_weights::read_json(&folder.path().join(file)).unwrap();
    edit(&mut contents);
    fs::write(folder.path().join(file), contents.to_string()).unwrap();
    Chat::open(folder.path(), &Settings::default()).map(Arc::new)
}

fn completing(chat: &Chat, text: &str) -> Job {
    let request = Request { input: Input::Text(text.into()), options: Options::default() };
    chat.prepare(request, 99).unwrap()
}

#[test]
fn suppressed_tokens_reach_the_engine() {
    let chat = gguf(&[("ggml.suppress_tokens", Value::Integers(vec![7, -1, 9, 1 << 20]))]);
    assert_eq!(chat.begin(completing(&chat, "a")).0.suppressed_tokens, [7, 9]);
    let chat = folder("generation_config.json", |it| it["suppress_tokens"] = json!([5])).unwrap();
    assert_eq!(chat.begin(job(&chat, hello(&[]), Options::default())).0.suppressed_tokens, [5]);
}

#[test]
fn an_unknown_pre_tokenizer_is_refused_before_the_vocabulary_is_read() {
    let check = |pre: &str| {
        let mut metadata = Metadata::default();
        metadata.insert("tokenizer.ggml.model", Value::String("gpt2".into()));
        metadata.insert("tokenizer.ggml.pre", Value::String(pre.into()));
        Tokenizer::from_gguf(&metadata).err().unwrap()
    };
    assert_eq!(check("llama4"), "the file has no tokenizer.ggml.tokens");
    assert!(check("falcon").contains("falcon"));
}

#[test]
fn a_gguf_key_that_hone_lacks_is_refused_unless_it_is_off() {
    for key in ["ggml.normalizer.lowercase", "ggml.remove_extra_whitespaces", "ggml.new_rule"] {
        let problem = Tokenizer::from_gguf(&header(&[(key, Value::Integer(1))])).err().unwrap();
        assert!(problem.contains(key), "{problem}");
        assert!(Tokenizer::from_gguf(&header(&[(key, Value::Integer(0))])).is_ok());
    }
}

#[test]
fn a_folders_setting_that_hone_lacks_is_refused() {
    let refusal = |file, key: &str, value: serde_json::Value| {
        folder(file, |it| it[key] = value.clone()).err().unwrap().to_string()
    };
    let lowercase = json!({"type": "Sequence", "normalizers": [{"type": "Lowercase"}]});
    assert!(refusal("tokenizer.json", "normalizer", lowercase).contains("Lowercase"));
    let problem = refusal("generation_config.json", "bad_words_ids", json!([[1, 2]]));
    assert!(problem.contains("bad_words_ids") && problem.contains("generation_config.json"));
}

#[test]
fn spaces_and_an_end_token_are_added_where_the_files_say() {
    let scheme = |name: &str| {
        let keys = [("ggml.metaspace.prepend_scheme", Value::String(name.into()))];
        let chat = gguf(&keys);
        ["a", " a"].map(|text| chat.tokenizer().decode(&completing(&chat, text).prompt))
    };
    assert_eq!(
        (scheme("first"), scheme("never")),
        ([" a", " a"].map(Into::into), ["a", " a"].map(Into::into))
    );
    let ends =
        [("ggml.add_eos_token", Value::Integer(1)), ("ggml.eos_token_id", Value::Integer(3))];
    assert_eq!(completing(&gguf(&ends), "a").prompt, [97, 3]);

    let spelled = |chat: Arc<Chat>, text| chat.tokenizer().decode(&chat.tokenizer().encode(text));
    let prefixed = |key: &str, value: serde_json::Value| {
        let chat = folder("tokenizer.json", |it| it["pre_tokenizer"][key] = value.clone());
        spelled(chat.unwrap(), "a<end>b<end> c")
    };
    assert_eq!(prefixed("add_prefix_space", true.into()), " a<end> b<end> c");
    assert_eq!(prefixed("prepend_scheme", "first".into()), " a<end>b<end> c");
    for (flag, expected) in [("lstrip", "a<end>\n b"), ("rstrip", "a <end>b")] {
        let chat = folder("tokenizer.json", |it| it["added_tokens"][2][flag] = true.into());
        assert_eq!(spelled(chat.unwrap(), "a <end>\n b"), expected);
    }
}

#[test]
fn templates_get_every_named_token() {
    let template = "{{ pad_token }}{{ unk_token }}{{ image_token }} {{ sep_token is defined }}";
    let chat = gguf(&[
        ("chat_template", Value::String(template.into())),
        ("ggml.padding_token_id", Value::Integer(b'P'.into())),
        ("ggml.unknown_token_id", Value::Integer(b'U'.into())),
    ]);
    assert_eq!(prompt(&chat, hello(&[])), "PU False");
    let chat = folder("tokenizer_config.json", |it| {
        (it["chat_template"], it["pad_token"]) = (template.into(), json!({"content": "P"}));
        it["extra_special_tokens"] = json!({"image_token": "<end>"});
    });
    assert_eq!(prompt(&chat.unwrap(), hello(&[])), "<s>P<end> False");
}

#[test]
fn a_conversation_with_tools_gets_the_template_for_tool_use() {
    let plain = "{{ messages[0].content }}";
    let for_tools = r#"{# <tool_call> "arguments" #}{{ tools[0].function.name }} in reach"#;
    let from_header = gguf(&[
        ("chat_template", Value::String(plain.into())),
        ("chat_template.tool_use", Value::String(for_tools.into())),
    ]);
    let from_folder = folder("tokenizer_config.json", |it| {
        let named = |name, template| json!({"name": name, "template": template});
        it["chat_template"] = json!([named("tool_use", for_tools), named("default", plain)]);
    });
    for chat in [from_header, from_folder.unwrap()] {
        assert!(prompt(&chat, hello(&[])).ends_with("hello"));
        assert!(prompt(&chat, hello(&[tool("edit", json!({}))])).ends_with("edit in reach"));
    }
}
