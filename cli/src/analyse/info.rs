use std::path::Path;

use crate::{print, print_table};
use cytearc_storage::layout::ByteSize;
use cytearc_storage::zarr::Group;
use cytearc_storage::{Absent, Context, Result, choices};
use serde_json::Value;

fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        Value::Array(lengths) => lengths.iter().map(plain).collect::<Vec<_>>().join(" x "),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

pub fn describe(store: &Path, json: bool, context: &Context) -> Result<()> {
    let found = cytearc_analysis::describe(&Group::open_path(store, context)?, context)?;
    if json {
        return print(format!("{found:#}"));
    }
    let names = |list: &Value| items(list).map(plain).collect::<Vec<_>>().join(", ");
    let writer = found["format_version"]
        .as_u64()
        .map_or("written by another tool".into(), |version| format!("store format {version}"));
    print(format!(
        "{}: Zarr v{}, {writer}, {}",
        cytearc_storage::io::shown(store),
        found["zarr_format"],
        found["bytes"].as_u64().map_or("of unknown size".into(), |bytes| ByteSize(bytes).to_string())
    ))?;
    if found["kind"] == "counts" {
        print(format!("{} cells, with {}", found["cells"], names(&found["cell_columns"])))?;
        for source in items(&found["sources"]) {
            let name =
                source["name"].as_str().map_or("a mount".into(), |_| format!("source {}", plain(&source["name"])));
            print(format!("{name}: its counts are in {}", plain(&source["location"])))?;
        }
        for assay in items(&found["assays"]) {
            let default = if assay["name"] == found["default_assay"] { ", default" } else { "" };
            let (name, kind) = (plain(&assay["name"]), plain(&assay["type"]));
            print(format!(
                "assay {name} (type {kind}{default}): {} features, with {}",
                assay["features"],
                names(&assay["feature_columns"])
            ))?;
        }
    } else if found["kind"] == "collection" {
        let listed = |field: &str| Some(names(&found[field])).filter(|names| !names.is_empty());
        let with = |field: &str| listed(field).map_or(String::new(), |names| format!(", with {names}"));
        print(format!("a collection of {} cells{}", found["cells"], with("cell_columns")))?;
        print(format!("{} features{}", found["features"], with("feature_columns")))?;
        print(format!("cells in each dataset: {}", choices(items(&found["datasets"]).map(|own| &own["cells"]))))?;
        listed("parts").map_or(Ok(()), |parts| print(format!("beside X: {parts}")))?;
    } else if found["kind"] == "vcz" {
        print(format!(
            "{} variants, {} samples, ploidy {}",
            found["variants"],
            plain(&found["samples"]),
            plain(&found["ploidy"])
        ))?;
        print(format!("contigs: {}", choices(items(&found["contigs"]).map(|contig| plain(&contig["name"])))))?;
    }
    let header = ["path", "type", "shape", "chunks", "shards", "codecs"];
    let rows = items(&found["arrays"]).map(|array| header.map(|field| plain(&array[field])).into());
    print("").and_then(|()| print_table(&header, &rows.collect::<Vec<_>>()))
}

pub fn verify(store: &Path, context: &Context) -> Result<()> {
    let found = cytearc_storage::verify(&Group::open_path(store, context)?, context)?;
    if !found.without_checksums.is_empty() {
        log::warn!(
            "these arrays have no checksums, so a changed value may go unseen: {}",
            choices(&found.without_checksums)
        );
    }
    if !found.unsealed.is_empty() {
        log::warn!(
            "another tool wrote {} of the arrays, and in those a lost chunk reads as the fill value",
            found.unsealed.len()
        );
    }
    Absent::warn(&found.absent);
    let absent = match found.absent.iter().map(|array| array.chunks).sum::<usize>() {
        0 => String::new(),
        chunks => format!("; absent and so unchecked: {chunks}"),
    };
    let compared = if found.compared.is_empty() {
        String::new()
    } else {
        format!("; both orientations of {} agree", choices(&found.compared))
    };
    print(format!(
        "{}: no damage found in {} chunks of {} arrays{absent}{compared}",
        cytearc_storage::io::shown(store),
        found.chunks,
        found.arrays
    ))
}
