//! Some variants and samples of one array of a VCZ, copied into new chunks.

use std::collections::BTreeMap;
use std::ops::Range;

use cytearc_codecs::simd::{chosen, set_bits};
use cytearc_codecs::{Compressor, Decoder, Encoder, PlaneSet, Shuffle};
use cytearc_storage::parallel::Workers;
use cytearc_storage::zarr::{Array, ArraySpec, ArrayWriter, Cursor, chunk_box, grid_points};
use cytearc_storage::{Context, Draft, Result, Values};
use fearless_simd::dispatch;

/// The old indices that are kept along one axis, in their new order.
#[derive(Default)]
pub(super) struct Runs {
    /// Each run of old indices, with the new index of its first.
    runs: Vec<(Range<usize>, usize)>,
    len: usize,
}

impl Runs {
    pub fn all(len: usize) -> Self {
        Self { runs: vec![(0..len, 0)], len }
    }

    pub fn push(&mut self, index: usize) {
        match self.runs.last_mut() {
            Some((last, _)) if last.end == index => last.end += 1,
            _ => self.runs.push((index..index + 1, self.len)),
        }
        self.len += 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// For each old chunk of `size` that holds any of the `new` indices, each one's place in it and among them.
    fn by_chunk(&self, new: Range<usize>, size: usize) -> BTreeMap<usize, Vec<(usize, usize)>> {
        let mut chunks = BTreeMap::<_, Vec<_>>::new();
        let from = self.runs.partition_point(|(old, first)| first + old.len() <= new.start);
        for (old, first) in self.runs[from..].iter().take_while(|(_, first)| *first < new.end) {
            for at in new.start.max(*first)..new.end.min(first + old.len()) {
                let old = old.start + at - first;
                chunks.entry(old / size).or_default().push((old % size, at - new.start));
            }
        }
        chunks.values_mut().for_each(|places| places.sort_unstable());
        chunks
    }
}

#[derive(Default)]
struct Scratch {
    cursor: Cursor,
    decoder: Decoder,
    encoder: Encoder,
    planes: PlaneSet,
}

/// Copies the `kept` indices of the first two axes of `source` to the same path of `draft`, in the chunks of `spec`.
pub(super) fn copy(
    source: &Array,
    kept: [&Runs; 2],
    draft: &Draft,
    spec: ArraySpec,
    compressor: Compressor,
    context: &Context,
) -> Result<()> {
    let mut writer = ArrayWriter::new(draft, source.path(), spec.clone(), compressor)?;
    let (from, encoding) = (source.spec(), writer.encoding());
    let by_planes = spec.shape.len() >= 2
        && spec.element.data_type().is_some()
        && matches!(compressor, Compressor::Blosc { shuffle: Shuffle::Bits, .. })
        && from.chunks[2..] == spec.shape[2..];
    let inner: usize = spec.shape.iter().skip(2).product();
    let (whole, each_index) = (from.chunk_bytes() * from.grid().iter().skip(2).product::<usize>(), 16 + 5 * inner);
    let reader = if by_planes { source.block_reader_bytes() } else { source.stream_bytes() + 3 * whole as u64 };
    let indices: usize = spec.chunks.iter().chain(&from.chunks).sum();
    let step = || format!("copying part of {} from chunks of {:?} to {:?}", source.place(), from.chunks, spec.chunks);
    let each = reader + (2 * spec.chunk_bytes() + each_index * indices) as u64;
    let workers = context.resources.workers_for(ArrayWriter::MEMORY, each, step)?;

    let chunks = grid_points(spec.chunks_in(&spec.all()));
    context.progress.begin(&format!("copying {}", source.path()), chunks.len() as u64);
    Workers::new(workers).map(
        chunks,
        |scratch: &mut Scratch, at| {
            let along = |axis: usize| match at.get(axis) {
                Some(&chunk) => kept[axis].by_chunk(spec.extent(axis, chunk), from.chunks[axis]),
                None => BTreeMap::from([(0, vec![(0, 0)])]),
            };
            let part = Part { source, spec: &spec, inner, rows: along(0), columns: along(1) };
            let bytes = if by_planes {
                part.planes(scratch)?;
                scratch.encoder.encode_planes(&encoding, &scratch.planes)?
            } else {
                let region = chunk_box(&at, &spec.chunks);
                spec.encode_chunk(&mut scratch.encoder, &encoding, &at, &part.values(&mut scratch.cursor)?, &region)?
            };
            Ok((at, bytes))
        },
        |(at, bytes)| {
            context.progress.advance(1);
            writer.put(&at, bytes)
        },
    )?;
    source.check_unchanged()?;
    writer.finish(source.attributes.clone())
}

/// One new chunk, and where its rows and columns are in the old ones.
struct Part<'a> {
    source: &'a Array,
    spec: &'a ArraySpec,
    /// The elements at one row and column.
    inner: usize,
    rows: BTreeMap<usize, Vec<(usize, usize)>>,
    columns: BTreeMap<usize, Vec<(usize, usize)>>,
}

