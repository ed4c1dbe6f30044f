//! hone's own folder, and the environment variables that name other places.

use std::path::PathBuf;

/// `HONE_HOME`, by default `~/.hone`.
pub fn home() -> PathBuf {
    folder_in("HONE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".hone"))
}

/// `None` if it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

pub fn folder_in(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from)
}

pub fn user_home() -> Option<PathBuf> {
    folder_in(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
}

pub fn user_cache() -> Option<PathBuf> {
    folder_in("XDG_CACHE_HOME").or(user_home().map(|it| it.join(".cache")))
}
