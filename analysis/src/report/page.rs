use cytearc_storage::counts::cell_column_names;
use cytearc_storage::results::Run;
use cytearc_storage::{Context, Error, Result, Values, choices};

use super::colouring::Colouring;
use super::tables::markers_of;
use super::{Report, STAGE_HEADER, numbers, stage_rows};
use crate::html::{Axis, Chart, DotPlot, Figure, Page, Spots, number};
use crate::rna::MarkerLimits;

/// The most columns that colour an embedding, unless they are named.
const COLOURINGS: usize = 40;
/// The most clusters whose markers are shown, and the most genes in the dot plot.
const SHOWN: usize = 70;
const SIDE: usize = 720;
const CELL_BYTES: u64 = 48;
const GENE_BYTES: u64 = 256;
const FIGURE_BYTES: u64 = 3 * (SIDE * SIDE) as u64;

impl Report<'_> {
    /// A self-contained page. Each embedding is coloured by the cell columns `colours`, or else by all that suit.
    pub fn html(&self, colours: &[String], context: &Context) -> Result<String> {
        let (record, [cells, genes]) = (&self.run.record, self.assay.shape());
        let own = record.columns.iter().filter(|column| !record.embeddings.contains(&column.output));
        let mut known: Vec<String> = own.map(|column| column.name.clone()).collect();
        known.extend(self.store_columns()?.into_iter().filter(|name| self.run.column_names().all(|own| own != name)));
        if let Some(name) = colours.iter().find(|name| self.column(name).is_err()) {
            let problem = format!("neither it nor its store has a column '{name}': choose from {}", choices(known));
            return Err(Error::invalid(format!("the run '{}'", record.label), problem));
        }
        let shown = if colours.is_empty() { &known[..known.len().min(COLOURINGS)] } else { colours };
        let bytes = CELL_BYTES * cells as u64 + GENE_BYTES * genes as u64 + FIGURE_BYTES * shown.len() as u64;
        context.resources.admit(bytes, || format!("drawing {cells} cells in {} colourings", shown.len()))?;

        let mut page = Page::new(&format!("Run {}", record.label));
        page.paragraph(&self.sentences().join(" "));
        page.heading("Quality control").figures(self.quality()?);
        page.heading("Variance").figures(self.variance()?);
        self.embeddings(&mut page, shown)?;
        if colours.is_empty() && known.len() > shown.len() {
            page.paragraph(&format!("Not drawn, unless named with --color: {}.", choices(&known[shown.len()..])));
        }
        self.top_markers(&mut page)?;
        page.heading("Stages").table(&STAGE_HEADER, &stage_rows(&record.stages));
        page.listing("Settings", &format!("{:#}", record.settings));
        Ok(page.finish())
    }

    /// The measures of the cells before filtering, with its bounds, and the doublet scores.
    fn quality(&self) -> Result<Vec<Figure>> {
        let (filtering, mut figures) = (self.run.stored(Run::CELLS)?, Vec::new());
        let (input, present) = (filtering.flags("input")?, self.store.cells.names()?);
        for (at, name) in
            cell_column_names(&self.assay.name).iter().enumerate().filter(|(_, name)| present.contains(name))
        {
            let axis = if at < 2 { Axis::log(name) } else { Axis::linear(name) };
            let chart = Chart::new(name, axis, Axis::linear("cells before filtering")).size(570.0, 220.0);
            let chart = chart.histogram("", &numbers(&self.store.cells.column(name)?, &input)?, 80);
            let bounds = filtering.summary()["bounds"].as_array().into_iter().flatten();
            let bounds = bounds.filter(|bound| bound["column"] == *name && bound["sample"].is_null());
            let ends = bounds.flat_map(|bound| ["low", "high"].map(|end| bound[end].as_f64())).flatten();
            figures.push(ends.fold(chart, |chart, end| chart.vertical(end, &number(end))).figure());
        }
        if let Some(doublets) = self.run.find_stored("doublets")? {
            let chart = Chart::new("Doublet scores", Axis::linear("score").range(0.0, 1.0), Axis::linear("cells"))
                .size(570.0, 220.0)
                .histogram("observed", &doublets.numbers("values")?, 80)
                .histogram("simulated", &doublets.numbers("simulated_scores")?, 80);
            let thresholds = doublets.summary()["thresholds"].as_array().into_iter().flatten();
            figures
                .push(thresholds.filter_map(|at| at.as_f64()).fold(chart, |chart, at| chart.vertical(at, "")).figure());
        }
        Ok(figures)
    }

    fn variance(&self) -> Result<Vec<Figure>> {
        let mut figures = Vec::new();
        if let Some((summary, genes)) =
            self.run.find_stored("gene_summary")?.zip(self.run.find_stored("highly_variable_features")?)
        {
            let (means, variances, chosen) =
                (summary.numbers("mean")?, summary.numbers("variance")?, genes.flags("values")?);
            let those = |wanted| {
                (0..chosen.len())
                    .filter(|&gene| chosen[gene] == wanted)
                    .map(|gene| (means[gene], variances[gene]))
                    .collect::<Vec<_>>()
            };
            let chart = Chart::new("Genes", Axis::log("mean"), Axis::log("variance"));
            figures.push(chart.points("others", those(false)).points("highly variable", those(true)).figure());
        }
        for name in &self.run.record.embeddings {
            let stored = self.run.stored(name)?;
            if stored.group.find_array("variance_ratio")?.is_some() {
                let shares = (1..).zip(stored.numbers::<f64>("variance_ratio")?);
                let bars = shares.map(|(at, share)| (f64::from(at) - 0.4, f64::from(at) + 0.4, 100.0 * share));
                let chart = Chart::new(
                    &format!("Components: {name}"),
                    Axis::linear("component"),
                    Axis::linear("% of the variance"),
                );
                figures.push(chart.bars("", bars).figure());
            }
        }
        Ok(figures)
    }

    /// Each layout or, if the run made none, the first two of its last coordinates.
    fn embeddings(&self, page: &mut Page, colours: &[String]) -> Result<()> {
        let record = &self.run.record;
        let is_layout = |name: &&String| record.columns.iter().any(|column| column.output == **name);
        let layouts: Vec<&String> = record.embeddings.iter().filter(is_layout).collect();
        for name in if layouts.is_empty() { record.embeddings.last().into_iter().collect() } else { layouts } {
            let stored = self.run.stored(name)?;
            let dims = stored.shape("values")?[1].min(2);
            let Values::Numbers(places) = stored.group.array("values")?.read(&[0..record.cells, 0..dims])? else {
                continue;
            };
            let (spots, axes) =
                (Spots::new(places.as_slice(), dims, SIDE), [1, 2].map(|axis| format!("{name} {axis}")));
            let (mut tabs, mut left_out) = (Vec::new(), Vec::new());
            for colour in colours {
                let categorical = record.columns.iter().any(|column| column.name == *colour && column.categorical);
                match Colouring::read(&self.column(colour)?, &self.kept, categorical)? {
                    Some(found) => tabs.push((colour.clone(), found.figure(&spots, colour, [&axes[0], &axes[1]]))),
                    None => left_out.push(colour),
                }
            }
            page.heading(&format!("Embedding: {name}")).tabs(tabs);
            if !left_out.is_empty() {
                page.paragraph(&format!("Too many labels to draw: {}.", choices(left_out)));
            }
        }
        Ok(())
    }

    fn top_markers(&self, page: &mut Page) -> Result<()> {
        let Some(stored) = self.run.find_stored("markers")? else { return Ok(()) };
        let (clusters, names) = (stored.numbers::<u32>("clusters")?, self.feature_text("names")?);
        let (shown, labels) =
            (&clusters[..clusters.len().min(SHOWN)], self.run.stored("clusters")?.numbers::<u32>("values")?);
        let (mut genes, mut rows) = (Vec::new(), Vec::new());
        for (at, cluster) in shown.iter().enumerate() {
            let best = markers_of(&stored, at)?.best(0, &MarkerLimits::default(), &names);
            let fresh: Vec<usize> = best.iter().copied().filter(|gene| !genes.contains(gene)).collect();
            genes.extend(fresh.into_iter().take((SHOWN / shown.len()).min(6)));
            let listed: Vec<&str> = best.iter().take(12).map(|&gene| &names[gene][..]).collect();
            let size = labels.iter().filter(|&label| label == cluster).count();
            rows.push(vec![cluster.to_string(), size.to_string(), best.len().to_string(), listed.join(", ")]);
        }
        page.heading("Markers");
        if genes.is_empty() {
            page.paragraph("No gene marks a cluster.");
            return Ok(());
        }
        let gather = |name: &str| {
            let row =
                |at| stored.rows::<f64>(name, at..at + 1).map(|all| genes.iter().map(|&gene| all[gene]).collect());
            (0..shown.len()).map(row).collect::<Result<Vec<Vec<f64>>>>()
        };
        let (shares, means) = (gather("frac_exp")?, gather("mean")?);
        let highest = |gene: usize| means.iter().map(|row| row[gene]).fold(f64::MIN_POSITIVE, f64::max);
        let shades: Vec<f64> =
            means.iter().flat_map(|row| (0..row.len()).map(|gene| row[gene] / highest(gene))).collect();
        let plot = DotPlot {
            title: "The best markers of each cluster",
            rows: &shown.iter().map(u32::to_string).collect::<Vec<_>>(),
            columns: &genes.iter().map(|&gene| names[gene].clone()).collect::<Vec<_>>(),
            sizes: &shares.concat(),
            shades: &shades,
            keys: ["cells that express the gene", "colour: mean, as a share of the gene's highest"],
        };
        page.figures([plot.figure()]).table(&["cluster", "cells", "markers", "best first"], &rows);
        if shown.len() < clusters.len() {
            page.paragraph(&format!("These are the largest of {} clusters; --markers lists them all.", clusters.len()));
        }
        Ok(())
    }
}
