//! A run's results, where Scanpy looks for its own.

use std::ops::Range;

use cytearc_storage::results::{Run, Stored};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::zarr::ElementType;
use cytearc_storage::{Context, DataType, Error, Numbers, Result, Values};
use serde_json::json;

use super::container::{Container, NewArray, by_rows, encoded};
use super::graph::Graph;
use super::{Source, frame, matrix, push_column};

const MARKERS: &str = "uns/rank_genes_groups";
/// The run's column whose groups the markers are of.
const CLUSTERS: &str = "clusters";

fn embedding_key(output: &str) -> String {
    if output == "harmony" { "X_pca_harmony".into() } else { format!("X_{output}") }
}

/// Writes all but the cell columns, adds to `var`, and returns the keys that it took in `obsm`.
pub(super) fn write(
    container: &mut dyn Container,
    run: &Run,
    source: &Source,
    var: &mut Vec<ColumnSource>,
    context: &Context,
) -> Result<Vec<String>> {
    write_graphs(container, run, context)?;
    // What a run says of features holds only for those of its own assay.
    if source.assay.name == run.record.assay {
        if let Some(markers) = run.find_stored("markers")? {
            write_markers(container, run, &markers, &var[0], context)?;
        }
        write_features(container, run, var, context)?;
    }
    for output in &run.record.embeddings {
        let array = run.output(output)?.array("values")?;
        container
            .array(&format!("obsm/{}", embedding_key(output)), &array.spec().shape, |rows| array.read_rows(rows))?;
    }
    container.scalars("uns/cytearc_engine", &json!({"run": run.record.label, "version": run.record.version}))?;
    Ok(run.record.embeddings.iter().map(|output| embedding_key(output)).collect())
}

fn write_graphs(container: &mut dyn Container, run: &Run, context: &Context) -> Result<()> {
    let mut about = json!({});
    // A graph of several assays has no distances, and those of one must not pass for its own.
    let is_joined = ["wnn", "snn"].iter().any(|name| run.record.outputs.contains_key(*name));
    for (output, array, key) in [("connectivity", "weights", "connectivities"), ("neighbors", "distances", "distances")]
    {
        let Some(stored) = run.find_stored(output)? else { continue };
        let graph = Graph::read(&stored, array, key == "connectivities", context)?;
        let name = if is_joined && key == "distances" { format!("{}_{key}", run.record.assay) } else { key.into() };
        matrix::write(container, &format!("obsp/{name}"), &graph, &context.holding(graph.bytes()))?;
        if name != key {
            continue;
        }
        about[format!("{key}_key")] = json!(key);
        // Scanpy counts a cell among its own neighbours.
        about["params"] = json!({"n_neighbors": graph.k + 1, "method": "umap", "metric": "euclidean"});
    }
    if about.get("params").is_none() {
        return Ok(());
    }
    if let Some(basis) =
        ["harmony", "pca", "lsi"].iter().find(|name| !is_joined && run.record.embeddings.iter().any(|own| own == *name))
    {
        about["params"]["use_rep"] = json!(embedding_key(basis));
    }
    container.scalars("uns/neighbors", &about)
}

/// The highly variable genes and their loadings, which are zero for the others.
fn write_features(
    container: &mut dyn Container,
    run: &Run,
    var: &mut Vec<ColumnSource>,
    context: &Context,
) -> Result<()> {
    let Some(selection) = run.find_stored("highly_variable_features")? else { return Ok(()) };
    let chosen = selection.flags("values")?;
    push_column(var, ColumnSource::from_values("highly_variable", Values::Numbers(Numbers::from_bools(&chosen))));
    if let Some(scores) = selection.group.find_array("corrected_variance")? {
        push_column(var, ColumnSource::from_values("corrected_variance", scores.read_all()?));
    }
    let Some(pca) = run.find_output("pca")? else { return Ok(()) };
    // With no components, the genes themselves are the coordinates.
    let Some(loadings) = pca.find_array("loadings")? else { return Ok(()) };
    container.scalars("uns/pca", &json!({"params": {"zero_center": true, "mask_var": "highly_variable"}}))?;
    for name in ["variance", "variance_ratio"] {
        container.values(&format!("uns/pca/{name}"), &pca.array(name)?.read_all()?)?;
    }
    let width = loadings.spec().shape.get(1).copied().unwrap_or(1);
    context
        .resources
        .admit(16 * loadings.spec().shape.iter().product::<usize>() as u64, || "exporting the loadings".into())?;
    let (loadings, mut next) = (loadings.read_all()?, 0..);
    let rows: Vec<Option<usize>> = chosen.iter().map(|&chosen| if chosen { next.next() } else { None }).collect();
    if next.start * width != loadings.len() {
        return Err(Error::damaged(pca.place(), "its loadings are not those of the selected features"));
    }
    container.array("varm/PCs", &[rows.len(), width], |range| {
        let elements = range.start * width..range.end * width;
        Ok(loadings.take(elements.map(|at| rows[at / width].map(|row| row * width + at % width))))
    })
}

