use std::ops::Range;

use super::{RESULTS, RUNS, Results, RunRecord, Stored, suggest_elsewhere};
use crate::counts::CountStore;
use crate::table::{Column, ColumnSource, is_node_name};
use crate::zarr::{Group, attributes};
use crate::{DataType, Draft, Error, Result, Values, choices, io};

/// A run under way. It holds its label, which is free again if it does not finish.
pub struct NewRun(Draft);

impl NewRun {
    /// Binds the label to this record.
    pub fn finish(self, record: &RunRecord) -> Result<()> {
        self.0.commit(attributes(serde_json::json!(record)))
    }
}

/// A finished run.
pub struct Run {
    /// What it did.
    pub record: RunRecord,
    root: Group,
}

pub(super) fn check_label(label: &str) -> Result<()> {
    if is_node_name(label) && !label.starts_with('.') && !label.starts_with("__") && !label.contains(char::is_control) {
        return Ok(());
    }
    let rule =
        "a label has 1 to 230 bytes, no slash or control character, and does not start with a dot or two underscores";
    Err(Error::invalid(format!("the label '{label}'"), rule))
}

impl Results {
    /// Refuses a label that is ill-formed, or that a finished run has.
    pub fn check_free(&self, label: &str) -> Result<()> {
        check_label(label)?;
        self.find_group(RUNS, label)?.map_or(Ok(()), |_| Err(self.taken(label)))
    }

    fn taken(&self, label: &str) -> Error {
        let remedy = "choose another, or free it with `cytearc runs --delete`";
        Error::invalid(&self.place, format!("the label '{label}' is taken: {remedy}"))
    }

    /// Takes a label that no run has.
    pub fn begin_run(&self, label: &str) -> Result<NewRun> {
        check_label(label)?;
        Draft::create(self.location_of(RUNS, label), false, &self.context).map(NewRun).map_err(|error| match error {
            Error::Exists { .. } => self.taken(label),
            Error::Busy { .. } => {
                Error::invalid(&self.place, format!("a run labelled '{label}' is under way: choose another label"))
            }
            other => suggest_elsewhere(other),
        })
    }

    fn record(&self, label: &str) -> Result<Option<RunRecord>> {
        let parse = |group: Group| {
            let place = group.place();
            serde_json::from_value(group.attributes.into()).map_err(|error| Error::damaged(place, error))
        };
        self.find_group(RUNS, label)?.map(parse).transpose()
    }

    /// The records of the finished runs, oldest first.
    pub fn runs(&self) -> Result<Vec<RunRecord>> {
        let labels = self.names(RUNS)?;
        let mut records: Vec<_> =
            labels.iter().filter_map(|label| self.record(label).transpose()).collect::<Result<_>>()?;
        records.sort_by_key(|record| record.started_ms);
        Ok(records)
    }

    /// The labels of runs that are under way or were killed.
    pub fn unfinished(&self) -> Result<Vec<String>> {
        let is_left = |label: &str| match io::is_remote(&self.folder) {
            true => io::holds_objects(&*io::open(self.location_of(RUNS, label), &self.context)?, ""),
            false => Ok(true),
        };
        let lacks_record =
            |label: String| Result::Ok((self.record(&label)?.is_none() && is_left(&label)?).then_some(label));
        self.names(RUNS)?.into_iter().filter_map(|label| lacks_record(label).transpose()).collect()
    }

    pub(super) fn no_such_run(&self, label: &str) -> Result<Error> {
        let labels: Vec<String> = self.runs()?.into_iter().map(|record| record.label).collect();
        let problem = if self.unfinished()?.iter().any(|other| other == label) {
            format!("the run '{label}' has not finished: if it was interrupted, run the same command again")
        } else if labels.is_empty() {
            format!("it has no run '{label}', nor any other: make one with `cytearc pipeline`, or check --results")
        } else {
            format!("it has no run '{label}': choose from {}", choices(labels))
        };
        Ok(Error::invalid(&self.place, problem))
    }

