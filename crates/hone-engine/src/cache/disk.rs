//! Pages and snapshots on disk, one file each in their model's folder, named by what computed them
//! and the tokens that led to them.
//!
//! Format 1: the eight bytes of [`MAGIC`], an XXH3-64 of the payload seeded with the low half of
//! the name, and the payload, which is a page in the portable layout or a snapshot's floats.
//! Whatever goes wrong here only makes an entry absent, which costs a recompute.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use hone_files::{Durability, replace};
use hone_graph::parallel;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::key::PrefixKey;
use crate::DiskConfig;

const MAGIC: &[u8; 8] = b"HONECTX1";
const HEADER_BYTES: usize = 16;
/// A sixteenth of the disk stays free for other programs, up to this.
const MOST_RESERVED: u64 = 1 << 30;
/// Pages that are read or written at once, each by a thread.
pub const BATCH_PAGES: usize = 8;

#[derive(Clone, Copy)]
pub enum Entry {
    /// The page that holds the last of the key's tokens.
    Page(PrefixKey),
    Snapshot(PrefixKey),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// The entry can stay in memory.
    CanWait,
    /// It is lost otherwise, so on a full disk it takes the place of older ones.
    LastChance,
}

/// Entries that other threads are reading.
pub struct Reading {
    names: Vec<u128>,
    /// Gives the payloads, and tells which are whole.
    thread: JoinHandle<(Vec<u8>, Vec<bool>)>,
}

pub struct Disk {
    pub config: DiskConfig,
    identity: u128,
    names: HashSet<u128>,
    /// Those that were written or read whole since damage was last found. Any other is written
    /// again when it is saved, since what damages one file rarely stops there.
    verified: HashSet<u128>,
    /// The bytes of all models' files, as far as this process knows.
    held: u64,
    /// What may be written before the folder is measured again.
    allowance: u64,
}

impl Disk {
    pub fn open(config: DiskConfig) -> Self {
        let (identity, (names, verified)) =
            (xxh3_128(config.identity.as_bytes()), Default::default());
        let mut disk = Self { config, identity, names, verified, held: 0, allowance: 0 };
        // Nothing reads what a killed save left, or what lies outside the models' folders.
        let unfinished = entries(&disk.own_folder()).filter(|path| name_of(path).is_none());
        let loose = entries(&disk.config.folder).filter(|path| name_of(path).is_some());
        unfinished.chain(loose).for_each(|path| _ = fs::remove_file(path));
        disk.evict_for(0, disk.config.max_bytes);
        disk
    }

    pub fn has(&self, entry: Entry) -> bool {
        self.names.contains(&self.name(entry))
    }

    /// Marks an entry as recently used, and tells whether it is there and sound.
    pub fn touch(&mut self, entry: Entry) -> bool {
        let name = self.name(entry);
        let touch = |file: File| {
            file.set_modified(SystemTime::now())?;
            Ok(file.metadata()?.len() > HEADER_BYTES as u64)
        };
        let open = || File::options().write(true).open(self.path(name));
        self.has(entry) && self.verified.contains(&name) && open().and_then(touch).unwrap_or(false)
    }

