//! Seeded stand-ins for real data, for the demo and for checks. They have its sparsity, not its biology.

use std::ops::Range;

use cytearc_layout::fingerprint::mix;
use cytearc_storage::counts::{self, NewAssay, RowSource, WriteOptions, Written};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::vcz::{Contig, Header, Layout, Population, Variants, VczWriter};
use cytearc_storage::{Context, DataType, Draft, Result, SparseRows};

/// The most molecules in a cell.
const DEPTH: usize = 6000;
const MITOCHONDRIAL_GENES: usize = 13;
const TYPES: usize = 8;
/// The genes that mark each type.
const MARKERS: usize = 60;

/// Droplet-like counts: each cell draws its molecules from genes whose rates span orders of magnitude,
/// and up to a tenth of them from the markers of its type.
struct Droplets {
    cells: usize,
    genes: usize,
    /// Genes, each as often as its rate.
    urn: Vec<u32>,
}

fn type_of(cell: usize) -> usize {
    // Later types are more common.
    (mix(!(cell as u64)) as usize % (TYPES * TYPES)).isqrt()
}

impl RowSource for Droplets {
    fn place(&self) -> String {
        "the simulated counts".into()
    }

    fn shape(&self) -> [usize; 2] {
        [self.cells, self.genes]
    }

    fn data_type(&self) -> DataType {
        DataType::U16
    }

    fn entries_before(&self, row: usize) -> u64 {
        (row * DEPTH.min(self.genes)) as u64
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let mut counts = vec![0u16; self.genes];
        *out = SparseRows::from_rows(rows.map(|cell| {
            let mut random = fastrand::Rng::with_seed(mix(cell as u64));
            let depth = random.usize(DEPTH / 3..=DEPTH);
            let marking = random.usize(depth / 20..=depth / 10);
            (marking..depth).for_each(|_| counts[self.urn[random.usize(..self.urn.len())] as usize] += 1);
            for _ in 0..marking {
                let marker = type_of(cell) * MARKERS + random.usize(..MARKERS).min(random.usize(..MARKERS));
                counts[(MITOCHONDRIAL_GENES + marker) % self.genes] += 1;
            }
            let (mut row, mut len) = (vec![(0, 0); DEPTH + 1], 0);
            for (gene, count) in (0..).zip(&mut counts) {
                row[len] = (gene, std::mem::take(count));
                len += usize::from(row[len].1 > 0);
            }
            row.into_iter().take(len)
        }));
        Ok(())
    }
}

/// Writes a count store of `cells` by `genes`, of which there must be more than 13.
/// The cell column `cell_type` has the planted types.
pub fn counts(draft: Draft, cells: usize, genes: usize, options: &WriteOptions, context: &Context) -> Result<Written> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut urn = Vec::new();
    for gene in 0..genes {
        let copies = if gene < MITOCHONDRIAL_GENES {
            genes as f64 / 20.0
        } else {
            4000.0 * random.f64().powi(400) + 30.0 * random.f64().powi(10)
        };
        urn.extend(std::iter::repeat_n(gene as u32, copies.round() as usize));
    }
    let names =
        (0..genes).map(|gene| if gene < MITOCHONDRIAL_GENES { format!("MT-G{gene}") } else { format!("G{gene}") });
    let assay = NewAssay {
        name: "RNA".into(),
        kind: "RNA".into(),
        features: vec![ColumnSource::from_text("ids", names)],
        matrix: &Droplets { cells, genes, urn },
    };
    let cells = vec![
        ColumnSource::from_text("ids", (0..cells).map(|cell| format!("cell{cell}"))),
        ColumnSource::from_text("cell_type", (0..cells).map(|cell| format!("type{}", type_of(cell) + 1))),
    ];
    Ok(counts::create(draft, cells, vec![assay], options, context)?.remove(0))
}

/// Writes a VCZ of two populations, `A` and `B`, that drift apart in the middle of the contig, and returns them.
pub fn genotypes(
    draft: Draft,
    samples: usize,
    variants: usize,
    options: &WriteOptions,
    context: &Context,
) -> Result<Vec<Population>> {
    const SPACING: usize = 50;
    let contig = Contig { name: "chr1".into(), length: Some((variants * SPACING) as u64) };
    let header = Header::new((0..samples).map(|sample| format!("sample{sample}")).collect(), vec![contig]);
    context
        .resources
        .admit((4 * header.layout.variant_chunk() * samples * 2) as u64, || format!("simulating {samples} samples"))?;
    let mut writer = VczWriter::new(
        draft,
        Header { layout: Layout { profile: options.profile, ..Layout::default() }, max_alleles: 2, ..header },
    )?;
    let (mut random, half) = (fastrand::Rng::with_seed(2), samples / 2);
    context.progress.begin("simulating genotypes", variants as u64);
    for variant in 0..variants {
        // Frequencies spread evenly on a log scale, as they do under neutrality.
        let frequency = (0.5 / samples as f64).powf(random.f64());
        let drift = if (0.4..0.6).contains(&(variant as f64 / variants as f64)) { 1.0 } else { 0.3 };
        let mut genotypes = vec![0i8; 2 * samples];
        for population in <[_; 2]>::from(genotypes.split_at_mut(2 * half)) {
            let frequency = (frequency * (1.0 + drift * (2.0 * random.f64() - 1.0))).clamp(1e-9, 0.99);
            let mut gap = || ((1.0 - random.f64()).ln() / (1.0 - frequency).ln()) as usize;
            let carriers = std::iter::successors(Some(gap()), |at| Some(at + 1 + gap()));
            let len = population.len();
            carriers.take_while(|&at| at < len).for_each(|at| population[at] = 1);
        }
        let positions = &[(variant * SPACING + random.usize(1..=SPACING)) as u32];
        writer.push(&Variants {
            contig: 0,
            positions,
            alleles: &[&["A", "G"]],
            genotypes: &genotypes,
            phased: true,
        })?;
        context.progress.advance(1);
    }
    writer.finish()?;
    Ok([("A", 0..half), ("B", half..samples)]
        .map(|(name, samples)| Population { name: name.into(), samples: samples.collect() })
        .into())
}
