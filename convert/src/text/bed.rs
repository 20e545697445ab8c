use std::ops::Range;
use std::path::Path;

use cytearc_layout::parse_count;
use cytearc_storage::{Context, Error, Result};

use super::{DELIMITERS, fields, for_each_line};

/// The lines that may come before the first interval without being comments: a title and a header, say.
const MAX_PREAMBLE: usize = 5;

/// Calls `visit` with the contig and the bases of each interval of a BED file.
/// It may be gzipped, and start with comments or a header.
pub fn read_bed(path: &Path, context: &Context, mut visit: impl FnMut(&str, Range<u64>) -> Result<()>) -> Result<()> {
    let (mut delimiter, mut preamble) = (None, 0);
    for_each_line(path, context, |number, line| {
        let first_word = line.split_whitespace().next().unwrap_or_default();
        let is_blank = line.chars().all(|letter| DELIMITERS.contains(&letter) || letter == '"');
        if is_blank || first_word.starts_with('#') || matches!(first_word, "track" | "browser") {
            return Ok(());
        }
        let refuse = |problem: String| Err(Error::invalid(format!("{} line {number}", path.display()), problem));
        let tried = delimiter.into_iter().chain(DELIMITERS);
        let Some((found, (contig, start, end))) =
            tried.into_iter().find_map(|delimiter| Some((delimiter, interval(line, delimiter)?)))
        else {
            // A line with a number where the start or the end goes is a broken interval, not a title.
            let has_number = DELIMITERS[..4].iter().any(|&delimiter| {
                fields(line, delimiter).iter().skip(1).take(2).any(|field| field.parse::<f64>().is_ok())
            });
            preamble += 1;
            return match delimiter.is_none() && preamble <= MAX_PREAMBLE && !has_number {
                true => Ok(()),
                false => refuse(format!(
                    "'{}' is not an interval: give a contig, a start and an end",
                    &line[..line.floor_char_boundary(60)]
                )),
            };
        };
        if start > end {
            return refuse(format!("the start {start} lies after the end {end}: swap them"));
        }
        delimiter = Some(found);
        visit(&contig, start..end)
    })?;
    if delimiter.is_none() {
        return Err(Error::invalid(
            path.display(),
            "it has no intervals: give a contig, a start and an end on each line",
        ));
    }
    Ok(())
}

fn interval(line: &str, delimiter: char) -> Option<(String, u64, u64)> {
    // `1.000` may be a thousand or one, so a point is taken only with an exponent, as R writes it.
    let number = |text: &str| {
        text.parse()
            .ok()
            .or_else(|| parse_count(text).ok().filter(|_| !text.contains('.') || text.contains(['e', 'E'])))
    };
    let mut fields = fields(line, delimiter).into_iter();
    Some((fields.next().filter(|contig| !contig.is_empty())?, number(&fields.next()?)?, number(&fields.next()?)?))
}
