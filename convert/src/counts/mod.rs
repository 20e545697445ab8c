//! Count matrices in foreign files, imported to a prepared count store.

pub(crate) mod address;
pub(crate) mod anndata;
pub(crate) mod assays;
mod choice;
pub(crate) mod dataframe;
mod detect;
pub(crate) mod embeddings;
mod given;
pub(crate) mod ids;
pub(crate) mod levels;
mod loom;
mod matrix;
mod regroup;
mod tenx;
pub(crate) mod text;

use std::path::Path;
use std::str::FromStr;

use cytearc_layout::SettingError;
use cytearc_storage::counts::{self, NewAssay, WriteOptions, Written};
use cytearc_storage::io::InputFile;
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Draft, Error, Result, choices};

pub(crate) use assays::feature_type;
pub(crate) use dataframe::with_missing;
pub(crate) use detect::Format;
use embeddings::Embedding;
pub use given::{Frame, Given, GivenMatrix, RowArray, import_given};
pub(crate) use matrix::Matrix;

/// How counts are imported.
#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// Which matrix of an AnnData or loom file: `X`, `raw` or `layers/NAME`. By default, the one that holds counts.
    pub matrix: Option<String>,
    /// Which genome of Cell Ranger 2's output, where it has several.
    pub genome: Option<String>,
    /// What the rows of a text matrix are. By default its labels must show it.
    pub rows: Option<Rows>,
    /// The name of one assay for all features, which is also its type if it is RNA, ATAC, ADT or the like.
    /// By default the features' types decide.
    pub assay: Option<String>,
    /// The feature column that holds their names, where `ids` is their ids. By default the usual ones are tried.
    pub feature_names: Option<String>,
    /// Whether a store that is at the output is replaced.
    pub overwrite: bool,
    /// The profile and the layout.
    pub write: WriteOptions,
}

/// What the rows of a CSV, TSV or Matrix Market file are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// Each row is a cell.
    Cells,
    /// Each row is a gene or another feature.
    Features,
}

impl FromStr for Rows {
    type Err = SettingError;

    fn from_str(text: &str) -> std::result::Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cells" => Ok(Self::Cells),
            "features" | "genes" => Ok(Self::Features),
            _ => Err(SettingError(format!("rows cannot be '{text}': choose cells or features"))),
        }
    }
}

/// What a reader found in a file. The first column of each table is `ids`.
pub(crate) struct Source {
    pub cells: Vec<ColumnSource>,
    pub features: Vec<ColumnSource>,
    pub matrix: Matrix,
    embeddings: Vec<Embedding>,
    /// The parts of the file that the store will lack.
    pub left_out: Vec<String>,
}

/// Imports AnnData, 10x HDF5, Matrix Market, loom, CSV or TSV, and returns each assay's name and what was written of it.
pub fn import(
    input: &Path,
    output: &Path,
    options: &ImportOptions,
    context: &Context,
) -> Result<Vec<(String, Written)>> {
    let format = Format::of(input, options, context)?;
    let context = &context.holding(InputFile::most_memory(input, context));
    crate::refuse_input_inside(input, output)?;
    crate::refuse_same(input, output)?;
    let draft = Draft::create(output, options.overwrite, context)?;
    let origin = address::Origin::of(input, &format, options);
    let mut source = format.read(options, context)?;
    source.matrix.origin = origin.filter(|_| !source.matrix.by_feature);
    write(source, draft, options, context)
}

/// The genome that is `asked` for, or the only one.
fn choose_genome<'a>(place: &str, genomes: &'a [String], asked: Option<&str>) -> Result<&'a str> {
    let problem = match (asked, genomes) {
        (None, [only]) => return Ok(only),
        (None, _) => "it has several genomes".into(),
        (Some(asked), _) => match genomes.iter().find(|genome| *genome == asked) {
            Some(genome) => return Ok(genome),
            None => format!("it has no genome '{asked}'"),
        },
    };
    Err(Error::invalid(place, format!("{problem}: pass --genome with one of {}", choices(genomes))))
}

fn write(source: Source, draft: Draft, options: &ImportOptions, context: &Context) -> Result<Vec<(String, Written)>> {
    let Source { mut cells, mut features, matrix, embeddings, left_out } = source;
    let (place, tables) = (matrix.rows.place(), [cells[0].rows(), features[0].rows()]);
    if matrix.shape() != tables {
        let problem = format!("its shape is {:?}, but there are {tables:?} cell and feature names", matrix.shape());
        return Err(Error::damaged(place, problem));
    }
    if !left_out.is_empty() {
        log::info!("left out: {}", left_out.join(", "));
    }
    let context = context.holding(matrix.bytes);
    embeddings::write(embeddings, tables[0], &draft, options.write.profile, &context)?;
    let held = ids::make_distinct(&mut cells, "cell", &context)?;
    let context = context.holding(held + assays::FEATURE_BYTES * tables[1] as u64);
    if let Some(column) = &options.feature_names {
        assays::name_by(&mut features, column, &place)?;
    }
    let mut assays = match &options.assay {
        Some(name) => vec![assays::whole(name, features)],
        None => assays::split(features)?,
    };
    for assay in &mut assays {
        ids::make_distinct(&mut assay.features, "feature", &context)?;
    }
    let origin = matrix.origin.clone();
    let (rows, held) = matrix.by_cell(&context)?;
    let views: Vec<_> = assays.iter().map(|assay| assay.shared_view(&*rows, origin.as_ref())).collect();
    let names: Vec<String> = assays.iter().map(|assay| assay.name.clone()).collect();
    let assays = assays.into_iter().zip(&views);
    let assays = assays.map(|(assay, view)| NewAssay {
        name: assay.name,
        kind: assay.kind,
        features: assay.features,
        matrix: view,
    });
    Ok(names
        .into_iter()
        .zip(counts::create(draft, cells, assays.collect(), &options.write, &context.holding(held))?)
        .collect())
}
