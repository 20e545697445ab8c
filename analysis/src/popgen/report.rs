//! The page of a scan.

use cytearc_storage::{Context, Result};

use super::tracks::{MOST_SERIES, Track, Tracks};
use super::{ScanResult, Spectrum, Statistic};
use crate::html::{Axis, Chart, Figure, Heatmap, Page, Shades, number};

/// The most pixels on a side of the heatmap of r².
const SIDE: usize = 700;
/// The contigs whose starts are marked.
const MARKED: usize = 30;

fn title(statistic: Statistic) -> &'static str {
    match statistic {
        Statistic::Pi => "Nucleotide diversity",
        Statistic::ThetaW => "Watterson's θ",
        Statistic::TajimasD => "Tajima's D",
        Statistic::Fst => "Hudson's Fst",
        Statistic::Dxy => "Divergence",
        Statistic::SegregatingSites => "Segregating sites",
        Statistic::FayWuH => "Fay and Wu's H",
        Statistic::NormalizedFayWuH => "Fay and Wu's H, normalised",
        Statistic::Da => "Net divergence",
        Statistic::GarudH1 => "Garud's H1",
        Statistic::GarudH12 => "Garud's H12",
        Statistic::GarudH123 => "Garud's H123",
        Statistic::GarudH2H1 => "Garud's H2/H1",
        Statistic::HaplotypeCount => "Distinct haplotypes",
        other => other.name(),
    }
}

fn bases(count: u64) -> String {
    match count {
        1_000_000.. => format!("{} Mb", count as f64 / 1e6),
        1000.. => format!("{} kb", count as f64 / 1e3),
        _ => format!("{count} bp"),
    }
}

