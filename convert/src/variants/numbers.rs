//! Numbers in VCF text, and each sample's values gathered into rows of one length.

use super::builder::Slot;
use super::column::{FLOAT_MISSING, FLOAT_PADDING, MISSING, PADDING};
use super::genotypes::Calls;
use super::schema::Kind;

/// The most values of one field in one record, counting every sample's padding.
const MAX_VALUES: usize = 1 << 27;

/// A reader's buffers.
#[derive(Default)]
pub(super) struct Scratch {
    pub values: Vec<i64>,
    pub text: Vec<u8>,
    pub calls: Calls,
    /// The FORMAT column of the last record, and a row for each of its keys.
    pub format: Vec<u8>,
    pub rows: Vec<Row>,
}

/// One FORMAT field's values for the samples so far.
#[derive(Default)]
pub(super) struct Row {
    pub slot: Option<Slot>,
    /// Numbers, or the start and the end of each sample's text.
    pub values: Vec<i64>,
    pub per_sample: usize,
    pub has_marks: bool,
}

/// The values that stand for missing and for padding.
pub(super) fn marks(kind: Kind) -> (i64, i64) {
    if kind == Kind::Float { (FLOAT_MISSING, FLOAT_PADDING) } else { (MISSING, PADDING) }
}

impl Row {
    /// Ends the values of the sample with this number, padding them or those of all earlier samples.
    #[inline(always)]
    pub fn end_sample(&mut self, sample: usize, samples: usize, padding: i64) -> Result<(), String> {
        let count = self.values.len() - sample * self.per_sample;
        if count < self.per_sample {
            self.values.resize((sample + 1) * self.per_sample, padding);
        } else if count > self.per_sample {
            return self.widen(sample, count, samples, padding);
        }
        Ok(())
    }

    #[cold]
    fn widen(&mut self, sample: usize, count: usize, samples: usize, padding: i64) -> Result<(), String> {
        if count * samples > MAX_VALUES {
            return Err(format!(
                "{count} values for each of {samples} samples pass the limit of {MAX_VALUES}: leave the field out with --exclude-fields"
            ));
        }
        let old = std::mem::replace(&mut self.per_sample, count);
        self.values.resize((sample + 1) * count, padding);
        self.values.copy_within(sample * old..sample * old + count, sample * count);
        for earlier in (0..sample).rev() {
            self.values.copy_within(earlier * old..(earlier + 1) * old, earlier * count);
            self.values[earlier * count + old..(earlier + 1) * count].fill(padding);
        }
        Ok(())
    }
}

/// The byte at `at`, or a tab past the end.
#[inline(always)]
pub(super) fn byte_at(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(b'\t')
}

#[inline(always)]
fn ends_value(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b'\t')
}

/// Reads digits on to `value`, and returns where they end.
#[inline(always)]
pub(super) fn digits(text: &[u8], mut at: usize, value: &mut i64) -> usize {
    while let digit @ 0..10 = byte_at(text, at).wrapping_sub(b'0') {
        *value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// Appends the comma-separated numbers from `at` on, and returns where they end. `has_marks` is set by a
/// real -1 or -2. The error is the text that is no number.
#[inline(always)]
pub(super) fn push_list<'t, const FLOAT: bool>(
    text: &'t [u8],
    mut at: usize,
    out: &mut Vec<i64>,
    has_marks: &mut bool,
) -> Result<usize, &'t [u8]> {
    const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    loop {
        let (negative, mut value) = (FLOAT && byte_at(text, at) == b'-', 0);
        let start = at + usize::from(negative);
        let point = digits(text, start, &mut value);
        let mut end = if FLOAT && point > start && byte_at(text, point) == b'.' {
            digits(text, point + 1, &mut value)
        } else {
            point
        };
        if point > start && end - start < POWERS.len() && ends_value(byte_at(text, end)) {
            // Both are exact as doubles, so their quotient is rounded as any parser rounds it.
            let float = || (value as f64 / POWERS[(end - point).saturating_sub(1)]) as f32;
            out.push(if FLOAT { (if negative { -float() } else { float() }).to_bits().into() } else { value });
        } else if byte_at(text, at) == b'.' && ends_value(byte_at(text, at + 1)) {
            end = at + 1;
            out.push(if FLOAT { FLOAT_MISSING } else { MISSING });
        } else {
            end = at + text[at.min(text.len())..].iter().take_while(|&&byte| !ends_value(byte)).count();
            let word = &text[at.min(text.len())..end.min(text.len())];
            out.push(unusual(word, FLOAT, has_marks).ok_or(word)?);
        }
        if byte_at(text, end) != b',' {
            return Ok(end);
        }
        at = end + 1;
    }
}

#[cold]
fn unusual(word: &[u8], is_float: bool, has_marks: &mut bool) -> Option<i64> {
    let word = str::from_utf8(word).ok()?.trim();
    if matches!(word, "" | "NA") {
        return Some(if is_float { FLOAT_MISSING } else { MISSING });
    } else if is_float {
        return word.parse::<f64>().ok().map(|value| (value as f32).to_bits().into());
    }
    let whole = || {
        word.parse::<f64>().ok().filter(|value| value.fract() == 0.0 && value.abs() < 9e15).map(|value| value as i64)
    };
    word.parse().ok().or_else(whole).inspect(|value| *has_marks |= matches!(*value, MISSING | PADDING))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list<const FLOAT: bool>(text: &str) -> Option<Vec<i64>> {
        let mut values = Vec::new();
        push_list::<FLOAT>(text.as_bytes(), 0, &mut values, &mut false).ok().map(|_| values)
    }

    #[test]
    fn floats_equal_the_standard_parser() {
        let mut random = fastrand::Rng::with_seed(1);
        let generated = (0..20_000)
            .map(|_| format!("{:.*}", random.usize(..18), (random.f64() - 0.3) * 10f64.powi(random.i32(-4..12))));
        for word in generated.chain(["1e-5", "-0", ".5", "5.", "+2", "inf", "NaN"].map(String::from)) {
            assert_eq!(
                list::<true>(&word),
                Some(vec![(word.parse::<f64>().unwrap() as f32).to_bits().into()]),
                "{word}"
            );
        }
    }

    #[test]
    fn integers_may_be_missing_or_large_but_not_fractions() {
        assert_eq!(
            list::<false>("1,.,-30,3.0,,12345678901234567:9"),
            Some(vec![1, -1, -30, 3, -1, 12_345_678_901_234_567])
        );
        assert_eq!([list::<false>("3.5"), list::<false>("1x"), list::<true>("-")], [None, None, None]);
    }
}
