//! Records in their final order, written as a matrix in each dataset.

use std::ops::Range;

use cytearc_codecs::{Compressor, Encoder, Encoding};
use cytearc_storage::collection::Chunking;
use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::{Appender, ArraySpec, ArrayWriter, Attributes, Dialect, ElementType};
use cytearc_storage::{Context, DataType, Numbers, Profile, Result};
use serde_json::json;

use super::CollectionOptions;
use super::arrays::Output;
use super::record::Record;
use crate::export::counts::container::{by_rows, encoded};

/// About the elements that a worker encodes at a time, and the most in a chunk of several rows.
const TASK_ELEMENTS: usize = 1 << 18;
/// About the bytes in a chunk of a dense matrix.
const DENSE_CHUNK_BYTES: usize = 64 << 10;

/// What a matrix is in every dataset.
pub(super) struct Form {
    pub width: usize,
    pub dense: bool,
    pub data_type: DataType,
    pub index_type: DataType,
    /// The non-zeros of each dataset.
    pub entries: Vec<u64>,
}

/// The elements of `data` and of `indices`, as bytes. A dense matrix has only the first.
type Pair = [Vec<u8>; 2];

pub(super) struct MatrixWriter<'a> {
    out: &'a Output<'a>,
    path: &'a str,
    form: Form,
    /// For a dense matrix, its lengths are whole rows.
    chunking: Chunking,
    threads: usize,
    context: &'a Context,
    current: Option<Dataset>,
}

/// The dataset that is being written.
struct Dataset {
    arrays: Vec<ArrayWriter>,
    indptr: Option<Appender>,
    chunk_len: usize,
    /// The elements so far, and those of them that follow the last whole chunk.
    elements: usize,
    rest: Pair,
}

/// Some records, as one run of elements.
struct Run<'a> {
    form: &'a Form,
    records: Vec<Record<'a>>,
    /// The element of the dataset at which each starts, and then the end.
    starts: Vec<usize>,
}

impl<'a> MatrixWriter<'a> {
    /// The memory that it holds besides its workers'.
    pub const MEMORY: u64 = 2 * ArrayWriter::MEMORY;

    /// The memory of one worker.
    pub fn bytes(width: usize, dense: bool) -> u64 {
        24 * TASK_ELEMENTS.max(if dense { width } else { 0 }) as u64
    }

    pub fn new(
        out: &'a Output<'a>,
        path: &'a str,
        form: Form,
        options: &CollectionOptions,
        threads: usize,
        context: &'a Context,
    ) -> Self {
        let stored = form.entries.iter().sum::<u64>() as f64 / out.order.positions.len() as f64;
        let mean = if form.dense { form.width as f64 } else { stored };
        let elements = |cells: usize| ((cells as f64 * mean) as usize).max(1);
        let mut chunking = Chunking::for_cells(mean as usize);
        let usual = if form.dense { DENSE_CHUNK_BYTES / form.data_type.size() } else { chunking.chunk };
        chunking.chunk = options.chunk_cells.map_or(usual, |cells| elements(cells).min(TASK_ELEMENTS));
        chunking.shard = options.shard_size.map_or(chunking.shard, |size| elements(size.cells(mean)));
        if form.dense {
            chunking.chunk = (chunking.chunk / form.width).max(1) * form.width;
        }
        if out.profile == Profile::Cloud {
            (chunking.data, chunking.indices) = (Compressor::BLOSC_ZSTD, Compressor::BLOSC_ZSTD);
        }
        Self { out, path, form, chunking, threads, context, current: None }
    }

    /// Adds the records from the position `first` on.
    pub fn push(&mut self, first: usize, records: &[&[u8]]) -> Result<()> {
        for (number, records, is_last) in self.out.by_dataset(first, records) {
            let mut dataset = self.current.take().map_or_else(|| self.start(number), Ok)?;
            self.append(&mut dataset, records, is_last)?;
            if !is_last {
                self.current = Some(dataset);
                continue;
            }
            let attributes = if self.form.dense { encoded("array", json!({})) } else { Attributes::new() };
            dataset.arrays.into_iter().try_for_each(|array| array.finish(attributes.clone()))?;
            dataset.indptr.into_iter().try_for_each(|indptr| indptr.finish(Attributes::new()))?;
        }
        Ok(())
    }

