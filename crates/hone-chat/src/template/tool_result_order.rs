//! Sorts tool results into the order of their calls, since most templates show no ids.

use std::collections::VecDeque;
use std::mem::take;

use foldhash::HashMap;

type Message = crate::Message<String>;

/// Holds the place of a result, so that the next one is not taken for it.
const NO_RESULT: &str = "[This call has no result.]";

/// Puts results behind their calls, in the order of the calls. A result whose id no earlier call
/// has stays where it is. With `one_call_a_turn`, a turn is cut after each result.
pub(super) fn order_results(mut messages: Vec<Message>, one_call_a_turn: bool) -> Vec<Message> {
    let mut results = take_results(&mut messages);
    let mut ordered = Vec::new();
    for (turn, message) in messages.into_iter().enumerate() {
        let (mut reasoning, mut text, calls) = match message {
            Message::Assistant { reasoning, text, calls } if !calls.is_empty() => {
                (reasoning, text, calls)
            }
            other => {
                ordered.push(other);
                continue;
            }
        };
        let answered = (0..calls.len()).rfind(|&call| results.contains_key(&(turn, call)));
        let mut answers = (0..answered.map_or(0, |last| last + 1)).map(|call| Message::Tool {
            call_id: calls[call].id.clone(),
            text: results.remove(&(turn, call)).unwrap_or(NO_RESULT.into()),
        });
        for calls in calls.chunks(if one_call_a_turn { 1 } else { calls.len() }) {
            let (reasoning, text) = (take(&mut reasoning), take(&mut text));
            ordered.push(Message::Assistant { reasoning, text, calls: calls.to_vec() });
            ordered.extend(answers.by_ref().take(calls.len()));
        }
    }
    ordered
}

/// Takes out the results that have a call, and gives each by that call's turn and place in it.
fn take_results(messages: &mut Vec<Message>) -> HashMap<(usize, usize), String> {
    // Some clients give many calls one id, or none. Those of the latest turn are answered in order.
    let mut waiting: HashMap<String, (usize, VecDeque<usize>)> = HashMap::default();
    let mut results: HashMap<(usize, usize), String> = HashMap::default();
    for message in take(messages) {
        match &message {
            Message::Assistant { calls, .. } => {
                for (place, call) in calls.iter().enumerate() {
                    let (turn, places) = waiting.entry(call.id.clone()).or_default();
                    if std::mem::replace(turn, messages.len()) != messages.len() {
                        places.clear();
                    }
                    places.push_back(place);
                }
            }
            Message::Tool { call_id, text } => {
                if let Some((turn, places)) = waiting.get_mut(call_id) {
                    let place = places[0];
                    // The last of them takes any further results.
                    if places.len() > 1 {
                        places.pop_front();
                    }
                    let more = |earlier: &mut String| earlier.extend(["\n\n", text]);
                    results.entry((*turn, place)).and_modify(more).or_insert_with(|| text.clone());
                    continue;
                }
            }
            _ => {}
        }
        messages.push(message);
    }
    results
}
