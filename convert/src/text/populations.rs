use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cytearc_storage::io;
use cytearc_storage::vcz::{Population, Vcz};
use cytearc_storage::{Context, Error, Result, choices};

use super::columns::Columns;
use super::{DELIMITERS, fields, for_each_line};

/// About the memory of a line of a table, besides two copies of its text.
const LINE_BYTES: u64 = 160;
/// The lines on which the delimiter and the column of samples are settled.
const SAMPLED_LINES: usize = 2000;

/// Where populations come from, and which are wanted.
#[derive(Debug, Clone, Default)]
pub struct PopulationOptions {
    /// A table of samples and populations, or the name of an array in the store with a label for each sample.
    /// By default `<store>.pops.tsv`, if there is one.
    pub source: Option<PathBuf>,
    /// The table's column of populations, by its header or its number from 1.
    pub column: Option<String>,
    /// The populations to keep, in this order. By default all, in order of appearance.
    pub chosen: Vec<String>,
}

/// The populations of a store's samples, which are none if nothing assigns any.
pub fn populations(vcz: &Vcz, options: &PopulationOptions, context: &Context) -> Result<Vec<Population>> {
    let store =
        vcz.root.store().address().filter(|address| io::is_remote(address)).unwrap_or_else(|| vcz.root.place().into());
    let beside =
        io::with_path(&store, |store| format!("{}.pops.tsv", store.to_string_lossy().trim_end_matches('/')).into());
    // The credentials that open a store need not reach beside it, and one at the top of a bucket has nothing there.
    let is_beside = || match io::is_file(&beside, context) {
        Err(error) if error.io_kind() == Some(std::io::ErrorKind::PermissionDenied) => Ok(false),
        found => found,
    };
    let source = match &options.source {
        Some(source) => source,
        None if is_beside()? => &beside,
        None if options.chosen.is_empty() && options.column.is_none() => return Ok(Vec::new()),
        None => {
            return Err(Error::invalid(vcz.root.place(), "its samples have no populations: assign them with --pops"));
        }
    };
    let samples = vcz.sample_ids()?;
    let in_store =
        source.to_str().filter(|name| !source.exists() && !io::is_remote(source) && !name.starts_with(['/', '.']));
    let (origin, labels) = match in_store.map(|name| vcz.root.find_array(name)).transpose()?.flatten() {
        Some(array) if array.spec().shape == [samples.len()] => {
            (array.place(), array.read_all()?.into_text().into_iter().enumerate().collect())
        }
        Some(array) => {
            return Err(Error::invalid(
                array.place(),
                format!("it must have one label for each of the {} samples", samples.len()),
            ));
        }
        None => read_table(source, &samples, options.column.as_deref(), context)?,
    };
    group(labels, samples.len(), &options.chosen, &io::shown(source), &origin)
}

/// The populations that a label for each sample gives, in order of appearance. `place` is for messages.
pub fn labelled_populations(labels: Vec<String>, place: &str) -> Result<Vec<Population>> {
    let samples = labels.len();
    group(labels.into_iter().enumerate().collect(), samples, &[], place, place)
}

fn group(labels: Labels, samples: usize, chosen: &[String], place: &str, origin: &str) -> Result<Vec<Population>> {
    let (mut populations, mut numbers) = (Vec::<Population>::new(), HashMap::new());
    for (sample, name) in labels.into_iter().filter(|(_, name)| !is_unassigned(name)) {
        let number = *numbers.entry(name).or_insert_with_key(|name| {
            populations.push(Population { name: name.clone(), samples: Vec::new() });
            populations.len() - 1
        });
        populations[number].samples.push(sample);
    }
    match samples - populations.iter().map(|population| population.samples.len()).sum::<usize>() {
        _ if populations.is_empty() => {
            return Err(Error::invalid(place, "it assigns no sample: put each one's population beside it"));
        }
        0 => {}
        unassigned => log::warn!("{unassigned} of the store's {samples} samples are in no population"),
    }
    warn_of_near_names(&populations);
    let find = |name: &String| match numbers.get(name.trim()) {
        Some(&number) => Ok(populations[number].clone()),
        None => {
            let known = choices(populations.iter().map(|population| &population.name));
            Err(Error::invalid(place, format!("no sample of the store is in '{name}': choose from {known}")))
        }
    };
    let chosen = if chosen.is_empty() { populations } else { chosen.iter().map(find).collect::<Result<_>>()? };
    let sizes = chosen.iter().map(|population| format!("{} ({})", population.name, population.samples.len()));
    log::info!("populations from {origin}: {}", choices(sizes));
    Ok(chosen)
}

/// `NA` is not among these, as it may well mean North America.
fn is_unassigned(label: &str) -> bool {
    ["", ".", "nan", "n/a", "#n/a", "none", "null"].iter().any(|blank| blank.eq_ignore_ascii_case(label))
}

