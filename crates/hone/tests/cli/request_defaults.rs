//! `system` and `max_tokens` in `config.toml`.

use serde_json::{Value, json};

use crate::rig::{DENSE, Home};

#[test]
fn they_apply_to_a_request_that_has_none_of_its_own() {
    let home = Home::with(&[DENSE]);
    let server = home.serve(&[]);
    let usage = |system: Option<&str>, max_tokens: Value| {
        let system = system.map(|text| json!({"role": "system", "content": text}));
        let user = json!({"role": "user", "content": "Hi"});
        let messages = Vec::from_iter(system.into_iter().chain([user]));
        let body = json!({"messages": messages, "max_tokens": max_tokens, "ignore_eos": true});
        let usage = server.post("/v1/chat/completions", &body).json()["usage"].take();
        ["prompt_tokens", "completion_tokens"].map(|key| usage[key].as_u64().unwrap())
    };
    let pirate = "Answer as a pirate would, and keep it short.";
    let [none, long, short] = [None, Some(pirate), Some("No.")].map(|it| usage(it, 5.into())[0]);
    assert!(none != long && long != short);

    home.configure(&format!(
        "max_tokens = '2k'\n[models.{DENSE}]\nsystem = '{pirate}'\nmax_tokens = 3"
    ));
    assert_eq!(usage(None, Value::Null), [long, 3]);
    assert_eq!(usage(Some("No."), 5.into()), [short, 5]);

    home.configure(&format!("max_tokens = 4\nsystem = '{pirate}'\n[models.{DENSE}]\nsystem = ''"));
    assert_eq!(usage(None, Value::Null), [none, 4]);
}
