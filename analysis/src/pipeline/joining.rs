//! One graph from several assays of the same cells.

use cytearc_compute::graph::{Graph, Points, Snn, Wnn};
use cytearc_storage::counts::{Assay, CountStore};
use cytearc_storage::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Output, Plan, Settings, Stage, Switch};

/// How the graphs of several assays are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Weighted nearest neighbours, with a weight for each assay in each cell.
    #[serde(alias = "WNN")]
    Wnn,
    /// Shared nearest neighbours.
    #[serde(alias = "SNN")]
    Snn,
}

/// The settings of joining assays.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Integration {
    /// The assays that join the run's own, which may be listed too.
    pub assays: Vec<String>,
    /// How.
    pub method: Method,
    /// Whether WNN first scales each cell's coordinates to a length of 1.
    pub l2_normalize: bool,
}

impl Default for Integration {
    fn default() -> Self {
        Self { assays: Vec::new(), method: Method::Wnn, l2_normalize: Wnn::default().l2_normalize }
    }
}

impl Integration {
    pub(super) fn check(&self) -> std::result::Result<(), String> {
        if self.assays.is_empty() { Err("assays is empty: name them, as in --integrate ADT".into()) } else { Ok(()) }
    }

    /// The assays besides `own`, each once.
    pub(super) fn others(&self, store: &CountStore, own: &Assay) -> Result<Vec<Assay>> {
        let mut others: Vec<Assay> = Vec::new();
        for name in &self.assays {
            let assay = store.assay(Some(name.trim()))?;
            if assay.name != own.name && others.iter().all(|other| other.name != assay.name) {
                others.push(assay);
            }
        }
        let alone = format!("{} is the run's own assay: name another to integrate with it", own.name);
        if others.is_empty() { Err(Error::invalid(store.root.place(), alone)) } else { Ok(others) }
    }
}

/// What one assay brings.
#[derive(Clone)]
pub(super) struct Modality {
    pub name: String,
    pub coordinates: Output,
    pub neighbours: Output,
}

impl<'a> Plan<'a> {
    /// Adds the stages of the other assays, each under its name, and the graph that joins them to the run's own.
    pub(super) fn integrate(
        &mut self,
        own: Modality,
        others: Vec<Assay>,
        integration: &Integration,
        settings: &Settings,
    ) -> Result<Output> {
        // The run's own assay is the one that is scored.
        let settings = Settings { cell_cycle: Switch(None), doublets: Switch(None), ..settings.clone() };
        let mut modalities = vec![own];
        for assay in others {
            let name = assay.name.clone();
            self.prefix = format!("{name}_");
            let counts = self.counts(assay)?;
            let coordinates = self.coordinates(&counts, &settings)?;
            let neighbours = self.neighbours(&coordinates, &settings.neighbors);
            modalities.push(Modality { name, coordinates, neighbours });
        }
        self.prefix.clear();
        let joined = match integration.method {
            Method::Wnn => self.wnn(&modalities, integration),
            Method::Snn if settings.neighbors.k < 2 => {
                return Err(Error::invalid("the settings of integration", "SNN needs neighbors.k of 2 or more"));
            }
            Method::Snn => {
                let mut graphs = Vec::new();
                for modality in &modalities {
                    self.prefix = format!("{}_", modality.name);
                    graphs.push(self.connectivity(&modality.neighbours, &settings.connectivity));
                }
                self.prefix.clear();
                self.snn(graphs)
            }
        };
        Ok(self.alias("connectivity", &joined))
    }

    pub(super) fn wnn(&mut self, modalities: &[Modality], integration: &Integration) -> Output {
        let wnn = Wnn { l2_normalize: integration.l2_normalize };
        let (cells, mut stage) = (self.cells(), Stage::new("wnn", &wnn));
        let sizes: Vec<_> = modalities.iter().map(|own| (own.coordinates.width, own.neighbours.width)).collect();
        for (at, Modality { name, coordinates, neighbours }) in modalities.iter().enumerate() {
            stage = stage.input(&format!("{at} {name} coordinates"), &coordinates.id);
            stage = stage.input(&format!("{at} {name} neighbors"), &neighbours.id);
        }
        let loaded = self.matrix_bytes(sizes.iter().map(|(dims, k)| dims + k).sum());
        let inputs = modalities.to_vec();
        let output = self.add(stage.needs(loaded + wnn.bytes(cells, &sizes)).width(sizes[0].1), move |work| {
            let coordinates = work.load_each::<f32>(inputs.iter().map(|input| &input.coordinates), "values")?;
            let neighbours = work.load_each::<u32>(inputs.iter().map(|input| &input.neighbours), "indices")?;
            let loaded = coordinates.iter().zip(&neighbours);
            let views = loaded.map(|((values, dims), (indices, _))| Ok((Points::new(values, *dims)?, &indices[..])));
            let (graph, shares) = wnn.run(&views.collect::<Result<Vec<_>>>()?, &work.context)?;
            let mean = |at: usize| {
                shares[at..].iter().step_by(inputs.len()).map(|&own| f64::from(own)).sum::<f64>() / cells as f64
            };
            let means: Vec<_> =
                inputs.iter().enumerate().map(|(at, own)| format!("{} {:.2}", own.name, mean(at))).collect();
            work.note(format!("mean weights: {}", means.join(", ")));
            work.new.summary["assays"] = json!(inputs.iter().map(|input| &input.name).collect::<Vec<_>>());
            work.new.numbers("modality_weights", &[cells, inputs.len()], &shares)?;
            work.save_graph(&graph)
        });
        for (at, modality) in modalities.iter().enumerate() {
            self.matrix_column(&format!("{}_weight", modality.name), &output, "modality_weights", at);
        }
        output
    }

    pub(super) fn snn(&mut self, graphs: Vec<Output>) -> Output {
        let (k, mut stage) = (graphs[0].width, Stage::new("snn", &json!({})));
        for (at, graph) in graphs.iter().enumerate() {
            stage = stage.input(&format!("graph {at}"), &graph.id);
        }
        let bytes = graphs.len() as u64 * self.graph_bytes(&graphs[0]) + Snn.bytes(self.cells(), k, graphs.len());
        self.add(stage.needs(bytes).width(k), move |work| {
            let loaded =
                work.load_each(graphs.iter(), "indices")?.into_iter().zip(work.load_each(graphs.iter(), "weights")?);
            let graphs: Vec<_> = loaded.map(|((targets, k), (weights, _))| Graph { k, targets, weights }).collect();
            work.note(format!("{} assays", graphs.len()));
            work.save_graph(&Snn.run(&graphs, &work.context)?)
        })
    }
}
