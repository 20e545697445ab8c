//! The stages that read cell by cell.

use std::cell::OnceCell;
use std::rc::Rc;

use cytearc_compute::graph::Search;
use cytearc_storage::{Context, Result};
use serde_json::json;

use super::{Counts, Output, Plan, Stage, Work};
use crate::rna::{Cells, Components, Doublets, Labels, Lsi, Normalization, Normalized, Pca, Sizes, Weighting};

/// Which features are normalised, and how.
pub enum Scaling {
    /// The genes that an earlier stage chose.
    Genes(Output, Normalization),
    /// All proteins or peaks.
    All(Weighting),
}

impl Scaling {
    fn bytes(&self, sizes: &Sizes) -> u64 {
        match self {
            Self::Genes(_, how) => how.bytes(sizes),
            Self::All(weighting) => weighting.bytes(sizes),
        }
    }

    fn run(&self, cells: &Cells, work: &Work, context: &Context) -> Result<Normalized> {
        match self {
            Self::Genes(genes, how) => {
                let chosen = work.stored(genes)?.flags("values")?;
                let genes: Vec<u32> = (0..).zip(chosen).filter_map(|(gene, chosen)| chosen.then_some(gene)).collect();
                how.run(cells, &genes, context)
            }
            Self::All(weighting) => weighting.run(cells, context),
        }
    }
}

/// The normalised values of the chosen features. They are quicker to make again than to store.
///
/// The first stage that needs them makes them, and they go when the last is done: plan those stages in a row.
pub struct Matrix<'a> {
    counts: Rc<Counts<'a>>,
    scaling: Scaling,
    /// At most how many features it has.
    width: usize,
    /// The most that any of its stages holds beside it.
    beside: std::cell::Cell<u64>,
    values: OnceCell<Normalized>,
    /// The id that stands for it.
    pub id: String,
}

impl Matrix<'_> {
    /// The estimate of a stage that holds `bytes` beside it.
    pub fn bytes_with(&self, bytes: u64) -> u64 {
        self.beside.set(self.beside.get().max(bytes));
        let sizes = &self.counts.sizes;
        self.counts.cells_bytes() + self.scaling.bytes(sizes).max(Normalized::least_held(sizes) + bytes)
    }

    /// The values, counted against the budget of a stage. Call it before loading anything.
    pub fn values(&self, work: &mut Work) -> Result<&Normalized> {
        let values = match self.values.get() {
            Some(values) => values,
            None => {
                let cells = self.counts.cells(work)?;
                let room = work.context.resources.free().saturating_sub(self.scaling.bytes(&self.counts.sizes));
                let made = self.scaling.run(&cells, work, &work.context.holding(self.beside.get().min(room)))?;
                self.values.get_or_init(|| made)
            }
        };
        work.hold(values.held());
        Ok(values)
    }
}

fn load_components(work: &mut Work, pca: &Output) -> Result<Components> {
    let (coordinates, dims) = work.load(pca, "values")?;
    Ok(Components {
        dims,
        coordinates,
        loadings: work.load(pca, "loadings")?.0,
        center: work.load(pca, "center")?.0,
        scale: work.load(pca, "scale")?.0,
        variance: work.load(pca, "variance")?.0,
        variance_ratio: work.load(pca, "variance_ratio")?.0,
    })
}

