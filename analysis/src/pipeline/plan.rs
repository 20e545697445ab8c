use std::rc::Rc;

use cytearc_storage::counts::CountStore;
use cytearc_storage::parallel::Workers;
use cytearc_storage::results::{Identity, NewResult, Results, RunColumn, RunRecord, StageRecord, Stored};
use cytearc_storage::{Context, Element, Error, Result};
use serde::Serialize;
use serde_json::json;

/// The result that a planned stage will have.
#[derive(Debug, Clone)]
pub struct Output {
    /// Its name within the run.
    pub name: String,
    /// Its id among the stored results.
    pub id: String,
    /// At most how many dimensions, neighbours or genes each cell has in it.
    pub width: usize,
}

/// What identifies a stage, and what it needs.
pub struct Stage {
    name: String,
    identity: Identity,
    bytes: u64,
    width: usize,
}

impl Stage {
    /// An operation with all the parameters that can change its result.
    pub fn new(operation: &str, parameters: &impl Serialize) -> Self {
        Self { name: operation.into(), identity: Identity::new(operation, json!(parameters)), bytes: 0, width: 1 }
    }

    /// The same under another name than its operation's.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The same with one more input: an [`Output::id`], or a hash of whatever else it reads.
    pub fn input(self, role: &str, id: &str) -> Self {
        Self { identity: self.identity.input(role, id), ..self }
    }

    /// The same, of a later version of the operation. Raise it whenever a release changes the numbers.
    pub fn revision(self, revision: u32) -> Self {
        Self { identity: self.identity.revision(revision), ..self }
    }

    /// The same, holding at most `bytes` with one worker, loaded inputs included.
    pub fn needs(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// The same with this [`Output::width`].
    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// The id that its result will have.
    pub fn id(&self) -> String {
        self.identity.id()
    }
}

/// The most arrays that are read at once. Their buffers come out of the memory that is allowed on top of the budget.
const LOADERS: usize = 2;

/// What a stage works with.
pub struct Work<'w> {
    pub(super) results: &'w Results,
    /// The limits, less what has been loaded.
    pub context: Context,
    /// Its result.
    pub new: &'w mut NewResult,
}

impl Work<'_> {
    /// The result of an earlier stage.
    pub fn stored(&self, output: &Output) -> Result<Stored> {
        self.results.find(&output.id)?.ok_or_else(|| Error::Changed { place: format!("the result {}", output.id) })
    }

    /// Reads an array of an earlier stage and counts it against the budget. Also returns the length of its rows.
    pub fn load<T: Element>(&mut self, output: &Output, array: &str) -> Result<(Vec<T>, usize)> {
        let stored = self.stored(output)?;
        let values = stored.numbers::<T>(array)?;
        self.hold(size_of_val(&values[..]) as u64);
        Ok((values, stored.shape(array)?[1]))
    }

    /// Like [`load`](Self::load), for the same array of several stages, side by side.
    pub fn load_each<'o, T: Element>(
        &mut self,
        outputs: impl Iterator<Item = &'o Output>,
        array: &str,
    ) -> Result<Vec<(Vec<T>, usize)>> {
        let (stored, mut loaded) = (outputs.map(|output| self.stored(output)).collect::<Result<Vec<_>>>()?, Vec::new());
        let read = |(): &mut (), stored: &Stored| Ok((stored.numbers::<T>(array)?, stored.shape(array)?[1]));
        Workers::new(self.context.resources.threads.min(LOADERS)).map(stored.iter(), read, |own| {
            self.hold(size_of_val(&own.0[..]) as u64);
            loaded.push(own);
            Ok(())
        })?;
        Ok(loaded)
    }

    /// Counts `bytes` against the budget until the stage ends.
    pub fn hold(&mut self, bytes: u64) {
        self.context.resources.held += bytes;
    }

    /// Says in a few words what the stage found.
    pub fn note(&mut self, note: impl ToString) {
        self.new.summary["note"] = note.to_string().into();
    }
}

pub(super) type Make<'a> = Box<dyn FnOnce(&mut Work) -> Result<()> + 'a>;

pub(super) struct Step<'a> {
    pub record: StageRecord,
    /// None if it is skipped.
    pub task: Option<(Identity, Make<'a>)>,
}

/// Stages to run on some cells of a store.
pub struct Plan<'a> {
    /// The store.
    pub store: &'a CountStore,
    /// For each cell of the store, whether it is analysed.
    pub kept: Rc<Vec<bool>>,
    /// What goes before the names of the stages that are added, to tell those of several assays apart.
    pub prefix: String,
    pub(super) context: Context,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) record: RunRecord,
}

impl<'a> Plan<'a> {
    /// The number of cells that are analysed.
    pub fn cells(&self) -> usize {
        self.record.cells
    }

    /// The bytes of `width` four-byte numbers for each cell.
    pub fn matrix_bytes(&self, width: usize) -> u64 {
        4 * self.cells() as u64 * width as u64
    }

    /// Adds a stage. `make` is called only if its result is not stored, and after all earlier stages.
    pub fn add(&mut self, stage: Stage, make: impl FnOnce(&mut Work) -> Result<()> + 'a) -> Output {
        let output = Output { name: format!("{}{}", self.prefix, stage.name), id: stage.id(), width: stage.width };
        let record = StageRecord { name: output.name.clone(), estimate_bytes: stage.bytes, ..StageRecord::default() };
        self.steps.push(Step { record, task: Some((stage.identity, Box::new(make))) });
        self.alias(&output.name, &output)
    }

    /// Records why a stage does not run.
    pub fn skip(&mut self, name: &str, why: &str) {
        let record = StageRecord { name: format!("{}{name}", self.prefix), note: why.into(), ..StageRecord::default() };
        self.steps.push(Step { record, task: None });
    }

    /// Gives an output a further name.
    pub fn alias(&mut self, name: &str, output: &Output) -> Output {
        self.record.outputs.insert(name.into(), output.id.clone());
        Output { name: name.into(), ..output.clone() }
    }

    /// Offers a vector of numbers as a cell column of the run.
    pub fn column(&mut self, name: &str, output: &Output, array: &str) {
        self.add_column(name, output, array, None, false);
    }

    /// Offers a vector of labels as a cell column of the run.
    pub fn label_column(&mut self, name: &str, output: &Output, array: &str) {
        self.add_column(name, output, array, None, true);
    }

    /// Offers column `index` of a matrix as a cell column of the run.
    pub fn matrix_column(&mut self, name: &str, output: &Output, array: &str, index: usize) {
        self.add_column(name, output, array, Some(index), false);
    }

    fn add_column(&mut self, name: &str, output: &Output, array: &str, index: Option<usize>, categorical: bool) {
        let (name, output, array) = (name.into(), output.name.clone(), array.into());
        self.record.columns.push(RunColumn { name, output, array, index, categorical });
    }

    /// Marks the array `values` of an output as coordinates of the cells.
    pub fn embedding(&mut self, output: &Output) {
        self.record.embeddings.push(output.name.clone());
    }

    /// Like [`embedding`](Self::embedding), for one that is drawn. Its dimensions become cell columns.
    pub fn layout(&mut self, output: &Output) {
        self.embedding(output);
        (0..output.width)
            .for_each(|at| self.matrix_column(&format!("{}_{}", output.name, at + 1), output, "values", at));
    }
}
