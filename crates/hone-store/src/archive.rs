//! Fetches a pinned `.tar.xz` or `.zip` archive, and keeps some of its files.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use hone_files::Lock;

use crate::download::{self, Download};
use crate::hub::{LargeFile, RemoteFile, Revision};
use crate::{Hub, Progress, StoreError};

pub struct Archive<'a> {
    /// On the server.
    pub path: &'a str,
    pub size: u64,
    pub sha256: &'a str,
    /// Each wanted file's path below the archive's top folder, and the name to give it.
    pub files: &'a [(&'a str, &'a str)],
}

impl Archive<'_> {
    /// `folder` appears only once it is complete, and an interrupted download resumes.
    pub fn install(
        &self,
        server: &Hub,
        folder: &Path,
        report: &mut dyn FnMut(Progress),
    ) -> Result<(), StoreError> {
        let work = folder.with_added_extension("partial");
        let (failed, unpacked) = (StoreError::io(&work), work.join("unpacked"));
        let revision = &Revision::plain(server);
        let lock = folder.with_added_extension("lock");
        let _lock = revision.client.wait_for_lock(|| Lock::try_acquire(&lock).map_err(&failed))?;
        if self.files.iter().all(|(_, name)| folder.join(name).exists()) {
            return Ok(());
        }
        fs::create_dir_all(&unpacked).map_err(&failed)?;
        let lfs = Some(LargeFile { oid: self.sha256.into() });
        let file = RemoteFile { path: self.path.into(), size: self.size, oid: None, lfs };
        let files = [file];
        let progress = download::plan(&work, &files)?;
        Download { revision, folder: &work, name: self.path, progress, report }.fetch(&files[0])?;
        self.unpack(&work.join(self.path), &unpacked).map_err(&failed)?;
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(&failed)?;
        }
        fs::rename(&unpacked, folder).and_then(|()| fs::remove_dir_all(&work)).map_err(&failed)
    }

    fn unpack(&self, archive: &Path, folder: &Path) -> io::Result<()> {
        let mut missing = self.files.to_vec();
        let mut keep_if_wanted = |path: PathBuf, contents: &mut dyn Read| -> io::Result<()> {
            let path: PathBuf = path.components().skip(1).collect();
            if let Some(place) = missing.iter().position(|(wanted, _)| path == Path::new(wanted)) {
                let mut output = File::create(folder.join(missing.swap_remove(place).1))?;
                io::copy(contents, &mut output)?;
                output.sync_all()?;
            }
            Ok(())
        };
        let reader = BufReader::new(File::open(archive)?);
        if self.path.ends_with(".zip") {
            let mut zip = zip::ZipArchive::new(reader)?;
            for index in 0..zip.len() {
                let mut entry = zip.by_index(index)?;
                keep_if_wanted(entry.mangled_name(), &mut entry)?;
            }
        } else {
            for entry in tar::Archive::new(lzma_rust2::XzReader::new(reader, true)).entries()? {
                let mut entry = entry?;
                keep_if_wanted(entry.path()?.into_owned(), &mut entry)?;
            }
        }
        missing
            .first()
            .map_or(Ok(()), |(path, _)| Err(io::Error::other(format!("the archive lacks {path}"))))
    }
}
