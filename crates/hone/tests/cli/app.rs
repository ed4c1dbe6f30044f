//! The app's calls and commands. `tests/browser` drives its pages.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::rig::{DENSE, Home, Server, model, tokens, wait_until};

fn call(server: &Server, call: Value) -> String {
    let reply = server.post("/hone/app", &call);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.body
}

#[test]
fn discover_follows_the_settings_and_passes_over_a_senseless_address() {
    let home = Home::empty();
    fs::write(home.path("config.toml"), "memory = '32G'").unwrap();
    let server = home.serve(&[]);
    let page = |mut fields: Value| {
        fields["page"] = "discover".into();
        call(&server, json!({"show": fields}))
    };
    let reason = |flags: &[&str]| {
        let ranking = home.json(&[&["recommend"], flags].concat());
        ranking["pick"]["reason"].as_str().unwrap().to_owned()
    };
    assert!(page(json!({})).contains("Measuring this machine"));
    wait_until("the machine is measured", || page(json!({})).contains("Top pick"));
    let chosen = page(json!({"prefer": "1", "context": "8192"}));
    assert!(chosen.contains(&reason(&["--prefer=1", "--context=8192"])), "{chosen}");
    assert!(chosen.contains("of 32.0 GiB"), "{chosen}");
    for junk in ["", "NaN", "-1", "99999999999999999999", "<b>"] {
        let shown = page(json!({"prefer": junk, "context": junk, "model": junk}));
        assert!(shown.contains(&reason(&[])) && !shown.contains("<b>"), "{junk}: {shown}");
    }
    fs::write(home.path("config.toml"), "memory = '1M'").unwrap();
    let shown = page(json!({}));
    assert!(shown.contains("No ranked model fits") && shown.contains("Too large"), "{shown}");
}

#[test]
fn another_programs_model_is_offered_and_used_in_place() {
    let home = Home::empty();
    home.configure("");
    fs::create_dir(home.path("theirs")).unwrap();
    fs::copy(model(DENSE), home.path("theirs/good.gguf")).unwrap();
    fs::write(home.path("theirs/damaged.gguf"), "GGUF").unwrap();
    let mut command = home.command(&["serve", "--port", "0"]);
    command.env("LLAMA_CACHE", home.path("theirs"));
    let server = home.serve_with(command);
    let page = || call(&server, json!({"show": {"page": "models"}}));
    let shown = page();
    assert!(shown.contains("Use good") && shown.contains("in llama.cpp"), "{shown}");
    assert!(shown.contains("damaged") && !shown.contains("Use damaged"), "{shown}");
    call(&server, json!({"act": {"action": "get", "name": "good"}}));
    wait_until("it has loaded", || page().contains(">Loaded<"));
    assert!(!page().contains("Use good"));
    call(&server, json!({"act": {"action": "remove", "id": "good"}}));
    assert!(page().contains("Use good") && home.path("theirs/good.gguf").exists());
}

#[test]
fn activity_follows_a_prompt_and_says_why_the_cache_missed() {
    let home = Home::new();
    let server = home.serve(&[]);
    let page = || call(&server, json!({"show": {"page": "activity"}}));
    let mut prompt = tokens(1, 200);
    server.complete(DENSE, &prompt, 3);
    prompt[150] = 1;
    server.complete(DENSE, &prompt, 3);
    let shown = page();
    for text in ["150 cached", "diverged from an earlier one at token 150", "38%"] {
        assert!(shown.contains(text), "{text}: {shown}");
    }
    let long = crate::rig::completion(DENSE, &tokens(2, 400_000), 1);
    let request = server.open("POST", "/v1/completions", &long.to_string());
    wait_until("some of the prompt is read", || {
        page().split_once(" of 400,000 prompt tokens").is_some_and(|it| !it.0.ends_with(">0"))
    });
    drop(request);
    wait_until("it shows as cancelled", || page().contains("Cancelled"));
}

