//! Arrays with a row for each cell, such as PCA or UMAP coordinates, kept in the store's group `obsm`.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use cytearc_storage::counts::CountStore;
use cytearc_storage::table::{BAND_ROWS, ColumnSource, is_node_name};
use cytearc_storage::zarr::{Appender, Array, ArraySpec, Attributes, ElementType, attributes};
use cytearc_storage::{Context, DataType, Draft, Profile, Result, Values};
use serde_json::json;

use super::RowArray;
use crate::tree::Dataset;

const GROUP: &str = "obsm";
/// The most bytes in a chunk, which holds whole rows.
const CHUNK_BYTES: usize = 2 << 20;

pub(crate) struct Embedding {
    name: String,
    width: usize,
    data_type: DataType,
    attributes: Attributes,
    reader_bytes: u64,
    read: Box<dyn Fn(Range<usize>) -> Result<Values>>,
}

impl Embedding {
    /// An embedding, if the dataset has a row of numbers for each of the `cells`.
    pub(super) fn from_dataset(name: &str, dataset: Arc<dyn Dataset>, cells: usize) -> Option<Self> {
        let width = match *dataset.shape() {
            [rows] if rows == cells => 1,
            [rows, width] if rows == cells => width,
            _ => return None,
        };
        let (data_type, reader_bytes) = (dataset.data_type().ok()?, dataset.reader_bytes());
        let read = Box::new(move |rows| dataset.read(rows));
        Self { name: name.into(), width, data_type, attributes: Attributes::new(), reader_bytes, read }.if_it_fits()
    }

    /// An embedding, if the array holds numbers.
    pub(super) fn from_array(name: &str, array: RowArray) -> Result<Option<Self>> {
        let (width, data_type) = (array.width(), array.read(0..0)?.data_type());
        let (name, attributes, read) = (name.into(), Attributes::new(), Box::new(move |rows| array.read(rows)));
        Ok(data_type
            .and_then(|data_type| Self { name, width, data_type, attributes, reader_bytes: 0, read }.if_it_fits()))
    }

    /// An embedding of `float64` with NaN for missing values, if all these columns hold numbers for the `cells`.
    pub fn from_columns(name: &str, columns: Vec<ColumnSource>, cells: usize) -> Result<Option<Self>> {
        for column in &columns {
            if column.rows() != cells || column.read(0..0)?.values.data_type().is_none() {
                return Ok(None);
            }
        }
        let names: Vec<&str> = columns.iter().map(|column| &column.name[..]).collect();
        let (width, attributes) = (columns.len(), attributes(json!({"columns": names})));
        let read = Box::new(move |rows: Range<usize>| {
            let mut values = vec![0.0; rows.len() * width];
            for (at, column) in columns.iter().enumerate() {
                let column = column.read(rows.clone())?;
                let Values::Numbers(numbers) = column.values else { continue };
                for (row, value) in numbers.to_f64().into_iter().enumerate() {
                    let is_missing = column.missing.as_ref().is_some_and(|missing| missing[row]);
                    values[row * width + at] = if is_missing { f64::NAN } else { value };
                }
            }
            Ok(values.into())
        });
        Ok(Self { name: name.into(), width, data_type: DataType::F64, attributes, reader_bytes: 0, read }.if_it_fits())
    }

    /// An embedding like the stored `array`, whose rows `read` returns.
    pub fn like(name: &str, array: &Array, read: impl Fn(Range<usize>) -> Result<Values> + 'static) -> Option<Self> {
        let (spec, attributes) = (array.spec(), array.attributes.clone());
        let (width, data_type, reader_bytes) =
            (spec.shape[1], spec.element.data_type()?, 3 * spec.chunk_bytes() as u64);
        Self { name: name.into(), width, data_type, attributes, reader_bytes, read: Box::new(read) }.if_it_fits()
    }

    fn if_it_fits(self) -> Option<Self> {
        (1..=CHUNK_BYTES / self.data_type.size()).contains(&self.width).then_some(self)
    }
}

/// The embeddings of a store, by name.
pub(crate) fn stored(store: &CountStore) -> Result<Vec<(String, Array)>> {
    let Some(group) = store.root.find_group(GROUP)? else { return Ok(Vec::new()) };
    let fits = |array: &Array| {
        matches!(array.spec().shape[..], [rows, width] if width > 0 && rows == store.cells.rows())
            && array.spec().element.data_type().is_some()
    };
    let open = |name: String| group.find_array(&name).map(|array| array.filter(fits).map(|array| (name, array)));
    group.names()?.into_iter().filter_map(|name| open(name).transpose()).collect()
}

pub(crate) fn write(
    embeddings: Vec<Embedding>,
    cells: usize,
    draft: &Draft,
    profile: Option<Profile>,
    context: &Context,
) -> Result<()> {
    if embeddings.is_empty() {
        return Ok(());
    }
    let compressor = Profile::resolve(profile, draft.store().location())?.for_counts();
    let mut taken: HashSet<String> = embeddings.iter().map(|embedding| embedding.name.clone()).collect();
    for Embedding { mut name, width, data_type, attributes, reader_bytes, read } in embeddings {
        context.resources.admit(reader_bytes + 4 * CHUNK_BYTES as u64, || format!("copying the embedding '{name}'"))?;
        if !is_node_name(&name) {
            let mut stored = name[..name.floor_char_boundary(200)].replace(['/', '\\', '\0'], "_");
            while !is_node_name(&stored) || !taken.insert(stored.clone()) {
                stored = format!("orig_{}", &stored[..stored.floor_char_boundary(200)]);
            }
            log::warn!("the embedding '{name}' is stored as '{stored}'");
            name = stored;
        }
        let step = (CHUNK_BYTES / (width * data_type.size())).min(BAND_ROWS);
        let spec = ArraySpec::new(&[cells, width], &[step.min(cells), width], ElementType::Number(data_type));
        let mut array = Appender::new(draft, &format!("{GROUP}/{name}"), spec, compressor)?;
        (0..cells).step_by(step).try_for_each(|first| array.push(&read(first..cells.min(first + step))?))?;
        array.finish(attributes)?;
    }
    draft.write_group(GROUP, Attributes::new())
}
