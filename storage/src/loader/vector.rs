//! The values or the columns of a matrix, read in the spans that some of its rows take.

use std::ops::Range;

use cytearc_codecs::Decoder;

use crate::io::Bytes;
use crate::zarr::{Array, ChunkStream};
use crate::{DataType, Result, Values};

/// Numbers in C order.
pub(super) enum Vector {
    /// An array of numbers, of one axis or two.
    Stored(Box<Array>),
    Memory(DataType, Bytes),
}

/// The part of one row that lies in one chunk.
struct Piece {
    chunk: [usize; 2],
    elements: Range<usize>,
    row: usize,
    /// The elements of the row before it.
    offset: usize,
}

/// Spans whose reads have started.
pub(super) struct Reading<'a> {
    vector: &'a Vector,
    pieces: Vec<Piece>,
    chunks: Option<ChunkStream<'a>>,
}

impl Vector {
    pub fn array(&self) -> Option<&Array> {
        if let Self::Stored(array) = self { Some(array) } else { None }
    }

    pub fn place(&self) -> String {
        self.array().map_or("the matrix".into(), Array::place)
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Stored(array) => array.spec().element.data_type().unwrap_or_default(),
            Self::Memory(data_type, _) => *data_type,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Stored(array) => array.spec().shape.iter().product(),
            Self::Memory(data_type, bytes) => bytes.len() / data_type.size(),
        }
    }

    /// The consecutive elements that are decoded together.
    pub fn band_len(&self) -> usize {
        self.array().map_or(1, |array| array.spec().chunks[0] * array.spec().shape.get(1).unwrap_or(&1)).max(1)
    }

    /// Starts to read these spans, each of which is a whole row if the array has two axes.
    pub fn start(&self, spans: impl Iterator<Item = Range<usize>>) -> Reading<'_> {
        let mut pieces = Vec::new();
        for (row, span) in spans.enumerate().filter(|(_, span)| !span.is_empty()) {
            match self.array().map(|array| &array.spec().chunks[..]) {
                Some(&[len]) => pieces.extend((span.start / len..span.end.div_ceil(len)).map(|at| {
                    let (start, end) = (span.start.max(at * len), span.end.min((at + 1) * len));
                    Piece {
                        chunk: [at, 0],
                        elements: start - at * len..end - at * len,
                        row,
                        offset: start - span.start,
                    }
                })),
                Some(&[height, width]) => pieces.extend((0..span.len()).step_by(width).map(|offset| {
                    let stored = span.start / span.len();
                    let start = stored % height * width;
                    let elements = start..start + width.min(span.len() - offset);
                    Piece { chunk: [stored / height, offset / width], elements, row, offset }
                })),
                _ => pieces.push(Piece { chunk: [0, 0], elements: span, row, offset: 0 }),
            }
        }
        pieces.sort_by_key(|piece| piece.chunk);
        let chunks = self.array().map(|array| {
            let axes = array.spec().shape.len();
            let chunks: Vec<_> = by_chunk(&pieces).map(|pieces| pieces[0].chunk[..axes].to_vec()).collect();
            array.stream(chunks.into_iter())
        });
        Reading { vector: self, pieces, chunks }
    }
}

fn by_chunk(pieces: &[Piece]) -> impl Iterator<Item = &[Piece]> {
    pieces.chunk_by(|one, other| one.chunk == other.chunk)
}

impl Reading<'_> {
    /// Calls `visit` with the parts of each span: its number, its elements before the part, and the part's bytes.
    pub fn finish(self, decoder: &mut Decoder, mut visit: impl FnMut(usize, usize, &[u8]) -> Result<()>) -> Result<()> {
        let size = self.vector.data_type().size();
        let mut hand_out = |pieces: &[Piece], first: usize, bytes: &[u8]| {
            let end = first + bytes.len() / size;
            let pieces = &pieces[pieces.partition_point(|piece| piece.elements.end <= first)..];
            pieces.iter().take_while(|piece| piece.elements.start < end).try_for_each(|piece| {
                let (from, to) = (piece.elements.start.max(first), piece.elements.end.min(end));
                let part = &bytes[(from - first) * size..(to - first) * size];
                visit(piece.row, piece.offset + from - piece.elements.start, part)
            })
        };
        let array = match self.vector {
            Vector::Stored(array) => array,
            Vector::Memory(_, bytes) => return hand_out(&self.pieces, 0, bytes),
        };
        let mut wanted = Vec::new();
        for (pieces, chunk) in by_chunk(&self.pieces).zip(self.chunks.into_iter().flatten()) {
            let chunk = chunk?;
            if let Some((bytes, encoding)) = chunk.bytes.as_ref().zip(array.encoding()) {
                wanted.clear();
                wanted.extend(pieces.iter().map(|piece| piece.elements.clone()));
                let mut result = Ok(());
                let decoded =
                    decoder.for_each_run(encoding, bytes, array.spec().chunk_len(), &wanted, |first, bytes| {
                        if result.is_ok() {
                            result = hand_out(pieces, first, bytes);
                        }
                    });
                decoded.map_err(|error| array.damaged(&chunk.at, error)).and(result)?;
            } else if let Values::Numbers(numbers) = array.decode(decoder, &chunk)? {
                hand_out(pieces, 0, numbers.bytes())?;
            }
        }
        Ok(())
    }
}
