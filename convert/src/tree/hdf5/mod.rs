//! HDF5 files. Only this module knows hdf5-pure, whose API changes often.

mod chunks;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use cytearc_codecs::Decoder;
use cytearc_layout::{OverBudget, Resources};
use cytearc_storage::io::{InputFile, is_file, is_remote, shown};
use cytearc_storage::zarr::{ArraySpec, Attributes, ElementType, chunk_box, for_each_shared_run, grid_points};
use cytearc_storage::{Context, DataType, Error, Result};
use hdf5_pure::{AttrValue, Datatype, DatatypeByteOrder, FilterDisposition, FormatError, Layout, VariableLengthType};
use serde_json::{Value, json};

use super::field::{Field, Member, Records, Text};
use super::heap::REFERENCE_BYTES;
use super::{Dataset, Holds, Item, Tree};
use chunks::Filters;

/// HDF5's own limit on a chunk.
const MAX_CHUNK_BYTES: usize = u32::MAX as usize;
/// About the memory for each chunk while the library lists them.
const LISTING_BYTES: u64 = 300;

pub struct Hdf5 {
    name: String,
    tree: hdf5_pure::File,
    file: Arc<InputFile>,
    len: u64,
    resources: Resources,
    /// The groups that have been listed. The library walks a whole group for each name that it looks up.
    listed: Mutex<HashMap<String, Arc<Members>>>,
    /// What was found at paths that no listing has: a soft link's target, or nothing.
    unlisted: Mutex<HashMap<String, Option<Object>>>,
}

type Members = BTreeMap<String, Object>;

#[derive(Clone)]
enum Object {
    Group(hdf5_pure::Group),
    Dataset(hdf5_pure::Dataset),
}

/// The file as the library reads it. It asks for each string by itself, so small reads share a window.
struct Windowed {
    file: Arc<InputFile>,
    len: u64,
    window: Mutex<(u64, Vec<u8>)>,
}

impl hdf5_pure::Source for Windowed {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> std::result::Result<(), FormatError> {
        const WINDOW: u64 = 16 << 10;
        let read = |out: &mut [u8]| {
            self.file.read_exact_at(out, offset).map_err(|error| FormatError::Source(error.to_string()))
        };
        if out.len() > 1024 || offset.saturating_add(WINDOW) > self.len {
            return read(out);
        }
        let (start, bytes) = &mut *self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if offset < *start || (offset - *start) as usize + out.len() > bytes.len() {
            *start = offset;
            bytes.resize(WINDOW as usize, 0);
            read(bytes).inspect_err(|_| bytes.clear())?;
        }
        out.copy_from_slice(&bytes[(offset - *start) as usize..][..out.len()]);
        Ok(())
    }
}

fn unreadable(place: impl Display, error: impl Display) -> Error {
    Error::invalid(place, format!("it is cut short or damaged ({error}): download, copy or export it again"))
}

