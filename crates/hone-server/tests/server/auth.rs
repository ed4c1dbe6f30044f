//! API keys, hosts, origins and the admin token.

use hone_server::Config;

use crate::scripted::Script;
use crate::support::*;

const TOKEN: &str = hone_server::AdminToken::HEADER;

#[test]
fn another_address_needs_a_key() {
    for api_key in [None, Some(" ".into())] {
        let config = Config { api_key, ..config() };
        let refusal = hone_server::bind("0.0.0.0", 0, &config).unwrap_err();
        assert!(refusal.to_string().contains("--api-key"));
        assert!(hone_server::bind("127.0.0.1", 0, &config).is_ok());
    }
}

#[test]
fn a_foreign_page_is_refused_unless_listed() {
    let allowed_origins = vec!["https://Mine.example/".into()];
    let server = Server::new(Script::default(), Config { allowed_origins, ..config() });
    let from =
        |origin| server.send("POST", COMPLETIONS, &[("origin", origin)], r#"{"prompt": "a"}"#);
    for origin in ["https://site.example", "null", "http://127.0.0.1:1"] {
        let answer = from(origin);
        assert!(answer.status == 403 && answer.message().contains("allowed_origins"));
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
    }
    assert!(server.model.jobs().is_empty());
    assert_eq!(from(&server.url).status, 200);
    assert_eq!(
        from("https://mine.example").headers["access-control-allow-origin"],
        "https://mine.example"
    );
    assert_eq!(server.send("OPTIONS", CHAT, &[("origin", "https://mine.example")], "").status, 204);
    assert_eq!(server.send("GET", "/v1/models", &[("sec-fetch-mode", "cors")], "").status, 200);
}

#[test]
fn a_foreign_host_is_refused_unless_listed() {
    let server =
        Server::new(Script::default(), Config { allowed_hosts: vec!["box".into()], ..config() });
    let at = |host| server.send("GET", "/v1/models", &[("host", host)], "");
    for host in ["site.example", "localhost.site.example:80", "127.0.0.1.site.example"] {
        assert!(at(host).status == 403 && at(host).message().contains("allowed_hosts"));
    }
    for host in ["localhost:10100", "[::1]:10100", "192.0.2.7", "BOX:1"] {
        assert_eq!(at(host).status, 200, "{host}");
    }
}

#[test]
fn every_path_but_health_needs_the_key() {
    let config = Config { api_key: Some("secret".into()), ..config() };
    let token = config.admin_token.as_str().to_owned();
    let server = Server::new(Script::default(), config);
    let paths = "/ /metrics /hone/ps /hone/stop /v1/models /v1/messages /v1/responses /inference/v1/models \
                 /api/chat /api/tags /api/version /api/pull /tokenize /props \
                 /inference/anthropic/proxies/claude-code/v1/messages /health/../v1/models /unknown";
    for (path, method) in paths.split(' ').flat_map(|path| [(path, "GET"), (path, "POST")]) {
        for headers in [&[][..], &[("authorization", "Bearer secre")], &[("x-api-key", "")]] {
            assert_eq!(server.send(method, path, headers, "{}").status, 401, "{path}");
        }
    }
    for path in ["/health", "/ready"] {
        assert_eq!(server.send("GET", path, &[], "").status, 200);
    }
    for header in [("authorization", "bearer secret"), ("x-api-key", "secret")] {
        assert_eq!(server.send("GET", "/hone/ps", &[header], "").status, 403);
        assert_eq!(server.send("GET", "/hone/ps", &[header, (TOKEN, &token)], "").status, 200);
    }
}

#[test]
fn no_listed_page_or_name_and_no_proxy_may_manage() {
    let (allowed_hosts, allowed_origins) =
        (vec!["box".into()], vec!["https://mine.example".into()]);
    let config = Config { allowed_hosts, allowed_origins, ..config() };
    let admin_token = config.admin_token.clone();
    let (server, token) = (Server::new(Script::default(), config), (TOKEN, admin_token.as_str()));
    let outsiders = [
        ("origin", "https://mine.example"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "box"),
        ("host", "192.0.2.7:10100"),
        ("x-forwarded-for", "192.0.2.7"),
    ];
    for header in outsiders {
        assert_eq!(server.send("GET", "/v1/models", &[header], "").status, 200, "{header:?}");
        assert_eq!(server.send("GET", "/hone/ps", &[header, token], "").status, 403, "{header:?}");
    }
    let own = [("origin", server.url.as_str()), ("sec-fetch-site", "same-origin"), token];
    assert_eq!(server.send("GET", "/hone/ps", &own, "").status, 200);
}
