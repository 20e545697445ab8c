//! One record of BCF 2, as section 6 of the VCF specification lays it out.

use std::ops::Range;

use cytearc_codecs::simd::chosen;
use fearless_simd::dispatch;

use super::builder::{Builder, Slot};
use super::column::{FLOAT_MISSING, MISSING, PADDING, widen};
use super::genotypes::Calls;
use super::header::Header;
use super::numbers::Scratch;
use super::schema::{Kind, fixed};
use super::vcf::Problem;

const FLOAT: u8 = 5;
const CHARACTER: u8 = 7;

/// Where the header's text is, if `start` is that of a BCF file. It may end after `start` does.
pub(super) fn header_span(start: &[u8]) -> Option<Range<usize>> {
    let len = start.strip_prefix(b"BCF\x02")?.get(1..5).map_or(0, bytemuck::pod_read_unaligned::<u32>);
    Some(9..9 + len as usize)
}

/// The length of the record that starts with `start` and goes on with `rest`, if they have its two lengths.
pub(super) fn record_len(start: &[u8], rest: &[u8]) -> Option<usize> {
    let mut bytes = start.iter().chain(rest);
    let mut length = || (0..4).try_fold(0, |len, at| Some(len | usize::from(*bytes.next()?) << (8 * at)));
    Some(8 + length()? + length()?)
}

fn damaged(problem: &str) -> String {
    format!("it is damaged, as {problem}: download, copy or export the file again")
}

/// A vector for the record, or one for each sample.
struct Typed<'a> {
    kind: u8,
    count: usize,
    bytes: &'a [u8],
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], String> {
        self.0.split_off(..len).ok_or_else(|| damaged("a value goes past its end"))
    }

    fn word(&mut self) -> Result<u32, String> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    fn typed(&mut self, vectors: usize) -> Result<Typed<'a>, String> {
        let descriptor = self.take(1)?[0];
        let (kind, count) =
            (descriptor & 15, if descriptor >> 4 == 15 { self.integer()? } else { (descriptor >> 4).into() });
        let size = match kind {
            0 => 0,
            1 | CHARACTER => 1,
            2 => 2,
            3 | FLOAT => 4,
            _ => return Err(damaged("a value has no known type")),
        };
        let count = if size == 0 { 0 } else { count as usize };
        Ok(Typed { kind, count, bytes: self.take(count.saturating_mul(size * vectors))? })
    }

    fn integer(&mut self) -> Result<i64, String> {
        match self.take(1)?[0] {
            descriptor @ 0x11..=0x13 => self.take(1 << ((descriptor & 15) - 1)).map(widen),
            _ => Err(damaged("a key or a length is not a number")),
        }
    }
}

impl<'a> Typed<'a> {
    /// The text of one vector.
    fn text(&self, vector: usize) -> &'a [u8] {
        let padded = &self.bytes[vector * self.count..][..self.count];
        &padded[..padded.iter().position(|&byte| byte == 0).unwrap_or(padded.len())]
    }

    /// Sets `out` to its numbers as a field of this kind, with VCZ's marks. Returns whether a real value equals one.
    fn numbers(&self, kind: Kind, out: &mut Vec<i64>) -> Result<bool, String> {
        fn integers<const SIZE: usize>(bytes: &[u8], out: &mut Vec<i64>) -> bool {
            // The two lowest numbers of each size are BCF's marks.
            let (lowest, values) =
                (i64::MIN >> (64 - 8 * SIZE), bytes.as_chunks::<SIZE>().0.iter().map(|bytes| widen(bytes)));
            out.extend(values.clone().map(|value| if value <= lowest + 1 { lowest - value - 1 } else { value }));
            values.fold(false, |any, value| any | matches!(value, MISSING | PADDING))
        }
        out.clear();
        Ok(match (self.kind, kind) {
            (0, _) => false,
            (FLOAT, Kind::Float) => {
                out.extend(self.bytes.as_chunks().0.iter().map(|&bits| i64::from(u32::from_le_bytes(bits))));
                false
            }
            (1, Kind::Integer) => integers::<1>(self.bytes, out),
            (2, Kind::Integer) => integers::<2>(self.bytes, out),
            (3, Kind::Integer) => integers::<4>(self.bytes, out),
            _ => return Err(damaged("a field's type is not the one in the header")),
        })
    }

    /// Each allele is stored as twice its index plus two, plus one if it is phased.
    fn calls(&self, samples: usize, calls: &mut Calls, values: &mut Vec<i64>) -> Result<(), String> {
        calls.phased.clear();
        if (self.kind, self.count) == (1, 2) {
            (calls.size, calls.ploidy) = (1, 2);
            calls.alleles.resize(2 * samples, 0);
            calls.phased.resize(samples, 0);
            dispatch!(chosen().1, _simd => {
                for (allele, &byte) in calls.alleles.iter_mut().zip(self.bytes) {
                    *allele = if byte >= 0x80 { !(byte & 1) } else { (byte >> 1).wrapping_sub(1) };
                }
                for (phased, &call) in calls.phased.iter_mut().zip(self.bytes.as_chunks::<2>().0) {
                    *phased = u8::from(u16::from_le_bytes(call) & 0x8100 == 0x0100);
                }
            });
            return Ok(());
        }
        self.numbers(Kind::Integer, values)?;
        calls.phased.extend(
            values
                .chunks(self.count)
                .map(|call| u8::from(call.get(1).is_some_and(|&second| second > 0 && second & 1 == 1))),
        );
        values.iter_mut().for_each(|value| *value = if *value < 0 { PADDING.max(*value) } else { (*value >> 1) - 1 });
        calls.set(values, self.count)
    }
}

