//! Checks each request's API key, host, origin (CORS) and admin token, before any work is done.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::error::{ApiError, Protocol, Result};
use crate::state::Shared;
use crate::{AdminToken, Config, app};

/// The last is for clients whose other two carry a credential for the gateway's upstream.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "x-hone-key"];
/// A proxy on this machine sets one of these for a caller that may be anywhere.
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];
/// Where a page trades a code for the admin token.
pub(crate) const TOKEN_ROUTE: &str = "/hone/token";

pub(crate) async fn authorize(
    State(server): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (config, headers) = (&server.config, request.headers());
    let protocol = Protocol::of_path(request.uri().path());
    let origin = match check_host(config, headers).and_then(|()| cross_origin(config, headers)) {
        Ok(origin) => origin,
        Err(error) => return error.response(protocol),
    };
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST")),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(HeaderValue::from_static("*"))),
        ];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        match (check_caller(config, &request, peer.ip()), &config.app) {
            (Ok(()), _) => next.run(request).await,
            // A browser shows this body, which then asks for the key.
            (Err(error), Some(app)) if request.uri().path() == "/" => {
                (error.status, app::html(app.shell())).into_response()
            }
            (Err(error), _) => {
                if request.method() == Method::POST && !request.uri().path().starts_with("/hone/") {
                    server.models.note_refusal("", &error.message);
                }
                error.response(protocol)
            }
        }
    };
    if let Some(origin) = origin {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().append(header::VARY, HeaderValue::from_static("Origin"));
    }
    response
}

fn forbidden(message: String) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, message)
}

/// Anyone can make a name of theirs resolve to this machine, and so pass for the server's page.
fn check_host(config: &Config, headers: &HeaderMap) -> Result<()> {
    let Some(host) = headers.get(header::HOST) else { return Ok(()) };
    let authority = Authority::try_from(host.as_bytes()).ok();
    let name = authority.as_ref().map_or("", Authority::host);
    let mut names = config.allowed_hosts.iter().map(String::as_str).chain(["localhost"]);
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|allowed| allowed.eq_ignore_ascii_case(name))
    {
        return Ok(());
    }
    Err(forbidden(format!(
        "the host {host:?} is not allowed: add it to allowed_hosts in config.toml"
    )))
}

/// The origin of a request that a listed page of another server has made.
fn cross_origin(config: &Config, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(None) };
    let text = origin.to_str().unwrap_or_default();
    let authority = text.strip_prefix("http://").or(text.strip_prefix("https://"));
    if authority.zip(headers.get(header::HOST)).is_some_and(|(authority, host)| host == authority) {
        return Ok(None);
    }
    let is_listed = |listed: &String| listed.trim_end_matches('/').eq_ignore_ascii_case(text);
    if config.allowed_origins.iter().any(is_listed) {
        return Ok(Some(origin.clone()));
    }
    Err(forbidden(format!(
        "the origin {origin:?} is not allowed: add it to allowed_origins in config.toml"
    )))
}

fn check_caller(config: &Config, request: &Request, peer: IpAddr) -> Result<()> {
    let path = request.uri().path();
    let mut offered = KEY_HEADERS.iter().flat_map(|&name| request.headers().get_all(name));
    let is_open = matches!(path, "/health" | "/ready" | TOKEN_ROUTE) || path.starts_with("/app/");
    if config.api_key.is_some() && !is_open && !offered.any(|it| config.holds_key(it)) {
        let advice = "the API key is missing or wrong: send it as a bearer token or in x-api-key";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, advice).with_code("invalid_api_key"));
    }
    if path.starts_with("/hone/") {
        check_is_local(config, request.headers(), peer)?;
        check_admin_token(&config.admin_token, request)?;
    }
    Ok(())
}

fn check_admin_token(admin_token: &AdminToken, request: &Request) -> Result<()> {
    let offered = request.headers().get(AdminToken::HEADER).map_or(&[][..], HeaderValue::as_bytes);
    if admin_token.matches(offered)
        || request.uri().path() == TOKEN_ROUTE && admin_token.redeem(offered)
    {
        return Ok(());
    }
    let advice = "only the user who started hone may manage it: run `hone app` as that user, and \
                  open the address that it prints";
    Err(forbidden(advice.into()).with_code("invalid_owner_token"))
}

/// Neither the key nor a place in `allowed_hosts` or `allowed_origins` gives the right to manage.
fn check_is_local(config: &Config, headers: &HeaderMap, peer: IpAddr) -> Result<()> {
    let is_own_name = |host: &HeaderValue| {
        let authority = Authority::try_from(host.as_bytes()).ok();
        let name = authority.as_ref().map_or("", Authority::host).trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|it: IpAddr| it.is_loopback() || it.is_unspecified())
    };
    if !peer.to_canonical().is_loopback()
        || !headers.get(header::HOST).is_none_or(is_own_name)
        || PROXY_HEADERS.iter().any(|&name| headers.contains_key(name))
    {
        let problem = "hone is managed only from the server's own machine, at localhost";
        return Err(forbidden(problem.into()));
    }
    let site = headers.get("sec-fetch-site");
    if cross_origin(config, headers)?.is_some()
        || site.is_some_and(|site| site != "same-origin" && site != "none")
    {
        return Err(forbidden("hone is managed only from its own pages".into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn management_stays_local_even_with_the_key() {
        let config = Config { api_key: Some("secret".into()), ..Config::default() };
        let status = |path: &str, peer: &str| {
            let request = Request::post(path).header("x-api-key", "secret");
            let request = request.header(AdminToken::HEADER, config.admin_token.as_str());
            let request = request.body(Default::default()).unwrap();
            check_caller(&config, &request, peer.parse().unwrap()).map_err(|error| error.status)
        };
        assert_eq!(status("/hone/stop", "192.0.2.7"), Err(StatusCode::FORBIDDEN));
        assert_eq!(status("/hone/app", "192.0.2.7"), Err(StatusCode::FORBIDDEN));
        assert_eq!(status("/hone/stop", "::ffff:127.0.0.1"), Ok(()));
        assert_eq!(status("/v1/messages", "192.0.2.7"), Ok(()));
    }
}
