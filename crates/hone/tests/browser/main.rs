//! The app in headless Chromium, against the real server and a hub on loopback.

use std::process::Command;

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs Node.js, `npm ci` and Chromium"]
        fn $name() {
            run(stringify!($name));
        }
    )*};
}

scripts!(
    access,
    activity,
    chat,
    connections,
    conversations,
    downloads,
    first_start,
    models,
    settings
);

fn run(script: &str) {
    let mut node = Command::new("node");
    node.arg(format!("{}/tests/browser/{script}.test.js", env!("CARGO_MANIFEST_DIR")));
    node.env("HONE_PROGRAM", env!("CARGO_BIN_EXE_hone"));
    node.env("HONE_TINY_MODEL", hone_testkit::preset("tiny-llama", "q4_k_m"));
    node.env("HONE_SEEING_MODEL", hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--sees"]));
    let output = node.output().expect("Node.js");
    print!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(output.status.success());
}
