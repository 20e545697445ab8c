//! The correction of coordinates for batches.

use cytearc_compute::graph::{Harmony, Points};
use cytearc_storage::{Error, Result};
use serde_json::json;

use super::{Output, Plan, Stage};

impl Plan<'_> {
    /// Adds coordinates that are corrected for the batches in some cell columns.
    pub fn harmony(&mut self, coordinates: &Output, harmony: &Harmony) -> Result<Output> {
        let refuse = |problem: String| Err(Error::invalid("the settings of harmony", problem));
        let (mut stage, mut columns) =
            (Stage::new("harmony", harmony).input("coordinates", &coordinates.id), Vec::new());
        for (at, name) in harmony.batch_columns.iter().enumerate() {
            if harmony.batch_columns[..at].contains(name) {
                return refuse(format!("the column '{name}' is named twice: name each once"));
            }
            let (labels, id) = self.labels(name)?;
            match labels.names.len() {
                1 => log::warn!("all cells have the same '{name}', so Harmony has nothing to correct for it"),
                levels if 2 * levels > self.cells() => {
                    let cells = self.cells();
                    return refuse(format!("'{name}' has {levels} values in {cells} cells: name a column of batches"));
                }
                _ => {}
            }
            stage = stage.input(&format!("column {name}"), &id);
            columns.push(labels);
        }
        if columns.is_empty() {
            return refuse("no cell column of batches is named: pass --batch-columns".into());
        }
        let (cells, levels) = (self.cells(), columns.iter().map(|labels| labels.names.len()).collect::<Vec<_>>());
        let bytes = self.matrix_bytes(coordinates.width) + harmony.bytes(cells, coordinates.width, &levels);
        let (stage, coordinates, harmony) =
            (stage.needs(bytes).width(coordinates.width), coordinates.clone(), harmony.clone());
        let output = self.add(stage, move |work| {
            let (values, dims) = work.load(&coordinates, "values")?;
            let codes: Vec<&[u32]> = columns.iter().map(|labels| &labels.codes[..]).collect();
            let found = harmony.run(Points::new(&values, dims)?, &codes, &work.context)?;
            let (rounds, ending) = (found.objectives.len(), if found.converged { "settled" } else { "stopped" });
            if !found.converged && rounds > 1 {
                log::warn!("Harmony had not settled after {rounds} rounds: harmony.max_iter_harmony allows more");
            }
            let batches: Vec<_> =
                levels.iter().zip(&harmony.batch_columns).map(|(it, name)| format!("{it} of {name}")).collect();
            work.note(format!("{ending} after {rounds} rounds, on batches: {}", batches.join(", ")));
            work.new.summary["objectives"] = json!(found.objectives);
            work.new.numbers("values", &[cells, dims], &found.values)
        });
        self.embedding(&output);
        Ok(output)
    }
}