/// HDF5's signature is at the start, or after a user's block of 512 bytes, 1,024 and so on.
fn has_signature(file: &InputFile) -> std::io::Result<bool> {
    const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";
    let offsets = [0].into_iter().chain((9..63).map(|power| 1 << power));
    for offset in offsets.take_while(|offset| offset + 8 <= file.size()) {
        let mut found = [0; 8];
        file.read_exact_at(&mut found, offset)?;
        if found == *SIGNATURE {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Hdf5 {
    /// Opens a file, or returns `None` if it is not HDF5.
    pub fn open(path: &Path, context: &Context) -> Result<Option<Self>> {
        // To open a pipe and close it again would end its writer.
        if !is_remote(path) && !is_file(path, context)? {
            return Ok(None);
        }
        let (name, file) = (shown(path), Arc::new(InputFile::open_for_seeking(path, context)?));
        if !has_signature(&file).map_err(|error| Error::io("open", &name, error))? {
            return Ok(None);
        }
        let (len, resources) = (file.size(), &context.resources);
        let source = Windowed { file: file.clone(), len, window: Mutex::default() };
        let tree = hdf5_pure::File::from_source(source).map_err(|error| unreadable(&name, error))?;
        Ok(Some(Self {
            name,
            tree,
            file,
            len,
            resources: resources.clone(),
            listed: Mutex::default(),
            unlisted: Mutex::default(),
        }))
    }

    fn find(&self, path: &str) -> Result<Option<Object>> {
        if path.is_empty() {
            return Ok(Some(Object::Group(self.tree.root())));
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let Some(Object::Group(group)) = self.find(parent)? else { return Ok(None) };
        let members = self.members(parent, &group);
        if let Some(member) = members.as_ref().ok().and_then(|members| members.get(name)) {
            return Ok(Some(member.clone()));
        }
        let look_up =
            || group.dataset(name).map(Object::Dataset).or_else(|_| group.group(name).map(Object::Group)).ok();
        let mut unlisted = self.unlisted.lock().unwrap_or_else(PoisonError::into_inner);
        match unlisted.entry(path.into()).or_insert_with(look_up) {
            // One damaged member does not put the others out of reach, but it may be the one that is wanted.
            None => members.map(|_| None),
            found => Ok(found.clone()),
        }
    }

    /// The members of the `group` at `path`.
    fn members(&self, path: &str, group: &hdf5_pure::Group) -> Result<Arc<Members>> {
        let listed = || self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(members) = listed().get(path) {
            return Ok(members.clone());
        }
        let failed = |error| unreadable(self.place(path), error);
        let groups = group.iter_groups().map_err(failed)?.map(|(name, group)| (name, Object::Group(group)));
        let datasets = group.iter_datasets().map_err(failed)?.map(|(name, dataset)| (name, Object::Dataset(dataset)));
        let members = Arc::new(groups.chain(datasets).collect::<Members>());
        listed().insert(path.into(), members.clone());
        Ok(members)
    }

    /// The field of some records that `path` names. A field's own name may hold a `/`.
    fn field(&self, path: &str) -> Option<Field> {
        path.match_indices('/').find_map(|(at, _)| {
            let Ok(Some(Object::Dataset(records))) = self.find(&path[..at]) else { return None };
            let Ok(Datatype::Compound { members, size, .. }) = records.datatype() else { return None };
            let member = members.iter().find(|member| member.name == path[at + 1..])?;
            let (element, dimensions) = match &member.datatype {
                Datatype::Array { base_type, dimensions } => (&**base_type, &dimensions[..]),
                other => (other, &[][..]),
            };
            let (in_heap, (holds, big_endian)) = (matches!(element, Datatype::VariableLength(_)), holds(element));
            let member = Member {
                offset: member.byte_offset as usize,
                size: if in_heap { REFERENCE_BYTES } else { element.type_size() as usize },
                dimensions: dimensions.iter().map(|&len| len as usize).collect(),
                holds,
                big_endian,
                text: if in_heap { Text::Heap(self.file.clone()) } else { Text::Bytes },
            };
            let ([rows], place) = (<[u64; 1]>::try_from(records.shape().ok()?).ok()?, self.place(path));
            let read = Box::new(move |rows: Range<usize>| {
                records.read_raw_rows(rows.start as u64, rows.len() as u64).map_err(|error| unreadable(&place, error))
            });
            Some(Field::new(
                self.place(path),
                Records { rows: rows as usize, record_bytes: size as usize, read },
                member,
            ))
        })
    }

    fn open_dataset(
        &self,
        path: &str,
        dataset: hdf5_pure::Dataset,
    ) -> std::result::Result<Hdf5Dataset, Box<dyn std::error::Error>> {
        let sizes = |lengths: &[u64]| lengths.iter().map(|&len| len as usize).collect::<Vec<_>>();
        let (shape, layout) = (sizes(&dataset.shape()?), dataset.layout()?);
        let (holds, big_endian) = holds(&dataset.datatype()?);
        let data_type = if let Holds::Numbers(data_type) = holds { data_type } else { DataType::U8 };
        let bytes = |shape: &[usize]| {
            shape.iter().try_fold(data_type.size(), |all, &len| all.checked_mul(len)).filter(|&all| all < 1 << 60)
        };
        let total = bytes(&shape).ok_or("its shape is impossible")?;
        let within_file = |start: u64, len: u64| match start.checked_add(len) {
            Some(end) if end <= self.len => Ok(start..end),
            _ => Err(format!("its data goes on past the file's {} bytes", self.len)),
        };
        let mut spec = ArraySpec::new(&shape, &vec![1; shape.len()], ElementType::Number(data_type));
        let storage = match layout {
            Layout::Chunked { chunk_shape, .. } if matches!(holds, Holds::Numbers(_)) => {
                spec = ArraySpec::new(&shape, &sizes(&chunk_shape), spec.element);
                bytes(&spec.chunks)
                    .filter(|&bytes| bytes <= MAX_CHUNK_BYTES && spec.chunks.len() == shape.len())
                    .ok_or("its chunks are impossible")?;
                let (grid, mut chunks) = (spec.grid(), Vec::new());
                // No file has more chunks than bytes.
                let count = grid.iter().product::<usize>().min(self.len as usize) as u64;
                self.resources
                    .admit(LISTING_BYTES * count, || format!("listing the {count} chunks of {}", self.place(path)))?;
                for chunk in dataset.chunks()? {
                    let applied =
                        chunk.filters().dispositions().filter(|(_, use_)| *use_ == FilterDisposition::Applied);
                    let filters = Filters::new(&applied.map(|(filter, _)| filter.id().get()).collect::<Vec<_>>());
                    let bytes = within_file(chunk.address, chunk.storage_size)?;
                    let at: Vec<_> =
                        chunk.offset.iter().zip(&spec.chunks).map(|(&offset, len)| offset as usize / len).collect();
                    let filters = filters.filter(|_| at.iter().zip(&grid).all(|(at, len)| at < len));
                    chunks.extend(filters.map(|filters| (chunk_number(&at, &grid), (bytes, filters))));
                }
                chunks.sort_unstable_by_key(|chunk| chunk.0);
                chunks.shrink_to_fit();
                Storage::Chunks(chunks)
            }
            Layout::Contiguous { address: Some(address), size } => {
                Storage::Run(within_file(address, size.max(total as u64))?.start)
            }
            _ => Storage::Other,
        };
        Ok(Hdf5Dataset { place: self.place(path), dataset, file: self.file.clone(), spec, holds, big_endian, storage })
    }
}

fn chunk_number(at: &[usize], grid: &[usize]) -> usize {
    at.iter().zip(grid).fold(0, |number, (at, len)| number * len + at)
}

/// What a dataset of this type holds, and whether its numbers are big-endian.
fn holds(datatype: &Datatype) -> (Holds, bool) {
    let number = |name: &str, bytes: u32, order| {
        let holds = DataType::from_name(&format!("{name}{}", 8 * bytes)).map_or(Holds::Other, Holds::Numbers);
        (holds, order == DatatypeByteOrder::BigEndian)
    };
    match datatype {
        Datatype::FixedPoint(kind) => {
            number(if kind.layout().signed() { "int" } else { "uint" }, kind.size().get(), kind.byte_order())
        }
        Datatype::FloatingPoint(kind) => number("float", kind.size().get(), kind.byte_order()),
        // This is how h5py stores booleans.
        Datatype::Enumeration { size: 1, members, .. } if members.len() == 2 => (Holds::Numbers(DataType::Bool), false),
        Datatype::Enumeration { base_type, .. } => holds(base_type),
        Datatype::String { .. } | Datatype::VariableLength(VariableLengthType::String(_)) => (Holds::Text, false),
        _ => (Holds::Other, false),
    }
}

fn attribute(value: &AttrValue) -> Value {
    let one = value.as_str().map(Value::from).or(value.as_i64().map(Value::from)).or(value.as_f64().map(Value::from));
    let many = || {
        value
            .as_strings()
            .map(|text| json!(text))
            .or(value.to_i64s().map(Value::from))
            .or(value.to_f64s().map(Value::from))
    };
    one.or_else(many).unwrap_or_default()
}

impl Tree for Hdf5 {
    fn place(&self, path: &str) -> String {
        if path.is_empty() { self.name.clone() } else { format!("{} ({path})", self.name) }
    }

    fn item(&self, path: &str) -> Result<Option<Item>> {
        let failed = |error: &dyn Display| unreadable(self.place(path), error);
        let found = self.find(path)?;
        if let Some(Object::Dataset(dataset)) = found {
            if let Ok(Datatype::Compound { members, .. }) = dataset.datatype() {
                return Ok(Some(Item::Records(members.into_iter().map(|member| member.name).collect())));
            }
            let opened = self.open_dataset(path, dataset).map_err(|error| match error.downcast::<OverBudget>() {
                Ok(refusal) => (*refusal).into(),
                Err(error) => failed(&error),
            });
            return Ok(Some(Item::Dataset(Arc::new(opened?))));
        }
        match found {
            Some(Object::Group(group)) => Ok(Some(Item::Group(self.members(path, &group)?.keys().cloned().collect()))),
            _ => Ok(self.field(path).map(|field| Item::Dataset(Arc::new(field)))),
        }
    }

    fn attributes(&self, path: &str) -> Result<Attributes> {
        let found = match self.find(path)? {
            Some(Object::Dataset(dataset)) => dataset.attrs(),
            Some(Object::Group(group)) => group.attrs(),
            None => return Err(unreadable(self.place(path), "it is missing")),
        };
        let found = found.map_err(|error| unreadable(self.place(path), error))?;
        Ok(found.iter().map(|(name, value)| (name.clone(), attribute(value))).collect())
    }
}

enum Storage {
    /// Plain elements from this offset on.
    Run(u64),
    /// The chunks that are decoded here, by their ascending numbers. The library reads any others.
    Chunks(Vec<(usize, (Range<u64>, Filters))>),
    Other,
}

struct Hdf5Dataset {
    place: String,
    dataset: hdf5_pure::Dataset,
    file: Arc<InputFile>,
    spec: ArraySpec,
    holds: Holds,
    big_endian: bool,
    storage: Storage,
}

thread_local! {
    /// A decoder, and buffers for a chunk as stored, as shuffled and as decoded.
    static SCRATCH: RefCell<(Decoder, [Vec<u8>; 3])> = RefCell::default();
}

impl Hdf5Dataset {
    fn read_at(&self, out: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(out, offset).map_err(|error| Error::io("read", &self.place, error))
    }

    fn read_by_library(&self, region: &[Range<usize>]) -> Result<Vec<u8>> {
        let (start, count): (Vec<_>, Vec<_>) =
            region.iter().map(|range| (range.start as u64, range.len() as u64)).unzip();
        let bytes = self.dataset.read_raw_region(&start, &count).map_err(|error| unreadable(&self.place, error))?;
        let expected = region.iter().map(Range::len).product::<usize>() * self.spec.element.size();
        if bytes.len() == expected { Ok(bytes) } else { Err(unreadable(&self.place, "it has too few elements")) }
    }

    fn read_chunk(
        &self,
        at: &[usize],
        stored: Option<&(Range<u64>, Filters)>,
        region: &[Range<usize>],
        out: &mut [u8],
    ) -> Result<()> {
        let (size, chunk) = (self.spec.element.size(), chunk_box(at, &self.spec.chunks));
        let copy = |bytes: &[u8], from: &[Range<usize>], out: &mut [u8]| {
            for_each_shared_run(from, region, |run, to| {
                out[to * size..][..run.len() * size].copy_from_slice(&bytes[run.start * size..run.end * size])
            });
        };
        let Some((bytes, filters)) = stored else {
            let shared: Vec<_> =
                chunk.iter().zip(region).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
            return self.read_by_library(&shared).map(|bytes| copy(&bytes, &shared, out));
        };
        SCRATCH.with_borrow_mut(|(decoder, [encoded, spare, decoded])| {
            encoded.resize((bytes.end - bytes.start) as usize, 0);
            self.read_at(encoded, bytes.start)?;
            let mut decode = |out: &mut [u8]| {
                let failed = |problem| unreadable(&self.place, format!("in the chunk at {:?}, {problem}", chunk[0]));
                filters.decode(decoder, encoded, size, spare, out).map_err(failed)
            };
            if let ([chunk], [region]) = (&chunk[..], region)
                && region.start <= chunk.start
                && chunk.end <= region.end
            {
                return decode(&mut out[(chunk.start - region.start) * size..][..chunk.len() * size]);
            }
            decoded.resize(self.spec.chunk_len() * size, 0);
            decode(decoded).map(|()| copy(decoded, &chunk, out))
        })
    }
}

impl Dataset for Hdf5Dataset {
    fn place(&self) -> &str {
        &self.place
    }

    fn shape(&self) -> &[usize] {
        &self.spec.shape
    }

    fn chunks(&self) -> &[usize] {
        &self.spec.chunks
    }

    fn holds(&self) -> Holds {
        self.holds
    }

    fn index_bytes(&self) -> u64 {
        if let Storage::Chunks(chunks) = &self.storage { size_of_val(&chunks[..]) as u64 } else { 0 }
    }

    fn read_numbers(&self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let size = self.data_type()?.size();
        if region.len() != self.shape().len() || region.iter().zip(self.shape()).any(|(range, &len)| range.end > len) {
            return Err(unreadable(&self.place, format!("its shape is {:?}, and {region:?} is needed", self.shape())));
        }
        match &self.storage {
            _ if out.is_empty() => {}
            Storage::Run(start) => {
                let mut runs = Vec::new();
                for_each_shared_run(&self.spec.all(), region, |run, to| runs.push((run, to)));
                for (run, to) in runs {
                    self.read_at(&mut out[to * size..][..run.len() * size], start + (run.start * size) as u64)?;
                }
            }
            Storage::Chunks(chunks) => {
                let grid = self.spec.grid();
                for at in grid_points(self.spec.chunks_in(region)) {
                    let found = chunks.binary_search_by_key(&chunk_number(&at, &grid), |chunk| chunk.0);
                    self.read_chunk(&at, found.ok().map(|found| &chunks[found].1), region, out)?;
                }
            }
            Storage::Other => out.copy_from_slice(&self.read_by_library(region)?),
        }
        if self.big_endian {
            out.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn read_text(&self, rows: Range<usize>) -> Result<Vec<String>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let text = self
            .dataset
            .read_string_rows(rows.start as u64, rows.len() as u64)
            .map_err(|error| unreadable(&self.place, error))?;
        if text.len() == rows.len() { Ok(text) } else { Err(unreadable(&self.place, "it is not one column of text")) }
    }
}