/// Scanpy's tables of ranked genes: for each cluster, all genes by falling `scores`, its Wilcoxon statistic.
fn write_markers(
    container: &mut dyn Container,
    run: &Run,
    markers: &Stored,
    index: &ColumnSource,
    context: &Context,
) -> Result<()> {
    let (clusters, genes) = (markers.numbers::<u32>(CLUSTERS)?, index.rows());
    if clusters.is_empty() {
        return Ok(());
    }
    let step = || format!("exporting the markers of {} clusters in {genes} genes", clusters.len());
    context.resources.admit((genes * (32 * clusters.len() + 64) + 16 * run.record.cells) as u64, step)?;
    let table = |name: &str| match markers.numbers::<f64>(name)? {
        values if values.len() == clusters.len() * genes => Ok(values),
        _ => Err(Error::damaged(markers.group.place(), format!("'{name}' is not a table of clusters by genes"))),
    };
    let (mut scores, mut order) = (table("auc")?, Vec::with_capacity(clusters.len() * genes));
    let Values::Numbers(labels) = run.column(CLUSTERS)?.read_all()?.values else {
        return Err(Error::damaged(markers.group.place(), "its clusters are not numbers"));
    };
    let (labels, cells) = (labels.to_i64(), run.record.cells as f64);
    for (&cluster, scores) in clusters.iter().zip(scores.chunks_mut(genes)) {
        let inside = labels.iter().filter(|&&label| label == i64::from(cluster)).count() as f64;
        let scale = (12.0 * inside * (cells - inside) / (cells + 1.0)).sqrt();
        scores.iter_mut().for_each(|auc| *auc = (*auc - 0.5) * scale);
        let mut ranked: Vec<u32> = (0..genes as u32).collect();
        ranked.sort_by(|&one, &other| scores[other as usize].total_cmp(&scores[one as usize]));
        order.extend(ranked);
    }

    let params = json!({"groupby": CLUSTERS, "reference": "rest", "method": "wilcoxon", "use_raw": false, "corr_method": "benjamini-hochberg"});
    container.scalars(MARKERS, &json!({"params": params}))?;
    let fields: Vec<String> = clusters.iter().map(u32::to_string).collect();
    // The cluster and the gene of each element of some records.
    let places = |rows: Range<usize>| {
        let (order, count) = (&order, fields.len());
        (rows.start * count..rows.end * count)
            .map(move |at| (at % count, order[at % count * genes + at / count] as usize))
    };
    let mut records = |name: &str, element, read: &dyn Fn(Range<usize>) -> Values| {
        let (path, spec) = (format!("{MARKERS}/{name}"), by_rows(&[genes, fields.len()], element));
        let attributes = encoded("rec-array", json!({}));
        container.write(NewArray { path: &path, spec, fields: &fields, attributes }, |rows| Ok(read(rows)))
    };
    let names = index.read_all()?.values.into_text();
    let width = names.iter().map(|name| name.chars().count()).fold(1, usize::max);
    records("names", ElementType::Utf32(width), &|rows| {
        Values::Text(places(rows).map(|at| names[at.1].clone()).collect())
    })?;
    let mut numbers = |name: &str, values: Vec<f64>| {
        let read = |rows| places(rows).map(|(cluster, gene)| values[cluster * genes + gene]).collect::<Vec<_>>().into();
        records(name, ElementType::Number(DataType::F64), &read)
    };
    numbers("scores", scores)?;
    numbers("pvals", table("p_value")?)?;
    numbers("pvals_adj", table("p_value_adjusted")?)?;
    let means = table("mean")?.into_iter().zip(table("mean_rest")?);
    numbers("logfoldchanges", means.map(|(inside, rest)| ((inside + 1e-9) / (rest + 1e-9)).log2()).collect())?;

    for (name, array) in [("pts", "frac_exp"), ("pts_rest", "frac_exp_rest")] {
        let shares = table(array)?;
        let column = |(name, shares): (&String, &[f64])| ColumnSource::from_values(name, Values::from(shares.to_vec()));
        let columns = [index.clone()].into_iter().chain(fields.iter().zip(shares.chunks(genes)).map(column));
        frame::write(container, &format!("{MARKERS}/{name}"), columns.collect())?;
    }
    Ok(())
}