    /// Tells whether it was saved.
    pub fn save(&mut self, entry: Entry, payload: &[u8], urgency: Urgency) -> bool {
        let (name, size) = (self.name(entry), (HEADER_BYTES + payload.len()) as u64);
        let Ok(spare) = self.create_folder().and_then(|()| self.spare_bytes()) else {
            return false;
        };
        let is_short = spare < size;
        let cap = self.config.max_bytes.min(if is_short { self.held + spare } else { u64::MAX });
        if size > cap || is_short && urgency == Urgency::CanWait {
            return false;
        }
        if is_short || size > self.allowance {
            self.evict_for(size, cap);
        }
        let (path, parts) = (self.path(name), [&header(name, payload), payload]);
        let mut written = replace(&path, &parts, Durability::Cache).map_err(|error| error.kind());
        // A quota does not show in the free space.
        let is_full = matches!(written, Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
        if is_full && urgency == Urgency::LastChance {
            self.evict_for(size, self.held);
            written = replace(&path, &parts, Durability::Cache).map_err(|error| error.kind());
        }
        if written.is_ok() {
            self.note_saved(name, size);
        }
        written.is_ok()
    }

    pub fn has_sound(&self, entry: Entry) -> bool {
        self.verified.contains(&self.name(entry))
    }

    /// Makes room for [`Self::save_all`], unless so many payloads of this length cannot all fit.
    pub fn reserve(&mut self, count: usize, len: usize) -> bool {
        let size = (count * (HEADER_BYTES + len)) as u64;
        let spare = self.create_folder().and_then(|()| self.spare_bytes());
        let fits = spare.is_ok_and(|spare| size <= spare.min(self.config.max_bytes));
        if fits && size > self.allowance {
            self.evict_for(size, self.config.max_bytes);
        }
        fits
    }

    /// Side by side. What cannot be written stays absent.
    pub fn save_all(&mut self, entries: &[Entry], payloads: &[Vec<u8>]) {
        let files = Vec::from_iter(entries.iter().map(|&it| self.name(it)).zip(payloads));
        let written = parallel::map(&files, BATCH_PAGES, |&(name, payload)| {
            replace(&self.path(name), &[&header(name, payload), payload], Durability::Cache)
        });
        for ((name, payload), _) in files.into_iter().zip(written).filter(|it| it.1.is_ok()) {
            self.note_saved(name, (HEADER_BYTES + payload.len()) as u64);
        }
    }

    fn note_saved(&mut self, name: u128, size: u64) {
        (self.held, self.allowance) = (self.held + size, self.allowance - size);
        self.names.insert(name);
        self.verified.insert(name);
    }

    /// Tells whether the entry was whole, and else removes it.
    pub fn load(&mut self, entry: Entry, payload: &mut [u8]) -> bool {
        let name = self.name(entry);
        self.note_read(name, read(&self.path(name), name, payload))
    }

    /// Starts to read payloads of `len` bytes into `buffer`, side by side.
    pub fn start_reading(&self, entries: &[Entry], len: usize, mut buffer: Vec<u8>) -> Reading {
        let names = Vec::from_iter(entries.iter().map(|&entry| self.name(entry)));
        let files = Vec::from_iter(names.iter().map(|&name| (self.path(name), name)));
        let thread = thread::spawn(move || {
            if buffer.len() < files.len() * len {
                // Unlike `resize`, this leaves it to the readers to touch the memory.
                buffer = vec![0; files.len() * len];
            }
            let mut unused = &mut buffer[..];
            let with_payload = |it| (it, Mutex::new(unused.split_off_mut(..len).expect("room")));
            let jobs = Vec::from_iter(files.into_iter().map(with_payload));
            let are_whole = parallel::map(&jobs, BATCH_PAGES, |((path, name), payload)| {
                read(path, *name, &mut payload.lock().expect("one reader"))
            });
            (buffer, are_whole)
        });
        Reading { names, thread }
    }

    pub fn is_reading(&self, reading: &Reading, entries: &[Entry]) -> bool {
        entries.iter().map(|&entry| self.name(entry)).eq(reading.names.iter().copied())
    }

    /// Removes damaged entries. Returns the buffer, and how many payloads come before the first
    /// of those.
    pub fn finish_reading(&mut self, Reading { names, thread }: Reading) -> (Vec<u8>, usize) {
        let (buffer, are_whole) = thread.join().expect("reading cannot panic");
        names.into_iter().zip(&are_whole).for_each(|(name, &it)| _ = self.note_read(name, it));
        (buffer, are_whole.into_iter().take_while(|&it| it).count())
    }

    fn note_read(&mut self, name: u128, is_whole: bool) -> bool {
        if !is_whole {
            self.names.remove(&name);
            self.verified.clear();
            let _ = fs::remove_file(self.path(name));
        } else if self.names.contains(&name) {
            self.verified.insert(name);
        }
        is_whole
    }

    fn create_folder(&self) -> io::Result<()> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(self.own_folder())
    }

    /// What is free on the disk, less the part that is left to other programs.
    fn spare_bytes(&self) -> io::Result<u64> {
        let disk = fs4::statvfs(&self.config.folder)?;
        Ok(disk.available_space().saturating_sub(MOST_RESERVED.min(disk.total_space() / 16)))
    }

    /// Lists the folder, which other processes write to as well, and removes the oldest files
    /// until `size` bytes fit under `cap`, or a sixteenth of it if that is more.
    fn evict_for(&mut self, size: u64, cap: u64) {
        let listing = entries(&self.config.folder).flat_map(|model| entries(&model));
        let mut files: Vec<(SystemTime, u64, PathBuf)> = listing
            .filter_map(|path| {
                let metadata = path.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), path))
            })
            .collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        self.allowance = if size == 0 { 0 } else { size.max(cap / 16) };
        (self.held, self.names) = Default::default();
        let (mut total, own) = (self.allowance, self.own_folder());
        for (_, size, path) in files {
            total += size;
            if total > cap {
                let _ = fs::remove_file(path);
            } else {
                self.held += size;
                self.names.extend(name_of(&path).filter(|_| path.starts_with(&own)));
            }
        }
        self.verified.retain(|name| self.names.contains(name));
    }

    fn name(&self, entry: Entry) -> u128 {
        match entry {
            Entry::Page(key) => key.0 ^ self.identity,
            Entry::Snapshot(key) => !key.0 ^ self.identity,
        }
    }

    fn path(&self, name: u128) -> PathBuf {
        self.own_folder().join(format!("{name:032x}"))
    }

    fn own_folder(&self) -> PathBuf {
        self.config.folder.join(&self.config.model)
    }
}

/// Tells whether the file was whole.
fn read(path: &Path, name: u128, payload: &mut [u8]) -> bool {
    let mut found = [0; HEADER_BYTES];
    let read = File::open(path)
        .and_then(|mut file| file.read_exact(&mut found).and_then(|()| file.read_exact(payload)));
    read.is_ok() && found[..] == header(name, payload)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> Option<u128> {
    let name = path.file_name()?.to_str().filter(|name| name.len() == 32)?;
    u128::from_str_radix(name, 16).ok()
}

fn header(name: u128, payload: &[u8]) -> Vec<u8> {
    [*MAGIC, xxh3_64_with_seed(payload, name as u64).to_le_bytes()].concat()
}
