//! Several choices in one request.

use crate::rig::*;

#[test]
fn more_choices_than_the_server_ever_takes_get_a_400() {
    let home = Home::new();
    let server = home.serve(&["--max-requests", "4"]);
    let mut body = completion(DENSE, &[1], 1);
    body["n"] = 5.into();
    let refused = server.post("/v1/completions", &body);
    let message = refused.json()["error"]["message"].to_string();
    assert!(refused.status == 400 && message.contains("--max-requests"), "{refused:?}");
    body["n"] = 4.into();
    assert_eq!(server.post("/v1/completions", &body).json()["choices"][3]["index"], 3);
}
