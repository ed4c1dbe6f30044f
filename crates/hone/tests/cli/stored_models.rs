//! Naming, listing and removing models.

use std::fs;

use serde_json::{Value, json};

use crate::rig::*;

fn user_says(home: &Home, arguments: &[&str]) -> (String, bool) {
    let output = home.command(arguments).env(USER_HOME, home.path("user")).output().unwrap();
    (String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), output.status.success())
}

/// A model of Ollama's, with the dense model's weights and these layers.
fn in_ollama(home: &Home, name: &str, layers: &[(&str, &str)]) {
    let root = home.path("user/.ollama/models");
    let folder = root.join("manifests/registry.ollama.ai/library").join(name);
    [&folder, &root.join("blobs")].into_iter().for_each(|it| fs::create_dir_all(it).unwrap());
    let layer = |kind: &str, bytes: &[u8]| {
        let hash = format!("{:064x}", xxhash_rust::xxh3::xxh3_64(bytes));
        fs::write(root.join(format!("blobs/sha256-{hash}")), bytes).unwrap();
        json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}")})
    };
    let mut all = vec![layer("model", &fs::read(model(DENSE)).unwrap())];
    all.extend(layers.iter().map(|(kind, text)| layer(kind, text.as_bytes())));
    fs::write(folder.join("latest"), json!({"layers": all}).to_string()).unwrap();
}

#[test]
fn every_command_takes_a_name_as_people_type_it() {
    let home = Home::with(&[DENSE]);
    home.configure(&format!("[models.{DENSE}]\naliases = ['coder']"));
    fs::create_dir_all(home.path("user")).unwrap();
    let path = edited(DENSE, &home.path("user/my m.gguf"), |_| {});
    let (quoted, latest) = (format!("'{path}'"), format!("{DENSE}:latest"));
    for name in ["~/my m.gguf", &quoted, &latest, "coder"] {
        let run = ["run", name, "hello", "--max-tokens=1"];
        for arguments in [&run[..], &["show", name], &["pull", name]] {
            let (said, succeeded) = user_says(&home, arguments);
            assert!(succeeded, "{arguments:?}: {said}");
        }
    }
    for address in ["https://huggingface.co/o/r", "hf.co/o/r"] {
        home.refuses(&["pull", address], "cannot fetch http://127.0.0.1:1/api/models/o/r/");
        home.refuses(&["connect", "pi", "--dry-run", "--model", address], "fetches no model");
    }
    assert!(user_says(&home, &["rm", "coder", "~/my m.gguf"]).1);
    assert_eq!(home.json(&["list"]), json!([]));
}

#[test]
fn two_files_of_one_name_are_both_served() {
    let home = Home::with(&[]);
    let [a, b] = [("a", DENSE), ("b", HYBRID)].map(|(folder, id)| {
        fs::create_dir(home.path(folder)).unwrap();
        edited(id, &home.path(folder).join("model.gguf"), |_| {})
    });
    let listed = home.serve(&["--model", &a, "--model", &b]).get("/v1/models").json();
    assert_eq!([&listed["data"][0]["id"], &listed["data"][1]["id"]], ["model", "b-model"]);
    assert_eq!([a, b].map(|path| home.run(&["pull", &path])), ["model\n", "b-model\n"]);
    fs::create_dir(home.path("model")).unwrap();
    home.run(&["rm", "model", "b/model.gguf"]);
    assert_eq!(home.json(&["list"]), json!([]));
}

#[test]
fn list_shows_a_model_whose_file_is_gone_and_a_paused_download_with_their_fixes() {
    let home = Home::with(&[]);
    let path = edited(DENSE, &home.path("mine.gguf"), |_| {});
    home.run(&["pull", &path]);
    fs::remove_file(path).unwrap();
    let partial = home.path("models/files/o/r/m.gguf.partial");
    fs::create_dir_all(partial.parent().unwrap()).unwrap();
    fs::write(&partial, [0; 25]).unwrap();
    let ledger = r#"{"version": 1, "identity": "100 ab", "missing": [{"start": 25, "end": 100}]}"#;
    fs::write(partial.with_added_extension("json"), ledger).unwrap();
    let listed = home.run(&["list"]);
    for phrase in ["its files are gone", "`hone rm mine`", "at 25%", "`hone pull hf:o/r:m.gguf`"] {
        assert!(listed.contains(phrase), "{listed}");
    }
    home.refuses(&["run", "mine", "hello"], "its files are gone");
    home.run(&["rm", "mine", "hf:o/r:m.gguf"]);
    assert_eq!((home.json(&["list"]), partial.exists()), (json!([]), false));
}

