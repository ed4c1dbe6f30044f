//! Responses: the earlier ones that `previous_response_id` can name. They stay in memory, within
//! a limit, and the oldest go first.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::json::MAX_BODY_BYTES;

/// Any conversation that could be sent whole can be kept.
const MAX_BYTES: usize = MAX_BODY_BYTES;
/// What a response takes besides its items.
const ENTRY_BYTES: usize = 256;

/// A handle on the server's one store.
#[derive(Clone, Default)]
pub(crate) struct ResponseStore {
    shared: Arc<Shared>,
    /// The WebSocket that this handle is for.
    socket: Option<u64>,
}

#[derive(Default)]
struct Shared {
    entries: Mutex<VecDeque<Entry>>,
    /// Of all turns that are alive, also those that only a running request holds.
    turn_bytes: Arc<AtomicUsize>,
    sockets: AtomicU64,
}

struct Entry {
    id: String,
    /// Only this WebSocket may go on from it.
    private_to: Option<u64>,
    history: History,
}

/// A conversation up to some response. It shares its turns with the responses before it.
#[derive(Clone, Default)]
pub(super) struct History(Vec<Arc<Turn>>);

/// One request's input and output items, as JSON with commas between.
struct Turn {
    items: Box<str>,
    total_bytes: Arc<AtomicUsize>,
}

/// A response that is to be kept once its output is known.
pub(super) struct PendingTurn {
    pub store: ResponseStore,
    pub earlier: History,
    /// Each as JSON.
    pub items: Vec<String>,
    /// Otherwise it lasts only as long as its WebSocket.
    pub is_public: bool,
}

impl ResponseStore {
    pub fn for_new_socket(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            socket: Some(self.shared.sockets.fetch_add(1, Relaxed)),
        }
    }

    pub fn is_for_socket(&self) -> bool {
        self.socket.is_some()
    }

    pub fn forget_private(&self) {
        self.entries()
            .retain(|entry| entry.private_to.is_none() || entry.private_to != self.socket);
    }

    pub(super) fn history(&self, id: &str) -> Option<History> {
        let is_visible = |it: &Entry| it.private_to.is_none() || it.private_to == self.socket;
        self.entries().iter().rfind(|it| it.id == id && is_visible(it)).map(|it| it.history.clone())
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.shared.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History {
    /// All its items, with commas between.
    pub fn items(&self) -> String {
        let turns = self.0.iter().map(|turn| &*turn.items).filter(|items| !items.is_empty());
        Vec::from_iter(turns).join(",")
    }

    /// Without its turns, which it may share.
    fn own_bytes(&self) -> usize {
        ENTRY_BYTES + size_of_val(&self.0[..])
    }
}

impl PendingTurn {
    pub fn keep(mut self, id: &str, output: impl Iterator<Item = String>) {
        self.items.extend(output);
        let (items, total_bytes) = (self.items.join(","), self.store.shared.turn_bytes.clone());
        total_bytes.fetch_add(items.len(), Relaxed);
        let turn = Arc::new(Turn { items: items.into(), total_bytes });
        let history = History([self.earlier.0, vec![turn]].concat());
        // One that can never fit would only push out all others.
        let turn_bytes: usize = history.0.iter().map(|turn| turn.items.len()).sum();
        if history.own_bytes() + turn_bytes > MAX_BYTES {
            return;
        }
        let private_to = self.store.socket.filter(|_| !self.is_public);
        let mut entries = self.store.entries();
        entries.push_back(Entry { id: id.into(), private_to, history });
        let mut entry_bytes: usize = entries.iter().map(|it| it.history.own_bytes()).sum();
        while entries.len() > 1
            && entry_bytes + self.store.shared.turn_bytes.load(Relaxed) > MAX_BYTES
        {
            entry_bytes -= entries.pop_front().map_or(0, |oldest| oldest.history.own_bytes());
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.items.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(store: &ResponseStore, id: &str, after: &str, mebibytes: usize) {
        let (earlier, items) = (store.history(after).unwrap_or_default(), vec![id.into()]);
        let turn = PendingTurn { store: store.clone(), earlier, items, is_public: true };
        turn.keep(id, std::iter::once("x".repeat(mebibytes << 20)));
    }

    #[test]
    fn the_oldest_go_first_and_a_kept_response_has_its_whole_history() {
        let store = ResponseStore::default();
        let kept = || {
            String::from_iter("abcde".matches(|_| true).filter(|id| store.history(id).is_some()))
        };
        keep(&store, "a", "", 20);
        keep(&store, "b", "", 20);
        keep(&store, "c", "a", 20);
        assert_eq!(kept(), "abc");
        keep(&store, "d", "", 20);
        assert_eq!(kept(), "cd");
        assert!(store.history("c").unwrap().items().starts_with("a,x"));
        keep(&store, "e", "c", 30);
        assert_eq!(kept(), "cd");
        assert_eq!(store.shared.turn_bytes.load(Relaxed) >> 20, 60);
    }
}
