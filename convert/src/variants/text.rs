//! One line of VCF.

use super::builder::{Builder, Slot};
use super::column::{FLOAT_MISSING, MISSING};
use super::header::Header;
use super::numbers::{Row, Scratch, byte_at, digits, marks, push_list};
use super::schema::{Kind, fixed};
use super::vcf::Problem;
use crate::text::fields::shown;

fn not_a(kind: Kind, word: &[u8], name: &str) -> String {
    format!(
        "'{}' in {name} is not a valid {kind:?}: correct it or the header, or pass --exclude-fields {name}",
        shown(word)
    )
}

/// Sets `values` to the numbers of `text`, which must have nothing else. Returns whether any equals a mark.
fn all_numbers<'t>(kind: Kind, text: &'t [u8], values: &mut Vec<i64>) -> Result<bool, &'t [u8]> {
    let mut has_marks = false;
    values.clear();
    let end = if kind == Kind::Float {
        push_list::<true>(text, 0, values, &mut has_marks)
    } else {
        push_list::<false>(text, 0, values, &mut has_marks)
    }?;
    if end >= text.len() { Ok(has_marks) } else { Err(text) }
}

pub(super) fn parse(line: &[u8], header: &Header, builder: &mut Builder, scratch: &mut Scratch) -> Result<(), Problem> {
    let line = line.trim_ascii_end();
    if line.is_empty() || line[0] == b'#' && !line.starts_with(b"#CHROM") {
        return Ok(());
    }
    let (mut columns, mut count, mut start) = ([&line[..0]; 10], 0, 0);
    for end in memchr::memchr_iter(b'\t', line).take(9).chain([line.len()]) {
        (columns[count], count, start) = (&line[start..end], count + 1, end + 1);
    }
    let [contig, position, id, reference, alternates, quality, filters, info, format, samples] = columns;
    if line[0] == b'#' {
        return Err(String::from(
            "a second header starts here: give the files as separate inputs, and do not join them",
        )
        .into());
    } else if count < if header.samples.is_empty() { 8 } else { 10 } {
        let expected = if header.samples.is_empty() { 8 } else { 9 + header.samples.len() };
        return Err(format!(
            "it has {count} of the {expected} columns in the header: it may be cut short, or lack tabs"
        )
        .into());
    } else if header.samples.is_empty() && count == 10 {
        return Err(String::from("it has samples, and the header names none: add them to the #CHROM line").into());
    }
    let position = match (all_numbers(Kind::Integer, position, &mut scratch.values), &scratch.values[..]) {
        (Ok(_), &[position @ 0..0x1_0000_0000_0000]) => position,
        _ => return Err(format!("'{}' is not a POS: give a whole number, counted from 1", shown(position)).into()),
    };
    if !builder.begin(contig, position)? {
        return Ok(());
    }

    builder.put_text(fixed::ID, id);
    scratch.text.clear();
    scratch.text.extend(reference);
    if !matches!(alternates, b"." | b"") {
        scratch.text.extend(b",".iter().chain(alternates));
    }
    builder.put_text(fixed::ALLELES, &scratch.text);
    if all_numbers(Kind::Float, quality, &mut scratch.values).is_err() || scratch.values.len() != 1 {
        return Err(format!("'{}' is not a QUAL: give a number, or a dot", shown(quality)).into());
    }
    builder.put_numbers(Slot { column: fixed::QUALITY, kind: Kind::Float }, &scratch.values, None);
    scratch.values.clear();
    scratch.values.extend(parts(filters, b';').map(|name| builder.filter(name)));
    builder.put_integers(fixed::FILTERS, &scratch.values);
    let end = parse_info(info, builder, &mut scratch.values)?.filter(|&end| end >= position);
    builder.put_integers(fixed::LENGTH, &[end.map_or(reference.len() as i64, |end| end - position + 1)]);
    if header.samples.is_empty() { Ok(()) } else { Ok(parse_samples(format, samples, header, builder, scratch)?) }
}

/// The parts of a list, of which a dot has none.
fn parts(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    list.split(move |&byte| byte == separator).filter(|part| !matches!(*part, b"" | b"."))
}

/// Returns the record's END, if it has one.
fn parse_info(info: &[u8], builder: &mut Builder, values: &mut Vec<i64>) -> Result<Option<i64>, String> {
    let mut end = None;
    for part in parts(info, b';') {
        let (key, value) =
            part.iter().position(|&byte| byte == b'=').map_or((part, None), |at| (&part[..at], Some(&part[at + 1..])));
        if key == b"END" {
            end = value.and_then(|value| str::from_utf8(value).ok()?.parse::<i64>().ok()).filter(|&end| end < i64::MAX);
        }
        let Some(slot) = builder.field(key, false)? else { continue };
        match (slot.kind, value) {
            (Kind::Integer | Kind::Float, Some(value)) => {
                if all_numbers(slot.kind, value, values)
                    .map_err(|word| not_a(slot.kind, word, &format!("INFO/{}", shown(key))))?
                {
                    builder.note_marks(slot.column);
                }
                // A lone dot is the same as no field.
                if value != b"." && !value.is_empty() {
                    builder.put_numbers(slot, values, None);
                }
            }
            (Kind::Integer | Kind::Float, None) => {}
            (Kind::Flag, _) | (_, None) => builder.put_flag(slot.column),
            (_, Some(value)) => builder.put_text(slot.column, value),
        }
    }
    Ok(end)
}

