//! AnnData's elements in HDF5, written front to back: the data as it comes, then the tree above it.
//!
//! hdf5-pure reads such files for us, but to write one it would hold all strings in memory, and compress on one thread.

mod messages;

use std::collections::BTreeMap;

use cytearc_storage::zarr::{ArraySpec, Attributes};
use cytearc_storage::{DataType, Error, Result};
use messages::{Child, FANOUT, Message, STRING_BYTES, SUPERBLOCK_BYTES, UNDEFINED};
use serde_json::Value;

use super::container::{Container, DEFLATE_LEVEL, NewArray, Packing};
use super::file::FileWriter;

/// Readers load a heap whole.
const HEAP_STRINGS: usize = 4096;

pub(super) struct Hdf5 {
    file: FileWriter,
    compresses: bool,
    arrays: Vec<Open>,
    /// The messages of each group, to which its members add their links.
    groups: BTreeMap<String, Vec<Message>>,
}

struct Open {
    path: String,
    /// A record is one element here.
    spec: ArraySpec,
    size: usize,
    messages: Vec<Message>,
    chunks: Vec<Child>,
}

impl Open {
    fn is_chunked(&self) -> bool {
        self.spec.shape.first().is_some_and(|&rows| rows > 0)
    }
}

impl Hdf5 {
    pub fn new(mut file: FileWriter, compresses: bool) -> Result<Self> {
        file.push(&[0; SUPERBLOCK_BYTES])?;
        Ok(Self { file, compresses, arrays: Vec::new(), groups: BTreeMap::new() })
    }

    /// Writes strings to heaps, and returns the references to them.
    fn strings(&mut self, text: &[String]) -> Result<Vec<u8>> {
        let mut all = Vec::with_capacity(STRING_BYTES * text.len());
        for text in text.chunks(HEAP_STRINGS) {
            let (heap, references) = messages::heap(text, self.file.len());
            self.file.push(&heap)?;
            all.extend(references);
        }
        Ok(all)
    }

    /// Each attribute is text, a boolean, or a list of text or of whole numbers.
    fn attributes(&mut self, attributes: &Attributes) -> Result<Vec<Message>> {
        let items = |value: &'_ Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
        let text = attributes.values().flat_map(items).filter_map(|item| item.as_str().map(String::from));
        let references = self.strings(&text.collect::<Vec<_>>())?;
        let mut references = references.chunks(STRING_BYTES);
        let attribute = |(name, value): (&String, &Value)| {
            let (mut data_type, mut data) = (Some(DataType::F64), Vec::new());
            for item in items(value) {
                data_type = match item {
                    Value::String(_) => (data.extend(references.next().unwrap_or_default()), None).1,
                    Value::Bool(flag) => (data.push(u8::from(flag)), Some(DataType::Bool)).1,
                    _ => (data.extend(item.as_i64().unwrap_or_default().to_le_bytes()), Some(DataType::I64)).1,
                };
            }
            messages::attribute(name, data_type, value.as_array().map(Vec::len).as_slice(), &data)
        };
        Ok(attributes.iter().map(attribute).collect())
    }

    /// Writes the B-tree over an array's chunks, level by level, and returns its root.
    fn index(&mut self, mut children: Vec<Child>, end: u64, axes: usize) -> Result<u64> {
        let node_bytes = messages::index_node_bytes(axes) as u64;
        for level in 0.. {
            let (nodes, mut parents): (Vec<_>, _) = (children.chunks(FANOUT).collect(), Vec::new());
            for (at, own) in nodes.iter().enumerate() {
                let (address, next) = (self.file.len(), nodes.get(at + 1));
                let siblings = [
                    if at > 0 { address - node_bytes } else { UNDEFINED },
                    next.map_or(UNDEFINED, |_| address + node_bytes),
                ];
                self.file.push(&messages::index_node(
                    level,
                    siblings,
                    own,
                    next.map_or(end, |next| next[0].row),
                    axes,
                ))?;
                parents.push(Child { address, ..own[0] });
            }
            children = parents;
            if children.len() == 1 {
                break;
            }
        }
        Ok(children[0].address)
    }

