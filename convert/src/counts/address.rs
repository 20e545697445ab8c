//! How a worker of a cluster finds the matrix that is being imported.

use std::path::{Path, PathBuf};

use cytearc_storage::cluster::{Answer, Request, decode, encode};
use cytearc_storage::counts::RowSource;
use cytearc_storage::{Context, counts};
use serde::{Deserialize, Serialize};

use super::assays::{Assay, View};
use super::detect::Format;
use super::{ImportOptions, Source};

/// An input whose cells can be read in any ranges, without a pass over all of it first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Origin {
    input: PathBuf,
    matrix: Option<String>,
    genome: Option<String>,
}

impl Origin {
    pub fn of(input: &Path, format: &Format, options: &ImportOptions) -> Option<Self> {
        let is_text = matches!(format, Format::Market(..) | Format::Delimited(_));
        let input = crate::shared_location(input).filter(|_| !is_text)?;
        Some(Self { input, matrix: options.matrix.clone(), genome: options.genome.clone() })
    }
}

impl Assay {
    /// Its [`view`](Self::view), which workers can open if the matrix has an `origin`.
    pub(super) fn shared_view<'a>(&self, whole: &'a dyn RowSource, origin: Option<&Origin>) -> View<'a> {
        let mut view = self.view(whole);
        view.address = origin.and_then(|origin| encode(&(origin, &self.columns)).ok());
        view
    }
}

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    counts::answer(request, context, |address, write| {
        let (Origin { input, matrix, genome }, columns): (_, Option<Vec<usize>>) = decode(address)?;
        let options = ImportOptions { matrix, genome, ..Default::default() };
        let Source { matrix, .. } = Format::of(&input, &options, context)?.read(&options, context)?;
        write(&View::new(&*matrix.rows, columns.as_deref()), matrix.bytes)
    })
}
