//! The stages that read gene by gene.

use std::rc::Rc;

use cytearc_storage::results::GrowingArray;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{DataType, Result};

use super::{Counts, NoSettings, Output, Plan, Stage, Work};
use crate::rna::{CellCycle, GeneSummary, Markers, VariableGenes};

fn summary_bytes(counts: &Counts) -> u64 {
    28 * counts.names.len() as u64
}

fn load_summary(work: &mut Work, summary: &Output, cells: usize) -> Result<GeneSummary> {
    Ok(GeneSummary {
        cells,
        mean: work.load(summary, "mean")?.0,
        variance: work.load(summary, "variance")?.0,
        log_mean: work.load(summary, "log_mean")?.0,
        detected: work.load(summary, "detected")?.0,
    })
}

impl<'a> Plan<'a> {
    /// Adds the one pass over the genes that the cell cycle and the variable genes share.
    pub fn gene_summary(&mut self, counts: &Rc<Counts<'a>>) -> Output {
        let stage = Stage::new("gene_summary", &NoSettings {})
            .input("counts", &counts.id)
            .needs(counts.cells_bytes() + GeneSummary::bytes(&counts.sizes));
        let counts = counts.clone();
        self.add(stage, move |work| {
            let cells = counts.cells(work)?;
            if cells.has_fractions() {
                const DOUBT: &str = "the values are not whole numbers, and are normalised as if they were raw counts";
                log::warn!("{DOUBT}: if they are not, import the counts with --matrix raw or --matrix layers/NAME");
                work.note(DOUBT);
            }
            let summary = GeneSummary::new(&cells, &work.context)?;
            let shape = [summary.mean.len()];
            work.new.numbers("mean", &shape, &summary.mean)?;
            work.new.numbers("variance", &shape, &summary.variance)?;
            work.new.numbers("log_mean", &shape, &summary.log_mean)?;
            work.new.numbers("detected", &shape, &summary.detected)
        })
    }

    /// Adds cell-cycle scores and phases, unless the assay lacks the genes.
    pub fn cell_cycle(
        &mut self,
        counts: &Rc<Counts<'a>>,
        summary: &Output,
        cycle: &CellCycle,
    ) -> Result<Option<Output>> {
        let Some(genes) = cycle.find(&counts.names)? else {
            self.skip("cell_cycle", "no gene of a phase's list is in the assay");
            return Ok(None);
        };
        let stage = Stage::new("cell_cycle", cycle)
            .input("summary", &summary.id)
            .input("names", &counts.names_id)
            .needs(counts.cells_bytes() + summary_bytes(counts) + cycle.bytes(&counts.sizes) + self.matrix_bytes(4));
        let (counts, summary, cycle, cells) = (counts.clone(), summary.clone(), cycle.clone(), self.cells());
        let output = self.add(stage, move |work| {
            let summary = load_summary(work, &summary, cells)?;
            let scores = cycle.run(&genes, &counts.cells(work)?, &summary, &work.context)?;
            work.new.numbers("s_score", &[cells], &scores.s_score)?;
            work.new.numbers("g2m_score", &[cells], &scores.g2m_score)?;
            let phases = scores.phases();
            work.new.column(&ColumnSource::new("phase", cells, move |rows| {
                ColumnSource::from_text("", &phases[rows]).read_all()
            }))
        });
        self.column("s_score", &output, "s_score");
        self.column("g2m_score", &output, "g2m_score");
        self.label_column("phase", &output, "phase");
        Ok(Some(output))
    }

    /// Adds the choice of highly variable genes.
    pub fn variable_genes(&mut self, counts: &Rc<Counts<'a>>, summary: &Output, choice: &VariableGenes) -> Output {
        let stage = Stage::new("highly_variable_features", choice)
            .input("summary", &summary.id)
            .input("names", &counts.names_id)
            .needs(summary_bytes(counts) + choice.bytes(&counts.sizes))
            .width(choice.top_n.min(counts.names.len()));
        let (counts, summary, choice, cells) = (counts.clone(), summary.clone(), choice.clone(), self.cells());
        self.add(stage, move |work| {
            let found = choice.run(&load_summary(work, &summary, cells)?, &counts.names, &work.context)?;
            let mut chosen = vec![false; found.scores.len()];
            found.genes.iter().for_each(|&gene| chosen[gene as usize] = true);
            work.note(format!("{} of {} genes", found.genes.len(), chosen.len()));
            work.new.flags("values", &chosen)?;
            work.new.numbers("corrected_variance", &[chosen.len()], &found.scores)
        })
    }

    /// Adds the test of every gene in every cluster against the other cells.
    pub fn markers(&mut self, counts: &Rc<Counts<'a>>, clusters: &Output) -> Output {
        let writing = Markers::COLUMNS.len() as u64 * GrowingArray::bytes(8 * counts.names.len());
        let stage = Stage::new("markers", &NoSettings {})
            .input("counts", &counts.id)
            .input("clusters", &clusters.id)
            .needs(counts.cells_bytes() + self.matrix_bytes(1) + writing + Markers::bytes(&counts.sizes));
        let (counts, clusters) = (counts.clone(), clusters.clone());
        self.add(stage, move |work| {
            let (labels, _) = work.load::<u32>(&clusters, "values")?;
            let (shape, mut tested) =
                ([labels.iter().max().map_or(0, |&most| most as usize), counts.names.len()], Vec::new());
            let start = |name: &&str| work.new.growing(name, &shape, DataType::F64);
            let mut arrays: Vec<GrowingArray> = Markers::COLUMNS.iter().map(start).collect::<Result<_>>()?;
            work.hold(writing);
            Markers::find(&counts.cells(work)?, &labels, &work.context, |part| {
                tested.extend(part.clusters);
                arrays.iter_mut().zip(&part.columns).try_for_each(|(array, rows)| array.push(rows))
            })?;
            arrays.into_iter().try_for_each(GrowingArray::finish)?;
            work.note(format!("{} genes tested in {} clusters", shape[1], tested.len()));
            work.new.numbers("clusters", &[tested.len()], &tested)
        })
    }
}
