//! Zarr v2 arrays of a structured type, in which anndata kept its tables before 0.7.

use std::ops::Range;
use std::sync::Arc;

use cytearc_codecs::{Compressor, Encoding};
use cytearc_storage::io::{Store, join};
use cytearc_storage::{DataType, Error, Result};
use serde_json::Value;

use super::DECODER;
use crate::tree::Holds;
use crate::tree::field::{Field, Member, Records, Text};

const MAX_CHUNK_BYTES: usize = 32 << 20;

pub struct Structured {
    store: Arc<dyn Store>,
    path: String,
    rows: usize,
    chunk: usize,
    record_bytes: usize,
    compressor: Compressor,
    pub members: Vec<(String, Member)>,
}

/// A field that starts at `offset`, from NumPy's description such as `["X_pca", "<f4", [50]]`.
fn member(description: &Value, offset: usize) -> Option<(String, Member)> {
    let (order, code) = description[1].as_str()?.split_at_checked(1)?;
    let (kind, len) = code.split_at_checked(1)?;
    let len: u16 = len.parse().ok()?;
    let number = |name: &str| DataType::from_name(&format!("{name}{}", 8 * u32::from(len)));
    let (data_type, text) = match kind {
        "b" if len == 1 => (Some(DataType::Bool), None),
        "i" => (number("int"), None),
        "u" => (number("uint"), None),
        "f" => (number("float"), None),
        "S" => (None, Some(Text::Bytes)),
        "U" if order == "<" => (None, Some(Text::Utf32)),
        _ => return None,
    };
    let member = Member {
        offset,
        size: usize::from(len) * if kind == "U" { 4 } else { 1 },
        dimensions: serde_json::from_value::<Option<_>>(description[2].clone()).ok()?.unwrap_or_default(),
        holds: data_type.map(Holds::Numbers).or(text.as_ref().map(|_| Holds::Text))?,
        big_endian: order == ">",
        text: text.unwrap_or(Text::Bytes),
    };
    Some((description[0].as_str()?.into(), member))
}

impl Structured {
    /// The array at `path`, if there is one and it holds records.
    pub fn open(store: &Arc<dyn Store>, path: &str) -> Result<Option<Self>> {
        let metadata =
            store.get(&join(path, ".zarray"))?.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let Some(metadata) = metadata.filter(|metadata| metadata["dtype"].is_array()) else { return Ok(None) };
        let problem = "its records are in a form that is not read: read and write the store with a current anndata";
        Self::new(store, path, &metadata).map(Some).ok_or_else(|| Error::invalid(store.place(path), problem))
    }

    fn new(store: &Arc<dyn Store>, path: &str, metadata: &Value) -> Option<Self> {
        let (mut members, mut record_bytes) = (Vec::new(), 0);
        for description in metadata["dtype"].as_array()? {
            let (name, member) = member(description, record_bytes)?;
            record_bytes = member.bytes().end;
            members.push((name, member));
        }
        let length = |name: &str| serde_json::from_value::<[usize; 1]>(metadata[name].clone()).ok().map(|[len]| len);
        let (rows, chunk) = (length("shape")?, length("chunks")?);
        let compressor = match metadata["compressor"]["id"].as_str() {
            None => Compressor::None,
            Some("blosc") => Compressor::BLOSC_LZ4,
            Some("zstd") => Compressor::Zstd,
            Some("zlib") => Compressor::Zlib,
            Some("gzip") => Compressor::Gzip,
            Some(_) => return None,
        };
        let is_plain = metadata["filters"].as_array().is_none_or(Vec::is_empty);
        (is_plain && (1..=MAX_CHUNK_BYTES).contains(&chunk.checked_mul(record_bytes)?)).then(|| Self {
            store: store.clone(),
            path: path.into(),
            rows,
            chunk,
            record_bytes,
            compressor,
            members,
        })
    }

    pub fn field(self, name: &str) -> Option<Field> {
        let member = self.members.iter().find(|member| member.0 == name)?.1.clone();
        let (place, rows, record_bytes) = (self.store.place(&join(&self.path, name)), self.rows, self.record_bytes);
        Some(Field::new(place, Records { rows, record_bytes, read: Box::new(move |rows| self.read(rows)) }, member))
    }

    fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let (mut records, size) = (Vec::new(), self.record_bytes);
        let encoding = Encoding { compressor: self.compressor, item_size: size, checksum: false };
        for chunk in rows.start / self.chunk..rows.end.div_ceil(self.chunk) {
            let (key, mut decoded) = (join(&self.path, &chunk.to_string()), vec![0; self.chunk * size]);
            if let Some(bytes) = self.store.get(&key)? {
                let done = DECODER.with_borrow_mut(|decoder| decoder.decode(&encoding, &bytes, &mut decoded));
                done.map_err(|error| Error::damaged(self.store.place(&key), error))?;
            }
            let first = chunk * self.chunk;
            records
                .extend(&decoded[rows.start.saturating_sub(first) * size..(rows.end - first).min(self.chunk) * size]);
        }
        Ok(records)
    }
}