    /// Writes the header of the object at `path`, links it into its group, and returns its address.
    fn object(&mut self, path: &str, messages: &[Message]) -> Result<u64> {
        let header = messages::object_header(messages).ok_or_else(|| {
            Error::invalid(&self.file.place, format!("'{path}' has more columns than HDF5 can list: export to Zarr"))
        })?;
        let (address, (group, name)) = (self.file.push(&header)?, path.rsplit_once('/').unwrap_or(("", path)));
        self.groups.entry(group.into()).and_modify(|group| group.push(messages::link(name, address)));
        Ok(address)
    }

    pub fn finish(mut self) -> Result<()> {
        // A group sorts before its members, and the root before all.
        let mut root = UNDEFINED;
        while let Some((path, messages)) = self.groups.pop_last() {
            root = self.object(&path, &messages)?;
        }
        let superblock = messages::superblock(self.file.len(), root);
        self.file.finish(&superblock)
    }
}

impl Container for Hdf5 {
    fn group(&mut self, path: &str, attributes: Attributes) -> Result<()> {
        let messages = [messages::group(), self.attributes(&attributes)?].concat();
        self.groups.insert(path.into(), messages);
        Ok(())
    }

    fn start(&mut self, NewArray { path, mut spec, fields, attributes }: NewArray) -> Result<(usize, Packing)> {
        let data_type = spec.element.data_type();
        let (mut datatype, mut size) = (messages::datatype(data_type), data_type.map_or(STRING_BYTES, DataType::size));
        if !fields.is_empty() {
            (datatype, size) = (messages::compound(fields, &datatype, size), size * fields.len());
            spec = ArraySpec::new(&spec.shape[..1], &spec.chunks[..1], spec.element);
        }
        let mut open = Open { path: path.into(), spec, size, messages: Vec::new(), chunks: Vec::new() };
        open.messages = messages::dataset(&open.spec.shape, datatype, open.is_chunked());
        let packing = if self.compresses && open.is_chunked() { Packing::Deflate(size) } else { Packing::Plain };
        if let Packing::Deflate(size) = packing {
            open.messages.push(messages::shuffle_and_deflate(size, DEFLATE_LEVEL));
        }
        open.messages.extend(self.attributes(&attributes)?);
        self.arrays.push(open);
        Ok((self.arrays.len() - 1, packing))
    }

    fn text_bytes(&mut self, _: usize, text: &[String]) -> Result<Vec<u8>> {
        self.strings(text)
    }

    fn put(&mut self, array: usize, chunk: Vec<u8>) -> Result<()> {
        let Open { spec, chunks, .. } = &mut self.arrays[array];
        let row = (chunks.len() * spec.chunks.first().unwrap_or(&0)) as u64;
        chunks.push(Child { address: self.file.push(&chunk)?, row, len: chunk.len() as u32 });
        Ok(())
    }

    fn end(&mut self, array: usize) -> Result<()> {
        let open = &mut self.arrays[array];
        let (is_chunked, size, path, spec) = (open.is_chunked(), open.size, open.path.clone(), open.spec.clone());
        let (chunks, mut messages) = (std::mem::take(&mut open.chunks), std::mem::take(&mut open.messages));
        messages.push(match chunks.first() {
            Some(_) if is_chunked => {
                let end = (chunks.len() * spec.chunks[0]) as u64;
                messages::chunked(self.index(chunks, end, spec.shape.len())?, &spec.chunks, size)
            }
            Some(only) => messages::contiguous(only.address, only.len.into()),
            None => messages::contiguous(UNDEFINED, 0),
        });
        self.object(&path, &messages).map(drop)
    }
}
