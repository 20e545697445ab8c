//! Each analysis of a view, with its results gathered in memory.

use std::ops::Range;

use cytearc_analysis::popgen::{
    Cohort, Fold, GenomeScan, LinkageOptions, R2, R2Options, Relatedness, RelatednessOptions, ScanOptions, SiteFilter,
    Skip, Spectrum, SpectrumOptions, Statistic, WindowOptions, Windows, linkage, spectra,
};
use cytearc_storage::layout::OverBudget;
use cytearc_storage::table::Field;
use cytearc_storage::{Context, Result, Values};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::view::{Haplotypes, View, closed};
use crate::arrays::{values, vector};
use crate::errors::exception;

/// About the memory of a contig's name in a table.
const NAME_BYTES: u64 = 120;

/// The context that is left once a result of this size is held.
fn beside(bytes: u64, what: impl FnOnce() -> String, context: &Context) -> Result<Context> {
    let remedy = Some("let the cytearc program stream it to a file".into());
    context.resources.admit(bytes, what).map_err(|over| OverBudget { remedy, ..over })?;
    Ok(context.holding(bytes))
}

/// A table that grows by batches of columns.
struct Table(Vec<Field>, Vec<Values>);

impl Table {
    fn new(fields: Vec<Field>) -> Self {
        let columns = fields.iter().map(|field| Values::blank(field.data_type, 0)).collect();
        Self(fields, columns)
    }

    fn bytes(&self, rows: u64) -> u64 {
        rows * (NAME_BYTES + 16 * self.0.len() as u64)
    }

    fn push(&mut self, batch: &[Values]) -> Result<()> {
        for pair in self.1.iter_mut().zip(batch) {
            match pair {
                (Values::Numbers(all), Values::Numbers(more)) => all.extend_from_bytes(more.bytes()),
                (Values::Text(all), Values::Text(more)) => all.extend_from_slice(more),
                _ => unreachable!("a batch has the types of its fields"),
            }
        }
        Ok(())
    }

    fn into_dict(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let table = PyDict::new(py);
        for (field, column) in self.0.into_iter().zip(self.1) {
            table.set_item(field.name, values(py, column)?)?;
        }
        Ok(table)
    }
}

/// A square matrix that is filled by tiles.
struct Square(usize, Vec<f64>);

impl Square {
    /// `fill` gets the context that is left, and what takes the tiles.
    fn new(
        side: usize,
        context: &Context,
        fill: impl FnOnce(&Context, &mut (dyn FnMut(Range<usize>, Range<usize>, &[f64]) -> Result<()> + Send)) -> Result<()>,
    ) -> Result<Self> {
        let context = beside(8 * (side * side) as u64, || format!("a matrix of {side} by {side}"), context)?;
        let mut cells = vec![0.0; side * side];
        fill(&context, &mut |rows, columns, tile| {
            let places = rows.map(|row| row * side + columns.start).zip(tile.chunks(columns.len()));
            places.for_each(|(place, own)| cells[place..][..own.len()].copy_from_slice(own));
            Ok(())
        })?;
        Ok(Self(side, cells))
    }

    fn of_r2(r2: &R2, context: &Context) -> Result<Self> {
        Self::new(r2.positions.len(), context, |context, sink| r2.run(true, context, sink))
    }

    /// With a row for each of these ascending `variants`, which is zero where `r2` has none.
    fn of_r2_among(r2: &R2, variants: &[i64], context: &Context) -> Result<Self> {
        let places: Vec<_> = r2.variants.iter().map(|own| variants.partition_point(|other| other < own)).collect();
        Self::new(variants.len(), context, |context, sink| {
            let mut line = vec![0.0; variants.len()];
            r2.run(true, context, |rows, columns, tile| {
                rows.zip(tile.chunks(columns.len())).try_for_each(|(row, own)| {
                    places.iter().zip(own).for_each(|(&place, &value)| line[place] = value);
                    sink(places[row]..places[row] + 1, 0..line.len(), &line)
                })
            })
        })
    }

    fn into_array(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        vector(py, self.1)?.call_method1("reshape", (self.0, self.0))
    }
}

