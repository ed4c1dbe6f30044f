//! A served model on several devices, and one that fits nowhere.

use std::process::Command;

use serde_json::Value;

use crate::rig::{DENSE, HYBRID, Home, Server, cached, tokens, wait_until};

#[test]
fn a_model_that_fits_nowhere_is_refused_with_the_sizes() {
    let said = Home::new().refuses(&["run", DENSE, "--memory=1M", "Hello"], " of memory, but ");
    assert!(
        said.contains("hone may use 1.0 MiB on cpu\nhint: no model of the catalogue"),
        "{said}"
    );
}

#[test]
fn a_list_of_devices_is_checked() {
    let home = Home::new();
    home.refuses(&["show", DENSE, "--device=cuda,tpu"], "a list such as cuda:0,cuda:1,cpu");
    home.refuses(&["show", DENSE, "--device=cpu,cpu"], "cpu is named twice");
}

/// With a cap just under what the whole model needs.
fn serve_split<'a>(home: &'a Home, id: &str, devices: &str) -> Server<'a> {
    let with_driver = |arguments: &[&str]| {
        let mut command = home.command(&[arguments, &["--context=1024"]].concat());
        command.envs(std::env::vars_os().filter(|(name, _)| name == "VK_DRIVER_FILES"));
        command
    };
    let whole = with_driver(&["show", id, "--device=vulkan", "--json"]).output().unwrap().stdout;
    let whole = serde_json::from_slice::<Value>(&whole).unwrap()["full_window_memory_bytes"].take();
    let cap = (whole.as_u64().unwrap() - 1).to_string();
    home.serve_with(with_driver(&["serve", "--port=0", "--device", devices, "--gpu-memory", &cap]))
}

#[test]
#[ignore = "needs a Vulkan device, and a software one will do"]
fn vulkan_reuses_and_saves_context_in_a_split() {
    let cases = [(DENSE, "vulkan,cpu", "; cpu ("), (HYBRID, "vulkan:0,vulkan:0", "; vulkan (")];
    for (id, devices, second) in cases {
        let (home, prompt) = (Home::new(), tokens(1, 300));
        let server = serve_split(&home, id, devices);
        assert_eq!(cached(&server.complete(id, &prompt, 4)), 0);
        let device = server.loaded()[0]["device"].to_string();
        assert!(device.starts_with("\"vulkan (") && device.contains(second), "{device}");
        let longer = [&prompt[..], &tokens(2, 20)].concat();
        assert!(cached(&server.complete(id, &longer, 4)) >= 256);
        home.run(&["stop", "--port", &server.port.to_string()]);
        wait_until("it is unloaded", || server.loaded().is_empty());
        assert!(cached(&server.complete(id, &longer, 4)) >= 256);
    }
}

/// `hone` on the emulated card, of which other programs hold some as `variable` says.
fn beside_other_programs(home: &Home, arguments: &[&str], variable: (&str, usize)) -> Command {
    let mut command = home.command(&[arguments, &["--device=cuda,cpu", "--context=1024"]].concat());
    let is_emulators =
        |name: &str| ["HONE_EMULATOR", "HONE_NVRTC", "LD_LIBRARY_PATH", "PATH"].contains(&name);
    command.envs(std::env::vars().filter(|(name, _)| is_emulators(name)));
    command.env(variable.0, variable.1.to_string());
    command
}

#[test]
#[ignore = "needs the CUDA emulator"]
fn emulated_gpu_with_memory_taken_gets_a_split_with_the_same_window() {
    let home = Home::with(&[DENSE]);
    // Enough for the driver and the desktop, and for a part of the model.
    let free = 608 << 20;
    let server = home.serve_with(beside_other_programs(
        &home,
        &["serve", "--port=0"],
        ("HONE_EMULATOR_FREE", free),
    ));
    server.complete(DENSE, &tokens(1, 3), 2);
    let loaded = &server.loaded()[0];
    let device = loaded["device"].as_str().unwrap();
    assert!(device.starts_with("cuda (") && device.contains("; cpu ("), "{device}");
    assert_eq!(loaded["context_length"], 1024);
}

#[test]
#[ignore = "needs the CUDA emulator"]
fn emulated_gpu_that_refuses_allocations_is_planned_again_with_less() {
    let (home, arguments) = (Home::with(&[DENSE]), ["bench", DENSE, "--prefill=2", "--decode=1"]);
    let output =
        beside_other_programs(&home, &arguments, ("HONE_EMULATOR_GRANTS", 1024)).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("is planned again with less"), "{said}");
    assert!(said.contains(" on cpu ("), "{said}");
}
