//! One VCF or BCF file, read on all threads.
//!
//! Each thread inflates a piece, takes the unfinished record from the piece before, passes on its own, and
//! parses the rest. So no index is needed, and a pipe is as good as a file.

use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use cytearc_storage::io::InputFile;
use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::builder::{Batch, Builder, Seen, Shared, State};
use super::header::Header;
use super::input::{Inflater, Input, Piece};
use super::numbers::Scratch;
use super::records::{CONTIG_BYTES, Records};
use super::{bcf, text};

/// The inflated bytes in a piece: enough for many records, and where they are short, little enough to stay in cache.
const PIECE_BYTES: std::ops::RangeInclusive<usize> = 2 << 20..=16 << 20;
/// The longest header, and the longest record.
const MAX_BYTES: usize = 1 << 30;
/// A worker's memory, as a multiple of its piece: as read, inflated, as columns, and a record as 64-bit numbers.
const PIECE_COPIES: usize = 8;

/// Why a record was not taken.
pub(super) enum Problem {
    /// It is malformed. The message says how.
    Record(String),
    Other(Error),
}

impl From<String> for Problem {
    fn from(problem: String) -> Self {
        Self::Record(problem)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Bcf,
}

impl Format {
    /// The length of the record that starts with `start` and goes on with `rest`, if it ends there.
    fn record_len(self, start: &[u8], rest: &[u8]) -> Option<usize> {
        match self {
            Self::Text => memchr::memchr(b'\n', rest).map(|at| start.len() + at + 1),
            Self::Bcf => bcf::record_len(start, rest).filter(|&len| len <= start.len() + rest.len()),
        }
    }

    /// The length of the whole records at the start of `bytes`.
    fn whole_records(self, bytes: &[u8]) -> usize {
        match self {
            Self::Text => memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1),
            Self::Bcf => std::iter::successors(Some(0), |&at| self.record_len(&[], &bytes[at..]).map(|len| at + len))
                .last()
                .unwrap_or(0),
        }
    }
}

/// Reads the header, and returns it with the bytes that were read after it.
fn read_header(input: &mut Input, context: &Context) -> Result<(Header, Format, Vec<u8>)> {
    let (mut inflater, mut bytes, mut line) = (Inflater::default(), Vec::new(), 0);
    let place = input.place.clone();
    let refuse = |problem: String| Error::invalid(&place, format!("{problem}: download, copy or export it again"));
    let (format, span) = loop {
        let piece = input.piece(bytes.len().max(1 << 16)).map_err(refuse)?;
        bytes.extend(piece.as_ref().map_or(Ok(&[][..]), |piece| inflater.inflate(piece)).map_err(refuse)?);
        let lines = memchr::memchr_iter(b'\n', &bytes).count();
        context
            .resources
            .admit((8 * bytes.len() + CONTIG_BYTES * lines) as u64, || format!("reading the header of {place}"))?;
        if let Some(span) = bcf::header_span(&bytes) {
            if span.end <= bytes.len() {
                break (Format::Bcf, span);
            }
        } else if !bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start().starts_with(b"#") {
            return Err(Error::invalid(
                &place,
                "it is not VCF (plain, gzip or BGZF) or BCF 2, as it does not start with a header: check the path, or unpack it",
            ));
        } else {
            let is_meta = |line: &[u8]| {
                line.trim_ascii().is_empty()
                    || line.starts_with(b"#") && !line.starts_with(b"#CHROM")
                    || line.starts_with(&[0xEF])
            };
            while let Some(len) =
                Format::Text.record_len(&[], &bytes[line..]).filter(|&len| is_meta(&bytes[line..line + len]))
            {
                line += len;
            }
            match Format::Text.record_len(&[], &bytes[line..]) {
                Some(len) => break (Format::Text, 0..line + len),
                None if piece.is_none() => break (Format::Text, 0..bytes.len()),
                None => {}
            }
        }
        if piece.is_none() || bytes.len() > MAX_BYTES {
            return Err(refuse("it ends inside its header, or that passes 1 GiB".into()));
        }
    };
    let header = Header::parse(&String::from_utf8_lossy(&bytes[span.clone()]));
    Ok((
        header.map_err(|(line, problem)| Error::invalid(format!("{place} line {line}"), problem))?,
        format,
        bytes.split_off(span.end),
    ))
}

