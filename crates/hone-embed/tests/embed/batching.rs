use std::collections::BTreeMap;

use hone_embed::{Batcher, EncoderTokenizer, Input, Sequence, Task, TaskBuilder, TaskId};
use hone_graph::CacheFormat;
use hone_models::TextEncoder;
use hone_testkit::text_encoders::file;

use crate::reference;

const STEP_ROWS: usize = 32;

fn batcher() -> Batcher {
    let encoder = TextEncoder::open(&file("tiny-bert")).unwrap();
    let device = reference(encoder.graph.clone(), CacheFormat::F16);
    Batcher::new(encoder, device, STEP_ROWS)
}

fn task(first_token: u32, lengths: &[u32]) -> Task {
    let sequence = |(first, length): (u32, &u32)| Vec::from_iter(first..first + length).into();
    Task { sequences: (first_token..).zip(lengths).map(sequence).collect(), dimensions: None }
}

/// Each task's last step, and its vectors.
fn finish(batcher: &mut Batcher) -> BTreeMap<TaskId, (usize, Vec<Vec<f32>>)> {
    let (mut ended, mut step) = (BTreeMap::new(), 0);
    while !batcher.is_idle() {
        step += 1;
        let outcomes = batcher.advance().unwrap().into_iter();
        ended.extend(outcomes.map(|(id, outcome)| (id, (step, outcome.unwrap()))));
    }
    ended
}

#[test]
fn tasks_share_steps_and_a_small_one_overtakes_a_large_one() {
    let (mut batcher, tasks) =
        (batcher(), [task(10, &[8; 40]), task(99, &[8]), task(200, &[4; 2])]);
    (0..).zip(&tasks).for_each(|(id, task)| batcher.add(id, task.clone()));
    let ended = finish(&mut batcher);
    assert_eq!([0, 1, 2].map(|id| ended[&id].0), [11, 1, 1]);
    for (id, task) in (0..).zip(tasks) {
        for (sequence, vector) in task.sequences.into_iter().zip(&ended[&id].1) {
            batcher.add(9, Task { sequences: vec![sequence], dimensions: None });
            assert_eq!(finish(&mut batcher)[&9].1[0], *vector);
        }
    }
}

#[test]
fn a_text_that_is_longer_than_a_step_goes_alone() {
    let mut batcher = batcher();
    batcher.add(0, task(10, &[4, 100, 4]));
    let (steps, vectors) = &finish(&mut batcher)[&0];
    assert_eq!((*steps, vectors.len()), (3, 3));
}

#[test]
fn a_cancelled_task_takes_no_further_step() {
    let mut batcher = batcher();
    batcher.add(0, task(10, &[8; 40]));
    assert!(batcher.advance().unwrap().is_empty());
    batcher.cancel(0);
    assert!(batcher.is_idle() && batcher.tasks() == 0);
}

#[test]
fn a_request_past_a_limit_is_refused() {
    let path = file("tiny-bert");
    let (tokenizer, encoder) = (EncoderTokenizer::open(&path), TextEncoder::open(&path));
    let builder = TaskBuilder::new(tokenizer.unwrap(), &encoder.unwrap(), 1024);
    let embed = |inputs, truncates| builder.embedding(inputs, None, truncates);
    let full = |count| Vec::from_iter((0..count).map(|_| Input::Tokens(vec![5; 1024])));
    assert_eq!(embed(full(1024), false).unwrap().tokens(), 1 << 20);
    let cases = [
        (full(1025), false, "a request may have 1048576 tokens"),
        (vec![Input::Tokens(vec![5; 1025])], false, "input[0] has 1025 tokens"),
        (vec![Input::Text("a".repeat((4 << 20) + 1))], true, "input[0] is larger than 4 MiB"),
        (vec![Input::Text("a".into()), Input::Tokens(Vec::new())], true, "input[1] is empty"),
    ];
    for (inputs, truncates, cause) in cases {
        let error = embed(inputs, truncates).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let cut = embed(vec![Input::Tokens(vec![5; 1025])], true).unwrap();
    assert_eq!(cut.sequences, [Sequence::from(vec![5; 1024])]);
}
