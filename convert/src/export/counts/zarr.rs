//! AnnData's elements in Zarr v3.

use cytearc_codecs::{Compressor, Encoding};
use cytearc_storage::zarr::{ArraySpec, ArrayWriter, Attributes, ElementType, text_bytes};
use cytearc_storage::{Draft, Profile, Result};
use serde_json::{Value, json};

use super::container::{Container, NewArray, Packing};

pub(super) struct Zarr {
    arrays: Vec<Open>,
    root: Attributes,
    compressor: Compressor,
    /// Dropped last, when no write is in flight any more.
    draft: Draft,
}

struct Open {
    path: String,
    spec: ArraySpec,
    attributes: Attributes,
    /// `None` for records, which the engine does not read, and once it is complete.
    writer: Option<ArrayWriter>,
    chunks: usize,
}

impl Zarr {
    pub fn new(draft: Draft, profile: Profile) -> Self {
        Self { arrays: Vec::new(), root: Attributes::new(), compressor: profile.for_genotypes(), draft }
    }

    pub fn commit(self) -> Result<()> {
        self.draft.commit(self.root)
    }
}

/// The metadata of an array of records, in zarr-python's `struct` type.
fn records_metadata(array: &NewArray) -> Value {
    let named = |name: &str, configuration: Value| json!({"name": name, "configuration": configuration});
    let (own_type, fill) = match array.spec.element {
        ElementType::Number(data_type) => (json!(data_type.name()), json!(0)),
        text => (named("fixed_length_utf32", json!({"length_bytes": text.size()})), json!("")),
    };
    let fields: Vec<_> = array.fields.iter().map(|name| json!({"name": name, "data_type": own_type})).collect();
    json!({
        "zarr_format": 3, "node_type": "array", "shape": array.spec.shape[..1], "attributes": array.attributes,
        "data_type": named("struct", json!({"fields": fields})),
        "fill_value": array.fields.iter().map(|name| (name.clone(), fill.clone())).collect::<Attributes>(),
        "chunk_grid": named("regular", json!({"chunk_shape": array.spec.chunks[..1]})),
        "chunk_key_encoding": named("default", json!({"separator": "/"})),
        "codecs": [
            named("bytes", json!({"endian": "little"})),
            named("zstd", json!({"level": Compressor::ZSTD_LEVEL, "checksum": false})),
            {"name": "crc32c"},
        ],
    })
}

impl Container for Zarr {
    fn group(&mut self, path: &str, attributes: Attributes) -> Result<()> {
        if path.is_empty() {
            self.root = attributes;
            return Ok(());
        }
        self.draft.write_group(path, attributes)
    }

    fn start(&mut self, array: NewArray) -> Result<(usize, Packing)> {
        let (mut writer, mut encoding) =
            (None, Encoding { compressor: Compressor::Zstd, item_size: 1, checksum: true });
        if array.fields.is_empty() {
            encoding = writer
                .insert(ArrayWriter::new(&self.draft, array.path, array.spec.clone(), self.compressor)?)
                .encoding();
        } else {
            let metadata = records_metadata(&array).to_string();
            self.draft.writer_of(array.path)?.put(&format!("{}/zarr.json", array.path), metadata.into())?;
        }
        let NewArray { path, spec, attributes, .. } = array;
        self.arrays.push(Open { path: path.into(), spec, attributes, writer, chunks: 0 });
        Ok((self.arrays.len() - 1, Packing::Zarr(encoding)))
    }

    fn text_bytes(&mut self, array: usize, text: &[String]) -> Result<Vec<u8>> {
        Ok(text_bytes(self.arrays[array].spec.element, text))
    }

    fn put(&mut self, array: usize, chunk: Vec<u8>) -> Result<()> {
        let Open { path, spec, writer, chunks, .. } = &mut self.arrays[array];
        let at: Vec<usize> = (0..spec.shape.len()).map(|axis| if axis == 0 { *chunks } else { 0 }).collect();
        *chunks += 1;
        match writer {
            Some(writer) => writer.put(&at, chunk),
            None => self.draft.writer_of(path)?.put(&format!("{path}/c/{}", at[0]), chunk.into()),
        }
    }

    fn end(&mut self, array: usize) -> Result<()> {
        let Open { writer, attributes, .. } = &mut self.arrays[array];
        writer.take().map_or(Ok(()), |writer| writer.finish(std::mem::take(attributes)))
    }
}
