//! The official Python clients against the real server. Grammars make a random model's calls valid.

use crate::rig::{HYBRID, Home};

#[test]
fn the_official_clients_finish_a_tool_loop_on_each_api() {
    let home = Home::new();
    home.configure("reasoning_effort = 'none'");
    let server = home.serve(&[]);
    hone_testkit::run_clients(&[&format!("http://127.0.0.1:{}", server.port), HYBRID]);
}
