//! The fields of a line, and the numbers in them.

use std::borrow::Cow;

/// The fields of what is left of a line. A space as the delimiter stands for any run of blanks.
#[derive(Clone)]
pub(crate) struct Fields<'a> {
    /// `None` after the last field.
    pub rest: Option<&'a [u8]>,
    delimiter: u8,
}

impl<'a> Fields<'a> {
    pub fn new(line: &'a [u8], delimiter: u8) -> Self {
        Self { rest: Some(line), delimiter }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Cow<'a, [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.rest.take()?;
        let rest = match self.delimiter {
            b' ' => Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty())?,
            _ => &rest[rest.iter().take_while(|&&byte| byte == b' ').count()..],
        };
        let (is_quoted, mut inside) = (rest.starts_with(b"\""), false);
        let end = rest.iter().position(|&byte| {
            inside ^= is_quoted && byte == b'"';
            !inside && (byte == self.delimiter || self.delimiter == b' ' && byte == b'\t')
        });
        self.rest = end.map(|end| &rest[end + 1..]);
        Some(match rest[..end.unwrap_or(rest.len())].trim_ascii() {
            [b'"', inner @ .., b'"'] if inner.contains(&b'"') => {
                let mut unescaped = inner.to_vec();
                let mut pending = false;
                unescaped.retain(|&byte| {
                    pending = byte == b'"' && !pending;
                    byte != b'"' || pending
                });
                unescaped.into()
            }
            [b'"', inner @ .., b'"'] => inner.trim_ascii().into(),
            field => field.into(),
        })
    }
}

/// The value of the up to eight digits that start `bytes`, and how many there are.
#[inline(always)]
pub(crate) fn digits(bytes: &[u8]) -> (u32, usize) {
    let Some(word) = bytes.first_chunk() else {
        let len = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        return (bytes[..len].iter().fold(0, |value, byte| 10 * value + u32::from(byte - b'0')), len);
    };
    // All in one word, because a loop would mispredict the length of most numbers.
    let word = u64::from_le_bytes(*word) ^ 0x3030_3030_3030_3030;
    let len = ((word | word.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080).trailing_zeros() / 8;
    let mut value = word.unbounded_shl(64 - 8 * len);
    value = (value.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    value = (value.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    ((value.wrapping_mul(10_000 << 32 | 1) >> 32) as u32, len as usize)
}

/// Any finite number, or what is wrong with it.
pub(crate) fn number(field: &[u8]) -> Result<f64, String> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let remedy = match str::from_utf8(field).ok().and_then(|text| text.parse::<f64>().ok()) {
        Some(value) if value.abs() >= EXACT && field[1..].iter().all(u8::is_ascii_digit) => {
            "is too large to keep exactly: correct it"
        }
        Some(value) if value.is_finite() => return Ok(value),
        _ if field.is_empty() => return Err("a value is missing: write 0 where there is no count".into()),
        _ if field.iter().any(u8::is_ascii_digit) => "is not a number: use a decimal point, and no other separator",
        _ => "is not a number: write 0 where there is no count",
    };
    Err(format!("'{}' {remedy}", shown(field)))
}

/// The start of a field, for a message.
pub(crate) fn shown(field: &[u8]) -> String {
    String::from_utf8_lossy(&field[..field.len().min(40)]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn digits_agree_with_the_standard_parser(head in "[0-9]{0,10}", tail: Vec<u8>) {
            let bytes = [head.as_bytes(), &tail].concat();
            let len = bytes.iter().take(8).take_while(|byte| byte.is_ascii_digit()).count();
            let expected = str::from_utf8(&bytes[..len]).unwrap().parse().unwrap_or(0);
            assert_eq!(digits(&bytes), (expected, len));
        }
    }

    #[test]
    fn quotes_hide_delimiters() {
        let split = |line: &str, delimiter| {
            Fields::new(line.as_bytes(), delimiter).map(|field| shown(&field)).collect::<Vec<_>>()
        };
        assert_eq!(split(r#""a,b", "5"" disk",,3'UTR" ,"#, b','), ["a,b", "5\" disk", "", "3'UTR\"", ""]);
        assert_eq!(split("  a \t\"b c\"  ", b' '), ["a", "b c"]);
    }
}
