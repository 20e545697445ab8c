use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cytearc_storage::io::{Upload, local_path, shown, with_path};
use cytearc_storage::{Context, Error, Result, keep_access};
use tempfile::NamedTempFile;

/// A file that appears whole, at [`finish`](Self::finish), or not at all.
pub struct OutputFile {
    unfinished: Unfinished,
    path: PathBuf,
    overwrite: bool,
}

enum Unfinished {
    Local(NamedTempFile),
    Remote(File, Box<Upload>),
}

impl OutputFile {
    /// Starts the file, and its folder if need be. One that exists is an error unless `overwrite` is set.
    pub fn create(path: &Path, overwrite: bool, context: &Context) -> Result<Self> {
        let failed = |error| Error::io("write", path.display(), error);
        if let Some(upload) = Upload::new(path, overwrite, context)? {
            let file = tempfile::tempfile_in(&upload.tmp_dir).map_err(failed)?;
            return Ok(Self { unfinished: Unfinished::Remote(file, Box::new(upload)), path: path.into(), overwrite });
        }
        let path = local_path(path)?;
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
        Ok(Self { unfinished: Unfinished::Local(unfinished), path: path.into(), overwrite })
    }

    /// The unfinished file.
    pub fn file(&self) -> &File {
        match &self.unfinished {
            Unfinished::Local(file) => file.as_file(),
            Unfinished::Remote(file, _) => file,
        }
    }

    /// The folder in which it is being made.
    pub(super) fn folder(&self) -> &Path {
        if let Unfinished::Remote(_, upload) = &self.unfinished { &upload.tmp_dir } else { folder_of(&self.path) }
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
        let Self { unfinished, path, overwrite } = self;
        let unfinished = match unfinished {
            Unfinished::Local(file) => file,
            Unfinished::Remote(file, upload) => return upload.send(file),
        };
        unfinished.as_file().sync_all().map_err(|error| Error::io("write", path.display(), error))?;
        let named = if overwrite { unfinished.persist(&path) } else { unfinished.persist_noclobber(&path) };
        named.map(drop).map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => Error::Exists { place: path.display().to_string() },
            _ => Error::io("write", path.display(), failure.error),
        })
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
