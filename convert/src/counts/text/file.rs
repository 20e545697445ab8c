//! A text file, gzipped or not, read once in blocks of whole lines.

use std::fmt::Display;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cytearc_storage::io::{InputFile, shown};
use cytearc_storage::{Context, Error, Result};

use crate::text::gunzipped;

/// The bytes that are read at a time, and to tell the format.
pub(super) const STEP: usize = 256 << 10;

pub(crate) struct TextFile {
    pub(super) name: String,
    reader: Box<dyn Read + Send>,
    /// Its length on disk, and how much of that was read since it was last asked.
    pub(super) len: u64,
    unreported: Arc<AtomicU64>,
    /// What has been read and not yet handed out.
    rest: Vec<u8>,
    /// The number of the first line in `rest`.
    line: u64,
    ended: bool,
    /// Whether lines end in a bare carriage return, once a line has ended.
    bare_returns: Option<bool>,
}

/// Whole lines, each with its line feed.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&len| _ = self.1.fetch_add(len as u64, Ordering::Relaxed))
    }
}

pub(super) fn at_line(name: &str, line: u64, problem: impl Display) -> Error {
    Error::invalid(format!("{name} line {line}"), problem)
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

impl TextFile {
    pub fn open(path: &Path, context: &Context) -> Result<Self> {
        let name = shown(path);
        let failed = |error| Error::io("read", &name, error);
        let (file, unreported) = (InputFile::open(path, context)?, Arc::<AtomicU64>::default());
        let len = file.size();
        let reader = gunzipped(BufReader::with_capacity(STEP / 4, Counted(file.into_reader(), unreported.clone())))
            .map_err(failed)?;
        let mut file = Self { name, reader, len, unreported, rest: vec![], line: 1, ended: false, bare_returns: None };
        file.read_more(STEP)?;
        if file.rest.starts_with("\u{feff}".as_bytes()) {
            file.rest.drain(..3);
        }
        Ok(file)
    }

    /// The next bytes.
    pub fn start(&self) -> &[u8] {
        &self.rest
    }

    /// The bytes of the file on disk that were read since the last call.
    pub(super) fn advance(&self) -> u64 {
        self.unreported.swap(0, Ordering::Relaxed)
    }

    fn read_more(&mut self, len: usize) -> Result<()> {
        let start = self.rest.len();
        self.rest.reserve(len + 1);
        match self.reader.by_ref().take(len as u64).read_to_end(&mut self.rest) {
            Ok(read) => self.ended = read < len,
            Err(error) if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::Other => {
                return Err(Error::io("read", &self.name, error));
            }
            Err(error) => {
                let problem = format!("it is cut short or damaged ({error}): download or compress it again");
                return Err(at_line(&self.name, self.line + count_lines(&self.rest), problem));
            }
        }
        let unseen = if self.bare_returns.is_some() { start } else { 0 };
        if self.bare_returns.is_none() {
            let end = memchr::memchr2(b'\n', b'\r', &self.rest);
            self.bare_returns =
                end.and_then(|end| Some(self.rest[end] == b'\r' && !b"\r\n".contains(self.rest.get(end + 1)?)));
        }
        if self.bare_returns == Some(true) {
            self.rest[unseen..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }

    /// About `len` bytes of lines, or one line if that is longer. No line may pass `longest`.
    pub(super) fn next_block(&mut self, len: usize, longest: usize) -> Result<Option<Block>> {
        if !self.ended && self.rest.len() < len {
            self.read_more(len - self.rest.len())?;
        }
        let within = len.min(self.rest.len());
        let (mut end, mut searched) = (memchr::memrchr(b'\n', &self.rest[..within]), within);
        while end.is_none() && !self.rest.is_empty() {
            end = memchr::memchr(b'\n', &self.rest[searched..]).map(|at| searched + at);
            searched = self.rest.len();
            match end {
                Some(_) => {}
                None if self.ended => self.rest.push(b'\n'),
                None if searched > longest => {
                    let problem = format!("it passes {longest} bytes: check the file, or raise --mem-budget");
                    return Err(at_line(&self.name, self.line, problem));
                }
                None => {
                    self.read_more(STEP)?;
                    searched = searched.saturating_sub(1);
                }
            }
        }
        let Some(end) = end else { return Ok(None) };
        let rest = self.rest.split_off(end + 1);
        let block = Block { bytes: std::mem::replace(&mut self.rest, rest), first_line: self.line };
        self.line += count_lines(&block.bytes);
        Ok(Some(block))
    }

    /// Puts back the lines of the last block from the one numbered `line` on.
    pub(super) fn unread(&mut self, block: &Block, line: u64) {
        let skipped = (line - block.first_line) as usize;
        let start = block.bytes.split_inclusive(|&byte| byte == b'\n').take(skipped).map(<[u8]>::len).sum();
        (self.rest, self.line) = ([&block.bytes[start..], &self.rest].concat(), line);
    }
}

impl Block {
    /// The lines that are not blank, with their numbers and without their ends.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', &self.bytes).map(move |end| {
            let mut line = &self.bytes[std::mem::replace(&mut start, end + 1)..end];
            while let Some(shorter) = line.strip_suffix(b"\r") {
                line = shorter;
            }
            line
        });
        // A DOS end-of-file mark is blank too.
        (self.first_line..).zip(lines).filter(|(_, line)| !matches!(line.trim_ascii(), [] | [0x1a]))
    }

    /// The number of the line that holds the byte `at`.
    pub fn line_of(&self, at: usize) -> u64 {
        self.first_line + count_lines(&self.bytes[..at])
    }
}
