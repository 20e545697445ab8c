use std::fmt;

use crate::SettingError;

/// Splits `8.5 GiB` into 8.5 and `gib`. Underscores may group the digits.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let number = digits.trim().parse::<f64>().ok().filter(|number| number.is_finite())?;
    Some((number, text[digits.len()..].to_owned()))
}

fn power(prefix: &str) -> Option<i32> {
    ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix).map(|power| power as i32)
}

/// Reads a whole number such as `100000`, `100_000`, `100,000`, `1e5`, `100k` or `1.5Mb`.
/// The suffixes are powers of 1000.
pub fn parse_count(text: &str) -> Result<u64, SettingError> {
    // Only commas that group thousands: `1,5M` may mean one and a half.
    let grouped = text.trim().split(',').skip(1).all(|group| group.bytes().take_while(u8::is_ascii_digit).count() == 3);
    let value = split(&text.replace(',', "")).filter(|_| grouped).and_then(|(number, unit)| {
        let prefix = unit.strip_suffix("bp").or(unit.strip_suffix('b')).unwrap_or(&unit);
        Some(number * 1000f64.powi(power(prefix)?))
    });
    match value {
        Some(value) if (0.0..9e15).contains(&value) && (value - value.round()).abs() < 1e-4 => Ok(value.round() as u64),
        _ => Err(SettingError(format!("'{text}' is not a whole number: write it like 100000, 100_000, 100k or 1.5M"))),
    }
}

/// Reads a memory budget: bytes, a size such as `8G`, `8GB` or `8GiB` (all powers of 1024),
/// or a fraction of `detected()` such as `0.6`.
pub fn parse_memory(text: &str, detected: impl FnOnce() -> u64) -> Result<u64, SettingError> {
    let refuse = |why: &str| {
        SettingError(format!("'{text}' {why}: give a size such as 512M or 8G, or a fraction of memory such as 0.6"))
    };
    let (number, unit) = split(text).filter(|&(number, _)| number > 0.0).ok_or(refuse("is not a memory size"))?;
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let bytes = match power(prefix.strip_suffix('i').unwrap_or(prefix)).ok_or(refuse("has an unknown unit"))? {
        0 if number < 1.0 && unit.is_empty() => number * detected() as f64,
        0 if number < 1_048_576.0 => return Err(refuse("would be read as bytes, which is too few")),
        power => number * 1024f64.powi(power),
    };
    Ok((bytes as u64).max(1))
}

/// A number of bytes, shown in binary units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl fmt::Display for ByteSize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10).min(4) {
            0 => write!(formatter, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
                write!(formatter, "{:.1} {unit}", self.0 as f64 / 1024f64.powi(power as i32))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_in_every_spelling() {
        for text in ["100000", "100_000", "100,000", "1e5", "100k", "100 kb", "0.1Mb", "100KBP", " 100000bp "] {
            assert_eq!(parse_count(text), Ok(100_000), "{text}");
        }
        for text in ["", "k", "-1", "1.5", "1,5M", "10x", "nan", "1e99"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_in_every_spelling() {
        for text in ["8G", "8g", "8GB", "8GiB", "8 gi", "8192M", "8589934592", "8_589_934_592", "0.5"] {
            assert_eq!(parse_memory(text, || 16 << 30), Ok(8 << 30), "{text}");
        }
        for text in ["", "0", "-1G", "1", "512", "8X", "inf", "G"] {
            assert!(parse_memory(text, || 1).is_err(), "{text}");
        }
    }
}
