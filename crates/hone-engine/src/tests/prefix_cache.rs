//! What a prompt finds in the cache.

use hone_graph::PAGE_TOKENS;

use super::*;

fn chat(prompt: &[u32], boundaries: &[usize]) -> Request {
    Request { boundaries: boundaries.to_vec(), ..ask(prompt, 100) }
}

#[test]
fn the_next_turn_computes_only_the_new_text() {
    for kind in KINDS {
        let (mut harness, mut history) = (Harness::new(kind), text(1, 1000));
        for turn in 0..4 {
            let call = harness.run(chat(&history, &[500, history.len() - 4]));
            let new = history.len() - call.hit().cached;
            assert!(turn == 0 || new <= 41, "{kind:?} computed {new}");
            history.extend(call.tokens().into_iter().chain(text(turn, 40)));
        }
    }
}

#[test]
fn an_edit_of_the_last_message_resumes_from_its_boundary() {
    for kind in KINDS {
        let (mut harness, mut prompt) = (Harness::new(kind), text(1, 6000));
        harness.run(chat(&prompt, &[2001, 5903, 5995]));
        prompt[5950] ^= 1;
        let hit = harness.run(chat(&prompt, &[2001, 5903, 5995])).hit();
        let cached = if kind.is_recurrent { 5903 } else { 5950 };
        assert_eq!(hit, CacheHit { cached, shared: 5950, diverged: true });
    }
}

#[test]
fn a_boundary_that_every_turn_names_keeps_its_snapshot_through_a_long_loop() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { max_snapshots: 6, ..kind.config() });
        let mut history = text(1, 704);
        harness.run(chat(&history, &[100, 600, 700]));
        for turn in 0..20 {
            history.extend(text(turn, 200));
            harness.run(chat(&history, &[100, 700, history.len() - 90, history.len() - 4]));
        }
        let rewritten = [&history[..702], &text(99, 3000)].concat();
        assert!(harness.run(chat(&rewritten, &[100, 3600])).hit().cached >= 700, "{kind:?}");
    }
}

#[test]
fn a_long_conversation_holds_few_snapshots_and_can_go_back_a_turn() {
    let (mut harness, mut history, mut turns) = (Harness::new(KINDS[2]), text(1, 700), Vec::new());
    for turn in 0..20 {
        history.extend(text(turn, 200));
        turns.push(history.len() - 4);
        let reply = harness.run(chat(&history, &[100, history.len() - 4])).tokens();
        history.extend(reply);
    }
    assert!(harness.scheduler.stats().snapshots <= 10, "{:?}", harness.scheduler.stats());
    let back = [&history[..turns[17]], &text(99, 300)].concat();
    assert_eq!(harness.run(chat(&back, &[100])).hit().cached, turns[17]);
}

#[test]
fn a_long_prompt_spreads_its_snapshots() {
    let config = Config { window: 70_000, memory: usize::MAX, ..KINDS[2].config() };
    let (mut harness, mut prompt) = (Harness::with(KINDS[2], config), text(1, 65_000));
    harness.run(ask(&prompt, 1));
    assert!(harness.scheduler.stats().snapshots <= 5, "{:?}", harness.scheduler.stats());
    prompt[50_000] ^= 1;
    assert_eq!(harness.run(ask(&prompt, 1)).hit().cached, 49_152);
}

#[test]
fn a_reply_that_comes_back_in_other_tokens_costs_that_turn_only() {
    for kind in KINDS {
        let (mut harness, prompt) = (Harness::new(kind), text(1, 700));
        harness.run(chat(&prompt, &[100, 696]));
        let rewritten = [&prompt[..696], &text(2, 150)].concat();
        assert!(harness.run(chat(&rewritten, &[100, 846])).hit().cached >= 696);
    }
}

#[test]
fn where_prompts_diverged_once_the_next_one_resumes() {
    let (mut harness, system) = (Harness::new(KINDS[2]), text(1, 777));
    let cached = [[0], [1], [2]].map(|question| {
        harness.run(ask(&[&system, &question[..], &text(2, 200)].concat(), 1)).hit().cached
    });
    assert_eq!(cached, [0, 0, 777]);
}

