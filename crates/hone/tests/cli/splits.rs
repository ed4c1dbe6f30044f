//! A served model on several devices, and one that fits nowhere.

use serde_json::Value;

use crate::rig::{DENSE, HYBRID, Home, Server, cached, completion, tokens, wait_until};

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

#[test]
fn experts_that_stay_in_their_file_change_no_result() {
    let home = Home::new();
    // Timings decide how many drafts a step holds, and that moves the last bit of a logit.
    home.configure("speculation = false");
    let whole = home.json(&["show", HYBRID, "--device=cpu", "--context=1024"]);
    let whole = whole["full_window_memory_bytes"].as_u64().unwrap();
    let mut request = completion(HYBRID, &tokens(1, 100), 12);
    request["logprobs"] = 5.into();
    let [resident, paged] = [whole, whole - (1 << 20)].map(|cap| {
        let memory = format!("--memory={cap}");
        let server = home.serve(&["--device=cpu", "--context=1024", "--disk-cache=0", &memory]);
        let reply = server.post("/v1/completions", &request).json();
        let device = server.loaded()[0]["device"].to_string();
        assert_eq!(device.contains("of experts left on disk"), cap < whole, "{device}");
        let slowdowns = server.loaded()[0]["slowdowns"].to_string();
        assert_eq!(slowdowns.contains("from disk, since --memory"), cap < whole, "{slowdowns}");
        reply["choices"][0]["logprobs"].clone()
    });
    assert!(resident.is_object() && resident == paged, "{resident}\n{paged}");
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
