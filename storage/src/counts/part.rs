//! The stored arrays that make up the matrix of an assay.

use std::borrow::Cow;
use std::sync::Arc;

use cytearc_layout::DataType;

use super::{Places, is_rna_kind};
use crate::zarr::{Array, Attributes, Group};
use crate::{Element, Error, Numbers, Result, with_element};

/// Stored counts, and where they lie in an assay. No two parts of an assay share a cell.
#[derive(Clone)]
pub struct Part {
    /// Cells by features.
    pub counts: Arc<Array>,
    /// Features by cells, if it has that orientation.
    pub transposed: Option<Arc<Array>>,
    /// Where its cells lie.
    pub cells: Places,
    /// Where its features lie.
    pub features: Places,
}

/// One orientation of a [`Part`].
#[derive(Clone)]
pub struct Placed {
    /// The stored matrix.
    pub array: Arc<Array>,
    /// Where its rows lie.
    pub rows: Places,
    /// Where its columns lie.
    pub columns: Places,
}

impl Placed {
    /// A matrix that is the whole by itself.
    pub fn whole(array: Arc<Array>) -> Self {
        let [rows, columns] = [0, 1].map(|axis| Places::side_by_side(0..array.spec().shape[axis]));
        Self { array, rows, columns }
    }
}

impl Part {
    /// The type of its counts, which may be narrower than the assay's.
    pub fn data_type(&self) -> DataType {
        self.counts.spec().element.data_type().unwrap_or_default()
    }

    /// Its counts with a row for each cell.
    pub fn by_cell(&self) -> Placed {
        Placed { array: self.counts.clone(), rows: self.cells.clone(), columns: self.features.clone() }
    }

    /// Its counts with a row for each feature, if it has them.
    pub fn by_feature(&self) -> Option<Placed> {
        Some(Placed { array: self.transposed.clone()?, rows: self.features.clone(), columns: self.cells.clone() })
    }

    /// Its arrays.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        std::iter::once(&*self.counts).chain(self.transposed.as_deref())
    }

    /// The bit patterns that some of its values have in the `wider` type of its assay.
    #[inline]
    pub fn widen<'a>(&self, patterns: &'a [u64], wider: DataType) -> Cow<'a, [u64]> {
        let own = self.data_type();
        if own == wider || own.is_unsigned() && !wider.is_float() {
            return Cow::Borrowed(patterns);
        }
        let values = with_element!(own, T => {
            Numbers::from_slice(&patterns.iter().map(|&pattern| T::from_pattern(pattern)).collect::<Vec<_>>())
        });
        let values = values.cast(wider);
        with_element!(wider, T => values.as_slice::<T>().iter().map(|value| value.to_pattern()).collect())
    }
}

/// The counts of an assay, wherever they are stored.
#[derive(Clone)]
pub(super) struct Matrix {
    pub parts: Vec<Part>,
    pub shape: [usize; 2],
    pub data_type: DataType,
    /// The attributes of `counts`.
    pub attributes: Attributes,
    /// The group that holds its `countSummaries`.
    pub home: Group,
    /// For a mounted assay, the location of the store that it comes from.
    pub mounted_from: Option<String>,
}

impl Matrix {
    /// Opens the arrays in the `group` of an assay of this kind and shape.
    pub fn stored(group: &Group, kind: &str, shape: [usize; 2]) -> Result<Self> {
        let counts = group.array("counts")?.requiring_every_shard();
        let data_type = counts.spec().element.data_type().unwrap_or_default();
        let expected = counts.is_sealed() && is_rna_kind(kind);
        let transposed = if expected { Some(group.array("countsT")?) } else { group.find_array("countsT")? };
        let transposed = transposed.map(Array::requiring_every_shard);
        for (array, shape) in [(&counts, shape)].into_iter().chain(transposed.iter().zip([[shape[1], shape[0]]])) {
            if array.attributes.get("complete").is_none_or(|complete| *complete != true) {
                return Err(Error::invalid(array.place(), "its writer did not finish: import the data again"));
            }
            if array.spec().shape != shape || array.spec().element.data_type() != Some(data_type) {
                return Err(Error::damaged(array.place(), format!("it is not a {shape:?} matrix of {data_type}")));
            }
        }
        let source = transposed.as_ref().and_then(|array| array.attributes.get("source_fingerprint"));
        if source.is_some_and(|source| Some(source) != counts.attributes.get("content_fingerprint")) {
            return Err(Error::damaged(group.place(), "countsT was made from other counts"));
        }
        let ([cells, features], attributes) =
            (shape.map(|len| Places::side_by_side(0..len)), counts.attributes.clone());
        let parts = vec![Part { counts: Arc::new(counts), transposed: transposed.map(Arc::new), cells, features }];
        Ok(Self { parts, shape, data_type, attributes, home: group.clone(), mounted_from: None })
    }
}