    fn start(&self, number: usize) -> Result<Dataset> {
        let (Form { width, dense, data_type, index_type, .. }, draft) = (&self.form, self.out.draft);
        let (path, cells) = (Output::path(number, self.path), self.out.order.span(number).len());
        let len = if *dense { cells * width } else { self.form.entries[number] as usize };
        let chunk = self.chunking.chunk.min(len).max(1);
        let shard = self.chunking.shard.min(len).max(1).next_multiple_of(chunk);
        let shaped = |len: usize| if *dense { vec![len / width, *width] } else { vec![len] };
        let array = |path: &str, data_type, compressor| {
            let spec = ArraySpec::new(&shaped(len), &shaped(chunk), ElementType::Number(data_type));
            let shards = (draft.dialect != Dialect::V2).then(|| shaped(shard));
            ArrayWriter::new(draft, path, ArraySpec { shards, ..spec }, compressor)
        };
        let mut dataset =
            Dataset { arrays: Vec::new(), indptr: None, chunk_len: chunk, elements: 0, rest: Pair::default() };
        if *dense {
            dataset.arrays.push(array(&path, *data_type, self.chunking.data)?);
            return Ok(dataset);
        }
        draft.write_group(&path, encoded("csr_matrix", json!({"shape": [cells, width]})))?;
        dataset.arrays.push(array(&format!("{path}/data"), *data_type, self.chunking.data)?);
        dataset.arrays.push(array(&format!("{path}/indices"), *index_type, self.chunking.indices)?);
        let spec = by_rows(&[cells + 1], ElementType::Number(DataType::I64));
        let indptr = Appender::new(draft, &format!("{path}/indptr"), spec, self.out.compressor())?;
        dataset.indptr.insert(indptr).push(&vec![0i64].into())?;
        Ok(dataset)
    }

    /// Writes the chunks that these records complete, which are all if they are the dataset's last.
    fn append(&self, dataset: &mut Dataset, records: &[&[u8]], is_last: bool) -> Result<()> {
        let run = Run::new(&self.form, records, dataset.elements);
        let Dataset { arrays, indptr, chunk_len: len, elements, rest } = dataset;
        let (len, end) = (*len, run.starts[records.len()]);
        if let Some(indptr) = indptr {
            indptr.push(&run.starts[1..].iter().map(|&start| start as i64).collect::<Vec<_>>().into())?;
        }
        let is_counts = !self.form.dense && self.form.data_type.is_unsigned();
        let encode = if is_counts { Encoder::encode_lightly } else { Encoder::encode };
        let axes = if self.form.dense { 2 } else { 1 };
        let encodings: Vec<Encoding> = arrays.iter().map(ArrayWriter::encoding).collect();
        let (chunks, step) =
            (*elements / len..if is_last { end.div_ceil(len) } else { end / len }, (TASK_ELEMENTS / len).max(1));
        let gather = |chunk: usize, pair: &mut Pair, spare: &mut Numbers| {
            for (bytes, rest) in pair.iter_mut().zip(&*rest) {
                bytes.clear();
                bytes.extend(if chunk == chunks.start { &rest[..] } else { &[] });
            }
            run.gather((chunk * len).max(*elements)..end.min((chunk + 1) * len), pair, spare);
        };
        Workers::new(self.threads).map(
            chunks.clone().step_by(step),
            |(encoder, pair, spare): &mut (Encoder, Pair, Numbers), first| {
                let mut encoded = Vec::new();
                for chunk in first..chunks.end.min(first + step) {
                    gather(chunk, pair, spare);
                    for (array, (bytes, encoding)) in pair.iter_mut().zip(&encodings).enumerate() {
                        bytes.resize(len * encoding.item_size, 0);
                        encoded.push((array, chunk, encode(encoder, encoding, bytes)?));
                    }
                }
                Ok(encoded)
            },
            |encoded| {
                encoded.into_iter().try_for_each(|(array, chunk, bytes)| arrays[array].put(&[chunk, 0][..axes], bytes))
            },
        )?;
        if !is_last {
            let mut left = Pair::default();
            gather(chunks.end, &mut left, &mut Numbers::default());
            (*rest, *elements) = (left, end);
        }
        self.context.progress.advance(records.len() as u64);
        Ok(())
    }
}

impl<'a> Run<'a> {
    fn new(form: &'a Form, records: &[&'a [u8]], first: usize) -> Self {
        let records: Vec<_> = records.iter().map(|bytes| Record::new(bytes, form.index_type)).collect();
        let mut starts = Vec::with_capacity(records.len() + 1);
        starts.push(first);
        for (at, record) in records.iter().enumerate() {
            starts.push(starts[at] + if form.dense { form.width } else { record.len() });
        }
        Self { form, records, starts }
    }

    /// Appends some elements to `data` and `indices`. Those of a dense matrix must be whole rows.
    fn gather(&self, elements: Range<usize>, [data, indices]: &mut Pair, spare: &mut Numbers) {
        let (data_type, first) =
            (self.form.data_type, self.starts.partition_point(|&start| start <= elements.start) - 1);
        let rows = self.records[first..].iter().zip(self.starts[first..].windows(2));
        for (record, ends) in rows.take_while(|(_, ends)| ends[0] < elements.end) {
            let own = elements.start.max(ends[0]) - ends[0]..elements.end.min(ends[1]) - ends[0];
            let filled = data.len();
            data.resize(filled + own.len() * data_type.size(), 0);
            if self.form.dense {
                record.scatter(data_type, spare, &mut data[filled..]);
            } else {
                record.copy_values(own.start, data_type, &mut data[filled..]);
                indices.extend_from_slice(record.columns(own));
            }
        }
    }
}
