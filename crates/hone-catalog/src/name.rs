//! A model's name as people type or paste it.

use std::path::Path;

use percent_encoding::percent_decode_str;

const HUB_HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];

/// Without quotes or Ollama's `:latest`, with `~` spelled out, and with an address on the hub as
/// `hf:OWNER/REPO[:FILE]`. The path of something that exists stays as it is.
pub fn canonical_name(typed: &str) -> String {
    if Path::new(typed).exists() {
        return typed.into();
    }
    let name = typed.trim();
    let unquoted = |quote| name.strip_prefix(quote)?.strip_suffix(quote);
    let name = unquoted('"').or(unquoted('\'')).unwrap_or(name);
    if let Some(rest) = name.strip_prefix("~/").or(name.strip_prefix("~\\"))
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest).to_string_lossy().into();
    }
    let name = match name.rsplit_once(':') {
        Some((name, tag)) if tag.eq_ignore_ascii_case("latest") => name,
        _ => name,
    };
    from_address(name).unwrap_or_else(|| name.into())
}

/// What `llama3.2:3b` and `Llama-3.2-3B` have in common.
pub fn without_separators(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ':'], "")
}

/// A revision other than the latest follows the repository, after an `@`.
fn from_address(address: &str) -> Option<String> {
    let bare = ["https://", "http://"].into_iter().find_map(|it| strip_start(address, it));
    let rest = HUB_HOSTS.into_iter().find_map(|host| strip_start(bare.unwrap_or(address), host));
    let rest = rest.or(strip_start(address, "hf://"))?;
    let rest = rest.split('#').next()?;
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let shown = query.split('&').find_map(|it| it.strip_prefix("show_file_info="));
    let parts: Vec<&str> = path.trim_end_matches('/').splitn(5, '/').collect();
    let (repo, file) = match parts[..] {
        [owner, name, kind @ ("tree" | "blob" | "resolve"), revision, ref file @ ..] => {
            let at = if revision == "main" { String::new() } else { format!("@{revision}") };
            let file = file.first().copied().filter(|it| kind == "tree" || it.ends_with(".gguf"));
            (format!("{owner}/{name}{at}"), file)
        }
        [owner, name, ref file @ ..] if !name.contains(':') && path.ends_with(".gguf") => {
            return Some(format!("hf:{owner}/{name}:{}", file.join("/")));
        }
        _ => (parts.join("/"), None),
    };
    Some(match shown.or(file) {
        Some(file) => format!("hf:{repo}:{}", percent_decode_str(file).decode_utf8_lossy()),
        None => format!("hf:{repo}"),
    })
}

fn strip_start<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(start.len())?;
    head.eq_ignore_ascii_case(start).then_some(rest)
}
