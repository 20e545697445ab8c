//! What can be asked of a collection.

use std::str::FromStr;

use cytearc_layout::{SettingError, detected_memory, parse_count, parse_memory};
use cytearc_storage::{DataType, Profile};

use crate::counts::Rows;

/// How a collection is made or extended.
#[derive(Debug, Clone, Default)]
pub struct CollectionOptions {
    /// Whether the inputs are added to the collection that is at the output.
    pub extend: bool,
    /// Whether a store that is at the output is replaced.
    pub overwrite: bool,

    /// Which matrix becomes `X`: `X`, `raw` or `layers/NAME`. By default, the one that holds counts.
    pub matrix: Option<String>,
    /// Which assay. By default a store's default, the genes of a 10x file, and every feature of an AnnData.
    pub assay: Option<String>,
    /// Which genome of Cell Ranger 2's output, where it has several.
    pub genome: Option<String>,
    /// What the rows of a text matrix are. By default its labels must show it.
    pub rows: Option<Rows>,
    /// Whether `layers`, `raw` and `obsm` are shuffled too. Those of an extended collection always are.
    pub all_parts: bool,
    /// The paths of parts to leave out, such as `obsm/X_pca` or `obsp`, even if the extended collection has them.
    pub leave_out: Vec<String>,

    /// Whether features are joined by their symbols, where an input has them beside its ids.
    pub gene_names: bool,
    /// The ids or symbols of the features to keep. An extended collection keeps all of its own.
    pub features: Option<Vec<String>>,
    /// What extending does with features that the collection lacks. By default they are added, unless it
    /// was made of chosen `features` and none are chosen now.
    pub new_features: Option<NewFeatures>,
    /// Which columns of `var` are kept.
    pub var_columns: VarColumns,
    /// The columns of `obs` to take from the inputs. By default, all.
    pub obs: Option<Vec<String>>,

    /// What decides the shuffle.
    pub seed: u64,
    /// Whether the cells keep their order.
    pub unshuffled: bool,
    /// The columns of `obs` by which each dataset is sorted after the shuffle.
    pub group_by: Vec<String>,
    /// The size of a dataset.
    pub dataset_size: Option<Size>,

    /// The type of `X`, which must hold every value. By default an extended collection's, else the narrowest.
    pub data_type: Option<DataType>,
    /// About the cells in a chunk of a matrix.
    pub chunk_cells: Option<usize>,
    /// About the size of a shard of a matrix.
    pub shard_size: Option<Size>,
    /// The compression.
    pub profile: Option<Profile>,
}

/// A number of cells, or the bytes that cells take in memory as `float32` values and `int32` indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Size {
    Cells(u64),
    Bytes(u64),
}

impl Size {
    pub(super) fn cells(self, mean_entries: f64) -> usize {
        let cells = match self {
            Self::Cells(cells) => cells,
            Self::Bytes(bytes) => (bytes as f64 / (8.0 * mean_entries.max(1.0))) as u64,
        };
        cells.clamp(1, u32::MAX.into()) as usize
    }
}

impl FromStr for Size {
    type Err = SettingError;

    /// Reads cells such as `500k`, or bytes such as `20GB`.
    fn from_str(text: &str) -> Result<Self, SettingError> {
        let is_bytes = text.trim_end().ends_with(['b', 'B']);
        match if is_bytes { Self::Bytes(parse_memory(text, detected_memory)?) } else { Self::Cells(parse_count(text)?) }
        {
            Self::Cells(0) => Err(SettingError("a size must be at least one cell".into())),
            size => Ok(size),
        }
    }
}

/// What extending does with features that the collection lacks. Either way it warns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NewFeatures {
    /// They follow the others, and are zero in the earlier cells.
    Add,
    /// They are left out.
    Drop,
}

impl FromStr for NewFeatures {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "add" => Ok(Self::Add),
            "drop" => Ok(Self::Drop),
            _ => Err(SettingError(format!("'{text}' cannot be done with new genes: choose add or drop"))),
        }
    }
}

/// Which columns of the inputs' `var` are kept, named as in `anndata.concat`. An extended collection keeps its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum VarColumns {
    /// Those in which no two inputs disagree.
    #[default]
    Unique,
    /// Those of them that every input has.
    Same,
    /// All, with each feature's first value.
    First,
    /// Those that only one input has.
    Only,
}

impl FromStr for VarColumns {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "unique" => Ok(Self::Unique),
            "same" => Ok(Self::Same),
            "first" => Ok(Self::First),
            "only" => Ok(Self::Only),
            _ => Err(SettingError(format!("'{text}' is not a way to merge: choose unique, same, first or only"))),
        }
    }
}
