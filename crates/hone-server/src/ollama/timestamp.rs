//! Times as Ollama writes them, in RFC 3339.

use std::time::{Duration, SystemTime};

/// Clients show a time this far ahead as "forever".
pub(super) const FOREVER: Duration = Duration::from_secs(200 * 365 * 24 * 3600);

/// A file's time can be anything, and the format holds only some.
pub(super) fn timestamp(time: SystemTime) -> String {
    let time = time.clamp(SystemTime::UNIX_EPOCH, SystemTime::now() + FOREVER);
    humantime::format_rfc3339_micros(time).to_string()
}