fn spectrum_array(py: Python<'_>, spectrum: Spectrum) -> PyResult<Bound<'_, PyAny>> {
    let flat = match spectrum.is_whole {
        true => vector(py, spectrum.values.into_iter().map(|sites| sites as i64).collect()),
        false => vector(py, spectrum.values),
    };
    flat?.call_method1("reshape", (spectrum.shape,))
}

fn names(cohort: &Cohort) -> Vec<String> {
    cohort.populations().iter().map(|population| population.name.clone()).collect()
}

fn parse(statistics: &[String]) -> PyResult<Vec<Statistic>> {
    statistics.iter().map(|name| name.parse().map_err(exception)).collect()
}

/// The least frequency, the spacing and the most sites.
type Filter = (f64, u64, Option<usize>);

fn filter((min_maf, spacing, max_sites): Filter) -> SiteFilter {
    SiteFilter { min_maf, spacing, max_sites }
}

/// The keywords of `genome_scan`. What is `None` keeps its default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ScanKeywords {
    window_sizes: Option<Vec<u64>>,
    statistics: Vec<String>,
    project: Option<usize>,
    garud_haplotypes: Option<usize>,
    haplotypes: Option<usize>,
    bp_bins: Option<Vec<u64>>,
    min_maf: Option<f64>,
    max_sites: Option<usize>,
    probes: Option<u64>,
    heatmap: Option<(String, u64, Option<u64>)>,
    heatmap_maf: Option<f64>,
    heatmap_sites: Option<usize>,
}

impl ScanKeywords {
    fn options(self, view: &View) -> PyResult<ScanOptions> {
        let usual = ScanOptions::default();
        let sites = |own: &SiteFilter, min_maf: Option<f64>, most: Option<usize>| {
            filter((min_maf.unwrap_or(own.min_maf), own.spacing, most.or(own.max_sites)))
        };
        Ok(ScanOptions {
            sizes: self.window_sizes.unwrap_or(usual.sizes),
            statistics: parse(&self.statistics)?,
            all_sites: view.all_sites,
            half_open_from: view.half_open_from(),
            garud_haplotypes: self.garud_haplotypes.unwrap_or(usual.garud_haplotypes),
            project: self.project,
            haplotypes: self.haplotypes.unwrap_or(usual.haplotypes),
            linkage: LinkageOptions {
                edges: self.bp_bins.unwrap_or_else(|| usual.linkage.edges.clone()),
                filter: sites(&usual.linkage.filter, self.min_maf, self.max_sites),
                probes: self.probes.unwrap_or(usual.linkage.probes),
                probe_bases: self.probes.map_or(usual.linkage.probe_bases, |_| 1),
                ..usual.linkage
            },
            heatmap: self.heatmap.map(closed),
            heatmap_sites: sites(&usual.heatmap_sites, self.heatmap_maf, self.heatmap_sites),
        })
    }
}

/// The analyses of one view. Its sets are their populations.
#[pyclass(frozen)]
pub struct Analyses(View);

#[pymethods]
impl Analyses {
    #[new]
    fn new(view: View) -> Self {
        Self(view)
    }

    /// Each contig that has variants, with their number and the first and the last POS. With `hold`, their calls
    /// stay in memory.
    fn locate(&self, py: Python<'_>, hold: bool) -> PyResult<Vec<(String, usize, u64, u64)>> {
        self.0.run(py, |cohort, context| {
            if hold {
                cohort.hold(context)?;
            }
            let name = |contig: usize| self.0.vcz().contigs[contig].name.clone();
            Ok(cohort.spans().iter().map(|span| (name(span.contig), span.rows.len(), span.first, span.last)).collect())
        })
    }

