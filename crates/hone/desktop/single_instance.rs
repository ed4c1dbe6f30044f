//! One window for each `HONE_HOME`. Starting the program again brings that window back.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use hone_files::{Durability, Lock, replace, text};

use crate::shared::{Message, Result, Sender};

pub struct Instance {
    lock: Lock,
    listener: TcpListener,
}

impl Instance {
    /// `None` if another one runs, which has then been asked to show itself.
    pub fn claim(folder: &Path) -> Result<Option<Self>> {
        let record = folder.join("port");
        let Some(lock) = Lock::try_acquire(&folder.join("lock"))? else {
            TcpStream::connect((Ipv4Addr::LOCALHOST, text::read_file(&record)?.parse()?))?;
            return Ok(None);
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port().to_string();
        replace(&record, &[port.as_bytes()], Durability::Cache)?;
        Ok(Some(Self { lock, listener }))
    }

    /// A connection is the whole request: nothing is read from it.
    pub fn listen(self, sender: Sender) {
        thread::spawn(move || {
            let _lock = self.lock;
            for _ in self.listener.incoming() {
                let _ = sender.send_event(Message::Show);
            }
        });
    }
}
