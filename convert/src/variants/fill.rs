//! One entry of a column, as one row of its array's chunk.

use cytearc_storage::DataType;
use cytearc_storage::zarr::ElementType;

use super::arrays::{Content, Planned};
use super::column::{Entry, FLOAT_MISSING, FLOAT_PADDING, MISSING, PADDING, widen};

pub(super) struct Filler<'a> {
    pub array: &'a Planned,
    /// The values for each sample, or for the record.
    pub width: usize,
    /// The samples of the chunk that are not padding, or 1.
    pub samples: usize,
    /// The rank of each contig or filter.
    pub ranks: &'a [usize],
}

impl Filler<'_> {
    /// Appends the row, without the padding for samples, as its chunk has it.
    pub fn push_row(&self, entry: Entry, out: &mut Vec<u8>) {
        let (element, start) = (self.array.element, out.len());
        match self.array.content {
            Content::Flag => out.push(u8::from(entry.len > 0)),
            Content::IsDot => out.push(u8::from(matches!(entry.bytes(), b"" | b".\t"))),
            Content::Contig => out.extend(
                entry.integers().flat_map(|contig| self.ranks[contig as usize].to_le_bytes()).take(element.size()),
            ),
            Content::Filters => {
                out.resize(start + self.width, 0);
                entry.integers().for_each(|filter| out[start + self.ranks[filter as usize]] = 1);
            }
            Content::Text => self.push_text(entry.bytes(), out),
            Content::Numbers | Content::Calls => {
                out.resize(start + self.samples * self.width * element.size(), 0);
                match element.size() {
                    1 => self.numbers::<1>(entry, &mut out[start..]),
                    2 => self.numbers::<2>(entry, &mut out[start..]),
                    4 => self.numbers::<4>(entry, &mut out[start..]),
                    _ => self.numbers::<8>(entry, &mut out[start..]),
                }
            }
        }
    }

    fn numbers<const SIZE: usize>(&self, entry: Entry, out: &mut [u8]) {
        let is_float = self.array.element == ElementType::Number(DataType::F32);
        let narrow = |value: i64| *value.to_le_bytes().first_chunk::<SIZE>().expect("it is at most 8 bytes");
        let (out, (missing, padding)) =
            (out.as_chunks_mut::<SIZE>().0, if is_float { (FLOAT_MISSING, FLOAT_PADDING) } else { (MISSING, PADDING) });
        let Some((size, count, values)) = entry.numbers() else { return out.fill(narrow(missing)) };
        if count != self.width {
            out.fill(narrow(padding));
        }
        match size {
            1 => self.spread::<1, SIZE>(values, count, out, narrow),
            2 => self.spread::<2, SIZE>(values, count, out, narrow),
            4 => self.spread::<4, SIZE>(values, count, out, narrow),
            _ => self.spread::<8, SIZE>(values, count, out, narrow),
        }
    }

    fn spread<const FROM: usize, const TO: usize>(
        &self,
        values: &[u8],
        count: usize,
        out: &mut [[u8; TO]],
        narrow: impl Fn(i64) -> [u8; TO],
    ) {
        let copy = |out: &mut [[u8; TO]], values: &[[u8; FROM]]| {
            out.iter_mut().zip(values).for_each(|(out, value)| *out = narrow(widen(value)))
        };
        match values.as_chunks::<FROM>().0 {
            values if count == self.width => copy(out, values),
            values => out
                .chunks_exact_mut(self.width)
                .zip(values.chunks_exact(count))
                .for_each(|(out, values)| copy(out, values)),
        }
    }

    /// An absent field is all dots, and a short list is padded with empty strings.
    fn push_text(&self, entry: &[u8], out: &mut Vec<u8>) {
        let mut push = |value: &[u8]| match self.array.element {
            ElementType::Utf8 => {
                out.extend((value.len() as u32).to_le_bytes());
                out.extend(value);
            }
            _ => out.extend(u32::from(value.first().copied().unwrap_or(0)).to_le_bytes()),
        };
        if entry.len() <= 1 {
            return (0..self.samples * self.width).for_each(|_| push(b"."));
        }
        for text in entry[..entry.len() - 1].split(|&byte| byte == b'\t') {
            if self.width == 1 {
                push(text);
            } else {
                text.split(|&byte| byte == b',')
                    .chain(std::iter::repeat(&b""[..]))
                    .take(self.width)
                    .for_each(&mut push);
            }
        }
    }
}