    fn positions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        vector(py, self.0.run(py, |cohort, context| cohort.sites(context))?.1)
    }

    /// The alleles of these haplotypes, flat.
    fn alleles<'py>(&self, py: Python<'py>, haplotypes: Haplotypes) -> PyResult<Bound<'py, PyAny>> {
        const BATCH_BYTES: usize = 1 << 20;
        let alleles = self.0.run(py, |cohort, context| {
            let (rows, width) = (cohort.variants(), haplotypes.0.len());
            let what = || format!("an array of {rows} variants by {width} haplotypes");
            let matrix = cohort.materialize(&haplotypes.0, &beside((rows * width) as u64, what, context)?)?;
            let mut alleles = Vec::<i8>::with_capacity(matrix.sites().count() * width);
            matrix.for_each_batch(BATCH_BYTES.div_ceil(width), |batch| {
                alleles.extend_from_slice(batch.as_slice());
                Ok(())
            })?;
            Ok(alleles)
        })?;
        vector(py, alleles)
    }

    fn windows<'py>(
        &self,
        py: Python<'py>,
        size: Option<u64>,
        step: Option<u64>,
        statistics: Vec<String>,
        sums: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (statistics, all_sites, half_open_from) = (parse(&statistics)?, self.0.all_sites, self.0.half_open_from());
        // A whole contig has no base 0.
        let half_open_from = half_open_from.max((size.is_none() && self.0.is_open_ended()).then_some(1));
        let options = WindowOptions { size, step, statistics, all_sites, haplotypes: None, half_open_from, sums };
        let table = self.0.run(py, |cohort, context| {
            let windows = Windows::new(cohort, &options, context)?;
            let (mut table, rows) = (Table::new(windows.fields()), windows.rows());
            let context = beside(table.bytes(rows), || format!("a table of {rows} windows"), context)?;
            windows.run(&context, |batch| table.push(&batch)).map(|()| table)
        })?;
        table.into_dict(py)
    }

    fn spectrum<'py>(&self, py: Python<'py>, project: Option<Vec<usize>>, fold: bool) -> PyResult<Bound<'py, PyAny>> {
        let mut found = self.0.run(py, |cohort, context| {
            let options = SpectrumOptions { populations: names(cohort), project, fold: fold.then_some(Fold::Each) };
            spectra(cohort, &[options], context)
        })?;
        spectrum_array(py, found.remove(0))
    }

    fn linkage<'py>(
        &self,
        py: Python<'py>,
        edges: Vec<u64>,
        raw: bool,
        invariant_sites: bool,
        sites: Filter,
    ) -> PyResult<Bound<'py, PyDict>> {
        let table = self.0.run(py, |cohort, context| {
            let (populations, filter) = (names(cohort), filter(sites));
            let options = LinkageOptions { populations, edges, invariant_sites, filter, ..Default::default() };
            Ok(Table(options.fields(), linkage(cohort, &options, context)?.columns(raw)))
        })?;
        table.into_dict(py)
    }

    /// The matrix, and the POS of its sites. Without a filter it has a row for every variant.
    fn r2<'py>(&self, py: Python<'py>, dosages: bool, sites: Filter) -> PyResult<[Bound<'py, PyAny>; 2]> {
        let (matrix, positions) = self.0.run(py, |cohort, context| {
            let r2 = R2::new(cohort, None, &R2Options { filter: filter(sites), dosages }, context)?;
            if sites != (0.0, 0, None) || r2.tally.skipped(Skip::Multiallelic) == 0 {
                return Ok((Square::of_r2(&r2, context)?, r2.positions));
            }
            let (variants, positions) = cohort.sites(context)?;
            Ok((Square::of_r2_among(&r2, &variants, context)?, positions))
        })?;
        Ok([matrix.into_array(py)?, vector(py, positions)?])
    }

    fn relatedness<'py>(
        &self,
        py: Python<'py>,
        is_grm: bool,
        min_maf: f64,
        block_size: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let measure = if is_grm { Relatedness::Grm } else { Relatedness::Ibs };
        let options = RelatednessOptions { min_maf, block_size, full: true };
        let matrix = self.0.run(py, |cohort, context| {
            Square::new(cohort.samples().len(), context, |context, sink| {
                measure.run(cohort, options, context, sink).map(drop)
            })
        })?;
        matrix.into_array(py)
    }

    /// The tables by name, the spectra with the joint one last, r² with its positions, and the page.
    fn scan<'py>(&self, py: Python<'py>, keywords: ScanKeywords) -> PyResult<Bound<'py, PyAny>> {
        let options = keywords.options(&self.0)?;
        let (tables, spectra, r2, positions, page) = self.0.run(py, |cohort, context| {
            let scan = GenomeScan::new(cohort, options, context)?;
            let (planned, [_, linkage_fields]) = (scan.tables(), scan.fields());
            let mut tables: Vec<_> =
                planned.iter().map(|own| (own.name.clone(), Table::new(own.fields.clone()))).collect();
            let bytes = tables.iter().zip(&planned).map(|((_, table), own)| table.bytes(own.rows)).sum();
            let context = &beside(bytes, || "holding the windows of a scan".into(), context)?;
            let mut sinks: Vec<_> = tables.iter_mut().map(|(_, table)| |batch: &[Values]| table.push(batch)).collect();
            let found = scan.run(context, &mut sinks)?;
            let (page, r2) = (found.html(context)?, Square::of_r2(&found.r2, context)?);
            tables.push(("ld".into(), Table(linkage_fields, found.linkage.columns(false))));
            let spectra: Vec<_> = found.spectra.into_iter().chain(found.joint).collect();
            Ok((tables, spectra, r2, found.r2.positions, page))
        })?;
        let tables = tables.into_iter().map(|(name, table)| Ok((name, table.into_dict(py)?)));
        let spectra = spectra.into_iter().map(|spectrum| spectrum_array(py, spectrum));
        let (tables, spectra) = (tables.collect::<PyResult<Vec<_>>>()?, spectra.collect::<PyResult<Vec<_>>>()?);
        Ok((tables, spectra, r2.into_array(py)?, vector(py, positions)?, page).into_pyobject(py)?.into_any())
    }
}