#[test]
fn settings_keep_the_rest_of_the_file_and_a_mistake_changes_nothing() {
    let (home, before) =
        (Home::empty(), "\u{feff}# mine\r\nKV = \"F16\"\r\nIdle-Unload = 5 # short\r\n");
    fs::write(home.path("config.toml"), before).unwrap();
    let server = home.serve(&[]);
    let save = |mut fields: Value| {
        fields["action"] = "save".into();
        let answer = call(&server, json!({"act": fields}));
        (answer, fs::read_to_string(home.path("config.toml")).unwrap())
    };
    let mistakes = [
        ("threads", "0", "from 1 to"),
        ("threads", "two", "a whole number"),
        ("top_p", "NaN", "from 0 to 1"),
        ("memory", "<b>", "&lt;b&gt;"),
        ("host", "0.0.0.0", "needs an API key"),
    ];
    for (key, text, cause) in mistakes {
        let (answer, file) = save(json!({"idle_unload": "9", key: text}));
        assert!(answer.contains(cause) && answer.contains(&format!("for=\"{key}\"")), "{answer}");
        assert_eq!(file, before);
    }
    let (_, file) = save(json!({"idle_unload": "9", "context": ""}));
    assert_eq!(file, before.replace('5', "9"));
    save(json!({"model": "a.b", "speculation": "off", "aliases": "c, d"}));
    let (_, file) = save(json!({"kv": ""}));
    let expected =
        json!({"Idle-Unload": 9, "models": {"a.b": {"speculation": false, "aliases": ["c", "d"]}}});
    assert_eq!(toml::from_str::<Value>(&file).unwrap(), expected);
}

#[test]
fn a_key_guards_every_call_and_the_page_can_still_ask_for_it() {
    let home = Home::empty();
    let server = home.serve(&["--api-key", "secret"]);
    let page = server.get("/");
    assert!(page.status == 401 && page.body.contains("API key") && !page.body.contains("secret"));
    assert!(
        page.headers.contains("default-src 'self'") && page.headers.contains("frame-ancestors")
    );
    assert_eq!(server.get("/app/main.js").status, 200);
    assert_eq!(server.get("/app/../hone/ps").status, 404);
    assert_eq!(server.post("/hone/app", &json!({"show": {"page": "settings"}})).status, 401);
}

#[test]
fn a_call_that_makes_no_sense_is_refused() {
    let home = Home::empty();
    let server = home.serve(&[]);
    let large = json!({"markdown": "a".repeat(5 << 20)});
    for body in [json!(7), json!({"show": {"page": "x"}}), json!({"act": {"action": "get"}}), large]
    {
        assert_eq!(server.post("/hone/app", &body).status, 400);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_command_opens_the_desktop_program_or_else_the_browser() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::empty();
    let server = home.serve(&[]);
    let opened = |program: &str, flags: &[&str], screen: &[(&str, &str)]| {
        fs::write(home.path(program), format!("#!/bin/sh\necho {program} $1 > opened\n")).unwrap();
        fs::set_permissions(home.path(program), PermissionsExt::from_mode(0o755)).unwrap();
        fs::write(home.path("opened"), "").unwrap();
        // A copy, since a build may have left the real `hone-desktop` beside the original.
        let _ = fs::copy(env!("CARGO_BIN_EXE_hone"), home.path("hone"));
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", "./hone app $0", flags.first().unwrap_or(&"")]).env_clear();
        command.env("HONE_HOME", home.path("")).env("PATH", home.path("")).envs(screen.to_vec());
        assert!(command.current_dir(home.path("")).output().unwrap().status.success());
        crate::rig::wait_for("a program to start", || {
            fs::read_to_string(home.path("opened")).ok().filter(|it| it.ends_with('\n'))
        })
    };
    let (browser, screen) =
        (format!("xdg-open http://127.0.0.1:{}/#code=", server.port), [("DISPLAY", ":9")]);
    assert!(opened("xdg-open", &[], &screen).starts_with(&browser));
    assert_eq!(opened("hone-desktop", &[], &screen), "hone-desktop\n");
    assert!(opened("xdg-open", &["--browser"], &screen).starts_with(&browser));
    assert!(opened("xdg-open", &[], &[]).starts_with(&browser));
}

#[test]
fn the_desktops_server_tells_its_address_and_ends_with_its_input() {
    let home = Home::empty();
    let mut command = home.command(&["serve-for-desktop", "--port", "0"]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    assert_eq!(agent.get(&url).call().unwrap().status(), 200);
    assert!(server.wait().unwrap().success());
}

#[test]
fn completions_offer_the_public_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Home::empty().run(&["completions", shell]);
        assert!(script.contains("idle-unload") && !script.contains("model-process"), "{shell}");
    }
}
