use cytearc_layout::{SettingError, parse_count};
use cytearc_storage::vcz::{Contig, Region};

/// Reads regions as bcftools writes them, counted from 1 and closed: `chr1`, `chr1:500`, `chr1:500-`,
/// `chr1:1,000-2,000` or `chr1:1M-2M`, with commas between them. `contigs` settles names that hold a colon.
pub fn parse_regions(text: &str, contigs: &[Contig]) -> Result<Vec<Region>, SettingError> {
    let is_contig = |name: &str| contigs.iter().any(|contig| contig.name == name);
    let mut parts: Vec<String> = Vec::new();
    for part in text.split(',').map(str::trim) {
        // Three digits after a number group its thousands.
        let groups =
            part.bytes().take_while(u8::is_ascii_digit).count() == 3 && !part.contains(':') && !is_contig(part);
        match parts.last_mut() {
            Some(last) if groups && last.contains(':') && last.ends_with(|letter: char| letter.is_ascii_digit()) => {
                last.push_str(part)
            }
            _ => parts.push(part.into()),
        }
    }
    let parse = |text: &String| {
        let Some((contig, bases)) = text.rsplit_once(':').filter(|_| !is_contig(text)) else {
            return Ok(Region { contig: text.clone(), start: 0, end: None });
        };
        let refuse = || {
            SettingError(format!(
                "'{text}' is not a region: write it like chr1:1000-2000, counted from 1, with the start first"
            ))
        };
        let (first, last) = bases.split_once('-').unwrap_or((bases, bases));
        let first = parse_count(first).map_err(|_| refuse())?;
        let end = (!last.trim().is_empty()).then(|| parse_count(last)).transpose().map_err(|_| refuse())?;
        if end.is_some_and(|end| end < first.max(1)) {
            Err(refuse())
        } else {
            Ok(Region { contig: contig.into(), start: first.saturating_sub(1), end })
        }
    };
    parts.iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_are_closed_and_counted_from_one() {
        let contigs = ["HLA:01", "2"].map(|name| Contig { name: name.into(), length: None });
        let regions = parse_regions("X:1,001-2,000,000,2,HLA:01,HLA:01:5,3:1k-", &contigs).unwrap();
        let found: Vec<_> = regions.iter().map(|region| (&region.contig[..], region.start, region.end)).collect();
        assert_eq!(
            found,
            [
                ("X", 1000, Some(2_000_000)),
                ("2", 0, None),
                ("HLA:01", 0, None),
                ("HLA:01", 4, Some(5)),
                ("3", 999, None)
            ]
        );
        assert!(parse_regions("X:9-3", &contigs).is_err() && parse_regions("X:a-b", &contigs).is_err());
    }
}
