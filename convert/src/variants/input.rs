//! A file or a pipe, cut into pieces that threads can inflate side by side.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cytearc_storage::io::{InputFile, shown};
use cytearc_storage::{Context, Error, Progress, Result};

use crate::text::gunzipped;

/// The bytes of a BGZF block's header, up to and with its size.
const BGZF_HEADER: usize = 18;
const BGZF_MAX: usize = 1 << 16;

pub(super) struct Input {
    pub place: String,
    reader: Box<dyn Read + Send>,
    /// For BGZF, whether the last block was empty, as the one that ends a file is.
    bgzf: Option<bool>,
    /// What went wrong after the last piece's bytes.
    failure: Option<String>,
    /// The bytes of the file in the pieces so far, unless it is compressed as one stream.
    offset: Option<u64>,
    /// The offset after which only the rest of a line is read.
    end: u64,
}

/// Some of an input, in order.
pub(super) enum Piece {
    Plain(Vec<u8>),
    /// BGZF blocks back to back, with each one's length and inflated length.
    Blocks(Vec<u8>, Vec<(usize, usize)>),
}

struct Counted<R>(R, Arc<dyn Progress>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&len| self.1.advance(len as u64))
    }
}

fn is_bgzf(header: &[u8]) -> bool {
    header.len() == BGZF_HEADER && header[..4] == [0x1f, 0x8b, 8, 4] && header[12..16] == *b"BC\x02\0"
}

fn block_len(header: &[u8]) -> usize {
    1 + usize::from(u16::from_le_bytes([header[16], header[17]]))
}

impl Input {
    pub fn open(path: &Path, context: &Context) -> Result<Self> {
        let (is_stdin, progress) = (path.as_os_str() == "-", &context.progress);
        let place = if is_stdin { "standard input".into() } else { shown(path) };
        let failed = |error| Error::io("read", &place, error);
        let (raw, len): (Box<dyn Read + Send>, _) = if is_stdin {
            (Box::new(io::stdin()), 0)
        } else {
            let file = InputFile::open(path, context)?;
            let len = file.size();
            (file.into_reader(), len)
        };
        if len > 0 {
            progress.begin(&format!("reading {place}"), len);
        }
        let (mut raw, mut start) = (Counted(raw, progress.clone()), Vec::new());
        raw.by_ref().take(BGZF_HEADER as u64).read_to_end(&mut start).map_err(failed)?;
        let bgzf = is_bgzf(&start).then_some(false);
        let offset = (bgzf.is_some() || !start.starts_with(&[0x1f, 0x8b])).then_some(0);
        let raw = BufReader::with_capacity(1 << 17, io::Cursor::new(start).chain(raw));
        let reader: Box<dyn Read + Send> =
            if bgzf.is_some() { Box::new(raw) } else { gunzipped(raw).map_err(failed)? };
        Ok(Self { place, reader, bgzf, failure: None, offset, end: u64::MAX })
    }

    /// Cuts the file into about `parts` ranges between blocks, of which the first has all that has been read.
    /// `None` if it cannot be cut.
    pub fn cut(&self, file: &InputFile, parts: u64) -> Result<Option<Vec<Range<u64>>>> {
        let Some(read) = self.offset else { return Ok(None) };
        let failed = |error| Error::io("read", &self.place, error);
        let (len, mut starts) = (file.size(), vec![0]);
        for near in (1..parts).map(|part| len / parts * part).filter(|&near| near > read) {
            let mut bytes = vec![0; (len - near).min(self.bgzf.map_or(0, |_| 3 * BGZF_MAX as u64)) as usize];
            file.read_exact_at(&mut bytes, near).map_err(failed)?;
            // Two headers in a row do not come about by chance, and a part that passes its end says so.
            let header = |at: usize| bytes.get(at..at + BGZF_HEADER).filter(|header| is_bgzf(header));
            let is_block = |&at: &usize| header(at).and_then(|own| header(at + block_len(own))).is_some();
            let found = if self.bgzf.is_some() { (0..bytes.len()).find(is_block) } else { Some(0) };
            starts.extend(found.map(|at| near + at as u64));
        }
        starts.dedup();
        starts.push(u64::MAX);
        Ok(Some(starts.windows(2).map(|ends| ends[0]..ends[1]).collect()))
    }

    /// Goes on with one of the ranges that [`cut`](Self::cut) gave, and then to the end of the next line.
    pub fn narrow(&mut self, file: InputFile, bytes: Range<u64>) {
        if bytes.start > 0 {
            self.reader = Box::new(BufReader::with_capacity(1 << 17, file.into_reader_at(bytes.start)));
            self.offset = Some(bytes.start);
        }
        self.end = bytes.end;
    }