/// A piece, or the end of the input, with the links by which unfinished records are passed on.
struct Task {
    number: usize,
    piece: std::result::Result<Option<Piece>, String>,
    from_before: Receiver<Vec<u8>>,
    to_next: SyncSender<Vec<u8>>,
}

/// What came of reading an input, or part of one.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Parsed {
    records: usize,
    /// What is wrong with the record after those.
    problem: Option<String>,
    /// Whether the last line has no ending.
    is_unended: bool,
}

/// Counts the records of an input, so that a problem gets the number of its line.
pub(super) struct Tally {
    /// The input, and what its records are called.
    place: String,
    done: usize,
}

impl Tally {
    pub fn add(&mut self, parsed: Parsed) -> Result<()> {
        self.done += parsed.records;
        if parsed.is_unended {
            log::warn!("the last line has no line ending: check that the file is not cut short");
        }
        parsed
            .problem
            .map_or(Ok(()), |problem| Err(Error::invalid(format!("{} {}", self.place, self.done + 1), problem)))
    }
}

/// An input whose header has been read.
pub(super) struct Opened {
    pub input: Input,
    pub header: Header,
    format: Format,
    /// What was read after the header. A part that starts later has none, and its first line is the part before's.
    leftover: Option<Vec<u8>>,
}

pub(super) fn read(path: &Path, records: &mut Records, context: &Context) -> Result<()> {
    let opened = Opened::new(path, context)?;
    let (shared, gathered) = records.open(&opened.header, &opened.input.place)?;
    let mut tally = opened.tally();
    tally.add(opened.read(&shared, gathered.pieces, context, |batches| gathered.add(batches, context))?)
}

impl Opened {
    pub fn new(path: &Path, context: &Context) -> Result<Self> {
        let mut input = Input::open(path, context)?;
        let (header, format, leftover) = read_header(&mut input, context)?;
        Ok(Self { input, header, format, leftover: Some(leftover) })
    }

    pub fn tally(&self) -> Tally {
        let (unit, done) = if self.format == Format::Text { ("line", self.header.lines) } else { ("record", 0) };
        Tally { place: format!("{} {unit}", self.input.place), done }
    }

    /// Like [`Input::cut`]. Nothing marks the start of a record in BCF, so it cannot be cut.
    pub fn cut(&self, file: &InputFile, parts: u64) -> Result<Option<Vec<Range<u64>>>> {
        if self.format == Format::Text { self.input.cut(file, parts) } else { Ok(None) }
    }

    /// Keeps the lines that follow a line ending in one of the ranges that [`cut`](Self::cut) gave.
    pub fn narrow(&mut self, file: InputFile, bytes: Range<u64>) {
        self.leftover.take_if(|_| bytes.start > 0);
        self.input.narrow(file, bytes);
    }

