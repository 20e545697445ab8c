//! The header of a VCF or BCF file.

use std::collections::{HashMap, HashSet};

use cytearc_storage::vcz::Contig;

use super::schema::{Field, Kind, Number};

/// The largest declared Number that is believed.
const MAX_NUMBER: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Header {
    pub samples: Vec<String>,
    pub contigs: Vec<Contig>,
    /// Each with its description.
    pub filters: Vec<(String, String)>,
    pub fields: Vec<Field>,
    pub meta: Vec<(String, String)>,
    /// What BCF's numbers stand for: contigs, and the ids of filters and fields.
    pub contig_numbers: HashMap<i64, String>,
    pub id_numbers: HashMap<i64, String>,
    pub lines: usize,
}

/// Numbers ids as BCF does: by their IDX, else in order of first appearance.
#[derive(Default)]
struct Dictionary {
    known: HashSet<String>,
    names: HashMap<i64, String>,
    next: i64,
}

impl Dictionary {
    fn add(&mut self, id: &str, index: Option<i64>) -> bool {
        let is_new = self.known.insert(id.into());
        if is_new {
            let index = index.unwrap_or(self.next);
            self.names.insert(index, id.into());
            self.next = self.next.max(index.saturating_add(1));
        }
        is_new
    }
}

impl Header {
    /// Reads the `##` lines and the `#CHROM` line. The error has the line's number.
    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        let (mut header, mut contigs, mut ids, mut seen) =
            (Self::default(), Dictionary::default(), Dictionary::default(), HashSet::new());
        ids.add("PASS", Some(0));
        for line in text.trim_start_matches('\u{feff}').lines() {
            header.lines += 1;
            let refuse = |problem: String| Err((header.lines, problem));
            if line.starts_with("#CHROM") {
                let columns: Vec<&str> = line.trim_end_matches(['\t', ' ']).split('\t').collect();
                header.samples = columns.iter().skip(9).map(|&name| name.into()).collect();
                let mut names = HashSet::new();
                return match header.samples.iter().find(|&name| !names.insert(name)) {
                    _ if columns.len() < 8 => {
                        refuse("the #CHROM line has fewer than 8 columns: separate them with tabs".into())
                    }
                    Some(name) => {
                        refuse(format!("the sample '{name}' comes twice: rename one, with `bcftools reheader`"))
                    }
                    None => Ok(Self { contig_numbers: contigs.names, id_numbers: ids.names, ..header }),
                };
            }
            let Some((key, value)) = line.strip_prefix("##").and_then(|line| line.split_once('=')) else { continue };
            if !matches!(key, "contig" | "FILTER" | "INFO" | "FORMAT") {
                header.meta.push((key.into(), value.into()));
                continue;
            }
            let pairs = pairs(value);
            let get = |name: &str| pairs.iter().find(|pair| pair.0.eq_ignore_ascii_case(name)).map(|pair| &pair.1[..]);
            let Some(id) = get("ID").filter(|id| !id.is_empty()) else {
                log::warn!("line {} of the header is passed over, as it has no ID: {line}", header.lines);
                continue;
            };
            let (index, description) =
                (get("IDX").and_then(|index| index.parse().ok()), get("Description").unwrap_or_default().to_owned());
            if key == "contig" {
                let length = get("length").and_then(|length| length.parse().ok());
                header.contigs.extend(contigs.add(id, index).then(|| Contig { name: id.into(), length }));
                continue;
            }
            ids.add(id, index);
            // As for bcftools, the first of two declarations counts.
            if !seen.insert((key, id.to_owned())) {
                continue;
            } else if key == "FILTER" {
                header.filters.push((id.into(), description));
                continue;
            }
            let field = Field::undeclared(id, key == "FORMAT");
            let kind = match &get("Type").unwrap_or_default().to_ascii_lowercase()[..] {
                _ if field.kind == Kind::Genotype => Kind::Genotype,
                "integer" => Kind::Integer,
                "float" => Kind::Float,
                "flag" if !field.per_sample => Kind::Flag,
                "character" => Kind::Character,
                _ => Kind::String,
            };
            let number = match get("Number").unwrap_or_default() {
                "R" => Number::PerAllele,
                "A" => Number::PerAlternate,
                "G" => Number::PerGenotype,
                count => Number::Fixed(count.parse().ok().filter(|&count| count <= MAX_NUMBER).unwrap_or(0)),
            };
            header.fields.push(Field { kind, number, description: Some(description), ..field });
        }
        Err((header.lines, "the header has no #CHROM line: check that this is a whole VCF or BCF file".into()))
    }
}

/// The pairs of `<ID=DP,Description="a, \"b\"">`. Escapes stay as they are, to be printed back between quotes.
fn pairs(value: &str) -> Vec<(&str, String)> {
    let (mut pairs, mut rest) = (Vec::new(), value.trim().trim_start_matches('<'));
    while let Some((key, value)) = rest.split_once('=') {
        let value = value.trim_start();
        let (text, after) = match value.strip_prefix('"') {
            Some(quoted) => {
                let mut escaped = false;
                let end = quoted.find(|letter| {
                    let closes = letter == '"' && !escaped;
                    escaped = letter == '\\' && !escaped;
                    closes
                });
                quoted.split_at(end.unwrap_or(quoted.len()))
            }
            None => value
                .split_once(',')
                .map_or((value.strip_suffix('>').unwrap_or(value).trim_end(), ""), |(text, after)| {
                    (text.trim_end(), after)
                }),
        };
        pairs.push((key.trim_start_matches(['"', ',', ' ']).trim_end(), text.to_owned()));
        rest = after;
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_quotes_indices_and_samples() {
        let text = "##fileformat=VCFv4.2\n##INFO=<ID=AF, Number=A,Type=Float,Description=\"a=1, \\\"b\\\">\",IDX=7>\r\n\
                    ##FORMAT=<ID=GT,Number=1,Type=String>\n##contig=<ID=1,length=9>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta b\n";
        let header = Header::parse(text).unwrap();
        let field = &header.fields[0];
        assert_eq!(
            (field.kind, field.number, field.description.as_deref()),
            (Kind::Float, Number::PerAlternate, Some("a=1, \\\"b\\\">"))
        );
        assert_eq!(
            (&header.id_numbers[&7][..], &header.id_numbers[&8][..], header.contigs[0].length),
            ("AF", "GT", Some(9))
        );
        assert_eq!((header.samples, header.lines), (vec!["a b".to_owned()], 5));
        assert_eq!(Header::parse("##fileformat=VCFv4.2\n").unwrap_err().0, 1);
    }
}
