//! The inputs' matrices at one path, read in their own order and written in the collection's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cytearc_codecs::simd::set_bits;
use cytearc_layout::release_freed_memory;
use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::parallel::Workers;
use cytearc_storage::spill::Spool;
use cytearc_storage::{Context, DataType, Element, Error, Result, SparseRows, with_element};

use super::CollectionOptions;
use super::arrays::Output;
use super::features::{DROPPED, Features};
use super::input::{Matrix, Part, X};
use super::order::Order;
use super::record::{Extent, Packer};
use super::sorter::Sorter;
use super::writer::{Form, MatrixWriter};
use crate::reshape::merge::stack::{Stack, wider};

/// What readers are left of a small budget before any of it holds records.
const READER_BYTES: u64 = 64 << 20;

/// Writes the matrix at `path`, whose columns are `features` if it has any, and returns its non-zeros and type.
pub(super) fn write(
    out: &Output,
    path: &str,
    parts: Vec<Option<Part>>,
    stack: &Stack,
    features: Option<&Features>,
    options: &CollectionOptions,
    context: &Context,
) -> Result<(u64, DataType)> {
    let matrix = |part| if let Some(Part::Matrix(matrix)) = part { Some(matrix) } else { None };
    let matrices: Vec<Option<Matrix>> = parts.into_iter().map(matrix).collect();
    let all = || matrices.iter().flatten();
    let width = features.map_or_else(|| all().map(|own| own.shape[1]).max().unwrap_or(0), |own| own.frame.rows());
    let index_type = DataType::unsigned_for(width as u64);
    let kept_type = all().filter_map(|own| own.kept_type).reduce(wider);
    let dense = all().filter(|own| own.kept_type.is_some() == kept_type.is_some()).all(|own| own.dense);
    let share = |own: &Matrix| own.entries as f64 * (width as f64 / own.shape[1].max(1) as f64).min(1.0);
    let bytes = (all().map(share).sum::<f64>() as u64) * (index_type.size() as u64 + 1) + 9 * stack.rows() as u64;

    let context = context.holding(Sorter::index_bytes(bytes));
    let free = context.resources.free();
    let (resident, blocks) = (free.saturating_sub(READER_BYTES) / 2, free / 8);
    let context = context.holding(resident);
    let least = MatrixWriter::bytes(width, dense);
    let threads =
        context.resources.workers_for(MatrixWriter::MEMORY + blocks, 2 * least, || format!("writing {path}"))?;
    let spool = Spool::new(resident, bytes, &context.resources)?;
    let sorter = Sorter::new(&spool, 0..stack.rows(), bytes, blocks);

    let entries: Vec<AtomicU64> = (0..out.order.datasets()).map(|_| AtomicU64::new(0)).collect();
    let (mut extent, mut counted, mut scaled) = (Extent::default(), None, None);
    for (input, matrix) in matrices.into_iter().enumerate() {
        let positions = &out.order.positions[stack.span(input)];
        let Some(Matrix { shape, open, .. }) = matrix else {
            positions.iter().try_for_each(|&position| sorter.push(position, &[]))?;
            continue;
        };
        let columns = features.and_then(|features| features.columns_of(input, shape[1]));
        let pass = Pass { sorter: &sorter, order: out.order, entries: &entries, positions, columns, width, index_type };
        open(&context.holding(blocks), &mut |source, context| {
            if source.shape() != shape {
                return Err(Error::Changed { place: source.place() });
            }
            let mut own = Extent::default();
            pass.run(source, &mut own, context)?;
            counted = counted.take().or(own.is_whole().then(|| source.place()));
            scaled = scaled.take().or(own.has_fractions.then(|| source.place()));
            extent.merge(own);
            Ok(())
        })?;
        if let Some((counted, scaled)) =
            counted.as_ref().zip(scaled.as_ref()).filter(|_| path == X && options.data_type.is_none())
        {
            let remedy = "choose the counts with --matrix or, to mix the two, give --dtype float32";
            return Err(Error::invalid(
                scaled,
                format!("its values are not whole, and those of {counted} are: {remedy}"),
            ));
        }
    }

    let place = out.draft.store().location();
    let data_type = match options.data_type.filter(|_| path == X) {
        Some(asked) if extent.fits(asked) => asked,
        Some(asked) => return Err(Error::invalid(place, format!("X cannot be stored as {asked}: leave out --dtype"))),
        None => kept_type.filter(|&kept| extent.fits(kept)).or(extent.narrowest()).ok_or_else(|| {
            Error::invalid(place, format!("no type holds every value of {path}: scale its 64-bit integers down"))
        })?,
    };
    if let Some(kept) = kept_type.filter(|&kept| kept != data_type) {
        log::info!("{path} changes from {kept} to {data_type}");
    }
    let entries: Vec<u64> = entries.into_iter().map(AtomicU64::into_inner).collect();
    let total = entries.iter().sum();
    let form = Form { width, dense, data_type, index_type, entries };
    let mut writer = MatrixWriter::new(out, path, form, options, threads, &context);
    context.progress.begin(&format!("writing {path}"), stack.rows() as u64);
    release_freed_memory();
    let room = context.resources.free() - MatrixWriter::MEMORY - threads as u64 * least;
    sorter.drain(room, threads, &mut |first, records| writer.push(first, records))?;
    Ok((total, data_type))
}

