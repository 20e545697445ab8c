//! A file or a folder that is made aside, and then moved into place in one step.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::access::{keep_access, limit_access};
use crate::draft::{Claim, STAGED, cannot_replace, exchange};
use crate::io::{Upload, is_remote, local_path, sync};
use crate::{Context, Error, Result};

/// The claim on an output that is not a store of its own, for which there is [`Draft`](crate::Draft).
///
/// Dropping it removes what was made. If the process is killed instead, the next claim on that output does.
pub struct Staged {
    claim: Claim,
    target: PathBuf,
    overwrite: bool,
    /// The way to a remote target.
    upload: Option<Box<Upload>>,
}

impl Staged {
    /// Claims `target`. With `overwrite`, whatever is there will be replaced: the caller checks that it may be.
    /// A remote file is made on a local disk. A remote folder is never replaced, and its files appear one by one.
    pub fn new(target: &Path, overwrite: bool, context: &Context) -> Result<Self> {
        if let Some(upload) = Upload::new(target, overwrite, context)? {
            let mut private = tempfile::Builder::new();
            let folder =
                private.prefix("cytearc-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(&upload.tmp_dir);
            let folder = folder.map_err(|error| Error::io("create a folder in", upload.tmp_dir.display(), error))?;
            let claim = Claim::owning(&folder.keep(), target)?;
            claim.note(STAGED).map_err(|error| Error::io("write", target.display(), error))?;
            return Ok(Self { claim, target: target.into(), overwrite, upload: Some(Box::new(upload)) });
        }
        let shown = local_path(target)?;
        if !overwrite && shown.symlink_metadata().is_ok() {
            return Err(Error::Exists { place: shown.display().to_string() });
        }
        let target = shown.canonicalize().unwrap_or_else(|_| shown.components().collect());
        let claim = Claim::beside(&target, shown)?;
        claim.note(STAGED).map_err(|error| Error::io("write", shown.display(), error))?;
        Ok(Self { claim, target, overwrite, upload: None })
    }

    /// Where to make the file or the folder.
    pub fn path(&self) -> PathBuf {
        self.claim.folder.join(STAGED)
    }

    /// The folder that holds [`path`](Self::path), on the disk that it is made on.
    pub fn folder(&self) -> &Path {
        &self.claim.folder
    }

    /// Gives what is at [`path`](Self::path) the mode and the group of what it will replace.
    pub fn keep_access(&self) -> Result<()> {
        let kept = if self.target.exists() { keep_access(&self.target, &self.path()) } else { Ok(()) };
        kept.map_err(|error| Error::io("set the mode of", self.target.display(), error))
    }

    /// Closes what is at [`path`](Self::path) to whoever may not open `source`, or what it will replace.
    pub fn limit_access_to(&self, source: &Path) -> Result<()> {
        self.keep_access()?;
        let source = (!is_remote(source)).then(|| local_path(source)).transpose()?;
        let limited = source.map_or(Ok(()), |source| limit_access(source, &self.path()));
        limited.map_err(|error| Error::io("set the mode of", self.target.display(), error))
    }

    /// Moves `made`, which is at or under [`path`](Self::path) and has been flushed, into place.
    pub fn publish(self, made: &Path) -> Result<()> {
        if let Some(upload) = &self.upload {
            return upload.send_path(made);
        }
        let failed = |error: io::Error| Error::io("write", self.target.display(), error);
        File::open(made).and_then(|made| sync(&made)).map_err(failed)?;
        match self.target.symlink_metadata() {
            Ok(_) if !self.overwrite => return Err(Error::Exists { place: self.target.display().to_string() }),
            // An empty folder needs no exchange, which not every file system can do.
            Ok(old) if old.is_dir() => fs::rename(made, &self.target)
                .or_else(|_| exchange(made, &self.target))
                .map_err(|error| cannot_replace(&self.target, &error))?,
            _ => fs::rename(made, &self.target).map_err(failed)?,
        }
        File::open(self.claim.folder.join("..")).map_or(Ok(()), |parent| sync(&parent)).map_err(failed)
    }
}
