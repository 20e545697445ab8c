//! Entries in any order, regrouped by cell in memory or through spill files.

use std::ops::Range;

use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::{Buckets, Spool, sizes_to_offsets};
use cytearc_storage::{Context, DataType, Element, Error, Result, SparseRows, with_element};

/// About the entries in a bucket, unless that would take more buckets than the most.
const BUCKET_ENTRIES: u64 = 1 << 19;
const MAX_BUCKETS: u64 = 1024;

/// A matrix whose entries are kept in runs, each bucketed by cell.
pub(super) struct Regrouped {
    place: String,
    shape: [usize; 2],
    data_type: DataType,
    /// The cells in a bucket, as a power of two.
    shift: u32,
    /// Each entry is its cell, its feature and its value, in three or four words.
    runs: Vec<Buckets<u32>>,
    starts: Vec<u64>,
    resident: u64,
}

impl Regrouped {
    /// Reads a matrix that has a row for each feature.
    pub fn transposing(source: &dyn RowSource, context: &Context) -> Result<Self> {
        let ([features, cells], data_type) = (source.shape(), source.data_type());
        let entries = source.entries_before(features);
        let buckets = entries.div_ceil(BUCKET_ENTRIES).clamp(1, MAX_BUCKETS) as usize;
        let shift = cells.div_ceil(buckets).next_power_of_two().ilog2();
        let mut regrouped = Self {
            place: source.place(),
            shape: [cells, features],
            data_type,
            shift,
            runs: vec![],
            starts: vec![],
            resident: 0,
        };

        let (context, bytes) = (context.holding(8 * cells as u64), entries * 4 * regrouped.words() as u64);
        // Unless it all fits with ease, the budget is left for the writer that comes next.
        let free = context.resources.free();
        regrouped.resident = if bytes <= free / 2 { bytes } else { free / 8 };
        let spool = Spool::new(regrouped.resident, bytes, &context.resources)?;
        let slabs = Slabs::new(source, 0, &context.holding(regrouped.resident))?;
        let (mut runs, mut starts) = (Vec::new(), vec![0u64; cells + 1]);
        context.progress.begin("sorting by cell", features as u64);
        Workers::new(slabs.workers).backlog(1, |_| 1).map(
            slabs.rows.into_iter(),
            |slab: &mut SparseRows, rows| {
                source.read_rows(rows.clone(), slab)?;
                context.progress.advance(rows.len() as u64);
                if let Some(entry) = slab.columns.iter().position(|&cell| cell as usize >= cells) {
                    let problem =
                        format!("feature {} has an entry outside the {cells} cells", rows.start + slab.row_of(entry));
                    return Err(Error::damaged(source.place(), problem));
                }
                let (offsets, words) = with_element!(data_type, T => regrouped.bucket::<T>(slab, rows.start));
                Ok((spool.keep(offsets, words)?, slab.columns.clone()))
            },
            |(run, cells)| {
                cells.iter().for_each(|&cell| starts[cell as usize + 1] += 1);
                runs.push(run);
                Ok(())
            },
        )?;
        (0..cells).for_each(|cell| starts[cell + 1] += starts[cell]);
        Ok(Self { runs, starts, ..regrouped })
    }

    fn words(&self) -> usize {
        2 + self.data_type.size().div_ceil(4)
    }

    fn bucket<T: Element>(&self, slab: &SparseRows, first_feature: usize) -> (Vec<u32>, Vec<u32>) {
        let step = 2 + size_of::<T>().div_ceil(4);
        let mut sizes = vec![0; self.shape[0].div_ceil(1 << self.shift)];
        slab.columns.iter().for_each(|&cell| sizes[cell as usize >> self.shift] += step as u32);
        let offsets = sizes_to_offsets(&sizes);
        let (mut next, mut words) = (offsets.clone(), vec![0; slab.columns.len() * step]);
        for (row, feature) in (0..slab.rows()).zip(first_feature as u32..) {
            for (&cell, value) in slab.columns[slab.span(row)].iter().zip(&slab.values.as_slice::<T>()[slab.span(row)])
            {
                let (next, pattern) = (&mut next[cell as usize >> self.shift], value.to_pattern());
                words[*next as usize..][..step]
                    .copy_from_slice(&[cell, feature, pattern as u32, (pattern >> 32) as u32][..step]);
                *next += step as u32;
            }
        }
        (offsets, words)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        self.resident + 8 * self.starts.len() as u64 + 4 * MAX_BUCKETS * self.runs.len() as u64
    }
}

impl RowSource for Regrouped {
    fn place(&self) -> String {
        self.place.clone()
    }

    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts[row]
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (first, len) = (self.starts[rows.start], self.entries_in(&rows) as usize);
        out.indptr.clear();
        out.indptr.extend(self.starts[rows.start..=rows.end].iter().map(|start| (start - first) as usize));
        out.columns.resize(len, 0);
        out.values.reuse(self.data_type, len);
        let (buckets, mut buffer, mut next) =
            (rows.start >> self.shift..rows.end.div_ceil(1 << self.shift), Vec::new(), out.indptr.clone());
        with_element!(self.data_type, T => {
            let (values, step) = (out.values.as_mut_slice::<T>(), 2 + size_of::<T>().div_ceil(4));
            for run in &self.runs {
                run.load(buckets.clone(), &mut buffer)?;
                for entry in buckets.clone().flat_map(|bucket| run.get(bucket, &buckets, &buffer).chunks_exact(step)) {
                    if rows.contains(&(entry[0] as usize)) {
                        let next = &mut next[entry[0] as usize - rows.start];
                        let pattern = u64::from(entry[2]) | u64::from(entry[step - 1]) << 32;
                        (out.columns[*next], values[*next]) = (entry[1], T::from_pattern(pattern));
                        *next += 1;
                    }
                }
            }
        });
        Ok(())
    }

    fn next_boundary(&self, row: usize) -> usize {
        (row + 1).next_multiple_of(1 << self.shift)
    }
}
