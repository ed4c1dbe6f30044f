//! The other servers that agents are connected to. Asking one may take seconds, so no call waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hone_client::{ApiServer, ServerState};
use parking_lot::Mutex;

const FRESH_TIME: Duration = Duration::from_secs(10);

/// By address and key: when it was last asked, and its last answer.
type Answers = HashMap<(String, Option<String>), (Instant, Option<Arc<ServerState>>)>;

#[derive(Clone, Default)]
pub struct RemoteServers(Arc<Mutex<Answers>>);

impl RemoteServers {
    /// `None` until it has answered, or failed to.
    pub fn state(&self, server: ApiServer) -> Option<Arc<ServerState>> {
        let (key, mut answers) = ((server.url.clone(), server.api_key.clone()), self.0.lock());
        let last = match answers.get(&key) {
            Some((asked, state)) if asked.elapsed() < FRESH_TIME => return state.clone(),
            stale => stale.and_then(|(_, state)| state.clone()),
        };
        answers.insert(key.clone(), (Instant::now(), last.clone()));
        let servers = self.clone();
        thread::spawn(move || {
            let state = Arc::new(server.state());
            servers.0.lock().insert(key, (Instant::now(), Some(state)));
        });
        last
    }
}
