//! Tables and matrices of results, streamed to a file or to any writer, and counts in the formats of other tools.

pub(crate) mod counts;
mod delimited;
mod file;
mod matrix;
mod npy;
mod parquet;
mod spectrum;

use std::io::{self, Write};
use std::path::Path;

pub use counts::{CountFormat, Element, ExportOptions, annotations, export_counts, graph_rows, run_columns};
use cytearc_layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, Error, Result, Values};
pub use file::{OutputFile, extension_of, page_file, with_extension};
pub use matrix::{ArrayFile, Labels, SquareWriter, labels_beside};
pub use spectrum::write_spectrum;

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
    destination: Option<OutputFile>,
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
        let place = cytearc_storage::io::shown(path);
        let failed = |error| Error::io("write", &place, error);
        let extension = extension_of(path);
        if !["tsv", "txt", "bed", "csv", "parquet", "npy"].contains(&&extension[..]) {
            return Err(Error::invalid(place, "its extension names no format: use .tsv, .csv, .parquet or .npy"));
        }
        let bytes = if extension == "parquet" { parquet::Parquet::bytes(fields, rows) } else { 0 };
        if bytes > 0 {
            let step = || format!("writing {} columns to {place}", fields.len());
            let remedy = Some("write .tsv or .npy, or ask for fewer columns".into());
            context.resources.admit(bytes, step).map_err(|over| OverBudget { remedy, ..over })?;
        }
        let destination = OutputFile::create(path, overwrite, context)?;
        let file = destination.file().try_clone().map_err(failed)?;
        let format: Box<dyn Format> = match &extension[..] {
            "parquet" => Box::new(parquet::Parquet::new(file, fields, rows).map_err(failed)?),
            "npy" => Box::new(npy::Npy::new(file, fields, destination.folder()).map_err(failed)?),
            other => Box::new(delimited::Delimited::new(file, if other == "csv" { b',' } else { b'\t' }, fields)),
        };
        Ok(Self { format, place, bytes, destination: Some(destination) })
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
        self.format.finish().map_err(|error| Error::io("write", self.place, error))?;
        self.destination.map_or(Ok(()), OutputFile::finish)
    }
}
