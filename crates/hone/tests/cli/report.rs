//! `hone doctor --report`

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::rig::Home;

/// The exit code, and the file.
fn report(home: &Home, command: &mut Command) -> (Option<i32>, Value) {
    let output = command.output().unwrap();
    println!("{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout).unwrap().trim(), "hone-report.json");
    let report: Value =
        serde_json::from_slice(&fs::read(home.path("hone-report.json")).unwrap()).unwrap();
    assert!(report["version"] == 1 && report["is_complete"] == true, "{report}");
    (output.status.code(), report)
}

fn doctor(home: &Home, flags: &[&str]) -> Command {
    home.command(&[&["doctor", "--report"], flags].concat())
}

/// Such as `open passed`.
fn outcomes(report: &Value, device: &str) -> Vec<String> {
    let devices = report["devices"].as_array().unwrap();
    let findings = &devices.iter().find(|it| it["device"] == device).unwrap()["findings"];
    let tell = |it: &Value| format!("{} {}", it["check"], it["outcome"]).replace('"', "");
    findings.as_array().unwrap().iter().map(tell).collect()
}

/// With what a driver or the emulator needs.
fn with_drivers(mut command: Command) -> Command {
    let needed = ["PATH", "LD_LIBRARY_PATH", "HONE_NVRTC", "HONE_EMULATOR", "VK_DRIVER_FILES"];
    command.envs(std::env::vars().filter(|(name, _)| needed.contains(&&**name)));
    command
}

#[test]
fn the_processor_is_tested_and_timed_without_python_or_a_model() {
    let home = Home::empty();
    let checks = "--check=sampling,embeddings,self_check,benchmark";
    let (code, report) = report(&home, &mut doctor(&home, &["--device=cpu", checks]));
    let passed = ["open", "self_check", "benchmark", "embeddings", "sampling"];
    assert_eq!(outcomes(&report, "cpu:0"), passed.map(|it| format!("{it} passed")));
    assert!(report["hardware"]["processor"]["bytes_per_second"].as_f64() > Some(0.0));
    assert!(report["devices"][0]["findings"][2]["detail"].as_str().unwrap().contains("tokens/s"));
    assert!(code == Some(0) && report["devices"][1].is_null());
}

#[test]
fn a_wrong_name_or_a_file_that_cannot_be_written_is_refused_at_once() {
    let home = Home::empty();
    home.refuses(&["doctor", "--report", "--check=speed"], "benchmark");
    home.refuses(&["doctor", "--device=cpu"], "--report");
    fs::write(home.path("file"), "").unwrap();
    home.refuses(&["doctor", "--report=file/report.json"], "--report FILE");
}

#[test]
#[cfg(target_os = "linux")]
fn a_driver_that_crashes_is_a_finding_and_the_other_devices_are_checked() {
    let home = Home::empty();
    let source = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }";
    fs::write(home.path("driver.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"]);
    assert!(compiler.current_dir(home.path("")).status().unwrap().success());
    let mut command = doctor(&home, &["--device=cuda,cpu", "--check=sampling"]);
    let (code, report) = report(&home, command.env("LD_LIBRARY_PATH", home.path("")));
    assert_eq!(outcomes(&report, "cuda:0"), ["open crashed"]);
    assert_eq!(outcomes(&report, "cpu:0"), ["open passed", "sampling passed"]);
    assert_eq!(code, Some(1));
}

/// The error for a `HONE_GPU` that matches nothing quotes it, as a driver might quote anything.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs a Vulkan device, and a software one will do"]
fn nothing_private_is_in_it() {
    let (home, host) = (Home::empty(), sysinfo::System::host_name().unwrap());
    fs::copy(crate::rig::model(crate::rig::DENSE), home.path("planted-model.gguf")).unwrap();
    home.run(&["pull", "planted-model.gguf"]);
    let folder = home.path("").to_str().unwrap().trim_end_matches('/').to_owned();
    let quoted = format!("Planted-User on {host} in /home/planted-home/x and {folder}/y");
    let as_the_user = |command| {
        let mut command = with_drivers(command);
        command.envs([("USER", "planted-user"), ("HOME", "/home/planted-home")]);
        command.envs([("HF_TOKEN", "planted-secret"), ("HONE_GPU", &quoted)]);
        command
    };
    let run = ["run", "planted-model", "a planted prompt", "--device=cpu", "--max-tokens=1"];
    assert!(as_the_user(home.command(&run)).output().unwrap().status.success());
    fs::write(home.path("config.toml"), "api_key = 'planted-key'").unwrap();
    fs::write(home.path("token"), "planted-token").unwrap();

    let flags = ["--device=vulkan,cpu", "--check=sampling"];
    let (_, report) = report(&home, &mut as_the_user(doctor(&home, &flags)));
    let text = report.to_string();
    assert!(text.contains("<user> on <host> in <folder>/x and <folder>/y"), "{text}");
    assert!(report["stored_models"][0][0].as_str().unwrap().starts_with("cpu agrees"));
    assert!(!text.to_lowercase().contains("planted") && !text.contains(&folder), "{text}");
}

/// One kernel gives wrong results, and another brings the emulator down as a driver might.
#[test]
#[ignore = "needs the emulator"]
fn on_an_emulated_gpu_the_checks_go_on_after_a_difference_and_a_crash() {
    let home = Home::empty();
    let edits = [
        (
            "routing.cu",
            include_str!("../../../hone-cuda/kernels/routing.cu"),
            "start_next_early();",
        ),
        ("gemv.cu", include_str!("../../../hone-cuda/kernels/gemv.cu"), "return sum;"),
    ];
    fs::create_dir(home.path("kernels")).unwrap();
    for ((file, source, old), new) in
        edits.into_iter().zip(["__builtin_trap();", "return 2 * sum;"])
    {
        assert!(source.contains(old), "{file}");
        fs::write(home.path("kernels").join(file), source.replace(old, new)).unwrap();
    }
    let checks = "--check=experts,large_activations,embeddings";
    let mut command = with_drivers(doctor(&home, &["--device=cuda", checks]));
    let (code, report) = report(&home, command.env("HONE_CUDA_KERNELS", home.path("kernels")));
    assert_eq!(
        outcomes(&report, "cuda:0"),
        ["open passed", "embeddings failed", "experts crashed", "large_activations failed"]
    );
    assert!(code == Some(1) && report.to_string().contains("is off by"));
}
