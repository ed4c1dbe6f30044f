//! The secret that `/hone/*` needs, so that other users of the machine cannot manage the server.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use subtle::ConstantTimeEq;

use crate::secret::secret;

const SECRET_BYTES: usize = 32;
/// Time enough for a browser's first start.
const CODE_LIFE: Duration = Duration::from_secs(120);

pub struct AdminToken {
    token: String,
    /// Each with its expiry.
    codes: Mutex<Vec<(String, Instant)>>,
}

impl Default for AdminToken {
    /// With a new token.
    fn default() -> Self {
        Self { token: secret::<SECRET_BYTES>(), codes: Mutex::default() }
    }
}

impl AdminToken {
    /// The header that every call under `/hone/` carries the token in.
    pub const HEADER: &str = "x-hone-token";

    /// `None` for a text that is no token.
    pub fn parse(token: &str) -> Option<Self> {
        let is_whole =
            token.len() == 2 * SECRET_BYTES && token.bytes().all(|it| it.is_ascii_hexdigit());
        is_whole.then(|| Self { token: token.into(), codes: Mutex::default() })
    }

    pub fn as_str(&self) -> &str {
        &self.token
    }

    /// A code that can be traded for the token once. It is for a browser's command line, which
    /// every user can read.
    pub fn issue_code(&self) -> String {
        let code = secret::<SECRET_BYTES>();
        self.codes().push((code.clone(), Instant::now() + CODE_LIFE));
        code
    }

    pub(crate) fn redeem(&self, offered: &[u8]) -> bool {
        self.codes().extract_if(.., |(code, _)| offered.ct_eq(code.as_bytes()).into()).count() > 0
    }

    pub(crate) fn matches(&self, offered: &[u8]) -> bool {
        offered.ct_eq(self.token.as_bytes()).into()
    }

    fn codes(&self) -> MutexGuard<'_, Vec<(String, Instant)>> {
        let mut codes = self.codes.lock().unwrap_or_else(PoisonError::into_inner);
        codes.retain(|(_, expiry)| *expiry > Instant::now());
        codes
    }
}
