//! Some variants and samples of a VCZ.

use std::path::Path;

use cytearc_storage::table::bands;
use cytearc_storage::vcz::{Layout, Vcz};
use cytearc_storage::zarr::Cursor;
use cytearc_storage::{Context, Error, Result, choices};

use super::picked::Runs;
use super::{vcz, warn_of_absent_chunks};
use crate::reshape::draft_from;
use crate::text::parse_regions;
use crate::variants::Imported;
use crate::variants::choice::{Kept, sample_columns};

/// What a subset of a VCZ keeps.
#[derive(Debug, Clone, Default)]
pub struct VczSubsetOptions {
    /// The contigs or regions, as bcftools writes them, that a variant's POS must be in. By default all.
    pub regions: Vec<String>,
    /// The samples, in this order. By default all.
    pub samples: Vec<String>,
    /// The compression, chunks and shards. Those that are not given stay as they are.
    pub layout: Layout,
    /// Whether a store that is at the output is replaced.
    pub overwrite: bool,
}

/// The variants and the samples that are kept, each with its old number, where they are not all.
#[derive(Default)]
pub(super) struct Part(Vec<(&'static str, Runs, usize)>);

impl Part {
    /// What is kept along the axis of this name.
    pub fn along(&self, axis: &str) -> Option<&Runs> {
        self.0.iter().find(|own| own.0 == axis).map(|own| &own.1)
    }

    /// The axes that are cut, and that had this length.
    pub fn of_length(&self, len: usize) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter(move |own| own.2 == len).map(|own| own.0)
    }
}

/// Writes some variants and samples to a new VCZ, with all their fields.
pub fn subset_vcz(input: &Path, output: &Path, options: &VczSubsetOptions, context: &Context) -> Result<Imported> {
    let (vcz, mut part) = (Vcz::open(input, context)?, Part::default());
    let all = vcz.sample_ids()?;
    let wanted = if options.samples.is_empty() { &all } else { &options.samples };
    if let Some(columns) = sample_columns(wanted, &all).map_err(|problem| Error::invalid(vcz.root.place(), problem))? {
        let mut runs = Runs::default();
        columns.into_iter().for_each(|column| runs.push(column));
        part.0.push(("samples", runs, all.len()));
    }
    if !options.regions.is_empty() {
        part.0.push(("variants", variants_in(&vcz, &options.regions)?, vcz.variants()));
    }
    let names = vcz.root.names()?;
    if wanted.len() < all.len()
        && ["variant_AC", "variant_AN", "variant_AF"].iter().any(|name| names.iter().any(|own| own == name))
    {
        log::warn!("INFO fields such as AC, AN and AF are copied, and still describe all {} samples", all.len());
    }

    let mut draft = draft_from(&[input], output, options.overwrite, context)?;
    let rewritten = vcz::repack(&vcz, &part, &mut draft, options.layout, false, context)?;
    warn_of_absent_chunks(&vcz.root, &rewritten)?;
    vcz.root.store().check_unchanged()?;
    draft.commit(vcz.root.attributes.clone())?;
    Ok(Imported { variants: part.along("variants").map_or(vcz.variants(), Runs::len), samples: wanted.len() })
}

fn variants_in(vcz: &Vcz, texts: &[String]) -> Result<Runs> {
    let regions = parse_regions(&texts.join(","), &vcz.contigs)?;
    let names = || vcz.contigs.iter().map(|contig| &contig.name);
    if let Some(region) = regions.iter().find(|region| !names().any(|name| *name == region.contig)) {
        let problem = format!("it has no contig '{}': choose from {}", region.contig, choices(names()));
        return Err(Error::invalid(vcz.root.place(), problem));
    }
    let kept: Vec<Kept> = names().map(|name| Kept::new(&regions, name)).collect();
    let (mut runs, [mut contigs, mut positions]) = (Runs::default(), <[Cursor; 2]>::default());
    for rows in bands(vcz.variants()) {
        let contigs = contigs.read_integers(&vcz.variant_contigs, rows.clone())?;
        let places = contigs.into_iter().zip(positions.read_integers(&vcz.positions, rows.clone())?);
        let is_kept =
            |&(contig, position): &(i64, i64)| kept.get(contig as usize).is_some_and(|own| own.contains(position));
        rows.zip(places).filter(|(_, place)| is_kept(place)).for_each(|(row, _)| runs.push(row));
    }
    if runs.len() == 0 {
        let problem = format!("it has no variant in {}: choose a wider region", texts.join(", "));
        return Err(Error::invalid(vcz.root.place(), problem));
    }
    Ok(runs)
}