impl Part<'_> {
    fn values(&self, cursor: &mut Cursor) -> Result<Values> {
        let (from, inner) = (self.source.spec(), self.inner);
        let mut values = Values::blank(self.spec.element.data_type(), self.spec.chunk_len());
        let new_width = self.spec.chunks.get(1).copied().unwrap_or(1);
        for (&down, rows) in &self.rows {
            for (&across, columns) in &self.columns {
                let mut region = from.all();
                region
                    .iter_mut()
                    .zip([down, across])
                    .enumerate()
                    .for_each(|(axis, (own, at))| *own = from.extent(axis, at));
                let (old, width) = (cursor.read(self.source, &region)?, region.get(1).map_or(1, Range::len));
                for (&(row, new_row), &(column, new_column)) in
                    rows.iter().flat_map(|row| columns.iter().map(move |own| (row, own)))
                {
                    let start = (row * width + column) * inner;
                    values.copy_from(&old, start..start + inner, (new_row * new_width + new_column) * inner);
                }
            }
        }
        Ok(values)
    }

    /// Moves the set bits of each plane, so that nothing is un-shuffled and zeros cost next to nothing.
    fn planes(&self, Scratch { decoder, planes, .. }: &mut Scratch) -> Result<()> {
        let (from, inner) = (self.source.spec(), self.inner);
        let (old_row, new_row) = (from.chunks[1] * inner, self.spec.chunks[1] * inner);
        planes.reset(self.spec.chunk_len(), self.spec.element.size());
        for (&across, columns) in &self.columns {
            let moves = Moves::new(columns, inner, old_row);
            let at = |&down: &usize| [down, across].into_iter().chain([0].repeat(from.shape.len() - 2)).collect();
            for (chunk, rows) in self.source.stream(self.rows.keys().map(at)).zip(self.rows.values()) {
                let wanted: Vec<_> = rows.iter().map(|(row, _)| row * old_row..(row + 1) * old_row).collect();
                self.source.for_each_block(decoder, &chunk?, &wanted, |block| {
                    let held = block.elements();
                    let within = wanted.partition_point(|row| row.end <= held.start)..wanted.partition_point(|row| row.start < held.end);
                    for bit in set_bits(block.present()) {
                        let (old, new) = (block.padded_plane(bit).unwrap_or_default(), planes.plane_mut(bit));
                        dispatch!(chosen().1, _simd => for (row, &(_, to)) in wanted[within.clone()].iter().zip(&rows[within.clone()]) {
                            let bits = held.start.max(row.start) - row.start..held.end.min(row.end) - row.start;
                            moves.apply(old, row.start + bits.start - held.start, bits, new, to * new_row);
                        });
                    }
                })?;
            }
        }
        Ok(())
    }
}

/// The bits that [`Moves`] takes at a time: as many as any bit offset leaves in a word.
const STEP: usize = 56;

/// Where the bits of an old row go in a new one.
struct Moves {
    /// The new place of each bit.
    to: Vec<u32>,
    /// For each [`STEP`] bits, those that are kept, and whether they stay side by side and in order.
    steps: Vec<(u64, bool)>,
}

impl Moves {
    fn new(columns: &[(usize, usize)], inner: usize, len: usize) -> Self {
        let (mut to, mut steps) = (vec![0; len], vec![(0, true); len.div_ceil(STEP)]);
        let mut next = 0;
        for (old, new) in columns.iter().flat_map(|&(old, new)| (old * inner..).zip(new * inner..).take(inner)) {
            let (kept, in_order) = &mut steps[old / STEP];
            *in_order &= *kept == 0 || new == next;
            *kept |= 1 << (old % STEP);
            (to[old], next) = (new as u32, new + 1);
        }
        Self { to, steps }
    }

    /// Moves these `bits` of a row, which start at bit `from` of `old`, into the row at bit `row` of `new`.
    #[inline(always)]
    fn apply(&self, old: &[u8], from: usize, bits: Range<usize>, new: &mut [u8], row: usize) {
        for step in bits.start / STEP..bits.end.div_ceil(STEP) {
            let (first, (kept, in_order)) = (step * STEP, self.steps[step]);
            let own = bits.start.max(first)..bits.end.min(first + STEP);
            let at = from + own.start - bits.start;
            let word = u64::from_le_bytes(*old[at / 8..].first_chunk().expect("a plane is padded")) >> (at % 8);
            let set = (word & ((1 << own.len()) - 1)) << (own.start - first) & kept;
            if set == 0 {
                continue;
            }
            if in_order && (set == kept || kept == (1 << STEP) - 1) {
                let packed = if set == kept { (1 << kept.count_ones()) - 1 } else { set };
                let at = row + self.to[first + kept.trailing_zeros() as usize] as usize;
                new[at / 8..].iter_mut().zip((packed << (at % 8)).to_le_bytes()).for_each(|(byte, more)| *byte |= more);
            } else {
                for at in set_bits(set).map(|bit| row + self.to[first + bit] as usize) {
                    new[at / 8] |= 1 << (at % 8);
                }
            }
        }
    }
}
