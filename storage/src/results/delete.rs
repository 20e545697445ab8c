use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::run::check_label;
use super::{RESULTS, RUNS, Results};
use crate::lease::Lease;
use crate::{Draft, Error, Result, io};

/// What a deletion freed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Deleted {
    /// The number of results.
    pub results: usize,
    /// Their size.
    pub bytes: u64,
}

impl Results {
    /// Deletes these runs, finished or killed, and the results that only they use. With `prune`, every result that
    /// no run uses goes too, and so does what a killed run would have resumed from.
    pub fn delete(&self, labels: &[String], prune: bool) -> Result<Deleted> {
        let known = self.names(RUNS)?;
        for label in labels {
            check_label(label)?;
            if !known.contains(label) {
                return Err(self.no_such_run(label)?);
            }
        }
        let Some(root) = self.root()? else { return Ok(Deleted::default()) };
        let alone = self.lock_file()?;
        let is_alone = match alone.as_ref().map(fs::File::try_lock) {
            Some(Ok(())) => true,
            Some(Err(fs::TryLockError::Error(_))) => self.unfinished()?.iter().all(|label| labels.contains(label)),
            Some(Err(_)) => false,
            None => {
                let is_held =
                    |label: &String| Lease::is_held(&*io::open(self.location_of(RUNS, label), &self.context)?);
                !self.unfinished()?.iter().map(is_held).collect::<Result<Vec<_>>>()?.contains(&true)
            }
        };
        if !is_alone {
            return Err(Error::invalid(&self.place, "a run is under way and may use any result: wait for it to end"));
        }
        let (doomed, others): (Vec<_>, Vec<_>) = self.runs()?.into_iter().partition(|run| labels.contains(&run.label));
        let mut unused: BTreeSet<String> = match prune {
            true => self.names(RESULTS)?.into_iter().collect(),
            false => doomed.into_iter().flat_map(|run| run.outputs.into_values()).collect(),
        };
        unused.retain(|id| others.iter().all(|run| run.outputs.values().all(|used| used != id)));
        // Only names that are really there, whatever a record says.
        let unused: Vec<String> = self.names(RESULTS)?.into_iter().filter(|id| unused.contains(id)).collect();

        let killed = if prune { self.unfinished()? } else { Vec::new() };
        for label in labels.iter().chain(&killed).collect::<BTreeSet<_>>() {
            self.remove(&self.location_of(RUNS, label))?;
        }
        let mut deleted = Deleted { results: unused.len(), bytes: 0 };
        for id in unused {
            deleted.bytes += root.store().size(&format!("{RESULTS}/{id}"))?;
            self.remove(&self.location_of(RESULTS, &id))?;
        }
        Ok(deleted)
    }

    /// Moves a folder out of sight in one step, into a draft that is then dropped.
    fn remove(&self, path: &Path) -> Result<()> {
        if io::is_remote(path) {
            return Lease::empty(io::open(path, &self.context)?, &self.context);
        }
        let bin = self.folder.join(".deleted");
        let draft = Draft::create(&bin, false, &self.context)?;
        draft.writer_of("folder")?;
        fs::rename(path, bin.join("folder")).map_err(|error| Error::io("delete", path.display(), error))
    }
}