#[test]
fn side_requests_leave_the_main_conversation_warm() {
    for kind in KINDS {
        let memory = PAGE_BYTES * 80 + kind.config().state_bytes * 6;
        let mut harness = Harness::with(kind, Config { memory, ..kind.config() });
        for (seed, len) in [(1, 2000), (2, 200), (3, 2000)] {
            harness.run(ask(&text(seed, len), 8));
        }
        assert_eq!(harness.run(ask(&text(1, 2000), 8)).hit().cached, 1999);
    }
}

#[test]
fn eight_cold_requests_compute_and_hold_their_prefix_once() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { speculation: false, ..kind.config() });
        let prompts = (0..8).map(|it| [text(99, 3001), vec![it], text(it.into(), 19)].concat());
        let requests: Vec<Request> = prompts.map(|prompt| ask(&prompt, 10)).collect();
        let expected: Vec<_> = requests.iter().map(|it| plain_run(it, None)).collect();
        let calls: Vec<Call> = requests.into_iter().map(|request| harness.send(request)).collect();
        harness.drain();
        assert_eq!(calls.iter().map(Call::tokens).collect::<Vec<_>>(), expected);
        assert_eq!(harness.rows(), 3001 + 8 * (20 + 9), "{kind:?}");
        assert_eq!(harness.model.machine().pages.len(), 3001 / PAGE_TOKENS + 8 * 2);
    }
}

/// Each of them asks for up to four snapshots a turn.
#[test]
fn eight_agents_with_room_for_twenty_snapshots_each_resume_from_their_last_prompt() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { max_snapshots: 20, ..kind.config() });
        let mut agents = vec![(text(99, 9000), vec![8990]); 8];
        let mut known = [0; 8];
        for turn in 0..5 {
            let calls = (0..).zip(&mut agents).map(|(agent, (history, boundaries))| {
                for len in [40, 900] {
                    history.extend(text(100 * agent + turn + len as u64, len));
                    boundaries.push(history.len() - 4);
                }
                harness.send(chat(history, boundaries))
            });
            let calls = Vec::from_iter(calls);
            harness.drain();
            for ((call, known), (history, _)) in calls.iter().zip(&mut known).zip(&agents) {
                assert!(call.hit().cached >= *known, "{kind:?}, {turn}: {:?}", call.hit());
                *known = history.len() - 4;
            }
        }
        let newcomer = [&agents[0].0[..8995], &text(7, 50)].concat();
        assert!(harness.run(chat(&newcomer, &[8990])).hit().cached >= 8990, "{kind:?}");
    }
}

#[test]
fn old_conversations_make_way_for_a_new_ones_boundaries() {
    let mut harness = Harness::with(KINDS[2], Config { max_snapshots: 6, ..KINDS[2].config() });
    (0..6).for_each(|seed| drop(harness.run(ask(&text(seed, 5000), 1))));
    harness.model.machine().time += Duration::from_secs(3600);
    let mut prompt = text(9, 900);
    harness.run(chat(&prompt, &[100, 500, 896]));
    prompt[600] ^= 1;
    assert_eq!(harness.run(chat(&prompt, &[100, 500, 896])).hit().cached, 500);
}

#[test]
fn a_retry_starts_where_the_dropped_request_stopped() {
    for kind in KINDS {
        let (mut harness, prompt) = (Harness::new(kind), text(1, 5000));
        let dropped = harness.send(ask(&prompt, 5));
        harness.tick_until(|harness| harness.rows() >= 3000);
        let done = harness.rows();
        dropped.cancel();
        assert!(harness.run(ask(&prompt, 5)).hit().cached >= done);
    }
}

#[test]
fn many_prompts_stay_within_the_budget() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { memory: PAGE_BYTES * 30, ..kind.config() });
        for seed in 0..200 {
            harness.run(Request { boundaries: vec![50, 200], ..ask(&text(seed, 300), 2) });
        }
        assert!(harness.scheduler.stats().context_bytes > PAGE_BYTES * 24);
    }
}
