//! One thread's records on their way into batches of columns. Every reader fills this.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use cytearc_storage::spill::{Buckets, Spool};
use cytearc_storage::vcz::Region;
use serde::{Deserialize, Serialize};

use super::ImportOptions;
use super::choice::Kept;
use super::column::{ColumnWriter, FLOAT_PADDING, PADDING, push_numbers, size_for};
use super::genotypes::{Calls, PlaneScratch};
use super::schema::{Field, Kind, Moment, Schema, fixed};

/// The most records in a batch, and about its most bytes.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 16 << 20;

/// What the threads share while they read one input.
pub(super) struct Shared<'a> {
    pub options: &'a ImportOptions,
    pub schema: &'a Mutex<Schema>,
    pub spool: &'a Spool,
    pub regions: &'a [Region],
    /// The samples in the input and in the store, and the input's column for each of the store's if they differ.
    pub input_samples: usize,
    pub samples: usize,
    pub columns: Option<Vec<usize>>,
}

/// What a column's values have been, which decides its array's type and shape.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    pub low: i64,
    pub high: i64,
    /// The most values that a record or a sample has had.
    pub most: usize,
    /// The longest entry in bytes, and whether any value has had more than one character.
    pub longest: usize,
    pub has_words: bool,
    /// Whether a real -1 or -2 has come, which VCZ cannot tell from its marks.
    pub has_marks: bool,
    /// The records that have the field twice, and those with a call of an allele that they lack.
    pub repeats: usize,
    pub unknown_alleles: usize,
}

impl Seen {
    pub fn merge(&mut self, other: &Self) {
        (self.low, self.high) = (self.low.min(other.low), self.high.max(other.high));
        (self.most, self.longest) = (self.most.max(other.most), self.longest.max(other.longest));
        (self.has_words, self.has_marks) = (self.has_words | other.has_words, self.has_marks | other.has_marks);
        (self.repeats, self.unknown_alleles) =
            (self.repeats + other.repeats, self.unknown_alleles + other.unknown_alleles);
    }
}

/// Records of one batch and one contig whose positions ascend.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ascent {
    pub contig: u32,
    pub rows: [u16; 2],
    pub first: i64,
    pub last: i64,
}

pub(super) struct Batch {
    /// A bucket for each column, or for each chunk of samples in it.
    pub buckets: Buckets<u8>,
    pub bucket_count: usize,
    pub ascents: Vec<Ascent>,
}

/// A column that a field's values go to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub column: usize,
    pub kind: Kind,
}

/// What a thread keeps from one piece of an input to the next.
#[derive(Default)]
pub(super) struct State {
    /// The INFO and the FORMAT fields that it has met, with `None` for those left out.
    fields: [HashMap<Box<[u8]>, Option<Slot>>; 2],
    contigs: HashMap<Box<[u8]>, (usize, Kept)>,
    filters: HashMap<Box<[u8]>, usize>,
    columns: Vec<Vec<ColumnWriter>>,
    picked: Vec<i64>,
    planes: PlaneScratch,
    compressed: Vec<u8>,
}

pub(super) struct Builder<'a> {
    pub shared: &'a Shared<'a>,
    state: &'a mut State,
    moment: Moment,
    rows: usize,
    bytes: usize,
    /// The alleles of the current record.
    alleles: usize,
    ascents: Vec<Ascent>,
    seen: Vec<Seen>,
    batches: Vec<Batch>,
}

impl<'a> Builder<'a> {
    /// A builder for the piece of input with this number. A thread must take its pieces in order.
    pub fn new(shared: &'a Shared<'a>, state: &'a mut State, piece: usize) -> Self {
        let mut builder = Self {
            shared,
            state,
            moment: (piece, 0),
            rows: 0,
            bytes: 0,
            alleles: 0,
            ascents: Vec::new(),
            seen: Vec::new(),
            batches: Vec::new(),
        };
        builder.follow(&builder.schema());
        builder
    }

    fn schema(&self) -> std::sync::MutexGuard<'a, Schema> {
        self.shared.schema.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes room for the columns that have been added.
    fn follow(&mut self, schema: &Schema) {
        let chunks = self.shared.samples.div_ceil(self.shared.options.layout.sample_chunk());
        let writers =
            |field: &Field| (0..if field.per_sample { chunks } else { 1 }).map(|_| ColumnWriter::default()).collect();
        self.state.columns.extend(schema.columns[self.state.columns.len()..].iter().map(writers));
        self.seen.resize(schema.columns.len(), Seen::default());
    }

