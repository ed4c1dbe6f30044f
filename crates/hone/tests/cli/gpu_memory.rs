//! The emulated card beside other programs, through CUDA and through Vulkan.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::emulated_gpu::{Card, device};
use crate::rig::{DENSE, Server, cached, completion, tokens, wait_until};

const MIB: usize = 1 << 20;
const CARD_BYTES: usize = 8192 * MIB;
/// Without experts, of which two devices' rounding would choose differently now and then.
const RECURRENT: &str = "tiny-qwen35-q4_k_m";
const PLANNED_AGAIN: &str = "is planned again with less";

/// This test's process is the other program.
impl Card {
    fn held_by_hone(&self, server: &Server) -> usize {
        let prefix = format!("{}.", server.model_process());
        let files = fs::read_dir(self.0.path("card")).unwrap().map(Result::unwrap);
        let own = files.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix));
        own.map(|it| fs::read_to_string(it.path()).unwrap().parse::<usize>().unwrap()).sum()
    }

    /// Takes all of the card but so much, whatever hone holds of that.
    fn leave(&self, bytes: usize) {
        fs::write(self.0.path("taken"), (CARD_BYTES - bytes).to_string()).unwrap();
        fs::rename(self.0.path("taken"), self.0.path(&format!("card/{}", std::process::id())))
            .unwrap();
    }

    /// All that a short benchmark says on stderr.
    fn bench(&self, device: &str, variable: (&str, usize)) -> String {
        let arguments =
            ["bench", DENSE, "--prefill=2", "--decode=1", "--context=1024", "--device", device];
        let output =
            self.command(&arguments).env(variable.0, variable.1.to_string()).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{said}");
        said
    }
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_with_memory_taken_gets_a_split_with_the_same_window() {
    let card = Card::with(DENSE);
    // Enough for the driver and the desktop, and for a part of the model.
    card.leave(608 * MIB);
    let server = card.serve(&["--device=cuda,cpu", "--context=1024"]);
    server.complete(DENSE, &tokens(1, 3), 2);
    let (loaded, device) = (&server.loaded()[0], device(&server));
    assert!(device.starts_with("cuda (") && device.contains("; cpu ("), "{device}");
    assert_eq!(loaded["context_length"], 1024);
    let message = loaded["slowdowns"][0]["message"].as_str().unwrap();
    assert!(
        message.starts_with("the processor runs ") && message.contains("other programs leave"),
        "{message}"
    );
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_that_refuses_allocations_is_planned_again_with_less() {
    let said = Card::with(DENSE).bench("cuda,cpu", ("HONE_EMULATOR_GRANTS", 1024));
    assert!(said.contains(PLANNED_AGAIN) && said.contains(" on cpu ("), "{said}");
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_with_unified_memory_does_not_count_the_file_cache_as_taken() {
    let card = Card::with(DENSE);
    card.leave(MIB);
    let said = card.bench("cuda,cpu", ("HONE_EMULATOR_INTEGRATED", 1));
    assert!(said.contains(" on cuda (an emulated card), ") && !said.contains("warning"), "{said}");
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_uses_a_second_vulkan_heap() {
    let said = Card::with(DENSE).bench("vulkan", ("HONE_EMULATOR_FIRST_HEAP", 8 * MIB));
    assert!(said.contains(" on vulkan (") && !said.contains(PLANNED_AGAIN), "{said}");
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_gives_up_cached_weights_and_then_idle_context() {
    let card = Card::with(DENSE);
    let server = card.serve(&["--device=cuda,cpu", "--context=1024", "--gpu-memory=672M"]);
    let prompt = tokens(1, 66);
    server.complete(DENSE, &prompt, 3);
    let (full, split) = (card.held_by_hone(&server), device(&server));
    assert!(split.contains("; cpu ("), "{split}");

    card.leave(full + 256 * MIB - 1);
    wait_until("cached weights are dropped", || card.held_by_hone(&server) < full);
    assert!(server.loaded()[0]["context_bytes"].as_u64() > Some(0));

    card.leave(full + 240 * MIB);
    wait_until("idle context leaves", || card.held_by_hone(&server) < full - 16 * MIB);

    // Both come back once there is room.
    card.leave(CARD_BYTES);
    assert_eq!(cached(&server.complete(DENSE, &prompt, 3)), 64);
    wait_until("weights are cached again", || {
        server.complete(DENSE, &prompt, 2);
        card.held_by_hone(&server) >= full
    });
    assert!(device(&server) == split && !server.log().contains(PLANNED_AGAIN), "{}", server.log());
}

/// The reply is held to letters, whose ids are their codes, so that it can be read again.
fn loses_its_memory_in_mid_reply(backend: &str, model: &str) {
    const LEN: usize = 400;
    let (card, prompt) = (Card::with(model), tokens(1, 5));
    let server = card.serve(&["--device", &format!("{backend},cpu"), "--context=1024"]);
    let mut request = completion(model, &prompt, LEN);
    request["logit_bias"] = Value::from_iter((b'a'..=b'z').map(|id| (id.to_string(), 100)));
    (request["stream"], request["logprobs"]) = (true.into(), 0.into());
    (request["temperature"], request["seed"]) = (1.into(), 1.into());

    let (mut letters, mut logprobs, mut before) = (Vec::new(), Vec::new(), None);
    for line in BufReader::new(server.open("POST", "/v1/completions", &request.to_string())).lines()
    {
        let line = line.unwrap();
        let Some(Ok(chunk)) = line.strip_prefix("data: ").map(serde_json::from_str::<Value>) else {
            continue;
        };
        let scored = &chunk["choices"][0]["logprobs"];
        let pieces =
            scored["tokens"].as_array().unwrap_or_else(|| panic!("{chunk}\n{}", server.log()));
        letters.extend(pieces.iter().flat_map(|it| it.as_str().unwrap().chars()).map(u32::from));
        logprobs
            .extend(scored["token_logprobs"].as_array().unwrap().iter().flat_map(Value::as_f64));
        if letters.len() >= 3 && before.is_none() {
            before = Some(server.loaded().remove(0));
            card.leave(card.held_by_hone(&server) + 8 * MIB);
        }
    }
    let (before, after, log) = (before.unwrap(), server.loaded().remove(0), server.log());
    assert!(before["device"].as_str().unwrap().starts_with(backend), "{before}");
    assert!(device(&server).starts_with("cpu (") && log.contains(PLANNED_AGAIN), "{log}");
    assert!(["pid", "context_length"].iter().all(|key| before[key] == after[key]), "{after}");
    assert_eq!((letters.len(), card.held_by_hone(&server)), (LEN, 0));
    assert!(
        after["slowdowns"][0]["message"].as_str().unwrap().contains("other programs"),
        "{after}"
    );

    let mut whole = completion(model, &[&prompt[..], &letters].concat(), 0);
    (whole["echo"], whole["logprobs"]) = (true.into(), 0.into());
    let afresh = server.post("/v1/completions", &whole).json();
    let afresh =
        &afresh["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[prompt.len()..];
    let errors = logprobs.iter().zip(afresh).map(|(a, b)| (a - b.as_f64().unwrap()).abs());
    let worst = errors.fold(0.0, f64::max);
    assert!(afresh.len() == LEN && logprobs.len() == LEN && worst < 0.3, "{worst}");
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_finishes_a_reply_on_a_new_plan_through_cuda() {
    loses_its_memory_in_mid_reply("cuda", DENSE);
}

#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_finishes_a_reply_on_a_new_plan_through_vulkan() {
    loses_its_memory_in_mid_reply("vulkan", RECURRENT);
}

/// Under one cap, Vulkan holds a larger window than CUDA, whose driver takes most of it.
#[test]
#[ignore = "needs the emulator"]
fn emulated_gpu_that_fails_its_self_check_leaves_the_window_as_it_was() {
    let card = Card::with(DENSE);
    fs::write(card.0.path("config.toml"), "threads = 1\nkv = 'f16'\ngpu_memory = '900M'").unwrap();
    let show = |devices: &str| {
        let output =
            card.command(&["show", DENSE, "--json", "--device", devices]).output().unwrap();
        let shown: Value = serde_json::from_slice(&output.stdout).unwrap();
        (shown["device"].as_str().unwrap().to_owned(), shown["context_length"].as_u64().unwrap())
    };
    let ((first, told), (_, on_cuda)) = (show("vulkan,cuda,cpu"), show("cuda,cpu"));
    assert!(first == "vulkan" && (65536..told).contains(&on_cuda), "{told}, {on_cuda}");

    let checked = ["bench", DENSE, "--device=cpu", "--prefill=2", "--decode=1"];
    assert!(card.command(&checked).output().unwrap().status.success());
    let path = fs::read_dir(card.0.path("tuning/checks")).unwrap().next().unwrap().unwrap().path();
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record["devices"]["vulkan"] = json!({"caution": "unused", "fault": "a test says so"});
    fs::write(path, record.to_string()).unwrap();
    let (next, window) = show("vulkan,cuda,cpu");
    assert!(next != "vulkan" && window == told, "{next}, {window}");

    let server = card.serve(&["--device=vulkan,cuda,cpu", "--no-tune"]);
    server.complete(DENSE, &tokens(1, 3), 1);
    let loaded = &server.loaded()[0];
    assert!(
        loaded["context_length"] == told && !loaded["slowdowns"].to_string().contains("holds only"),
        "{loaded}"
    );
}
