//! The self-check of a first load: sound models keep their fast settings, and faults are avoided.

use std::fs;

use hone_models::Checkpoint;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::rig::{DENSE, Home, position, tokens};

/// Makes the batch kernel 7% too large where `WHEN` holds.
const PLANTED: [&str; 2] =
    ["return sum * row_scales()", "return (WHEN ? 1.07f : 1.0f) * sum * row_scales()"];

fn checking_home(models: &[&str]) -> Home {
    let home = Home::with(models);
    fs::write(home.path("config.toml"), "threads = 1").unwrap();
    home
}

/// Writes a copy of a preset in f32, in which the tensors with `part` in their names are edited.
fn planted(home: &Home, preset: &str, part: &str, edit: impl Fn(&mut [f32])) -> &'static str {
    let path = hone_testkit::preset(preset, "f32");
    let (mut bytes, graph) = (fs::read(&path).unwrap(), Checkpoint::open(&path).unwrap().graph());
    for tensor in graph.unwrap().weights().iter().filter(|it| it.name().contains(part)) {
        let (start, mut values) = (position(&bytes, &tensor.bytes(0..1)[..64]), tensor.to_f32());
        edit(&mut values);
        bytes.splice(start..start + tensor.size(), values.into_iter().flat_map(f32::to_le_bytes));
    }
    fs::write(home.path("planted.gguf"), bytes).unwrap();
    "planted.gguf"
}

/// With what a driver or the emulator needs. Gives whether it succeeded, and all that it printed.
fn hone(home: &Home, arguments: &[&str]) -> (bool, String) {
    let needed = ["PATH", "LD_LIBRARY_PATH", "HONE_NVRTC", "HONE_EMULATOR", "VK_DRIVER_FILES"];
    let mut command = home.command(arguments);
    command.envs(std::env::vars().filter(|(name, _)| needed.contains(&&**name)));
    let output = command.env("HONE_CUDA_KERNELS", home.path("kernels")).output().unwrap();
    let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    println!("{arguments:?}: {said}");
    (output.status.success(), said)
}

/// The tuner's trials shrink with the memory, so that the emulator gets through them.
fn bench(home: &Home, model: &str, device: &str) -> (bool, String) {
    let cap = if model == DENSE { "680M" } else { "1G" };
    let sizes = ["--prefill=2", "--decode=1", "--context=1024", "--gpu-memory", cap];
    hone(home, &[&["bench", model, "--device", device], &sizes[..]].concat())
}

fn load(home: &Home, model: &str, device: &str) -> String {
    let (has_run, said) = bench(home, model, device);
    assert!(has_run, "{said}");
    said
}

#[test]
fn a_sound_model_gets_the_smallest_cache_and_a_window_that_only_grows() {
    let home = Home::with(&[DENSE]);
    let settings = fs::read_to_string(home.path("config.toml")).unwrap();
    fs::write(home.path("config.toml"), settings.replace("tune = false", "memory = '256M'"))
        .unwrap();
    let before = home.json(&["show", DENSE]);
    assert_eq!([&before["kv"], &before["expected_kv"]], ["f16", "k8v4"]);
    assert!(before["self_check"].as_str().unwrap().starts_with("not yet"));
    // With no limit of time, which a busy machine could reach.
    let (_, said, _) = home.output(&["tune", DENSE], "");
    assert!(said.contains("the cache is k8v4") && said.contains("cpu agrees with"), "{said}");

    let after = home.json(&["show", DENSE]);
    assert!(after["self_check"].as_str().unwrap().starts_with("passed: cpu agrees"), "{after}");
    assert!(
        after["kv"] == "k8v4"
            && after["context_length"].as_u64() > before["context_length"].as_u64()
    );
    assert_eq!(home.json(&["show", DENSE, "--kv=k8v8"])["kv"], "k8v8");
    let server = home.serve(&[]);
    server.complete(DENSE, &tokens(1, 9), 1);
    assert!(!server.log().contains("Check"), "{}", server.log());

    let record = fs::read_dir(home.path("tuning/checks")).unwrap().next().unwrap().unwrap().path();
    let later = fs::read_to_string(&record).unwrap().replace("\"version\": 1", "\"version\": 2");
    fs::write(record, later).unwrap();
    assert_eq!(home.json(&["show", DENSE]), before);
}

#[test]
fn a_model_that_k8v4_harms_is_served_with_a_larger_cache_unless_it_is_named() {
    let home = checking_home(&[]);
    let model =
        planted(&home, "tiny-llama", "attn_v.", |all| all.iter_mut().for_each(|x| *x *= 16.0));
    let server = home.serve(&["--model", model, "--device=cpu"]);
    server.complete("planted", &tokens(1, 9), 1);
    assert_eq!(server.loaded()[0]["kv"], "k8v8", "{}", server.log());
    assert!(server.log().contains("the cache is k8v8: k8v4 costs "));
    let (_, said) = hone(&home, &["bench", model, "--device=cpu", "--kv=k8v4", "--prefill=2"]);
    assert!(said.contains("with a k8v4 cache") && said.contains("cpu agrees with"));
}

