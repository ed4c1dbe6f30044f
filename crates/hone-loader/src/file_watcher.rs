//! Noticing that a loaded model's files are written to. Its weights are mapped, so it would compute
//! with the new bytes. A file that is replaced, moved or deleted leaves the mapping as it was.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use hone_engine::ModelFiles;
use hone_store::model_files;
use parking_lot::Mutex;

/// `None` once one was written to.
#[derive(Debug)]
pub struct FileWatcher(Mutex<Option<Vec<Watched>>>);

#[derive(Debug)]
struct Watched {
    path: PathBuf,
    file: File,
    seen: Metadata,
}

impl FileWatcher {
    /// To be called before the weights are mapped.
    pub fn new(model: &Path, drafter: Option<&Path>) -> Self {
        let has_weights =
            |path: &PathBuf| !model.is_dir() || path.extension() == Some("safetensors".as_ref());
        let open = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            Some(Watched { seen: file.metadata().ok()?, path, file })
        };
        let files = model_files::files(model).into_iter().filter(has_weights);
        let files = files.chain(drafter.map(Path::to_owned)).filter_map(open);
        Self(Mutex::new(Some(files.collect())))
    }
}

impl ModelFiles for FileWatcher {
    fn were_written(&self) -> bool {
        let mut files = self.0.lock();
        files.take_if(|files| files.iter_mut().any(Watched::was_written));
        files.is_none()
    }
}

impl Watched {
    fn was_written(&mut self) -> bool {
        let Ok(now) = self.file.metadata() else { return true };
        let before = std::mem::replace(&mut self.seen, now);
        let content = |it: &Metadata| (it.len(), it.modified().ok());
        content(&before) != content(&self.seen) || self.has_unexplained_change(&before)
    }

    /// A copy can put the time of the last write back, but not that of the last change. Links,
    /// permissions and names move that too.
    #[cfg(unix)]
    fn has_unexplained_change(&self, before: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;
        let changed = |it: &Metadata| (it.ctime(), it.ctime_nsec());
        let others = |it: &Metadata| (it.nlink(), it.mode(), it.uid(), it.gid());
        changed(before) != changed(&self.seen)
            && others(before) == others(&self.seen)
            && self.path.metadata().is_ok_and(|named| named.ino() == self.seen.ino())
    }

    /// Windows lets nobody write to a mapped file.
    #[cfg(not(unix))]
    fn has_unexplained_change(&self, _: &Metadata) -> bool {
        let _ = &self.path;
        false
    }
}
