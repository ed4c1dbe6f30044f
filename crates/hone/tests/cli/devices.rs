//! Without a GPU to use, `cuda` is refused and `auto` says why it takes the CPU.
#![cfg(not(target_os = "macos"))]

use crate::rig::{DENSE, Home};

/// Where a driver is installed, it is shown no card.
fn run(device: &str) -> (Option<i32>, String) {
    let home = Home::new();
    let mut command =
        home.command(&["bench", DENSE, "--prefill=2", "--decode=1", "--device", device]);
    // Mesa's drivers complain without one.
    command.env("XDG_RUNTIME_DIR", std::env::temp_dir());
    let output =
        command.env("CUDA_VISIBLE_DEVICES", "").env("HONE_GPU", "none such").output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_named_card_is_never_swapped() {
    let (code, said) = run("cuda");
    assert_eq!(code, Some(1), "{said}");
    assert!(said.starts_with("error: cannot use CUDA: ") && said.contains("\nhint: "), "{said}");
}

#[test]
fn a_server_without_models_refuses_it_too() {
    let home = Home::new();
    let mut command = home.command(&["serve", "--port=0", "--device=cuda"]);
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("error: cannot use CUDA: ") && !said.contains("Serving"), "{said}");
}

#[test]
fn neither_is_a_named_interface() {
    for (device, error) in [("vulkan", "cannot use Vulkan: "), ("metal", "hone does not use Metal")]
    {
        let (code, said) = run(device);
        assert_eq!(code, Some(1), "{said}");
        assert!(
            said.starts_with(&format!("error: {error}")) && said.contains("\nhint: "),
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs a Vulkan device, and a software one will do"]
fn vulkan_is_used_when_it_is_named() {
    let home = Home::new();
    let arguments = ["bench", DENSE, "--prefill=2", "--decode=1", "--no-tune", "--device=vulkan"];
    let driver = std::env::vars_os().filter(|(name, _)| name == "VK_DRIVER_FILES");
    let output = home.command(&arguments).envs(driver).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("vulkan ("), "{said}");
}

#[test]
fn nvidias_driver_is_mentioned_only_where_there_is_a_card_for_it() {
    let bus = std::fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    let mut vendors = bus.flat_map(|device| std::fs::read_to_string(device.path().join("vendor")));
    let has_card = vendors.any(|vendor| vendor.trim() == "0x10de");
    let (code, said) = run("auto");
    assert_eq!(code, Some(0), "{said}");
    for words in ["NVIDIA", "warning: running on the CPU, since "] {
        assert_eq!(said.contains(words), has_card, "{said}");
    }
    assert!(!run("cpu").1.contains("CUDA"));
}