impl ScanResult<'_> {
    /// One self-contained page with the tracks, the spectra, the decay of LD and the heatmap.
    pub fn html(&self, context: &Context) -> Result<String> {
        let cohort = self.cohort;
        let place = cohort.vcz.root.place();
        let mut page = Page::new(&format!(
            "Genome scan of {}",
            place.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
        ));
        page.paragraph(&format!("{} stored variants on {}.", cohort.variants(), cohort.covered(&cohort.spans)));
        self.phase_warning.into_iter().for_each(|warning| _ = page.paragraph(&format!("Take care: {warning}.")));
        let rows = cohort.populations.iter().zip(&self.spectra).map(|(population, spectrum)| {
            let varying = spectrum.values[1..spectrum.values.len() - 1].iter().sum::<f64>();
            vec![
                population.name.clone(),
                population.samples.len().to_string(),
                varying.round().to_string(),
                spectrum.tally.to_string(),
            ]
        });
        page.table(
            &["Population", "Samples", "Segregating in its spectrum", "Its spectrum is over"],
            &rows.collect::<Vec<_>>(),
        );
        self.add_tracks(&mut page);
        self.add_spectra(&mut page);
        self.add_linkage(&mut page, context)?;
        page.paragraph(concat!("Made by cytearc-engine ", env!("CARGO_PKG_VERSION"), "."));
        Ok(page.finish())
    }

    fn add_tracks(&self, page: &mut Page) {
        let (garud, sizes) = self.tracks.split_last().expect("Garud's table is the last");
        page.heading("Along the genome").paragraph(&format!(
            "Where windows share a point of a chart, it shows their mean, or for H1, H12 and H123 their peak. A chart has at most {MOST_SERIES} lines; the tables have everything."
        ));
        let mut statistics: Vec<_> = sizes[0].tracks.iter().map(|track| track.statistic).collect();
        statistics.dedup();
        for statistic in statistics {
            page.tabs(sizes.iter().map(|tracks| (bases(tracks.size), self.chart(tracks, statistic))));
        }
        page.heading("Haplotype homozygosity");
        page.paragraph(&format!("Of up to {} haplotypes of each population.", self.options.garud_haplotypes));
        let order = [1, 0, 2, 3, 4].map(|at| Statistic::GARUD[at]);
        page.tabs(order.map(|statistic| (title(statistic).into(), self.chart(garud, statistic))));

        let tracks =
            sizes[0].tracks.iter().chain(garud.tracks.iter().filter(|track| track.statistic == Statistic::GarudH12));
        let window = |(value, span, [start, end]): (f64, usize, [u64; 2])| {
            [number(value), format!("{}:{}-{end}", self.cohort.contig(span), start + 1)]
        };
        let row = |track: &Track| {
            let extremes = track.extremes.into_iter().flat_map(|extreme| extreme.map(window).unwrap_or_default());
            [title(track.statistic).into(), track.name.clone()].into_iter().chain(extremes).collect()
        };
        page.heading(&format!("The extreme windows of {}", bases(garud.size)));
        page.table(&["Statistic", "Of", "Lowest", "At", "Highest", "At"], &tracks.map(row).collect::<Vec<_>>());
    }

    fn chart(&self, Tracks { genome, size, tracks, .. }: &Tracks, statistic: Statistic) -> Figure {
        let along = if genome.is_one_contig {
            format!("position on {} (Mb)", self.cohort.contig(0))
        } else {
            "contigs end to end (Mb)".into()
        };
        let x = Axis::linear(&along)
            .range(genome.starts[0] as f64 / 1e6, genome.starts[genome.starts.len() - 1] as f64 / 1e6);
        let title = format!("{}, in windows of {}", title(statistic), bases(*size));
        let mut chart = Chart::new(&title, x, Axis::linear(statistic.name())).size(Chart::FULL_WIDTH, 210.0);
        for track in tracks.iter().filter(|track: &&Track| track.statistic == statistic) {
            let line = track.line();
            // A line cannot show a lone window.
            let is_sparse = line.split(|point| point.1.is_nan()).all(|run| run.len() < 2);
            chart = if is_sparse { chart.points(&track.name, line) } else { chart.line(&track.name, line) };
        }
        let marked = (0..self.cohort.spans.len()).filter(|_| !genome.is_one_contig).take(MARKED);
        marked
            .fold(chart, |chart, span| chart.vertical(genome.starts[span] as f64 / 1e6, self.cohort.contig(span)))
            .figure()
    }

    fn add_spectra(&self, page: &mut Page) {
        let chart = Chart::new(
            "Site frequency spectrum",
            Axis::log("copies of the derived allele"),
            Axis::log("sites with each count"),
        );
        let chart = self
            .spectra
            .iter()
            .take(MOST_SERIES)
            .fold(chart, |chart, spectrum| chart.line(&spectrum.populations[0], smoothed(spectrum)));
        let joint = self.joint.iter().map(|Spectrum { populations, shape, values, .. }| {
            // The corners are sites that do not vary, and a cell of less than a hundredth of a site is empty.
            let shown = |(at, &sites): (usize, &f64)| {
                if at == 0 || at == values.len() - 1 || sites < 0.01 { f64::NAN } else { sites }
            };
            let cells: Vec<f64> = values.iter().enumerate().map(shown).collect();
            let title = format!("Joint spectrum, projected to {} × {}", shape[0] - 1, shape[1] - 1);
            Heatmap::new(&cells, [shape[0], shape[1]], Shades::log("sites")).figure(
                &title,
                Axis::linear(&populations[1]),
                Axis::linear(&populations[0]),
            )
        });
        page.heading("Spectra").figures([chart.figure()].into_iter().chain(joint));
    }

    fn add_linkage(&self, page: &mut Page, context: &Context) -> Result<()> {
        let (linkage, names) = (&self.linkage, &self.linkage.populations);
        let curve =
            |values: Vec<f64>| linkage.edges.windows(2).map(|edges| (edges[0] + edges[1]) as f64 / 2.0).zip(values);
        let chart = |title: &str, y: &str| Chart::new(title, Axis::log("distance (bp)"), Axis::linear(y).from(0.0));
        let (mut sigma, mut r2) = (chart("Decay of σD²", "σD²"), chart("Decay of r²", "mean r²"));
        for (at, name) in names.iter().enumerate() {
            (sigma, r2) = (sigma.line(name, curve(linkage.sigma_d2(at))), r2.line(name, curve(linkage.mean_r2(at))));
        }
        if names.len() == 2 {
            sigma = sigma.line(&names.join(" – "), curve(linkage.sigma_d2(2)));
        }
        let pairs = number(linkage.bins.iter().map(|bin| bin.pairs).sum::<u64>() as f64);
        page.heading("Linkage disequilibrium");
        let (haplotypes, least) = (self.options.haplotypes, self.options.linkage.filter.min_maf);
        page.paragraph(&format!(
            "Of up to {haplotypes} haplotypes of each population, at frequencies from {least}: {pairs} pairs among {}.",
            linkage.tally
        ));
        page.figures([sigma.figure(), r2.figure()]);

        let (positions, len) = (&self.r2.positions, self.r2.positions.len());
        page.paragraph(&format!(
            "r² in the population '{}', at frequencies from {}, is over {}.",
            names[0], self.options.heatmap_sites.min_maf, self.r2.tally
        ));
        if len > 0 {
            let (side, mut sums) = (len.min(SIDE), vec![(0.0, 0.0); len.min(SIDE).pow(2)]);
            self.r2.run(true, context, |rows, _, values| {
                for (row, values) in rows.zip(values.chunks(len)) {
                    for (column, value) in values.iter().enumerate().filter(|&(column, _)| column != row) {
                        let (sum, count) = &mut sums[row * side / len * side + column * side / len];
                        (*sum, *count) = (*sum + value, *count + 1.0);
                    }
                }
                Ok(())
            })?;
            let means: Vec<f64> = sums.iter().map(|(sum, count)| sum / count).collect();
            let title = format!("r² on {}:{}-{}", self.r2.contigs[0], positions[0], positions[len - 1]);
            let sites = || Axis::linear("site, as in the rows of r2.ids.tsv").range(0.0, len as f64);
            page.figures([Heatmap::new(&means, [side; 2], Shades::linear("r²").range(0.0, 1.0)).figure(
                &title,
                sites(),
                sites(),
            )]);
        }
        Ok(())
    }
}

/// The mean sites at each count, in bins that widen so that the sparse tail of a large sample shows.
fn smoothed(spectrum: &Spectrum) -> Vec<(f64, f64)> {
    let (mut points, mut start, last) = (Vec::new(), 1, spectrum.values.len() - 1);
    while start < last {
        let end = last.min(start + 1 + start / 8);
        points.push((
            (start + end - 1) as f64 / 2.0,
            spectrum.values[start..end].iter().sum::<f64>() / (end - start) as f64,
        ));
        start = end;
    }
    points
}