impl<'a> Plan<'a> {
    /// Adds the normalisation. Only each cell's divisor and each feature's factor are stored.
    pub fn normalize(&mut self, counts: &Rc<Counts<'a>>, scaling: Scaling) -> Rc<Matrix<'a>> {
        let (stage, width) = match &scaling {
            Scaling::Genes(genes, how) => (Stage::new("normalization", how).input("genes", &genes.id), genes.width),
            Scaling::All(weighting) => (Stage::new("normalization", &json!({"method": weighting})), counts.names.len()),
        };
        let stage = stage.input("counts", &counts.id);
        let matrix = Rc::new(Matrix {
            counts: counts.clone(),
            scaling,
            width,
            beside: 0.into(),
            values: OnceCell::new(),
            id: stage.id(),
        });
        let own = matrix.clone();
        self.add(stage.needs(matrix.bytes_with(0)), move |work| {
            let values = own.values(work)?;
            if let Scaling::All(weighting) = own.scaling {
                work.note(format!("{} of {} features", json!(weighting).as_str().unwrap_or_default(), own.width));
            }
            work.new.numbers("factors", &values.shape()[1..], values.factors())?;
            work.new.numbers("totals", &values.shape()[..1], values.totals())
        });
        matrix
    }

    /// Adds principal components or, with no dimensions, the normalised values as coordinates.
    pub fn pca(&mut self, matrix: &Rc<Matrix<'a>>, pca: &Pca) -> Output {
        let genes = matrix.width;
        let stage = Stage::new("pca", pca)
            .input("normalized", &matrix.id)
            .needs(matrix.bytes_with(pca.most_bytes(&matrix.counts.sizes, genes)))
            .width(if pca.dims == 0 { genes } else { pca.dims.min(genes) });
        let pca = pca.clone();
        self.reduce(stage, matrix, move |values, context| pca.run(values, context))
    }

    /// Adds the dimensions of latent semantic indexing.
    pub fn lsi(&mut self, matrix: &Rc<Matrix<'a>>, lsi: &Lsi) -> Output {
        let stage = Stage::new("lsi", lsi)
            .input("normalized", &matrix.id)
            .needs(matrix.bytes_with(lsi.bytes(&matrix.counts.sizes)))
            .width(lsi.dims.min(matrix.width));
        let lsi = lsi.clone();
        self.reduce(stage, matrix, move |values, context| lsi.run(values, context))
    }

    fn reduce(
        &mut self,
        stage: Stage,
        matrix: &Rc<Matrix<'a>>,
        find: impl FnOnce(&Normalized, &Context) -> Result<Components> + 'a,
    ) -> Output {
        let (matrix, cells) = (matrix.clone(), self.cells());
        let output = self.add(stage, move |work| {
            let found = find(matrix.values(work)?, &work.context)?;
            work.new.numbers("values", &[cells, found.dims], &found.coordinates)?;
            if found.loadings.is_empty() {
                work.note(format!("none: the values of {} features are the coordinates", found.dims));
                return Ok(());
            }
            let share = 100.0 * found.variance_ratio.iter().sum::<f64>();
            work.note(format!("{} components hold {share:.1}% of the variance", found.dims));
            work.new.numbers("loadings", &[found.center.len(), found.dims], &found.loadings)?;
            let Components { center, scale, variance, variance_ratio, .. } = &found;
            [("center", center), ("scale", scale), ("variance", variance), ("variance_ratio", variance_ratio)]
                .into_iter()
                .try_for_each(|(name, values)| work.new.numbers(name, &[values.len()], values))
        });
        self.embedding(&output);
        output
    }

    /// Adds doublet scores. Cells that differ in any of the cell `columns` are scored apart.
    pub fn doublets(
        &mut self,
        matrix: &Rc<Matrix<'a>>,
        pca: &Output,
        doublets: &Doublets,
        columns: &[String],
        search: &Search,
    ) -> Result<Output> {
        // The search's number of neighbours is replaced, so it must not tell two results apart.
        let search = Search { k: Search::default().k, ..search.clone() };
        let mut stage = Stage::new("doublets", &json!({"doublets": doublets, "search": search})).input("pca", &pca.id);
        let mut labels = Vec::new();
        for column in columns {
            let (own, id) = self.labels(column)?;
            stage = stage.input(&format!("column {column}"), &id);
            labels.push(own);
        }
        let loaded = self.matrix_bytes(pca.width + 1) + 8 * (matrix.width * (pca.width + 4)) as u64;
        let stage = stage.needs(matrix.bytes_with(loaded + doublets.bytes(&matrix.counts.sizes, pca.width)));
        let (matrix, pca, doublets, cells) = (matrix.clone(), pca.clone(), doublets.clone(), self.cells());
        let output = self.add(stage, move |work| {
            let (values, components) = (matrix.values(work)?, load_components(work, &pca)?);
            let samples = (!labels.is_empty()).then(|| Labels::combined(&labels));
            let found = doublets.run(values, &components, samples.as_ref(), &search, &work.context)?;
            work.note(format!("{} cells flagged", found.predicted.iter().filter(|&&flag| flag).count()));
            work.new.summary["thresholds"] = json!(found.thresholds);
            work.new.numbers("values", &[cells], &found.scores)?;
            work.new.flags("predicted_doublets", &found.predicted)?;
            work.new.numbers("simulated_scores", &[found.simulated_scores.len()], &found.simulated_scores)
        });
        self.column("doublet_score", &output, "values");
        self.label_column("predicted_doublet", &output, "predicted_doublets");
        Ok(output)
    }
}