fn parse_samples(
    format: &[u8],
    text: &[u8],
    header: &Header,
    builder: &mut Builder,
    scratch: &mut Scratch,
) -> Result<(), String> {
    let (Scratch { rows, calls, format: last_format, .. }, samples) = (scratch, header.samples.len());
    if last_format != format || rows.is_empty() {
        let keys: Vec<&[u8]> = format.split(|&byte| byte == b':').collect();
        rows.resize_with(keys.len(), Row::default);
        for (row, key) in rows.iter_mut().zip(keys) {
            row.slot = if matches!(key, b"" | b".") { None } else { builder.field(key, true)? };
        }
        format.clone_into(last_format);
    }
    if let [Row { slot: Some(Slot { column, kind: Kind::Genotype }), .. }] = rows[..]
        && calls.set_from_short_text(text, samples)
    {
        builder.put_calls(column, calls);
        return Ok(());
    }

    for row in rows.iter_mut() {
        row.values.clear();
        (row.per_sample, row.has_marks) = (1, false);
    }
    calls.phased.clear();
    calls.phased.resize(samples, 0);
    let (mut at, last_kept) = (0, rows.iter().rposition(|row| row.slot.is_some()).map_or(0, |last| last + 1));
    let wrong_count = || {
        format!(
            "it has {} samples, and the header {samples}: it may be cut short, or come from another file",
            memchr::memchr_iter(b'\t', text).count() + 1
        )
    };
    for sample in 0..samples {
        if at > text.len() {
            return Err(wrong_count());
        }
        let mut has_more = true;
        for (number, row) in rows[..last_kept].iter_mut().enumerate() {
            let bad = |kind, word| {
                let key = format.split(|&byte| byte == b':').nth(number).unwrap_or_default();
                format!(
                    "for the sample '{}', {}",
                    header.samples[sample],
                    not_a(kind, word, &format!("FORMAT/{}", shown(key)))
                )
            };
            let kind = row.slot.map(|slot| slot.kind);
            let end = match kind {
                // Fields at the end of a sample may be dropped.
                Some(kind @ (Kind::Integer | Kind::Float | Kind::Genotype)) if !has_more => {
                    row.values.push(if kind == Kind::Float { FLOAT_MISSING } else { MISSING });
                    at
                }
                Some(Kind::Integer) => push_list::<false>(text, at, &mut row.values, &mut row.has_marks)
                    .map_err(|word| bad(Kind::Integer, word))?,
                Some(Kind::Float) => push_list::<true>(text, at, &mut row.values, &mut row.has_marks)
                    .map_err(|word| bad(Kind::Float, word))?,
                Some(Kind::Genotype) => push_call(text, at, &mut row.values, &mut calls.phased[sample])
                    .ok_or_else(|| bad(Kind::Genotype, &text[at..field_end(text, at)]))?,
                _ => {
                    let end = field_end(text, at);
                    row.values.extend([at as i64, end as i64]);
                    end
                }
            };
            if let Some(kind @ (Kind::Integer | Kind::Float | Kind::Genotype)) = kind {
                row.end_sample(sample, samples, marks(kind).1)?;
            }
            has_more = byte_at(text, end) == b':';
            at = end + usize::from(has_more);
        }
        if has_more && last_kept == rows.len() {
            return Err(format!(
                "the sample '{}' has more values than FORMAT has keys: correct the line",
                header.samples[sample]
            ));
        } else if has_more {
            at += memchr::memchr(b'\t', &text[at..]).unwrap_or(text.len() - at);
        }
        at += 1;
    }
    if at <= text.len() {
        return Err(wrong_count());
    }

    for Row { slot, values, per_sample, has_marks } in rows {
        let Some(slot) = *slot else { continue };
        match slot.kind {
            Kind::Genotype => calls.set(values, *per_sample).map(|()| builder.put_calls(slot.column, calls))?,
            Kind::Integer | Kind::Float => builder.put_numbers(slot, values, Some(*per_sample)),
            _ => builder
                .put_texts(slot.column, |sample| &text[values[2 * sample] as usize..values[2 * sample + 1] as usize]),
        }
        if *has_marks {
            builder.note_marks(slot.column);
        }
    }
    Ok(())
}

#[inline(always)]
fn field_end(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|&&byte| byte != b':' && byte != b'\t').count()
}

/// Appends the alleles of the call at `at`, and returns where it ends. Its first separator gives its phase.
#[inline(always)]
fn push_call(text: &[u8], mut at: usize, alleles: &mut Vec<i64>, phased: &mut u8) -> Option<usize> {
    // VCF 4.4 allows a separator before the first allele.
    at += usize::from(matches!(byte_at(text, at), b'|' | b'/'));
    let first = alleles.len();
    loop {
        let mut allele = 0;
        let mut end = digits(text, at, &mut allele);
        if end == at {
            (allele, end) = (MISSING, at + usize::from(byte_at(text, at) == b'.'));
        }
        (end - at < 10).then_some(())?;
        alleles.push(allele);
        match byte_at(text, end) {
            b':' | b'\t' => return Some(end),
            separator @ (b'|' | b'/') => *phased |= u8::from(separator == b'|' && alleles.len() == first + 1),
            _ => return None,
        }
        at = end + 1;
    }
}
