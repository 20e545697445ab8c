//! Which of a file's matrices holds the counts.

use cytearc_storage::counts::{RowSource, Slabs};
use cytearc_storage::{Context, Error, Result, SparseRows, choices};

use super::Matrix;
use crate::tree::Tree;

/// Opens the matrix that is `asked` for, or else the one of those `present` that holds counts.
pub(super) fn choose<'a>(
    tree: &dyn Tree,
    asked: Option<&str>,
    present: &'a [String],
    open: &dyn Fn(&str) -> Result<Matrix>,
    context: &Context,
) -> Result<(&'a str, Matrix)> {
    let opened = |name: &'a str| Ok((name, open(name)?));
    if let Some(asked) = asked {
        return opened(find(tree, asked, present)?);
    }
    let mut with_counts = Vec::new();
    for name in present {
        let matrix = open(name)?;
        match holds_counts(&*matrix.rows, context)? {
            Some(true) if name == "X" => return Ok((name, matrix)),
            Some(true) => with_counts.push(name),
            Some(false) if present.len() == 1 => {
                log::warn!("{name} does not hold whole, non-negative counts: importing its values as they are")
            }
            _ => {}
        }
    }
    let problem = match (&with_counts[..], present) {
        (_, [only]) => return opened(only),
        ([only], _) => {
            log::info!("X holds no counts and {only} does: importing {only}");
            return opened(only);
        }
        (_, []) => "it has no matrix: save it with its counts in X".into(),
        ([], _) => format!(
            "no matrix holds whole, non-negative counts: to import one as it is, pass --matrix with one of {}",
            choices(present)
        ),
        _ => format!("X holds no counts, and several others do: pass --matrix with one of {}", choices(with_counts)),
    };
    Err(Error::invalid(tree.place(""), problem))
}

fn find<'a>(tree: &dyn Tree, asked: &str, present: &'a [String]) -> Result<&'a str> {
    let spellings = [asked.replace("raw/X", "raw").replace("raw.X", "raw"), format!("layers/{asked}")];
    let exact = spellings.iter().find_map(|asked| present.iter().find(|name| *name == asked));
    let found = exact.or(present.iter().find(|name| !name.contains('/') && name.eq_ignore_ascii_case(asked)));
    found.map(String::as_str).ok_or_else(|| {
        Error::invalid(tree.place(""), format!("it has no matrix '{asked}': choose from {}", choices(present)))
    })
}

/// Whether a sample from the start, the middle and the end is of whole, non-negative numbers. `None` if all are zero.
fn holds_counts(source: &dyn RowSource, context: &Context) -> Result<Option<bool>> {
    const SAMPLE: u64 = 1 << 16;
    let slabs = Slabs::new(source, 0, context)?.rows;
    let (mut sample, mut verdict) = (SparseRows::default(), None);
    let mut picks = vec![0, slabs.len() / 2, slabs.len().saturating_sub(1)];
    picks.dedup();
    // Rows of zeros say nothing, so the search goes on from each pick until it meets a value.
    for (at, slab) in slabs.iter().enumerate() {
        if verdict.is_some() && !picks.contains(&at) {
            continue;
        }
        let enough = (slab.start + 1..slab.end).find(|&end| source.entries_in(&(slab.start..end)) >= SAMPLE);
        source.read_values(slab.start..enough.filter(|_| picks.contains(&at)).unwrap_or(slab.end), &mut sample)?;
        let values = sample.values.to_f64();
        if !values.iter().all(|value| *value >= 0.0 && value.fract() == 0.0) {
            return Ok(Some(false));
        }
        verdict = verdict.or(values.iter().any(|&value| value != 0.0).then_some(true));
    }
    Ok(verdict)
}
