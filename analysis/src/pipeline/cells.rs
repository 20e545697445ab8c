//! Which cells and which counts a plan is about.

use std::rc::Rc;
use std::time::Instant;

use cytearc_storage::counts::{Assay, CountStore};
use cytearc_storage::results::{Run, RunRecord, digest};
use cytearc_storage::table::Column;
use cytearc_storage::{Context, DataType, Error, Result, Values, choices};
use serde_json::json;

use super::{Plan, Stage, Work};
use crate::rna::{Cells, Filter, Filtered, Labels, Sizes};

/// About the memory of one name.
const NAME_BYTES: u64 = 64;
/// What filtering may take under any budget, out of the 64 MiB that are allowed on top.
const LEAST_BUDGET: u64 = 32 << 20;

/// The counts of the kept cells in one assay.
pub struct Counts<'a> {
    store: &'a CountStore,
    kept: Rc<Vec<bool>>,
    /// The assay.
    pub assay: Assay,
    /// A hash of its counts and of which cells are kept.
    pub id: String,
    /// The names of its features.
    pub names: Vec<String>,
    /// A hash of those.
    pub names_id: String,
    /// What the estimates of its stages go by.
    pub sizes: Sizes,
}

impl Counts<'_> {
    /// The memory of [`cells`](Self::cells).
    pub fn cells_bytes(&self) -> u64 {
        Cells::bytes(&self.sizes)
    }

    /// The kept cells with their totals, counted against the budget of a stage.
    pub fn cells(&self, work: &mut Work) -> Result<Cells<'_>> {
        work.hold(self.cells_bytes());
        Cells::new(self.store, &self.assay, self.kept.to_vec())
    }
}

fn fingerprint(assay: &Assay) -> Result<&str> {
    let problem = "it has no content fingerprint, by which results are known: repack it with cytearc-convert";
    assay.fingerprint().ok_or_else(|| Error::invalid(assay.place(), problem))
}

fn mask_id(mask: &[bool]) -> String {
    digest([mask.iter().map(|&flag| u8::from(flag)).collect::<Vec<_>>()])
}

fn count(mask: &[bool]) -> usize {
    mask.iter().filter(|&&flag| flag).count()
}

/// The cells that a boolean column marks. A missing value marks none.
pub(super) fn marked(store: &CountStore, key: &str) -> Result<Vec<bool>> {
    let is_boolean = |name: &String| {
        store
            .cells
            .column(name)
            .and_then(|column| column.read(0..0))
            .is_ok_and(|none| none.values.data_type() == Some(DataType::Bool))
    };
    match store.cells.read(key)? {
        Column { values: Values::Numbers(flags), missing } if flags.data_type() == DataType::Bool => {
            let is_missing = |cell: usize| missing.as_ref().is_some_and(|missing| missing[cell]);
            Ok(flags.bytes().iter().enumerate().map(|(cell, &flag)| flag != 0 && !is_missing(cell)).collect())
        }
        _ => {
            let others = choices(store.cells.names()?.into_iter().filter(is_boolean));
            let problem =
                format!("the column '{key}' is not true or false, so it marks no cells: choose from {others}");
            Err(Error::invalid(store.cells.group.place(), problem))
        }
    }
}

impl<'a> Plan<'a> {
    /// The fewest cells that have a graph.
    const FEWEST: usize = 3;

    /// A plan whose one stage filters the `input` cells by their measures in `assay`, or keeps them all.
    ///
    /// Filtering is quick and is done here, because every estimate depends on how many cells are left.
    pub fn new(
        store: &'a CountStore,
        assay: &Assay,
        input: Vec<bool>,
        filter: Option<&Filter>,
        context: &Context,
    ) -> Result<Self> {
        let (start, before) = (Instant::now(), count(&input));
        let too_few = |cells: usize, when: &str, remedy: &str| match cells < Self::FEWEST {
            true => {
                let problem =
                    format!("{cells} of its {} cells are {when}, and a run needs {}", input.len(), Self::FEWEST);
                Err(Error::invalid(store.root.place(), format!("{problem}: {remedy}")))
            }
            false => Ok(()),
        };
        too_few(before, "selected", "select more")?;
        let context = context.holding(2 * input.len() as u64);
        // A budget too small even for this is refused later, by the figure of the largest stage.
        let mut roomy = context.clone();
        roomy.resources.memory = roomy.resources.memory.max(LEAST_BUDGET);
        let Filtered { kept, bounds } = match filter {
            Some(filter) => filter.run(store, assay, &input, &roomy)?,
            None => Filtered { kept: input.clone(), bounds: Vec::new() },
        };
        let (cells, kept) = (count(&kept), Rc::new(kept));
        too_few(cells, "left after filtering", "widen the bounds, or pass --skip filtering")?;

        let record = RunRecord {
            assay: assay.name.clone(),
            counts_fingerprint: fingerprint(assay)?.into(),
            cells,
            ..RunRecord::default()
        };
        let stage = Stage::new(Run::CELLS, &json!({"filter": filter, "bounds": bounds}))
            .input("cells", &mask_id(&input))
            .input("kept", &mask_id(&kept))
            .needs(filter.map_or(0, |filter| filter.bytes(&Sizes::new(assay, before))));
        let mut plan = Self { store, kept: kept.clone(), prefix: String::new(), context, steps: Vec::new(), record };
        plan.add(stage, move |work| {
            work.note(format!("kept {cells} of {before} cells"));
            work.new.summary["bounds"] = json!(bounds);
            work.new.flags("input", &input)?;
            work.new.flags("values", &kept)
        });
        plan.record.seconds = start.elapsed().as_secs_f64();
        plan.steps[0].record.seconds = plan.record.seconds;
        Ok(plan)
    }

    /// Records, in words, how the cells that it starts from were chosen.
    pub fn describe_selection(&mut self, words: impl IntoIterator<Item = String>) {
        self.record.selection.extend(words);
    }

    /// The counts of the kept cells in an assay of the store.
    pub fn counts(&mut self, assay: Assay) -> Result<Rc<Counts<'a>>> {
        let names = assay.features.read("names")?.values.into_text();
        self.context.resources.held += NAME_BYTES * names.len() as u64;
        Ok(Rc::new(Counts {
            store: self.store,
            kept: self.kept.clone(),
            id: digest([fingerprint(&assay)?, &mask_id(&self.kept)]),
            names_id: digest(&names),
            names,
            sizes: Sizes::new(&assay, self.cells()),
            assay,
        }))
    }

    /// The kept cells' labels in a cell column, and a hash of how they group the cells.
    pub fn labels(&mut self, column: &str) -> Result<(Labels, String)> {
        let labels = Labels::read(&self.store.cells, column, &self.kept)?;
        self.context.resources.held += self.matrix_bytes(1) + NAME_BYTES * labels.names.len() as u64;
        let id = digest([labels.codes.iter().flat_map(|code| code.to_le_bytes()).collect::<Vec<_>>()]);
        Ok((labels, id))
    }
}
