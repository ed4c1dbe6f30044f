//! The hub's checksum of a file, worked out a stretch at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::hub::RemoteFile;

const STRETCH_BYTES: u64 = 1 << 20;

pub struct Checksum<'a> {
    file: &'a RemoteFile,
    context: Context,
    /// How much of the file it covers.
    pub len: u64,
}

impl<'a> Checksum<'a> {
    pub fn new(file: &'a RemoteFile) -> Self {
        let mut context = Context::new(&SHA256);
        if file.lfs.is_none() {
            context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
            context.update(format!("blob {}\0", file.size).as_bytes());
        }
        Self { file, context, len: 0 }
    }

    /// Reads the next stretch, which ends at `end` or sooner.
    pub fn advance(&mut self, mut input: &File, end: u64) -> io::Result<()> {
        let mut bytes = vec![0; STRETCH_BYTES.min(end - self.len) as usize];
        input.seek(SeekFrom::Start(self.len))?;
        input.read_exact(&mut bytes)?;
        self.context.update(&bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn matches(&self) -> bool {
        let digest = self.context.clone().finish();
        let found: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        self.len == self.file.size
            && self.file.checksum().is_none_or(|it| it.eq_ignore_ascii_case(&found))
    }
}
