//! The matrices that a loader reads: CSR or dense, in Zarr or in memory, or the assay of a count store.

use std::ops::Range;

use cytearc_codecs::Decoder;
use cytearc_codecs::simd::chosen;

use super::copy;
use super::vector::{Reading, Vector};
use super::window::Row;
use crate::collection::Counts;
use crate::counts::{Assay, RowSource};
use crate::io::{Bytes, Recycling};
use crate::table::bands;
use crate::zarr::{Array, Cursor};
use crate::{Context, DataType, Error, Result, SparseRows};

/// The entries of a task, whose chunks then stay in the L2 cache from the read to the batch.
const TASK_ENTRIES: usize = 1 << 17;
/// The same for a count store, where each task reads a whole band of chunks.
const ASSAY_TASK_ENTRIES: usize = 1 << 20;

/// Cells by features.
pub struct Matrix {
    shape: [usize; 2],
    /// Where each row's entries start, unless it is dense.
    starts: Option<Vec<u64>>,
    pub(super) longest_row: usize,
    kind: Kind,
}

enum Kind {
    Flat {
        values: Vector,
        columns: Option<Vector>,
    },
    /// With the rows at which its bands of chunks end, and the memory of one read.
    Assay {
        assay: Box<Assay>,
        band_ends: Vec<usize>,
        reader_bytes: u64,
    },
}

/// Rows whose reads have started.
pub(super) type Started<'a> = [Option<Reading<'a>>; 2];

/// What a thread keeps from task to task.
#[derive(Default)]
pub(super) struct Scratch {
    decoder: Decoder,
    rows: SparseRows,
    _reads: Recycling,
}

impl Matrix {
    /// A matrix in AnnData's encoding. Its `indptr` is read now.
    pub fn stored(shape: [usize; 2], counts: Counts, context: &Context) -> Result<Self> {
        let stored = |array: Array| match array.spec().element.data_type() {
            Some(_) => Ok(Vector::Stored(Box::new(array))),
            None => Err(Error::damaged(array.place(), "it does not hold numbers")),
        };
        match counts {
            Counts::Dense(array) => Self::flat(shape, stored(array)?, None),
            Counts::Sparse { indptr, indices, data } => {
                admit_starts(shape[0], &indptr.place(), context)?;
                let (mut starts, mut cursor) = (Vec::with_capacity(shape[0] + 1), Cursor::default());
                for band in bands(shape[0] + 1) {
                    context.progress.advance(0);
                    starts.extend(cursor.read_integers(&indptr, band)?.into_iter().map(|start| start as u64));
                }
                Self::flat(shape, stored(data)?, Some((starts, stored(indices)?)))
            }
        }
    }

    /// A matrix in memory, which is not copied: its `values` and, if it is CSR, its `indptr` and its columns.
    pub fn in_memory(
        shape: [usize; 2],
        values: (DataType, Bytes),
        sparse: Option<(Vec<u64>, (DataType, Bytes))>,
    ) -> Result<Self> {
        let vector = |(data_type, bytes)| Vector::Memory(data_type, bytes);
        Self::flat(shape, vector(values), sparse.map(|(starts, columns)| (starts, vector(columns))))
    }

    /// An assay, read in place. Unless its summaries give the entries of each cell, one pass counts them now.
    pub fn assay(assay: Assay, context: &Context) -> Result<Self> {
        let (shape, rows) = (assay.shape(), assay.rows_of(None, None, context)?);
        admit_starts(shape[0], &rows.place(), &context.holding(rows.bytes()))?;
        let starts = (0..=shape[0]).map(|row| rows.entries_before(row)).collect();
        let ends = std::iter::successors(Some(0), |&row| (row < shape[0]).then(|| rows.next_boundary(row)));
        let (band_ends, reader_bytes) = (ends.skip(1).collect(), rows.reader_bytes());
        Ok(Self::new(shape, Some(starts), Kind::Assay { assay: Box::new(assay), band_ends, reader_bytes }))
    }

