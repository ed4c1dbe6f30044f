use std::path::Path;

use hone_embed::{EncoderTokenizer, Sequence};
use hone_testkit::text_encoders::{TINY, file, folder, recorded};
use serde_json::json;

const UNCUT: usize = usize::MAX;

fn open(name: &str) -> EncoderTokenizer {
    EncoderTokenizer::open(&file(name)).unwrap()
}

/// The texts with results, the awkward ones, and the pairs that are cut.
pub fn check_sequences(path: &Path, name: &str) {
    let (tokenizer, recorded) = (EncoderTokenizer::open(path).unwrap(), recorded(name));
    let lists = ["results", "texts", "pairs"].map(|list| recorded[list].as_array());
    for case in lists.into_iter().flatten().flatten() {
        let text = case["text"].as_str().unwrap();
        let limit = case["limit"].as_u64().map_or(UNCUT, |it| it as usize);
        let Sequence { tokens, second_text } =
            match case["query"].as_str().or(recorded["query"].as_str()) {
                Some(query) => tokenizer.pairs(query, limit)(text),
                None => tokenizer.text(text, limit),
            };
        assert_eq!(json!(tokens), case["tokens"], "{path:?}: {text:?}");
        assert!(limit < UNCUT || json!(second_text) == case["second_text"], "{path:?}: {text:?}");
    }
}

#[test]
fn sequences_are_the_references() {
    for name in TINY {
        check_sequences(&folder(name), name);
        check_sequences(&file(name), name);
    }
}

/// Both ends of each run of characters that the reference treats alike, and some between.
#[test]
fn every_class_of_character_splits_as_in_the_reference() {
    let (tokenizer, mut random) = (open("tiny-bert"), fastrand::Rng::with_seed(1));
    let runs: Vec<[u32; 2]> = serde_json::from_value(recorded("characters")).unwrap();
    let ends = runs.iter().skip(1).map(|run| run[0]).chain([0x11_0000]);
    let tokens = |text: &str| tokenizer.text(text, UNCUT).tokens;
    let (joined, word_start) = (tokens("aa"), tokens("a")[1]);
    let mut wrong = Vec::new();
    for (&[first, words], end) in runs.iter().zip(ends) {
        let codes = [first, end - 1].into_iter().chain((0..8).map(|_| random.u32(first..end)));
        for character in codes.filter_map(char::from_u32) {
            let found = match &tokens(&format!("a{character}a"))[..] {
                all if all == joined => 0,
                [_, first, .., last, _] if [*first, *last] != [word_start; 2] => 1,
                all => all.len() as u32 - 2,
            };
            wrong.extend((found != words).then_some((character as u32, found, words)));
        }
    }
    assert!(runs.len() > 500 && wrong.is_empty(), "{wrong:x?}");
}

#[test]
fn any_text_is_its_words_in_turn_and_is_cut_within_its_special_tokens() {
    let (tokenizer, mut random) = (open("tiny-bert"), fastrand::Rng::with_seed(2));
    let inner = |text: &str, limit| match &tokenizer.text(text, limit).tokens[..] {
        [2, inner @ .., 3] if inner.iter().all(|token| ![0, 2, 3, 4].contains(token)) => {
            inner.to_vec()
        }
        other => panic!("{text:?} gave {other:?}"),
    };
    let parts = ["[SEP]", "[CLS]", "##", "▁", "the", "É", "\u{301}", "中", "\0", " ", "ing", "."];
    let text = |random: &mut fastrand::Rng| -> String {
        let part = |_| match random.bool() {
            true => random.char(..).to_string(),
            false => parts[random.usize(..parts.len())].into(),
        };
        (0..8).map(part).collect()
    };
    for _ in 0..2000 {
        let (a, b, limit) = (text(&mut random), text(&mut random), random.usize(3..12));
        let whole = inner(&format!("{a} {b}"), UNCUT);
        assert_eq!(whole, [inner(&a, UNCUT), inner(&b, UNCUT)].concat(), "{a:?} {b:?}");
        assert_eq!(inner(&format!("{a} {b}"), limit), whole[..whole.len().min(limit - 2)]);
    }
}

#[test]
fn a_cut_keeps_the_tokens_that_are_pooled_or_scored() {
    let (embedding, text) = (open("tiny-qwen3-embedding"), "word ".repeat(50));
    let whole = embedding.text(&text, UNCUT).tokens;
    let expected = [&whole[..9], &whole[whole.len() - 1..]].concat();
    assert_eq!(embedding.text(&text, 10).tokens, expected);
    assert_eq!(embedding.cut(whole, 10).tokens, expected);

    let reranker = open("tiny-qwen3-reranker");
    let [empty, whole] = ["", &text].map(|it| reranker.pairs("query", UNCUT)(it).tokens);
    let cut = reranker.pairs("query", empty.len() + 5)(&text).tokens;
    assert_eq!(cut.len(), empty.len() + 5);
    assert!(
        cut.ends_with(&whole[whole.len() - 12..]) && cut.starts_with(&whole[..empty.len() - 20])
    );
    assert!(reranker.pairs("query", 20)(&text).tokens.len() > empty.len(), "the query stays");
}