#[test]
fn rm_unloads_the_model_deletes_its_conversations_and_names_its_agent() {
    let home = Home::new();
    let server = home.serve(&[]);
    let (said, succeeded) = user_says(&home, &["connect", "pi", "--model", DENSE]);
    assert!(succeeded, "{said}");
    for id in [DENSE, HYBRID] {
        server.complete(id, &tokens(1, 300), 1);
    }
    let (said, succeeded) = user_says(&home, &["rm", DENSE]);
    assert!(succeeded && said.contains("`hone connect pi"), "{said}");
    assert_eq!(Vec::from_iter(server.loaded().iter().map(|it| &it["id"])), [HYBRID]);
    home.run(&["stop"]);
    home.run(&["pull", model(DENSE).to_str().unwrap()]);
    let remembers = |id| cached(&server.complete(id, &tokens(1, 300), 1)) > 0;
    assert_eq!([DENSE, HYBRID].map(remembers), [false, true]);
}

#[test]
fn an_ollama_model_answers_with_its_system_text_and_parameters() {
    let home = Home::empty();
    fs::write(home.path("config.toml"), "device = 'cpu'\nthreads = 1\ntune = false").unwrap();
    in_ollama(&home, "base", &[]);
    assert!(user_says(&home, &["pull", "base"]).1);
    let server = home.serve(&[]);
    let ask = |mut request: Value, messages: Value| {
        request["messages"] = messages;
        server.post("/v1/chat/completions", &request).json()
    };
    let text =
        |reply: &Value| reply["choices"][0]["message"]["content"].as_str().unwrap().to_owned();
    let user = json!({"role": "user", "content": "Hello"});
    let with_system = |text| json!([{"role": "system", "content": text}, user]);
    let greedy = json!({"model": "base", "temperature": 0, "max_tokens": 12});
    let expected = ask(greedy.clone(), with_system("Be a pirate."));

    let stop = text(&expected).chars().rfind(char::is_ascii_alphanumeric).unwrap().to_string();
    let mut parameters = json!({"temperature": 0, "num_predict": 12, "num_ctx": 512,
        "stop": ["<|im_start|>", "<|im_end|>"]});
    in_ollama(&home, "pirate", &[("system", "Be a pirate."), ("params", &parameters.to_string())]);
    parameters["stop"] = json!([stop]);
    in_ollama(&home, "curt", &[("system", "Be a pirate."), ("params", &parameters.to_string())]);
    assert!(
        user_says(&home, &["pull", "pirate:latest"]).1 && user_says(&home, &["pull", "curt"]).1
    );

    let reply = ask(json!({"model": "pirate"}), json!([user]));
    assert_eq!(
        (text(&reply), &reply["usage"]["prompt_tokens"]),
        (text(&expected), &expected["usage"]["prompt_tokens"])
    );
    let stopped = ask(json!({"model": "curt"}), json!([user]));
    assert_eq!(text(&stopped).trim(), text(&expected).split(&stop).next().unwrap().trim());
    let overridden = ask(json!({"model": "pirate"}), with_system("No."));
    assert_eq!(text(&overridden), text(&ask(greedy, with_system("No."))));
    assert_eq!(
        server.loaded().iter().find(|it| it["id"] == "pirate").unwrap()["context_length"],
        512
    );

    in_ollama(&home, "pirate", &[("adapter", "lora")]);
    let refusal = ask(json!({"model": "pirate"}), json!([user]));
    assert!(refusal["error"]["message"].as_str().unwrap().contains("ADAPTER"), "{refusal}");
}

#[cfg(unix)]
#[test]
fn rm_unloads_a_model_whose_file_is_gone() {
    let home = Home::with(&[]);
    let path = edited(DENSE, &home.path("mine.gguf"), |_| {});
    home.run(&["pull", &path]);
    let server = home.serve(&[]);
    server.complete("mine", &[1], 1);
    fs::remove_file(path).unwrap();
    home.run(&["rm", "mine"]);
    assert!(server.loaded().is_empty());
}
