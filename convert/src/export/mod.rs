//! Tables of results, streamed to a file or to any writer.

mod delimited;
mod npy;
mod parquet;

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cytearc_layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, Error, Result, Values, keep_access};
use tempfile::TempPath;

/// One file format.
trait Format: Send {
    fn push(&mut self, columns: &[Values]) -> io::Result<()>;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Writes a table in batches of columns. A file appears whole, at [`finish`](Self::finish), or not at all.
pub struct TableWriter {
    format: Box<dyn Format>,
    place: String,
    bytes: u64,
    /// The unfinished file, where it goes, and whether it may replace one.
    destination: Option<(TempPath, PathBuf, bool)>,
}

impl TableWriter {
    /// Writes TSV to `out`, which messages call `place`.
    pub fn to_writer(out: impl Write + Send + 'static, place: &str, fields: &[Field]) -> Self {
        Self {
            format: Box::new(delimited::Delimited::new(out, b'\t', fields)),
            place: place.into(),
            bytes: 0,
            destination: None,
        }
    }

    /// Writes the format that the extension names: `tsv` (also `txt` or `bed`), `csv`, `parquet` or `npy`.
    /// `rows` is about the most rows that will come.
    pub fn create(path: &Path, fields: &[Field], rows: u64, overwrite: bool, context: &Context) -> Result<Self> {
        let place = path.display().to_string();
        let failed = |error| Error::io("write", &place, error);
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if !["tsv", "txt", "bed", "csv", "parquet", "npy"].contains(&&extension[..]) {
            return Err(Error::invalid(place, "its extension names no format: use .tsv, .csv, .parquet or .npy"));
        }
        if path.is_dir() {
            return Err(Error::invalid(place, "it is a folder: name a file"));
        } else if !overwrite && path.symlink_metadata().is_ok() {
            return Err(Error::Exists { place });
        }
        let bytes = if extension == "parquet" { parquet::Parquet::bytes(fields, rows) } else { 0 };
        if bytes > 0 {
            let step = || format!("writing {} columns to {place}", fields.len());
            let remedy = Some("write .tsv or .npy, or ask for fewer columns".into());
            context.resources.admit(bytes, step).map_err(|over| OverBudget { remedy, ..over })?;
        }
        let replaces = path.is_file();
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(failed)?;
        let mut builder = tempfile::Builder::new();
        let (file, unfinished) = builder
            .prefix(".cytearc-")
            .permissions(Permissions::from_mode(if replaces { 0o600 } else { 0o666 }))
            .tempfile_in(folder)
            .map_err(failed)?
            .into_parts();
        if replaces {
            keep_access(path, &unfinished).map_err(failed)?;
        }
        let format: Box<dyn Format> = match &extension[..] {
            "parquet" => Box::new(parquet::Parquet::new(file, fields, rows).map_err(failed)?),
            "npy" => Box::new(npy::Npy::new(file, fields, folder).map_err(failed)?),
            other => Box::new(delimited::Delimited::new(file, if other == "csv" { b',' } else { b'\t' }, fields)),
        };
        Ok(Self { format, place, bytes, destination: Some((unfinished, path.into(), overwrite)) })
    }

    /// The memory that it takes beyond a copy of the fields and small buffers.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds rows: the values of each field, all of one length.
    pub fn push(&mut self, columns: &[Values]) -> Result<()> {
        self.format.push(columns).map_err(|error| Error::io("write", &self.place, error))
    }

    /// Completes the table.
    pub fn finish(self) -> Result<()> {
        let publish = |(unfinished, path, overwrite): (TempPath, PathBuf, bool)| {
            std::fs::File::open(&unfinished)?.sync_all()?;
            Ok(if overwrite { unfinished.persist(path) } else { unfinished.persist_noclobber(path) }?)
        };
        self.format.finish().and_then(|()| self.destination.map_or(Ok(()), publish)).map_err(|error| {
            match error.kind() {
                ErrorKind::AlreadyExists => Error::Exists { place: self.place },
                _ => Error::io("write", self.place, error),
            }
        })
    }
}
