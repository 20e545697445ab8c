use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cytearc_storage::io::{is_remote, local_path, shown, with_path};
use cytearc_storage::{Context, Error, Result, Staged};

/// A file that appears whole, at [`finish`](Self::finish), or not at all.
pub struct OutputFile {
    file: File,
    staged: Staged,
    path: PathBuf,
}

impl OutputFile {
    /// Starts the file, and its folder if need be. One that exists is an error unless `overwrite` is set.
    pub fn create(path: &Path, overwrite: bool, context: &Context) -> Result<Self> {
        if !is_remote(path) && local_path(path)?.is_dir() {
            return Err(Error::invalid(path.display(), "it is a folder: name a file"));
        }
        let staged = Staged::new(path, overwrite, context)?;
        let file = File::create_new(staged.path()).map_err(|error| Error::io("write", path.display(), error))?;
        staged.keep_access()?;
        Ok(Self { file, staged, path: path.into() })
    }

    /// The unfinished file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The folder in which it is being made.
    pub(super) fn folder(&self) -> &Path {
        self.staged.folder()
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
        let made = self.staged.path();
        self.staged.publish(&made)
    }
}

/// The extension of a file's name, in lower case.
pub fn extension_of(path: &Path) -> String {
    Path::new(&shown(path)).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// A path or a URL with another extension.
pub fn with_extension(path: &Path, extension: &str) -> PathBuf {
    with_path(path, |path| path.with_extension(extension))
}

/// Starts a web page at `path`.
pub fn page_file(path: &Path, overwrite: bool, context: &Context) -> Result<OutputFile> {
    if !["html", "htm"].contains(&&extension_of(path)[..]) {
        return Err(Error::invalid(path.display(), "the name of a page ends in .html"));
    }
    OutputFile::create(path, overwrite, context)
}
