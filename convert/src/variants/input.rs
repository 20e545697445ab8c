//! A file or a pipe, cut into pieces that threads can inflate side by side.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use cytearc_storage::io::local_path;
use cytearc_storage::{Error, Progress, Result};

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

impl Input {
    pub fn open(path: &Path, progress: &Arc<dyn Progress>) -> Result<Self> {
        let is_stdin = path.as_os_str() == "-";
        let place = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let failed = |error| Error::io("read", &place, error);
        let (raw, len): (Box<dyn Read + Send>, _) = if is_stdin {
            (Box::new(io::stdin()), 0)
        } else {
            let file = File::open(local_path(path)?).map_err(failed)?;
            let len = file.metadata().map_err(failed)?.len();
            (Box::new(file), len)
        };
        if len > 0 {
            progress.begin(&format!("reading {place}"), len);
        }
        let (mut raw, mut start) = (Counted(raw, progress.clone()), Vec::new());
        raw.by_ref().take(BGZF_HEADER as u64).read_to_end(&mut start).map_err(failed)?;
        let bgzf = is_bgzf(&start).then_some(false);
        let raw = BufReader::with_capacity(1 << 17, io::Cursor::new(start).chain(raw));
        let reader: Box<dyn Read + Send> =
            if bgzf.is_some() { Box::new(raw) } else { gunzipped(raw).map_err(failed)? };
        Ok(Self { place, reader, bgzf, failure: None })
    }

    /// The next piece of about `size` inflated bytes, or `None` at the end. The error says what is wrong.
    pub fn piece(&mut self, size: usize) -> std::result::Result<Option<Piece>, String> {
        let (mut bytes, mut blocks) = (Vec::new(), Vec::new());
        if self.failure.is_none() {
            // What came before a failure is handed on first, so that the error names the right record.
            self.failure = self.fill(size, &mut bytes, &mut blocks).err();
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
        bytes: &mut Vec<u8>,
        blocks: &mut Vec<(usize, usize)>,
    ) -> std::result::Result<(), String> {
        let mut read = |len: usize, bytes: &mut Vec<u8>| {
            bytes.reserve(len);
            let read = self.reader.by_ref().take(len as u64).read_to_end(bytes);
            read.map_err(|error| format!("it is cut short or damaged ({error})"))
        };
        let Some(ended) = &mut self.bgzf else { return read(size, bytes).map(drop) };
        let mut inflated = 0;
        while inflated < size && bytes.len() < size {
            let start = bytes.len();
            match read(BGZF_HEADER, bytes)? {
                0 if *ended => break,
                0 => return Err("it is cut short, as the empty block that ends a BGZF file is missing".into()),
                _ if !is_bgzf(&bytes[start..]) => {
                    return Err("it is cut short or damaged, as a BGZF block has no header".into());
                }
                _ => {}
            }
            let len = 1 + usize::from(u16::from_le_bytes([bytes[start + 16], bytes[start + 17]]));
            let body = len.saturating_sub(BGZF_HEADER).max(8);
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
