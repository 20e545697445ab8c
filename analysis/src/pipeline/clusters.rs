//! The stages that cut a graph into clusters, and choose among the cuts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use cytearc_compute::graph::{Leiden, Paris, Partition, Points, Silhouette, membership_strength};
use cytearc_storage::{Error, Result, choices};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{NoSettings, Output, Plan, Stage, Work};

/// Leiden at several resolutions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clustering {
    /// The resolutions.
    #[serde(alias = "resolutions")]
    pub partitions: Vec<f64>,
    /// The resolution that becomes `clusters`, instead of the one with the best silhouette.
    pub selected: Option<f64>,
    /// How often the algorithm starts again from its last result.
    #[serde(alias = "n_iterations")]
    pub iterations: usize,
    /// The seed.
    #[serde(alias = "random_seed")]
    pub seed: u64,
}

impl Default for Clustering {
    fn default() -> Self {
        let Leiden { iterations, seed } = Leiden::default();
        Self { partitions: vec![0.5, 0.75, 1.0, 1.25], selected: None, iterations, seed }
    }
}

impl Clustering {
    fn leiden(&self) -> Leiden {
        Leiden { iterations: self.iterations, seed: self.seed }
    }

    /// Refuses a value that is out of range.
    pub fn check(&self) -> std::result::Result<(), String> {
        let all = &self.partitions;
        if all.is_empty() || all.len() > 100 || !all.iter().all(|resolution| (1e-9..=1e9).contains(resolution)) {
            Err("partitions must be 1 to 100 resolutions, each from 1e-9 to 1e9".into())
        } else if (1..all.len()).any(|at| all[..at].contains(&all[at])) {
            Err("partitions names a resolution twice".into())
        } else if self.selected.is_some_and(|selected| !all.contains(&selected)) {
            Err(format!("selected must be one of the partitions: {}", choices(all)))
        } else {
            self.leiden().check()
        }
    }
}

fn save_labels(work: &mut Work, labels: &[u32]) -> Result<()> {
    work.new.numbers("values", &[labels.len()], labels)
}

fn count(labels: &[u32]) -> String {
    match labels.iter().max() {
        Some(1) => "1 cluster".into(),
        most => format!("{} clusters", most.unwrap_or(&0)),
    }
}

impl Plan<'_> {
    /// Adds a stage for each resolution. The first that is not stored computes the later ones beside its own.
    pub fn leiden(&mut self, graph: &Output, clustering: &Clustering) -> Vec<Output> {
        let (leiden, resolutions) = (clustering.leiden(), &clustering.partitions);
        let bytes = self.graph_bytes(graph) + leiden.bytes(self.cells(), graph.width, resolutions.len());
        let stage = |&resolution: &f64| {
            Stage::new("leiden", &json!({"resolution": resolution, "leiden": leiden}))
                .named(&format!("leiden_{resolution:?}"))
                .input("graph", &graph.id)
                .needs(bytes)
        };
        let stages: Vec<Stage> = resolutions.iter().map(stage).collect();
        let all: Vec<(String, f64)> = stages.iter().map(Stage::id).zip(resolutions.iter().copied()).collect();
        let ready = Rc::new(RefCell::new(HashMap::<String, Partition>::new()));
        let add = |(at, stage)| {
            let (rest, ready, graph, leiden) = (all[at..].to_vec(), ready.clone(), graph.clone(), leiden.clone());
            let output = self.add(stage, move |work| {
                let (own, mut ready) = (rest[0].0.clone(), ready.borrow_mut());
                if !ready.contains_key(&own) {
                    let is_due = |(id, _): &(String, f64)| !matches!(work.results.find(id), Ok(Some(_)));
                    let (ids, due): (Vec<_>, Vec<_>) = rest.into_iter().filter(is_due).unzip();
                    ready.extend(ids.into_iter().zip(leiden.run(&work.graph(&graph)?, &due, &work.context)?));
                }
                let Partition { labels, modularity, .. } = ready.remove(&own).expect("it was due");
                work.note(format!("{}, modularity {modularity:.4}", count(&labels)));
                work.new.summary["modularity"] = json!(modularity);
                save_labels(work, &labels)
            });
            self.label_column(&output.name, &output, "values");
            output
        };
        stages.into_iter().enumerate().map(add).collect()
    }

    pub(super) fn check_paris(&self, paris: &Paris) -> Result<()> {
        let Some(clusters) = paris.clusters.filter(|&clusters| clusters > self.cells()) else { return Ok(()) };
        let problem = format!("{clusters} clusters cannot be cut from {} cells: ask for fewer", self.cells());
        Err(Error::invalid("the settings of paris", problem))
    }

    /// Adds Paris's hierarchical clusters.
    pub fn paris(&mut self, graph: &Output, paris: &Paris) -> Output {
        let stage = Stage::new("paris", paris)
            .input("graph", &graph.id)
            .needs(self.graph_bytes(graph) + paris.bytes(self.cells(), graph.width));
        let (graph, paris) = (graph.clone(), paris.clone());
        let output = self.add(stage, move |work| {
            let labels = paris.run(&work.graph(&graph)?, &work.context)?;
            work.note(count(&labels));
            save_labels(work, &labels)
        });
        self.label_column(&output.name, &output, "values");
        output
    }

    /// Adds the choice of the candidate with the highest silhouette. Ties go to the first.
    pub fn select_clusters(&mut self, coordinates: &Output, candidates: &[Output], silhouette: &Silhouette) -> Output {
        let loaded = self.matrix_bytes(coordinates.width + candidates.len());
        let stage = Stage::new("cluster_selection", silhouette)
            .input("coordinates", &coordinates.id)
            .needs(loaded + silhouette.bytes(self.cells(), coordinates.width));
        let stage =
            (1..).zip(candidates).fold(stage, |stage, (at, own)| stage.input(&format!("candidate {at}"), &own.id));
        let (coordinates, candidates, silhouette) = (coordinates.clone(), candidates.to_vec(), silhouette.clone());
        self.add(stage, move |work| {
            let (values, dims) = work.load(&coordinates, "values")?;
            let labels: Vec<Vec<u32>> =
                candidates.iter().map(|own| Ok(work.load(own, "values")?.0)).collect::<Result<_>>()?;
            let partitions: Vec<&[u32]> = labels.iter().map(Vec::as_slice).collect();
            let scores = silhouette.run(Points::new(&values, dims)?, &partitions, &work.context)?;
            let best = (0..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best });
            let score =
                scores[best].map_or("no candidate has a silhouette".into(), |score| format!("silhouette {score:.4}"));
            work.note(format!("{}: {}, {score}", candidates[best].name, count(&labels[best])));
            work.new.summary["selected"] = json!(candidates[best].name);
            let scores: Vec<f64> = scores.iter().map(|score| score.unwrap_or(f64::NAN)).collect();
            work.new.numbers("scores", &[scores.len()], &scores)?;
            save_labels(work, &labels[best])
        })
    }

    /// Adds the share of each cell's neighbours that are in its own cluster.
    pub fn membership_strength(&mut self, graph: &Output, clusters: &Output) -> Output {
        let stage = Stage::new("membership_strength", &NoSettings {})
            .input("graph", &graph.id)
            .input("clusters", &clusters.id)
            .needs(self.graph_bytes(graph) + self.matrix_bytes(2));
        let (graph, clusters) = (graph.clone(), clusters.clone());
        let output = self.add(stage, move |work| {
            let strength = membership_strength(&work.graph(&graph)?, &work.load(&clusters, "values")?.0);
            work.new.numbers("values", &[strength.len()], &strength)
        });
        self.column(&output.name, &output, "values");
        output
    }
}
