//! Which column of a table of samples holds their populations.

use cytearc_storage::choices;

/// The headers of a column of populations, likeliest first, and what may follow one, as in `Population code`.
const USUAL_HEADERS: [&str; 6] = ["pop", "population", "populations", "group", "cluster", "label"];
const HEADER_ENDINGS: [&str; 5] = ["", "code", "id", "name", "label"];

/// How well a header names populations, where lower is better.
fn header_rank(header: &str) -> Option<usize> {
    let header = header.to_ascii_lowercase();
    let letters = header.replace(|letter: char| !letter.is_alphanumeric(), "");
    let is_usual = |stem: &&str| letters.strip_prefix(stem).is_some_and(|rest| HEADER_ENDINGS.contains(&rest));
    let is_related = |word: &str| word.ends_with("pop") || word.contains("population");
    // With a digit, as in `pop_1`, it is likelier to be a label.
    let related =
        header.split(|letter: char| !letter.is_alphabetic()).any(is_related) && !header.contains(char::is_numeric);
    USUAL_HEADERS.iter().position(is_usual).or(related.then_some(USUAL_HEADERS.len()))
}

/// What tells the column of populations from the others.
pub(super) struct Columns {
    delimiter: char,
    sample_column: usize,
    /// The lines before the first sample, of which one may be a header.
    preamble: Vec<Vec<String>>,
    /// The number and the fields of the first line with the most, not counting empty ones at its end.
    widest: (usize, Vec<String>),
    narrowest: usize,
    /// Whether each column holds anything but the samples' names.
    has_labels: Vec<bool>,
}

impl Columns {
    pub fn new(
        delimiter: char,
        sample_column: usize,
        mut preamble: Vec<Vec<String>>,
        rows: impl Iterator<Item = (usize, Vec<String>)>,
    ) -> Self {
        let (mut widest, mut narrowest, mut has_labels, mut is_numbered) =
            ((0, Vec::new()), usize::MAX, Vec::new(), true);
        for (number, mut row) in rows {
            while row.pop_if(|field| field.is_empty()).is_some() {}
            has_labels.resize(has_labels.len().max(row.len()), false);
            for (has, field) in has_labels.iter_mut().zip(&row) {
                *has |= !field.is_empty() && Some(field) != row.get(sample_column);
            }
            is_numbered &= row.first().is_some_and(|first| first.parse::<u64>().is_ok());
            narrowest = narrowest.min(row.len());
            if row.len() > widest.1.len() {
                widest = (number, row);
            }
        }
        for header in &mut preamble {
            if delimiter == ' ' && header[0] == "#" {
                header.remove(0);
            }
            // R gives its column of row numbers no header.
            if is_numbered && sample_column > 0 && header.len() + 1 == widest.1.len() {
                header.insert(0, String::new());
            }
        }
        Self { delimiter, sample_column, preamble, widest, narrowest, has_labels }
    }

    /// Whether the fields lie under their headers, which they do not if a delimiter is part of one.
    fn fits(&self, header: &[String]) -> bool {
        match self.delimiter {
            '\t' => header.len() >= self.narrowest,
            ' ' => header.len() == self.widest.1.len(),
            _ => header.len() >= self.widest.1.len(),
        }
    }

    /// A column's number, with its header if it has one.
    pub fn describe(&self, column: usize) -> String {
        let is_header = |row: &&Vec<String>| self.fits(row) && row.iter().any(|field| header_rank(field).is_some());
        match self.preamble.iter().rfind(is_header).and_then(|header| header.get(column)) {
            Some(name) => format!("{} ('{name}')", column + 1),
            None => (column + 1).to_string(),
        }
    }

    /// The column that is `wanted`, or else the only one that can be meant.
    pub fn choose(&self, wanted: Option<&str>) -> Result<usize, String> {
        let rank = |at: usize, field: &str| match wanted {
            Some(wanted) => field.eq_ignore_ascii_case(wanted).then_some(0),
            None => header_rank(field).filter(|_| at != self.sample_column),
        };
        let best = |row: &[String]| row.iter().enumerate().filter_map(|(at, field)| rank(at, field)).min();
        let header = self
            .preamble
            .iter()
            .rev()
            .filter_map(|row| Some((!self.fits(row), best(row)?, row)))
            .min_by_key(|found| (found.0, found.1));
        let mut possible: Vec<usize> = (0..self.has_labels.len()).filter(|&at| self.has_labels[at]).collect();
        let (line, row) = &self.widest;
        match (header, wanted) {
            (Some((false, best, header)), _) => {
                possible = (0..header.len()).filter(|&at| rank(at, &header[at]) == Some(best)).collect();
            }
            (Some((true, _, header)), _) if possible.len() > 1 => {
                return Err(format!(
                    "line {line} has {} fields and the header {}: put quotes around any name that holds a {:?}, or give --pop-column a number",
                    row.len(),
                    header.len(),
                    self.delimiter
                ));
            }
            (None, Some(wanted)) => {
                let columns = self.preamble.last().map_or(0, Vec::len).max(row.len());
                return wanted
                    .parse::<usize>()
                    .ok()
                    .filter(|number| (1..=columns).contains(number))
                    .map(|number| number - 1)
                    .ok_or_else(|| {
                        let headers =
                            self.preamble.last().map(|header| format!(", or one of its headers ({})", choices(header)));
                        format!(
                            "it has no column '{wanted}': give a number from 1 to {columns}{}",
                            headers.unwrap_or_default()
                        )
                    });
            }
            _ => {}
        }
        match possible[..] {
            [] => Ok(self.sample_column + 1),
            [only] => Ok(only),
            _ => {
                let example = |&at: &usize| format!("{} ('{}')", at + 1, row.get(at).map_or("", |field| field));
                let quote = match self.delimiter {
                    '\t' => String::new(),
                    delimiter => format!(", or put quotes around any name that holds a {delimiter:?}"),
                };
                Err(format!(
                    "its populations could be in any of the columns {}: choose one with --pop-column{quote}",
                    choices(possible.iter().map(example))
                ))
            }
        }
    }
}
