//! Only the user who started a server manages it.
#![cfg(unix)]

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::rig::*;

fn send(server: &Server, method: &str, route: &str, token: &str) -> Reply {
    let body = json!({"model": DENSE, "act": {"action": "remove", "id": DENSE}}).to_string();
    let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let head = format!("{method} {route} HTTP/1.0\r\nX-Hone-Token: {token}");
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    Reply::read(stream)
}

fn others_rights(home: &Home, file: &str) -> u32 {
    home.path(file).metadata().unwrap().permissions().mode() & 0o077
}

#[test]
fn another_user_of_the_machine_cannot_manage_the_server() {
    let home = Home::new();
    let server = home.serve(&[]);
    server.complete(DENSE, &[1], 1);
    let token = home.token();
    for route in ["/hone/ps", "/hone/stop", "/hone/app", "/hone/code", "/hone/token"] {
        for wrong in ["", &token[1..], &"0".repeat(token.len())] {
            let reply =
                send(&server, if route == "/hone/ps" { "GET" } else { "POST" }, route, wrong);
            assert!(reply.status == 403 && reply.error().contains("`hone app`"), "{reply:?}");
        }
    }
    assert_eq!(
        [home.json(&["ps"])[0]["id"].take(), home.json(&["list"])[0]["id"].take()],
        [DENSE; 2]
    );
    assert!(!server.get("/").body.contains(&token) && !server.log().contains(&token));
    for file in ["token", &format!("servers/{}.json", server.port)] {
        assert_eq!(others_rights(&home, file), 0, "{file}");
    }
}

#[test]
fn the_token_outlasts_its_server_unless_it_is_damaged_or_others_could_read_it() {
    let home = Home::empty();
    let next = || (home.serve(&[]).get("/hone/ps").status, home.token());
    let first = next();
    assert_eq!((next(), first.0), (first.clone(), 200));
    fs::set_permissions(home.path("token"), PermissionsExt::from_mode(0o644)).unwrap();
    let second = next();
    assert!(second.0 == 200 && second != first && others_rights(&home, "token") == 0);
    fs::write(home.path("token"), "").unwrap();
    assert!(matches!(next(), (200, token) if token.len() == 64));
}

#[cfg(target_os = "linux")]
#[test]
fn a_browsers_command_line_gets_a_code_that_works_once_and_never_the_token() {
    let home = Home::empty();
    let server = home.serve(&["--api-key", "secret"]);
    fs::write(home.path("xdg-open"), "#!/bin/sh\necho $1 > opened\n").unwrap();
    fs::set_permissions(home.path("xdg-open"), PermissionsExt::from_mode(0o755)).unwrap();
    let output = home.command(&["app", "--browser"]).env("PATH", home.path("")).output().unwrap();
    let link = format!("http://127.0.0.1:{}/#token={}\n", server.port, home.token());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), link);
    let opened = wait_for("the browser starts", || {
        fs::read_to_string(home.path("opened")).ok().filter(|it| it.ends_with('\n'))
    });
    assert!(!opened.contains(&home.token()));
    let trade =
        || send(&server, "POST", "/hone/token", opened.trim().split_once("#code=").unwrap().1);
    assert_eq!(trade().json()["token"], home.token());
    assert_eq!(trade().status, 403);
}