    fn next_moment(&mut self) -> Moment {
        self.moment.1 += 1;
        self.moment
    }

    /// Where a field goes, or `None` if it is left out.
    pub fn field(&mut self, name: &[u8], per_sample: bool) -> Result<Option<Slot>, String> {
        if let Some(&slot) = self.state.fields[usize::from(per_sample)].get(name) {
            return Ok(slot);
        }
        let (field, mut schema) = (Field::undeclared(&String::from_utf8_lossy(name), per_sample), self.schema());
        let column = self.shared.options.keeps(&field).then(|| schema.column(field)).transpose()?;
        let slot = column.map(|column| Slot { column, kind: schema.columns[column].kind });
        self.follow(&schema);
        self.state.fields[usize::from(per_sample)].insert(name.into(), slot);
        Ok(slot)
    }

    pub fn filter(&mut self, name: &[u8]) -> i64 {
        let known = self.state.filters.get(name).copied();
        known.unwrap_or_else(|| {
            let number = self.schema().filters.number(&String::from_utf8_lossy(name), self.next_moment());
            *self.state.filters.entry(name.into()).or_insert(number)
        }) as i64
    }

    /// Starts a record, and returns false if it lies outside the regions.
    pub fn begin(&mut self, contig: &[u8], position: i64) -> cytearc_storage::Result<bool> {
        if !self.state.contigs.contains_key(contig) {
            let name = String::from_utf8_lossy(contig);
            let number = self.schema().contigs.number(&name, self.next_moment());
            self.state.contigs.insert(contig.into(), (number, Kept::new(self.shared.regions, &name)));
        }
        let (contig, kept) = &self.state.contigs[contig];
        let contig = *contig as u32;
        if !kept.contains(position) {
            return Ok(false);
        } else if self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.end_batch()?;
        }
        self.rows += 1;
        match self.ascents.last_mut() {
            Some(ascent) if ascent.contig == contig && ascent.last <= position => {
                (ascent.rows[1], ascent.last) = (self.rows as u16, position)
            }
            _ => self.ascents.push(Ascent {
                contig,
                rows: [self.rows as u16 - 1, self.rows as u16],
                first: position,
                last: position,
            }),
        }
        self.put_integers(fixed::POSITION, &[position]);
        self.put_integers(fixed::CONTIG, &[contig.into()]);
        Ok(true)
    }

    fn push(&mut self, column: usize, chunk: usize, write: impl FnOnce(&mut Vec<u8>, &mut PlaneScratch)) {
        let len = self.state.columns[column][chunk].push(self.rows - 1, |out| write(out, &mut self.state.planes));
        self.seen[column].longest = self.seen[column].longest.max(len);
        self.seen[column].repeats += usize::from(len == 0 && chunk == 0);
        self.bytes += len;
    }

    pub fn put_integers(&mut self, column: usize, values: &[i64]) {
        self.put_numbers(Slot { column, kind: Kind::Integer }, values, None);
    }

    /// Adds whole numbers or the bits of floats: a record's, or with `per_sample` so many for each of the input's samples.
    pub fn put_numbers(&mut self, Slot { column, kind }: Slot, values: &[i64], per_sample: Option<usize>) {
        let (count, mut picked) = (per_sample.unwrap_or(values.len()), std::mem::take(&mut self.state.picked));
        let (mut values, mut most) = (values, count);
        if let Some(columns) = per_sample.and(self.shared.columns.as_ref()) {
            picked.clear();
            picked.extend(columns.iter().flat_map(|sample| &values[sample * count..][..count]));
            let padding = if kind == Kind::Float { FLOAT_PADDING } else { PADDING };
            most = picked
                .chunks(count.max(1))
                .map(|own| own.iter().rposition(|&value| value != padding).map_or(0, |last| last + 1))
                .max()
                .unwrap_or(0);
            values = &picked;
        }
        let (low, high) = if kind == Kind::Float {
            (0, 0)
        } else {
            values.iter().fold((0, 0), |(low, high), &value| (value.min(low), value.max(high)))
        };
        self.seen[column].merge(&Seen { low, high, most, ..Seen::default() });
        let size = if kind == Kind::Float { 4 } else { size_for(low, high) };
        let chunk_len = count * per_sample.map_or(1, |_| self.shared.options.layout.sample_chunk());
        for (chunk, values) in values.chunks(chunk_len.max(1)).enumerate() {
            self.push(column, chunk, |out, _| push_numbers(values, count, size, out));
        }
        self.state.picked = picked;
    }

    /// Notes that a real value of a field equals one of VCZ's marks.
    pub fn note_marks(&mut self, column: usize) {
        self.seen[column].has_marks = true;
    }

    /// Adds a flag, or a field that has no value.
    pub fn put_flag(&mut self, column: usize) {
        self.push(column, 0, |out, _| out.push(b'\t'));
    }

    /// Adds a record's text, with commas between its values.
    pub fn put_text(&mut self, column: usize, text: &[u8]) {
        self.push_texts(column, 0, [text].into_iter());
    }

    /// Adds the text of each of the input's samples.
    pub fn put_texts<'t>(&mut self, column: usize, text_of: impl Fn(usize) -> &'t [u8]) {
        let (shared, step) = (self.shared, self.shared.options.layout.sample_chunk());
        for (chunk, first) in (0..shared.samples).step_by(step).enumerate() {
            let samples = (first..shared.samples.min(first + step))
                .map(|sample| shared.columns.as_ref().map_or(sample, |columns| columns[sample]));
            self.push_texts(column, chunk, samples.map(&text_of));
        }
    }

    fn push_texts<'t>(&mut self, column: usize, chunk: usize, texts: impl Iterator<Item = &'t [u8]>) {
        let mut seen = Seen::default();
        self.push(column, chunk, |out, _| {
            for text in texts {
                match text {
                    [] => out.push(b'.'),
                    _ if text.iter().all(|&byte| byte.is_ascii() && byte != b'\t') => out.extend(text),
                    _ => out.extend(String::from_utf8_lossy(text).replace('\t', " ").bytes()),
                }
                let values = 1 + text.iter().filter(|&&byte| byte == b',').count();
                let has_words = text.len() > 1 && text.split(|&byte| byte == b',').any(|value| value.len() > 1);
                seen.merge(&Seen { most: values, has_words, ..Seen::default() });
                out.push(b'\t');
            }
        });
        if column == fixed::ALLELES {
            self.alleles = seen.most;
        }
        self.seen[column].merge(&seen);
    }

    /// Adds the calls of each of the input's samples.
    pub fn put_calls(&mut self, column: usize, calls: &mut Calls) {
        if let Some(columns) = &self.shared.columns {
            calls.pick(columns);
        }
        let step = self.shared.options.layout.sample_chunk();
        self.seen[column].merge(&Seen {
            high: if calls.size > 1 { i16::MAX.into() } else { 0 },
            most: calls.ploidy,
            unknown_alleles: usize::from(calls.highest() >= self.alleles as i64),
            ..Seen::default()
        });
        for (chunk, first) in (0..self.shared.samples).step_by(step).enumerate() {
            let samples = first..self.shared.samples.min(first + step);
            self.push(column, chunk, |out, planes| calls.push_entry(samples, planes, out));
        }
    }

    fn end_batch(&mut self) -> cytearc_storage::Result<()> {
        let (State { columns, compressed, .. }, mut offsets) = (&mut *self.state, vec![0]);
        compressed.clear();
        for writer in columns.iter_mut().flatten() {
            writer.drain_into(compressed);
            offsets.push(compressed.len() as u32);
        }
        let (bucket_count, ascents) = (offsets.len() - 1, std::mem::take(&mut self.ascents));
        self.batches.push(Batch {
            buckets: self.shared.spool.keep(offsets, compressed.clone())?,
            bucket_count,
            ascents,
        });
        (self.rows, self.bytes) = (0, 0);
        Ok(())
    }

    pub fn finish(mut self) -> cytearc_storage::Result<(Vec<Batch>, Vec<Seen>)> {
        if self.rows > 0 {
            self.end_batch()?;
        }
        Ok((self.batches, self.seen))
    }
}
