//! CyteArc's settings that have no field of their own here.

use cytearc_storage::{Error, Result};
use serde_json::{Value, json};

/// These tune how CyteArc computes, or what it shows meanwhile. The engine sizes its own work.
const WITHOUT_EFFECT: [&str; 15] = [
    "ann_ef",
    "ann_efc",
    "ann_m",
    "ann_parallel",
    "batch_size",
    "chunk_size",
    "invalidate_cache",
    "local_cache",
    "n_iter",
    "n_oversamples",
    "nthreads",
    "parallel",
    "show_elbow_plot",
    "show_plot",
    "verbose",
];

/// The value of a setting whose other values would choose a method that the engine lacks.
fn only_value(stage: &str, name: &str) -> Option<Value> {
    Some(match (stage, name) {
        ("hvg", "flavor") | ("leiden", "backend") => json!("cytearc"),
        ("hvg", "bin_strategy") => json!("adaptive"),
        ("neighbors", "ann_metric") => json!("l2"),
        ("tsne", "tsne_dims") => json!(2),
        ("umap", "use_density_map") | ("umap" | "tsne" | "leiden", "symmetric_graph" | "graph_upper_only") => {
            json!(false)
        }
        _ => return None,
    })
}

/// The changes that `key`, which is `stage.name` or a name alone, stands for.
pub(super) fn translate(key: &str, value: Value) -> Result<Vec<(String, Value)>> {
    let (stage, name) = key.split_once('.').unwrap_or((key, ""));
    let stage = match stage {
        "highly_variable_features" => "hvg",
        "ann_index" => "neighbors",
        stage => stage,
    };
    let own = |name: &str, value| (if name.is_empty() { stage.into() } else { format!("{stage}.{name}") }, value);
    // Any setting switches its stage on.
    let nothing = vec![own("", json!({}))];
    Ok(match (stage, name, value) {
        ("embedding_initialization", "batch_size", value) => vec![own(name, value)],
        ("harmony", "harmony_params", Value::Object(all)) => {
            all.into_iter().map(|(name, value)| own(&name, value)).collect()
        }
        ("harmony", "harmony_params", Value::Null) | ("lsi", "rand_state", _) => nothing,
        ("neighbors", "rand_state", value) => vec![own("seed", value)],
        ("paris", "n_clusters", value) if value == "auto" => vec![own(name, Value::Null)],
        _ if WITHOUT_EFFECT.contains(&name) => nothing,
        (_, _, value) => match only_value(stage, name) {
            Some(only) if only == value => nothing,
            Some(only) => {
                return Err(Error::invalid(
                    format!("the setting {key}"),
                    format!("only {only} is supported, not {value}"),
                ));
            }
            None => vec![own(name, value)],
        },
    })
}