fn warn_of_near_names(populations: &[Population]) {
    let mut seen = HashMap::new();
    for Population { name, .. } in populations {
        if let Some(other) = seen.insert(name.to_lowercase(), name) {
            log::warn!("'{other}' and '{name}' differ only in case, and are taken as two populations");
        }
    }
}

type Labels = Vec<(usize, String)>;

/// The column that was read, in words, and each sample of the store that the table names, once, with its label.
fn read_table(path: &Path, samples: &[String], column: Option<&str>, context: &Context) -> Result<(String, Labels)> {
    let index: HashMap<&str, usize> = samples.iter().enumerate().map(|(at, name)| (&name[..], at)).collect();
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for_each_line(path, context, |number, line| {
        bytes += LINE_BYTES + 2 * line.len() as u64;
        context.resources.admit(bytes, || format!("reading {number} lines of populations from {}", path.display()))?;
        lines.push((number, line.to_owned()));
        Ok(())
    })?;
    let (delimiter, sample_column) = find_samples(&lines, &index).ok_or_else(|| {
        let own = choices(samples.iter().take(3));
        Error::invalid(
            path.display(),
            format!("no line has a sample of the store beside a population: name samples as the store does ({own})"),
        )
    })?;
    let rows = || {
        lines
            .iter()
            .map(|(number, line)| (*number, fields(line, delimiter)))
            .filter(|(_, row)| row.iter().any(|field| !field.is_empty()))
    };
    // Tables are mostly in the store's order, and trying the next sample first saves a cache miss.
    let next = Cell::new(0);
    let sample_of = |row: &[String]| {
        let name = row.get(sample_column)?;
        let is_next = index.len() == samples.len() && samples.get(next.get()) == Some(name);
        if is_next { Some(next.get()) } else { index.get(&name[..]).copied() }.inspect(|sample| next.set(sample + 1))
    };

    let preamble: Vec<_> = rows().map(|(_, row)| row).take_while(|row| sample_of(row).is_none()).collect();
    let table = Columns::new(delimiter, sample_column, preamble, rows().filter(|(_, row)| sample_of(row).is_some()));
    let label_column = table.choose(column).map_err(|problem| Error::invalid(path.display(), problem))?;

    let (mut labels, mut seen, mut unknown) = (Vec::<(usize, String)>::new(), vec![None; samples.len()], Vec::new());
    for (number, row) in rows() {
        let label = row.get(label_column).cloned().unwrap_or_default();
        let Some(sample) = sample_of(&row) else {
            unknown.extend(
                row.get(sample_column)
                    .filter(|name| !name.starts_with('#'))
                    .map(|name| (name.clone(), label, labels.is_empty())),
            );
            continue;
        };
        match *seen[sample].get_or_insert((number, labels.len())) {
            (first, _) if first == number => labels.push((sample, label)),
            (_, at) if labels[at].1 == label => {}
            (first, at) => {
                let problem = format!(
                    "'{}' is in '{label}' here, and in '{}' on line {first}: keep one",
                    samples[sample], labels[at].1
                );
                return Err(Error::invalid(format!("{} line {number}", path.display()), problem));
            }
        }
    }
    // Lines before the first known sample are a title or a header, unless they name a population.
    let names: HashSet<&String> = labels.iter().map(|(_, label)| label).collect();
    unknown.retain(|(_, label, is_early)| !is_early || names.contains(label) && !label.is_empty());
    if let Some((example, ..)) = unknown.first() {
        log::warn!("{} samples in {} are not in the store, such as '{example}'", unknown.len(), path.display());
    }
    Ok((format!("column {} of {}", table.describe(label_column), io::shown(path)), labels))
}

/// The delimiter and the column with which most lines name a sample of the store beside something else.
fn find_samples(lines: &[(usize, String)], index: &HashMap<&str, usize>) -> Option<(char, usize)> {
    let best_among = |step: usize| {
        let scores = DELIMITERS.into_iter().flat_map(|delimiter| {
            let mut scores = Vec::new();
            for row in lines.iter().step_by(step).map(|(_, line)| fields(line, delimiter)).filter(|row| row.len() > 1) {
                scores.resize(scores.len().max(row.len()), Vec::new());
                scores.iter_mut().zip(&row).for_each(|(found, field)| found.extend(index.get(&field[..])));
            }
            // A column of family ids may repeat the samples, so a tie goes to the later column if another follows.
            let last = scores.len().saturating_sub(1);
            scores.into_iter().enumerate().map(move |(column, mut found): (usize, Vec<usize>)| {
                found.sort_unstable();
                found.dedup();
                ((found.len(), column == 1 && column < last), (delimiter, column))
            })
        });
        scores
            .filter(|(score, _)| score.0 > 0)
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
            .map(|(_, choice)| choice)
    };
    best_among(lines.len().div_ceil(SAMPLED_LINES).max(1)).or_else(|| best_among(1))
}