pub(super) fn parse(
    record: &[u8],
    header: &Header,
    builder: &mut Builder,
    scratch: &mut Scratch,
) -> Result<(), Problem> {
    let (mut samples, values) = (Cursor(record), &mut scratch.values);
    let (shared_len, _) = (samples.word()?, samples.word()?);
    let mut site = Cursor(samples.take(shared_len as usize)?);
    let (contig, position, length, quality) = (site.word()?, site.word()? as i32, site.word()? as i32, site.word()?);
    let (site_counts, sample_counts) = (site.word()? as usize, site.word()? as usize);
    let (infos, alleles, formats, sample_count) =
        (site_counts & 0xFFFF, site_counts >> 16, sample_counts >> 24, sample_counts & 0xFF_FFFF);
    if sample_count != header.samples.len() && formats > 0 {
        return Err(format!(
            "it has {sample_count} samples, and the header {}: the header may come from another file",
            header.samples.len()
        )
        .into());
    }
    let id_of = |number: i64| {
        header
            .id_numbers
            .get(&number)
            .map(String::as_bytes)
            .ok_or_else(|| damaged("a filter or a field is not in the header"))
    };
    let contig = header
        .contig_numbers
        .get(&contig.into())
        .filter(|_| position >= -1)
        .ok_or_else(|| damaged("its contig or position is impossible"))?;
    if !builder.begin(contig.as_bytes(), i64::from(position) + 1)? {
        return Ok(());
    }

    builder.put_integers(fixed::LENGTH, &[length.into()]);
    builder.put_numbers(Slot { column: fixed::QUALITY, kind: Kind::Float }, &[quality.into()], None);
    builder.put_text(fixed::ID, site.typed(1)?.text(0));
    scratch.text.clear();
    for number in 0..alleles {
        scratch.text.extend(b",".iter().take(number).chain(site.typed(1)?.text(0)));
    }
    builder.put_text(fixed::ALLELES, &scratch.text);
    site.typed(1)?.numbers(Kind::Integer, values)?;
    for value in values.iter_mut() {
        *value = builder.filter(id_of(*value)?);
    }
    builder.put_integers(fixed::FILTERS, values);

    for per_sample in
        std::iter::repeat_n(false, infos).chain(std::iter::repeat_n(true, if sample_count > 0 { formats } else { 0 }))
    {
        let cursor = if per_sample { &mut samples } else { &mut site };
        let (key, typed) = (cursor.integer()?, cursor.typed(if per_sample { sample_count } else { 1 })?);
        let Some(slot) = builder.field(id_of(key)?, per_sample)? else { continue };
        match slot.kind {
            Kind::Flag => builder.put_flag(slot.column),
            Kind::String | Kind::Character if typed.count == 0 && !per_sample => builder.put_flag(slot.column),
            _ if typed.count == 0 => {}
            Kind::Genotype => typed
                .calls(sample_count, &mut scratch.calls, values)
                .map(|()| builder.put_calls(slot.column, &mut scratch.calls))?,
            Kind::Integer | Kind::Float => {
                let has_marks = typed.numbers(slot.kind, values)?;
                if has_marks {
                    builder.note_marks(slot.column);
                }
                // In INFO, a lone missing value is the same as no field.
                if per_sample
                    || has_marks
                    || values[..] != [if slot.kind == Kind::Float { FLOAT_MISSING } else { MISSING }]
                {
                    builder.put_numbers(slot, values, per_sample.then_some(typed.count));
                }
            }
            _ if typed.kind != CHARACTER => return Err(damaged("a field's type is not the one in the header").into()),
            _ if per_sample => builder.put_texts(slot.column, |sample| typed.text(sample)),
            _ => builder.put_text(slot.column, typed.text(0)),
        }
    }
    Ok(())
}
