//! The one change made to a relayed request: thinking that hone signed is cut out, since the
//! upstream would refuse it. Every other byte stays.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::anthropic::SIGNATURE;

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block {
    r#type: String,
    signature: String,
}

/// `None` if there is nothing to cut.
pub(super) fn without_own_thinking(body: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(body).ok()?;
    let messages = serde_json::from_str::<Body>(text).ok()?.messages;
    let (mut cuts, mut emptied) = (Vec::new(), Vec::new());
    for message in &messages {
        let blocks =
            serde_json::from_str::<Message>(message.get()).map_or(Vec::new(), |it| it.content);
        let own: Vec<bool> = blocks.iter().map(|block| is_own(block)).collect();
        // A message may not be empty, so one that holds nothing else goes too.
        let is_emptied = !own.is_empty() && !own.contains(&false);
        emptied.push(is_emptied);
        if !is_emptied {
            cuts.extend(cuts_in(text, &blocks, &own));
        }
    }
    cuts.extend(cuts_in(text, &messages, &emptied));
    cuts.sort_by_key(|cut| cut.start);
    let (mut kept, mut done) = (Vec::new(), 0);
    for cut in &cuts {
        kept.extend_from_slice(&body[done..cut.start]);
        done = cut.end;
    }
    (done > 0).then(|| [&kept, &body[done..]].concat())
}

fn is_own(block: &RawValue) -> bool {
    let block = serde_json::from_str::<Block>(block.get());
    block.is_ok_and(|block| block.r#type == "thinking" && block.signature == SIGNATURE)
}

/// The bytes of the `dropped` items of a list, each with one comma.
fn cuts_in(text: &str, items: &[&RawValue], dropped: &[bool]) -> Vec<Range<usize>> {
    let start = |index: usize| items[index].get().as_ptr().addr() - text.as_ptr().addr();
    let end = |index: usize| start(index) + items[index].get().len();
    let first_kept = dropped.iter().position(|&dropped| !dropped).unwrap_or(items.len());
    let cut = |index: usize| match index {
        _ if index > first_kept => end(index - 1)..end(index),
        _ if index + 1 < items.len() => start(index)..start(index + 1),
        _ => start(index)..end(index),
    };
    (0..items.len()).filter(|&index| dropped[index]).map(cut).collect()
}
