use serde_json::{Value, json};

/// A hash of some byte strings, in hex.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut state = blake2b_simd::Params::new().hash_length(16).personal(b"cytearc-engine").to_state();
    for part in parts {
        state.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
    }
    state.finalize().to_hex().to_string()
}

/// All that decides a result. Threads, budget, device and layout decide none, so they have no place here.
#[derive(Debug, Clone, PartialEq)]
pub struct Identity {
    operation: String,
    fields: Value,
}

impl Identity {
    /// The first revision of an operation, with no inputs yet.
    pub fn new(operation: &str, parameters: Value) -> Self {
        let fields = json!({"operation": operation, "revision": 1, "parameters": parameters, "inputs": {}});
        Self { operation: operation.into(), fields }
    }

    /// The same, of a later version of the operation that gives other numbers.
    pub fn revision(mut self, revision: u32) -> Self {
        self.fields["revision"] = revision.into();
        self
    }

    /// The same with one more input: the id of another result, or a hash of some content.
    pub fn input(mut self, role: &str, id: &str) -> Self {
        self.fields["inputs"][role] = id.into();
        self
    }

    /// The name of its result: the operation and a hash.
    pub fn id(&self) -> String {
        let mut fields = self.fields.clone();
        fields.sort_all_objects();
        format!("{}-{}", self.operation, digest([fields.to_string()]))
    }

    pub(super) fn fields(&self) -> &Value {
        &self.fields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_counts_and_no_order_does() {
        let base = Identity::new("pca", json!({"dims": 2, "seed": 1})).input("a", "1").input("b", "2");
        assert_eq!(base.id(), Identity::new("pca", json!({"seed": 1, "dims": 2})).input("b", "2").input("a", "1").id());
        let others = [
            Identity::new("pca", json!({"dims": 3, "seed": 1})).input("a", "1").input("b", "2"),
            base.clone().input("a", "2").input("b", "1"),
            base.clone().revision(2),
        ];
        assert!(others.iter().all(|other| other.id() != base.id()));
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