    /// Parses its records, as pieces that are numbered from `first`, and passes each one's batches to `take`.
    pub fn read(
        self,
        shared: &Shared,
        first: usize,
        context: &Context,
        mut take: impl FnMut((Vec<Batch>, Vec<Seen>)) -> Result<()> + Send,
    ) -> Result<Parsed> {
        let (place, Self { mut input, header, format, leftover }) = (self.input.place.clone(), self);
        let leftover = leftover.unwrap_or_else(|| input.skip_line());

        // Readers have half of the budget. A record is taken for 64 bytes a sample until it shows otherwise.
        let (half, record) = (context.holding(context.resources.free() / 2), 64 * header.samples.len());
        let step = || format!("reading records of {} samples from {place}", header.samples.len());
        let workers = half.resources.workers_for(0, (PIECE_COPIES * record.max(1 << 20)) as u64, step)?;
        let room = half.resources.free() as usize / workers / PIECE_COPIES;
        let size = (4 * record).clamp(*PIECE_BYTES.start(), *PIECE_BYTES.end()).min(room);

        let (to_first, mut from_before) = sync_channel(1);
        to_first.send(Vec::new()).expect("the receiver is here");
        let (mut leftover, mut ended) = (Some(Piece::Plain(leftover)), false);
        let tasks = (first..).map_while(move |number| {
            let piece = (!ended).then(|| leftover.take().map_or_else(|| input.piece(size), |piece| Ok(Some(piece))))?;
            ended = !matches!(piece, Ok(Some(_)));
            let (to_next, next) = sync_channel(1);
            Some(Task { number, piece, from_before: std::mem::replace(&mut from_before, next), to_next })
        });

        let work = |(state, inflater, scratch): &mut (State, Inflater, Scratch), task: Task| {
            let (mut builder, mut parsed) = (Builder::new(shared, state, task.number), Parsed::default());
            let parse = |record: &[u8]| {
                match format {
                    Format::Text => text::parse(record, &header, &mut builder, scratch),
                    Format::Bcf => bcf::parse(record, &header, &mut builder, scratch),
                }?;
                parsed.records += 1;
                parsed.is_unended = format == Format::Text && !record.ends_with(b"\n");
                Ok(())
            };
            match for_each_record(task, format, inflater, room.clamp(16 << 20, MAX_BYTES), parse) {
                Ok(()) => Ok((parsed, builder.finish()?)),
                Err(Problem::Other(error)) => Err(error),
                Err(Problem::Record(problem)) => Ok((Parsed { problem: Some(problem), ..parsed }, Default::default())),
            }
        };
        let mut all = Parsed::default();
        let read = Workers::new(workers).map(tasks, work, |(own, batches)| {
            all = Parsed { records: all.records + own.records, is_unended: all.is_unended | own.is_unended, ..own };
            all.problem.as_ref().map_or_else(|| take(batches), |problem| Err(Error::invalid(&place, problem)))
        });
        if all.problem.is_some() { Ok(all) } else { read.map(|()| all) }
    }
}

fn for_each_record(
    task: Task,
    format: Format,
    inflater: &mut Inflater,
    longest: usize,
    mut visit: impl FnMut(&[u8]) -> std::result::Result<(), Problem>,
) -> std::result::Result<(), Problem> {
    let again = |problem: String| format!("{problem}: download, copy or export it again");
    let piece = task.piece.map_err(again)?;
    let mut bytes = piece.as_ref().map_or(Ok(&[][..]), |piece| inflater.inflate(piece)).map_err(again)?;
    // If the piece before has failed, its error is the one that is reported.
    let Ok(mut first) = task.from_before.recv() else { return Ok(()) };
    if piece.is_none() && !first.is_empty() {
        return match format {
            Format::Bcf => Err(again("it is cut short inside this record".into()).into()),
            Format::Text => visit(&first),
        };
    }
    let Some(len) = format.record_len(&first, bytes) else {
        first.extend(bytes);
        if first.len() > longest {
            return Err(format!(
                "it is longer than {longest} bytes: raise --mem-budget, or check the file if that is 1 GiB"
            )
            .into());
        }
        let _ = task.to_next.send(first);
        return Ok(());
    };
    first.extend(bytes.split_off(..len - first.len()).expect("the record ends here"));
    let (mut whole, unfinished) = bytes.split_at(format.whole_records(bytes));
    let _ = task.to_next.send(unfinished.into());
    visit(&first)?;
    while let Some(len) = format.record_len(&[], whole) {
        visit(whole.split_off(..len).expect("the record ends here"))?;
    }
    Ok(())
}