#[test]
fn weights_that_give_nan_are_refused() {
    let home = checking_home(&[]);
    let (has_run, said) =
        bench(&home, planted(&home, "tiny-llama", "1.ffn_up", |it| it[3] = f32::NAN), "cpu");
    assert!(!has_run && said.contains("not finite, in ffn") && said.contains("hint: download"));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn cuda_is_passed_over_for_a_weight_beyond_f16() {
    let home = checking_home(&[]);
    let model = planted(&home, "tiny-qwen3moe", "1.ffn_down_exps", |it| it[it.len() - 1] = 1e5);
    let fault =
        "cuda cannot run this model, since blk.1.ffn_down_exps.weight has a weight of 1.000e5";
    let (has_run, said) = bench(&home, model, "cuda");
    assert!(!has_run && said.contains(&format!("error: {fault}")));
    let said = load(&home, model, "auto");
    assert!(said.contains(&format!("warning: {fault}")) && !said.contains(" on cuda"));
}

#[test]
#[ignore = "needs a Vulkan device, and a software one will do"]
fn vulkan_gives_up_its_matrices_for_a_weight_beyond_f16() {
    let home = checking_home(&[]);
    let said = load(&home, planted(&home, "tiny-llama", "1.ffn_down", |it| it[3] = 1e5), "vulkan");
    assert!(said.contains("vulkan runs this model on its plainest kernels, since blk.1.ffn_down"));
    assert!(said.contains(" on vulkan (") && !said.contains("Tuned"));
}

fn plant_kernel(home: &Home, when: &str) {
    let source = include_str!("../../../hone-cuda/kernels/small_gemm.cu");
    plant(home, "small_gemm.cu", source, [PLANTED[0], &PLANTED[1].replace("WHEN", when)]);
}

fn plant(home: &Home, file: &str, source: &str, [old, new]: [&str; 2]) {
    assert!(source.contains(old));
    fs::create_dir(home.path("kernels")).unwrap();
    fs::write(home.path("kernels").join(file), source.replace(old, new)).unwrap();
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn cuda_goes_without_an_optional_kernel_that_is_slightly_wrong() {
    let home = checking_home(&[DENSE]);
    plant_kernel(&home, "true");
    let said = load(&home, DENSE, "cuda");
    assert!(said.contains("warning: cuda runs this model on its plainest kernels, since "));
    assert!(said.contains("% off") && said.contains(" on cuda ("));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn cuda_is_passed_over_if_even_its_plainest_kernel_is_slightly_wrong() {
    let (home, source) =
        (checking_home(&[DENSE]), include_str!("../../../hone-cuda/kernels/gemv.cu"));
    plant(&home, "gemv.cu", source, ["return sum;", "return 1.07f * sum;"]);
    let said = load(&home, DENSE, "cuda,cpu");
    assert!(said.contains("warning: cuda cannot run this model, since ") && said.contains("% off"));
    assert!(said.contains(" on cpu (") && said.contains("with a k8v4 cache"));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn cuda_keeps_sound_settings_and_drops_a_wrong_one() {
    let home = checking_home(&[DENSE]);
    plant_kernel(&home, "TILES == 2");
    let said = load(&home, DENSE, "cuda");
    assert!(said.contains("cuda agrees with"));
    assert!(!said.contains("since") && said.contains("with a k8v4 cache"));

    // As if tuning another model had chosen it.
    let files = fs::read_dir(home.path("tuning")).unwrap().map(|it| it.unwrap().path());
    let file = files.into_iter().find(|it| it.is_file()).unwrap();
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let kernels = stored["kernels"].as_object_mut().unwrap().iter_mut();
    kernels
        .filter(|it| it.0.starts_with("batch"))
        .for_each(|it| it.1["setting"]["tiles"] = 2.into());
    stored["checksum"] =
        format!("{:016x}", xxh3_64(stored["kernels"].to_string().as_bytes())).into();
    fs::write(file, stored.to_string()).unwrap();
    let said = load(&home, DENSE, "cuda");
    assert!(
        said.contains("warning: cuda runs this model untuned, since ")
            && said.contains(" on cuda (")
    );
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn cuda_and_the_processor_are_both_checked_in_a_split() {
    // With a smaller cache, the whole model would fit.
    let flags =
        ["--device=cuda,cpu", "--gpu-memory=672M", "--context=1024", "--prefill=2", "--kv=f16"];
    let (has_run, said) = hone(&checking_home(&[DENSE]), &[&["bench", DENSE], &flags[..]].concat());
    assert!(has_run && said.contains("cuda agrees with") && said.contains("cpu agrees with"));
}
