//! NVIDIA's driver is slow, hangs or crashes, and hone says what that costs.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::rig::{DENSE, Home};

/// The driver does this as it is loaded, and has no functions.
fn install_driver(home: &Home, statement: &str) {
    let head = "#include <stdlib.h>\n#include <unistd.h>\n__attribute__((constructor))";
    fs::write(home.path("driver.c"), format!("{head} void start(void) {{ {statement} }}")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"]);
    assert!(compiler.current_dir(home.path("")).status().unwrap().success());
}

fn with_driver(home: &Home, arguments: &[&str]) -> Command {
    let mut command = home.command(arguments);
    command.env("LD_LIBRARY_PATH", home.path(""));
    command
}

fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn automatic_home() -> Home {
    let home = Home::with(&[DENSE]);
    fs::write(home.path("config.toml"), "threads = 1\ntune = false").unwrap();
    home
}

#[test]
fn a_slow_driver_is_waited_for() {
    let home = Home::empty();
    install_driver(&home, "while (access(\"go\", F_OK)) usleep(50000);");
    let log = fs::File::create(home.path("log")).unwrap();
    let mut command = with_driver(&home, &["hardware"]);
    let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
    let log = || fs::read_to_string(home.path("log")).unwrap();
    crate::rig::wait_until("it has waited a while", || {
        log().matches("Waiting for the driver").count() > 1
    });
    fs::write(home.path("go"), "").unwrap();
    assert!(process.unwrap().wait().unwrap().success());
    assert!(log().contains("older than version") && !log().contains("did not answer"), "{}", log());
}

#[test]
fn a_driver_that_hangs_costs_only_its_device_and_is_asked_again() {
    let home = automatic_home();
    install_driver(&home, "for (;;) pause();");
    let run =
        |arguments: &[&str]| said(with_driver(&home, arguments).env("HONE_DRIVER_TIMEOUT", "1"));
    let report = run(&["hardware"]);
    assert!(report.contains("GB/s") && report.contains("did not answer in 1 s"), "{report}");
    let answer = run(&["run", DENSE, "hi", "--max-tokens=1"]);
    assert!(answer.contains("running on the CPU") && answer.contains("did not answer"), "{answer}");

    install_driver(&home, "");
    let report = said(&mut with_driver(&home, &["hardware"]));
    assert!(report.contains("older than version"), "{report}");
}

#[test]
fn a_gpu_that_is_passed_over_shows_in_run_ps_doctor_and_the_app() {
    let home = automatic_home();
    install_driver(&home, "abort();");
    let run = |arguments: &[&str]| said(&mut with_driver(&home, arguments));
    assert!(run(&["hardware"]).contains("crashed"));
    assert!(run(&["recommend", "--memory=32G"]).contains("Top pick"));
    let check = |text: String| {
        let parts =
            ["unning on the CPU, since ", "its driver crashed", "a driver update needs a restart"];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    };
    let answer = ["run", DENSE, "hi", "--max-tokens=1"];
    check(run(&answer));
    check(run(&["doctor"]));

    let server = home.serve_with(with_driver(&home, &["serve", "--port=0"]));
    let models_page = || server.post("/hone/app", &json!({"show": {"page": "models"}})).body;
    check(models_page());
    // The server answers this one.
    check(run(&answer));
    assert_eq!(server.loaded().len(), 1);
    check(run(&["ps"]));
    check(models_page());
}