    fn flat(shape: [usize; 2], values: Vector, sparse: Option<(Vec<u64>, Vector)>) -> Result<Self> {
        let fits = match &sparse {
            Some((starts, columns)) => {
                let ends_inside =
                    starts.get(shape[0]..).is_some_and(|end| matches!(end, [end] if *end <= values.len() as u64));
                ends_inside && starts.is_sorted() && columns.len() == values.len() && !columns.data_type().is_float()
            }
            None => shape[0].checked_mul(shape[1]) == Some(values.len()),
        };
        if !fits {
            return Err(Error::damaged(values.place(), format!("its arrays do not make a matrix of {shape:?}")));
        }
        let (starts, columns) = sparse.unzip();
        Ok(Self::new(shape, starts, Kind::Flat { values, columns }))
    }

    fn new(shape: [usize; 2], starts: Option<Vec<u64>>, kind: Kind) -> Self {
        let longest = |starts: &Vec<u64>| starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0) as usize;
        Self { shape, longest_row: starts.as_ref().map_or(shape[1], longest), starts, kind }
    }

    /// Cells and features.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The type of its values.
    pub fn data_type(&self) -> DataType {
        match &self.kind {
            Kind::Flat { values, .. } => values.data_type(),
            Kind::Assay { assay, .. } => assay.data_type(),
        }
    }

    /// Whether it stores its zeros.
    pub fn is_dense(&self) -> bool {
        self.starts.is_none()
    }

    pub(super) fn place(&self) -> String {
        match &self.kind {
            Kind::Flat { values, .. } => values.place(),
            Kind::Assay { assay, .. } => assay.place(),
        }
    }

    /// The arrays that it reads itself.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &Array> {
        let vectors =
            if let Kind::Flat { values, columns } = &self.kind { [Some(values), columns.as_ref()] } else { [None; 2] };
        vectors.into_iter().flatten().filter_map(Vector::array)
    }

    /// The memory that it holds, with the index of every shard.
    pub(super) fn bytes(&self) -> u64 {
        let indexed = self.arrays().filter(|array| array.spec().shards.is_some());
        let chunks: usize = indexed.map(|array| array.spec().grid().iter().product::<usize>()).sum();
        (8 * self.starts.as_ref().map_or(0, Vec::len) + 16 * chunks) as u64
    }

    /// Adds to `checksum` what changes when its cells change places.
    pub(super) fn add_to(&self, checksum: u32) -> Result<u32> {
        let mut checksum = crc32c::crc32c_append(checksum, bytemuck::cast_slice(self.starts.as_deref().unwrap_or(&[])));
        if let (Kind::Flat { values, columns: None }, rows @ 1..) = (&self.kind, self.shape[0]) {
            let spans = [0, rows / 2, rows - 1].into_iter().map(|row| self.span(row));
            values.start(spans).finish(&mut Decoder::default(), |_, _, bytes| {
                checksum = crc32c::crc32c_append(checksum, bytes);
                Ok(())
            })?;
        }
        Ok(checksum)
    }

    /// The entries of a row.
    pub(super) fn span(&self, row: usize) -> Range<usize> {
        match &self.starts {
            Some(starts) => starts[row] as usize..starts[row + 1] as usize,
            None => row * self.shape[1]..(row + 1) * self.shape[1],
        }
    }

    /// The band of chunks in which a row starts, and the entries that reading any of that band costs.
    pub(super) fn band(&self, row: usize) -> (usize, usize) {
        match &self.kind {
            Kind::Flat { values, .. } => (self.span(row).start / values.band_len(), values.band_len()),
            Kind::Assay { band_ends, .. } => (band_ends.partition_point(|&end| end <= row), ASSAY_TASK_ENTRIES),
        }
    }

    /// The entries that are worth a task.
    pub(super) fn task_entries(&self) -> usize {
        match &self.kind {
            // A row that runs on into the next chunk makes two tasks read that chunk.
            Kind::Flat { values, columns: Some(_) } => TASK_ENTRIES.max(4 * values.band_len()),
            Kind::Flat { values, columns: None } => TASK_ENTRIES.max(values.band_len()),
            Kind::Assay { .. } => ASSAY_TASK_ENTRIES,
        }
    }

    /// The most memory of a task while it is decoded, and while it waits with its reads started.
    pub(super) fn task_bytes(&self) -> [u64; 2] {
        match &self.kind {
            Kind::Flat { .. } => self.arrays().fold([0, 0], |[decoding, waiting], array| {
                let chunk = array.spec().chunk_bytes() as u64;
                // Scattered rows each take up to two chunks more than their own entries.
                let read = (4 * self.task_entries() * array.spec().element.size()) as u64;
                let [all, first] = [2, 6].map(|part| read.min(array.stream_bytes() / part));
                [decoding + 4 * chunk + all, waiting + chunk + first]
            }),
            Kind::Assay { assay, reader_bytes, .. } => {
                let entry = 3 * (4 + assay.data_type().size());
                [reader_bytes + (entry * (ASSAY_TASK_ENTRIES + self.longest_row)) as u64, 0]
            }
        }
    }

    /// Starts to read these rows, which never descend.
    pub(super) fn start(&self, rows: impl Iterator<Item = usize> + Clone) -> Started<'_> {
        let Kind::Flat { values, columns } = &self.kind else { return [None, None] };
        [Some(values), columns.as_ref()].map(|vector| Some(vector?.start(rows.clone().map(|row| self.span(row)))))
    }

    /// Writes the rows that were started into their batches.
    pub(super) fn fill(
        &self,
        started: Started,
        rows: &mut [Row],
        wanted: DataType,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let ([values, columns], level, size) = (started, chosen().1, wanted.size());
        let put_values = |row: &mut Row, before: usize, stored: DataType, bytes: &[u8]| {
            let to = &mut row.values[before * size..][..bytes.len() / stored.size() * size];
            copy::values(level, stored, bytes, wanted, to).map_err(|value| {
                let problem =
                    format!("row {} holds {value}, which {wanted} cannot: ask for batches of {stored}", row.number);
                Error::invalid(self.place(), problem)
            })
        };
        let put_columns = |row: &mut Row, before: usize, stored: DataType, bytes: &[u8]| {
            let to = &mut row.columns[4 * before..][..bytes.len() / stored.size() * 4];
            copy::columns(level, stored, bytes, self.shape[1], to).then_some(()).ok_or_else(|| {
                let problem = format!("row {} has an entry outside its {} features", row.number, self.shape[1]);
                Error::damaged(self.place(), problem)
            })
        };
        let stored = self.data_type();
        match &self.kind {
            Kind::Flat { columns: vector, .. } => {
                if let Some(values) = values {
                    values
                        .finish(&mut scratch.decoder, |row, at, bytes| put_values(&mut rows[row], at, stored, bytes))?;
                }
                if let Some((columns, stored)) = columns.zip(vector.as_ref().map(Vector::data_type)) {
                    columns.finish(&mut scratch.decoder, |row, at, bytes| {
                        put_columns(&mut rows[row], at, stored, bytes)
                    })?;
                }
            }
            Kind::Assay { assay, .. } => {
                let mut cells: Vec<u32> = rows.iter().map(|row| row.number as u32).collect();
                cells.dedup();
                let (entries, read) =
                    (cells.iter().map(|&cell| self.span(cell as usize).len()).sum(), &mut scratch.rows);
                assay.read_cells(&cells, entries, read)?;
                for (at, copies) in rows.chunk_by_mut(|one, other| one.number == other.number).enumerate() {
                    let span = read.span(at);
                    if span.len() != self.span(copies[0].number).len() {
                        let problem = format!(
                            "cell {} does not have the number of counts that its summary gives",
                            copies[0].number
                        );
                        return Err(Error::damaged(self.place(), problem));
                    }
                    for row in copies {
                        let values = &read.values.bytes()[span.start * stored.size()..span.end * stored.size()];
                        put_values(row, 0, stored, values)?;
                        put_columns(row, 0, DataType::U32, bytemuck::cast_slice(&read.columns[span.clone()]))?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn admit_starts(cells: usize, place: &str, context: &Context) -> Result<()> {
    Ok(context.resources.admit(8 * cells as u64, || format!("indexing {cells} cells of {place}"))?)
}