/// The reading of one input.
struct Pass<'a> {
    sorter: &'a Sorter<'a>,
    order: &'a Order,
    /// The non-zeros of each dataset.
    entries: &'a [AtomicU64],
    positions: &'a [u32],
    /// The joined column of each of its own, unless they are the same.
    columns: Option<Vec<u32>>,
    width: usize,
    index_type: DataType,
}

#[derive(Default)]
struct Scratch {
    slab: SparseRows,
    packer: Packer,
    /// A bit and a value for each joined column.
    marks: Vec<u64>,
    patterns: Vec<u64>,
}

impl Pass<'_> {
    fn run(&self, source: &dyn RowSource, extent: &mut Extent, context: &Context) -> Result<()> {
        let reorders = self.columns.as_ref().is_some_and(|own| !own.iter().filter(|&&to| to != DROPPED).is_sorted());
        let slabs = Slabs::new(source, 24 * self.width as u64, context)?;
        context.progress.begin(&format!("reading {}", source.place()), self.positions.len() as u64);
        Workers::new(slabs.workers).backlog(usize::MAX, |_| 1).map(
            slabs.rows.into_iter(),
            |Scratch { slab, packer, marks, patterns }: &mut Scratch, rows| {
                source.read_rows(rows.clone(), slab)?;
                canonicalise(slab, source, rows.start)?;
                if let Some(columns) = &self.columns {
                    slab.retain_columns(|own| Some(columns[own as usize]).filter(|&to| to != DROPPED));
                }
                let mut extent = Extent::default();
                with_element!(slab.values.data_type(), T => {
                    for (row, &position) in self.positions[rows.clone()].iter().enumerate() {
                        let span = slab.span(row);
                        let (columns, values) = (&mut slab.columns[span.clone()], &mut slab.values.as_mut_slice::<T>()[span]);
                        if reorders {
                            sort_row(columns, values, self.width, marks, patterns);
                        }
                        self.entries[self.order.dataset_of(position as usize)].fetch_add(columns.len() as u64, Relaxed);
                        self.sorter.push(position, &packer.pack(values, columns, self.index_type, &mut extent))?;
                    }
                });
                context.progress.advance(rows.len() as u64);
                Ok(extent)
            },
            |found| {
                extent.merge(found);
                Ok(())
            },
        )
    }
}

/// Sorts and sums the entries of the rows from `first` on, and refuses those that lie outside the matrix.
fn canonicalise(slab: &mut SparseRows, source: &dyn RowSource, first: usize) -> Result<()> {
    let refuse = |row: usize, problem: String| {
        Error::invalid(source.place(), format!("cell {} (counted from 0) {problem}", first + row))
    };
    slab.canonicalise()
        .map_err(|row| refuse(row, "has repeated entries whose sum passes 64 bits: correct them".into()))?;
    let features = source.shape()[1];
    match (0..slab.rows())
        .find(|&row| slab.columns[slab.span(row)].last().is_some_and(|&last| last as usize >= features))
    {
        Some(row) => Err(refuse(row, format!("has an entry outside the {features} features: export the matrix again"))),
        None => Ok(()),
    }
}

/// Sorts entries by their distinct columns, without comparing any. `marks` is all zero between calls.
fn sort_row<T: Element>(
    columns: &mut [u32],
    values: &mut [T],
    width: usize,
    marks: &mut Vec<u64>,
    patterns: &mut Vec<u64>,
) {
    marks.resize(width.div_ceil(64), 0);
    patterns.resize(width, 0);
    for (&column, value) in columns.iter().zip(&*values) {
        marks[column as usize / 64] |= 1 << (column % 64);
        patterns[column as usize] = value.to_pattern();
    }
    let mut at = 0;
    for (word, first) in marks.iter_mut().zip((0..).step_by(64)) {
        for column in set_bits(std::mem::take(word)).map(|bit| first + bit) {
            (columns[at], values[at]) = (column as u32, T::from_pattern(patterns[column]));
            at += 1;
        }
    }
}