    /// Opens a finished run of `store`. It computes nothing.
    pub fn run(&self, label: &str, store: &CountStore) -> Result<Run> {
        check_label(label)?;
        let (Some(root), Some(record)) = (self.root()?, self.record(label)?) else {
            return Err(self.no_such_run(label)?);
        };
        let has_assay = store.assay_names().any(|name| name == record.assay);
        if !has_assay || store.assay(Some(&record.assay))?.fingerprint() != Some(&record.counts_fingerprint) {
            let problem = format!("the run '{label}' was made from other counts than {}", store.root.place());
            return Err(Error::invalid(&self.place, format!("{problem}: name its own store, or run again")));
        }
        Ok(Run { record, root })
    }
}

impl Run {
    /// The output whose array `values` marks the cells that the run kept.
    pub const CELLS: &str = "filtering";

    /// The result behind an output, if the run has that output.
    pub fn find_stored(&self, name: &str) -> Result<Option<Stored>> {
        let open = |id: &String| Ok(Stored { id: id.clone(), group: self.root.group(&format!("{RESULTS}/{id}"))? });
        self.record.outputs.get(name).map(open).transpose()
    }

    /// The result behind an output.
    pub fn stored(&self, name: &str) -> Result<Stored> {
        self.find_stored(name)?.ok_or_else(|| self.lacks("output", name, self.record.outputs.keys()))
    }

    /// The arrays of an output, if the run has it.
    pub fn find_output(&self, name: &str) -> Result<Option<Group>> {
        Ok(self.find_stored(name)?.map(|stored| stored.group))
    }

    /// The arrays of an output.
    pub fn output(&self, name: &str) -> Result<Group> {
        Ok(self.stored(name)?.group)
    }

    fn lacks<T: std::fmt::Display>(&self, kind: &str, name: &str, others: impl IntoIterator<Item = T>) -> Error {
        let problem = match self
            .record
            .stages
            .iter()
            .find(|stage| stage.name == name && stage.outcome == super::Outcome::Skipped)
        {
            Some(stage) => format!("it skipped {name} ({}): make a run that does not", stage.note),
            None => format!("it has no {kind} '{name}': choose from {}", choices(others)),
        };
        Error::invalid(format!("the run '{}'", self.record.label), problem)
    }

    /// For each cell of the store, whether the run kept it. Its other arrays have a row for each kept cell.
    pub fn kept(&self) -> Result<Vec<bool>> {
        self.stored(Self::CELLS)?.flags("values")
    }

    /// The names of its columns.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.record.columns.iter().map(|column| column.name.as_str())
    }

    /// A column with a row for each kept cell.
    pub fn column(&self, name: &str) -> Result<ColumnSource> {
        let column = self.record.columns.iter().find(|column| column.name == name);
        let column = column.ok_or_else(|| self.lacks("column", name, self.column_names()))?;
        let (array, index) = (self.output(&column.output)?.array(&column.array)?, column.index);
        Ok(ColumnSource::new(name, self.record.cells, move |rows| {
            let region: Vec<_> = [rows].into_iter().chain(index.map(|index| index..index + 1)).collect();
            Ok(array.read(&region)?.into())
        }))
    }

    /// A column with a row for each cell of the store. Those that the run did not keep are missing.
    pub fn store_column(&self, name: &str) -> Result<ColumnSource> {
        let (column, kept) = (self.column(name)?, self.kept()?);
        Ok(ColumnSource::new(name, kept.len(), move |rows: Range<usize>| {
            let count = |flags: &[bool]| flags.iter().filter(|&&kept| kept).count();
            let (first, kept) = (count(&kept[..rows.start]), &kept[rows]);
            let (own, mut places) = (column.read(first..first + count(kept))?.values, 0..);
            let mut values = own.take(kept.iter().map(|&kept| if kept { places.next() } else { None }));
            let missing: Vec<bool> = kept.iter().map(|kept| !kept).collect();
            let not_a_number = match values.data_type() {
                Some(DataType::F32) => Some(Values::from(vec![f32::NAN])),
                Some(DataType::F64) => Some(Values::from(vec![f64::NAN])),
                _ => None,
            };
            for (row, nan) in (0..kept.len()).filter(|&row| missing[row]).zip(not_a_number.iter().cycle()) {
                values.copy_from(nan, 0..1, row);
            }
            Ok(Column { values, missing: Some(missing) })
        }))
    }
}