    /// The next piece of about `size` inflated bytes, or `None` at the end. The error says what is wrong.
    pub fn piece(&mut self, size: usize) -> std::result::Result<Option<Piece>, String> {
        let Some(offset) = self.offset.filter(|_| self.end < u64::MAX) else { return self.next(size, u64::MAX) };
        if offset < self.end {
            let piece = self.next(size, self.end - offset)?;
            let is_past = self.offset.is_some_and(|offset| offset > self.end);
            return if is_past || piece.is_none() {
                Err("it changed, or its blocks overlap".into())
            } else {
                Ok(piece)
            };
        }
        let Some(piece) = self.next(BGZF_MAX, u64::MAX)? else { return Ok(None) };
        let mut line = Inflater::default().inflate(&piece)?.to_vec();
        if let Some(last) = memchr::memchr(b'\n', &line) {
            line.truncate(last + 1);
            (self.reader, self.bgzf, self.failure) = (Box::new(io::empty()), None, None);
        }
        Ok(Some(Piece::Plain(line)))
    }

    /// Passes over the rest of a line, and returns what was read after it. A failure comes with the next piece.
    pub fn skip_line(&mut self) -> Vec<u8> {
        let mut inflater = Inflater::default();
        loop {
            let inflated =
                |piece: Option<Piece>| piece.map(|piece| inflater.inflate(&piece).map(Vec::from)).transpose();
            match self.piece(BGZF_MAX).and_then(inflated) {
                Ok(Some(mut bytes)) => match memchr::memchr(b'\n', &bytes) {
                    Some(last) => return bytes.split_off(last + 1),
                    None => continue,
                },
                ended => self.failure = ended.err(),
            }
            return Vec::new();
        }
    }

    /// Like [`piece`](Self::piece), but it stops once it has `most` bytes of the file.
    fn next(&mut self, size: usize, most: u64) -> std::result::Result<Option<Piece>, String> {
        let (mut bytes, mut blocks) = (Vec::new(), Vec::new());
        if self.failure.is_none() {
            // What came before a failure is handed on first, so that the error names the right record.
            self.failure = self.fill(size, most.min(size as u64) as usize, &mut bytes, &mut blocks).err();
            self.offset = self.offset.map(|offset| offset + bytes.len() as u64);
        }
        match self.bgzf {
            None if !bytes.is_empty() => Ok(Some(Piece::Plain(bytes))),
            Some(_) if !blocks.is_empty() => Ok(Some(Piece::Blocks(bytes, blocks))),
            _ => self.failure.clone().map_or(Ok(None), Err),
        }
    }

    fn fill(
        &mut self,
        size: usize,
        stored: usize,
        bytes: &mut Vec<u8>,
        blocks: &mut Vec<(usize, usize)>,
    ) -> std::result::Result<(), String> {
        let mut read = |len: usize, bytes: &mut Vec<u8>| {
            bytes.reserve(len);
            let read = self.reader.by_ref().take(len as u64).read_to_end(bytes);
            read.map_err(|error| format!("it is cut short or damaged ({error})"))
        };
        let Some(ended) = &mut self.bgzf else { return read(stored, bytes).map(drop) };
        let mut inflated = 0;
        while inflated < size && bytes.len() < stored {
            let start = bytes.len();
            match read(BGZF_HEADER, bytes)? {
                0 if *ended => break,
                0 => return Err("it is cut short, as the empty block that ends a BGZF file is missing".into()),
                _ if !is_bgzf(&bytes[start..]) => {
                    return Err("it is cut short or damaged, as a BGZF block has no header".into());
                }
                _ => {}
            }
            let body = block_len(&bytes[start..]).saturating_sub(BGZF_HEADER).max(8);
            let size = (read(body, bytes)? == body)
                .then(|| bytemuck::pod_read_unaligned::<u32>(&bytes[bytes.len() - 4..]) as usize);
            let size = size.filter(|&size| size <= BGZF_MAX).ok_or("it is cut short or damaged inside a BGZF block")?;
            blocks.push((bytes.len() - start, size));
            (inflated, *ended) = (inflated + size, size == 0);
        }
        Ok(())
    }
}

/// Inflates pieces, reusing its buffer.
#[derive(Default)]
pub(super) struct Inflater {
    decompressor: libdeflater::Decompressor,
    buffer: Vec<u8>,
}

impl Inflater {
    pub fn inflate<'a>(&'a mut self, piece: &'a Piece) -> std::result::Result<&'a [u8], String> {
        let (mut rest, blocks) = match piece {
            Piece::Plain(bytes) => return Ok(bytes),
            Piece::Blocks(bytes, blocks) => (&bytes[..], blocks),
        };
        let (total, mut at) = (blocks.iter().map(|block| block.1).sum(), 0);
        self.buffer.resize(self.buffer.len().max(total), 0);
        for &(len, size) in blocks {
            let block = rest.split_off(..len).expect("the lengths add up");
            let inflated = self.decompressor.gzip_decompress(block, &mut self.buffer[at..at + size]);
            at += inflated.map_err(|error| format!("a BGZF block is damaged ({error})"))?;
        }
        Ok(&self.buffer[..at])
    }
}
