//! The hashes by which CyteArc knows a matrix, a data set and a set of features, whatever their layout.

mod rows;

use blake2b_simd::{Params, State};
pub use rows::{mix, row_digests};
use serde_json::{Value, json};

use crate::DataType;

fn blake2b(personal: &str) -> State {
    Params::new().hash_length(32).personal(personal.as_bytes()).to_state()
}

fn hex(state: &State) -> String {
    state.finalize().to_hex().to_string()
}

/// CyteArc's tagged JSON, in which every value names its type and maps are sorted.
fn tagged(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(["int", number.to_string()]),
        Value::Array(items) => json!(["sequence", items.iter().map(tagged).collect::<Vec<_>>()]),
        Value::Object(map) => {
            let mut fields: Vec<_> = map.iter().map(|(key, value)| (key, tagged(value))).collect();
            fields.sort_by_key(|field| field.0);
            json!(["mapping", fields])
        }
        text => json!(["str", text]),
    }
}

fn tagged_bytes(value: &Value) -> Vec<u8> {
    tagged(value).to_string().into_bytes()
}

/// The `content_fingerprint` of a count matrix, fed with [`row_digests`] in row order.
#[derive(Debug, Clone)]
pub struct CountsHasher(State);

impl CountsHasher {
    /// Starts on a matrix of cells by features.
    pub fn new(shape: [usize; 2], data_type: DataType) -> Self {
        let mut state = blake2b("cytearc-counts");
        state.update(&tagged_bytes(&json!({"dtype": data_type.code(), "shape": shape})));
        Self(state)
    }

    /// Adds the next rows.
    pub fn push(&mut self, digests: &[[u8; 16]]) {
        self.0.update(digests.as_flattened());
    }

    /// The fingerprint, in hex.
    pub fn finish(&self) -> String {
        hex(&self.0)
    }
}

/// The `dataset_fingerprint` of an assay: its counts, its ids and three of its summary columns.
#[derive(Debug, Clone)]
pub struct DatasetHasher(State);

impl DatasetHasher {
    /// Starts from the fingerprint of the counts.
    pub fn new(counts_fingerprint: &str) -> Self {
        let mut hasher = Self(blake2b("cytearc-values"));
        hasher.record("counts", counts_fingerprint.as_bytes());
        hasher
    }

    /// Starts the hash of one array of numbers instead, as composites record it of their maps.
    pub fn of_array(name: &str, shape: &[usize], data_type: DataType) -> Self {
        let mut hasher = Self(blake2b("cytearc-values"));
        hasher.begin_array(name, shape, data_type);
        hasher
    }

    fn begin_array(&mut self, name: &str, shape: &[usize], data_type: DataType) {
        let header = json!({"dtype": {"str": data_type.code()}, "shape": shape});
        self.record(&format!("{name}:metadata"), &tagged_bytes(&header));
    }

    fn record(&mut self, name: &str, payload: &[u8]) {
        for part in [name.as_bytes(), payload] {
            self.0.update(&(part.len() as u64).to_be_bytes()).update(part);
        }
    }

    /// Starts a column of `len` values: numbers of the given type, or text.
    pub fn begin_column(&mut self, label: &str, len: usize, numbers: Option<DataType>) {
        match numbers {
            None => self.record(label, &tagged_bytes(&json!({"shape": [len]}))),
            Some(data_type) => self.begin_array(label, &[len], data_type),
        }
    }

    /// Adds the next value of a text column.
    pub fn push_text(&mut self, value: &str) {
        self.record("value", value.as_bytes());
    }

    /// Adds the next little-endian values of a number column.
    pub fn push_numbers(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The fingerprint, in hex.
    pub fn finish(&self) -> String {
        hex(&self.0)
    }
}

/// The `feature_selection_fingerprint` of the features that `pattern` matched.
pub fn feature_selection(pattern: &str, indices: &[u32], ids: &[&str]) -> String {
    let selection = json!({"feature_ids": ids, "feature_indices": indices, "pattern": pattern});
    hex(blake2b("cytearc-prov").update(&tagged_bytes(&selection)))
}

/// The name under which each cell's total over these features is stored.
pub fn feature_sums_key(indices: &[u32]) -> String {
    let bytes: Vec<u8> = indices.iter().flat_map(|&index| i64::from(index).to_le_bytes()).collect();
    Params::new().hash_length(16).hash(&bytes).to_hex().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are CyteArc's, for the counts [[1, 0, 2], [0, 0, 300]].
    #[test]
    fn matches_cytearc_on_a_small_matrix() {
        let mut counts = CountsHasher::new([2, 3], DataType::U16);
        counts.push(&row_digests(cytearc_codecs::simd::chosen().1, &[0, 2, 3], &[0, 2, 2], &[1u16, 2, 300], u64::from));
        assert_eq!(counts.finish(), "aaa27fb2398c01a813a8891bce382c6ad46e70030fd34b538158eac0c2c0d4ed");

        let mut dataset = DatasetHasher::new(&counts.finish());
        for (label, ids) in [("cell_ids", &["c1", "c2"][..]), ("feature_ids", &["MT-A", "B", "C"])] {
            dataset.begin_column(label, ids.len(), None);
            ids.iter().for_each(|id| dataset.push_text(id));
        }
        for (label, values) in [("cell_n_counts", [3.0f64, 300.0]), ("cell_n_features", [2.0, 1.0])] {
            dataset.begin_column(label, 2, Some(DataType::F64));
            dataset.push_numbers(values.map(f64::to_le_bytes).as_flattened());
        }
        dataset.begin_column("feature_n_cells", 3, Some(DataType::I64));
        dataset.push_numbers([1i64, 0, 2].map(i64::to_le_bytes).as_flattened());
        assert_eq!(dataset.finish(), "dee2349be174be5546a84f50261df3052bd4a460bc571e8f14c8594d234d8acb");

        let selection = feature_selection("^MT-", &[0], &["MT-A"]);
        assert_eq!(selection, "3fe5b3707f2e84ce020de4ca35086245b920f1fb48c4a569268f2b9d3079e107");
        assert_eq!(feature_sums_key(&[0]), "c804ce198ec337e3dc762bdd1a09aece");
    }
}
