use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cytearc_storage::{Error, Result, keep_access};
use tempfile::NamedTempFile;

/// A file that appears whole, at [`finish`](Self::finish), or not at all.
pub struct OutputFile {
    unfinished: NamedTempFile,
    path: PathBuf,
    overwrite: bool,
}

impl OutputFile {
    /// Starts the file, and its folder if need be. One that exists is an error unless `overwrite` is set.
    pub fn create(path: &Path, overwrite: bool) -> Result<Self> {
        let failed = |error| Error::io("write", path.display(), error);
        if path.is_dir() {
            return Err(Error::invalid(path.display(), "it is a folder: name a file"));
        } else if !overwrite && path.symlink_metadata().is_ok() {
            return Err(Error::Exists { place: path.display().to_string() });
        }
        let replaces = path.is_file();
        std::fs::create_dir_all(folder_of(path)).map_err(failed)?;
        let unfinished = tempfile::Builder::new()
            .prefix(".cytearc-")
            .permissions(Permissions::from_mode(if replaces { 0o600 } else { 0o666 }))
            .tempfile_in(folder_of(path))
            .map_err(failed)?;
        if replaces {
            keep_access(path, unfinished.path()).map_err(failed)?;
        }
        Ok(Self { unfinished, path: path.into(), overwrite })
    }

    /// The unfinished file.
    pub fn file(&self) -> &File {
        self.unfinished.as_file()
    }

    /// The error for a write to it that failed.
    pub fn failed(&self, error: io::Error) -> Error {
        Error::io("write", self.path.display(), error)
    }

    /// Appends `bytes`, and finishes.
    pub fn finish_with(self, bytes: &[u8]) -> Result<()> {
        self.file().write_all(bytes).map_err(|error| self.failed(error))?;
        self.finish()
    }

    /// Gives the file its name, once its bytes are on the disk.
    pub fn finish(self) -> Result<()> {
        self.file().sync_all().map_err(|error| self.failed(error))?;
        let Self { unfinished, path, overwrite } = self;
        let named = if overwrite { unfinished.persist(&path) } else { unfinished.persist_noclobber(&path) };
        named.map(drop).map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => Error::Exists { place: path.display().to_string() },
            _ => Error::io("write", path.display(), failure.error),
        })
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The extension of a file's name, in lower case.
pub fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Starts a web page at `path`.
pub fn page_file(path: &Path, overwrite: bool) -> Result<OutputFile> {
    if !["html", "htm"].contains(&&extension_of(path)[..]) {
        return Err(Error::invalid(path.display(), "the name of a page ends in .html"));
    }
    OutputFile::create(path, overwrite)
}
