//! One stage at a time, on results that are already stored. They are the same results as a run's.

use std::rc::Rc;

use cytearc_storage::counts::{Assay, CountStore};
use cytearc_storage::results::{Results, Run, Stored, digest};
use cytearc_storage::table::is_node_name;
use cytearc_storage::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cells::marked;
use super::joining::Modality;
use super::{Counts, Matrix, Method, NoSettings, Output, Plan, Scaling, Settings, Stage};
use crate::rna::{Normalization, Pca, Weighting};

const COORDINATES: &[&str] = &["pca", "lsi", "harmony", "coordinates", "umap", "tsne"];
const GRAPHS: &[&str] = &["connectivity", "wnn", "snn"];
const CLUSTERS: &[&str] = &["leiden", "paris", "cluster_selection", "labels"];
const GENES: &[&str] = &["highly_variable_features", "features"];

/// A stored result, with what it is about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// Its id.
    pub id: String,
    /// The assay that it came from.
    pub assay: String,
    /// The id of the result that marks its cells.
    pub cells: String,
}

impl Artifact {
    /// The stored result with this id.
    pub fn open(id: &str, results: &Results) -> Result<Stored> {
        let found = if is_node_name(id) { results.find(id)? } else { None };
        let problem = "it is not stored here: it belongs to another store, or was deleted and must be made again";
        found.ok_or_else(|| Error::invalid(format!("the result {id}"), problem))
    }
}

/// A stage, with the ids of its inputs. Its settings are the section of that name.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Single {
    Filtering,
    CellCycle,
    Hvg,
    /// Features that the caller lists.
    Features {
        indices: Vec<usize>,
    },
    /// Without `features`, of all.
    Normalization {
        features: Option<String>,
    },
    Pca {
        normalized: String,
    },
    Lsi {
        normalized: String,
    },
    /// The caller's own coordinates of the cells, in C order.
    Coordinates {
        #[serde(skip)]
        values: Vec<f32>,
        dims: usize,
    },
    Harmony {
        coordinates: String,
    },
    /// The settings of a search. The index itself is not stored: each search builds it.
    AnnIndex {
        coordinates: String,
    },
    /// `source` is an index, or coordinates.
    Neighbors {
        source: String,
    },
    Connectivity {
        neighbors: String,
    },
    /// Each assay with its neighbours for WNN, or its graph for SNN.
    Integration {
        sources: Vec<(String, String)>,
    },
    EmbeddingInitialization {
        coordinates: String,
    },
    Umap {
        graph: String,
        initialization: String,
    },
    Tsne {
        graph: String,
        initialization: String,
    },
    Leiden {
        graph: String,
    },
    Paris {
        graph: String,
    },
    /// The labels in a cell column, as clusters.
    Labels {
        column: String,
    },
    MembershipStrength {
        graph: String,
        clusters: String,
    },
    /// `source` is principal components, or anything made from them.
    Doublets {
        source: String,
    },
    Markers {
        clusters: String,
    },
}

impl Single {
    /// Computes the stage unless it is stored.
    ///
    /// It works on the cells of the first of `cells`, which are the ids that mark the cells of each input. With
    /// none, it takes those that the settings mark. Filtering keeps only cells that `subset` flags too.
    pub fn run(
        self,
        store: &CountStore,
        results: &Results,
        settings: &Settings,
        (cells, subset): (&[String], Option<&[bool]>),
        context: &Context,
    ) -> Result<Artifact> {
        settings.check()?;
        let assay = store.assay(settings.assay.as_deref())?;
        let mut kept = match cells.first() {
            Some(id) => mask(id, store, results)?,
            None => marked(store, &settings.cell_key)?,
        };
        for other in cells.iter().filter(|other| **other != cells[0]) {
            if mask(other, store, results)? != kept {
                return Err(Error::invalid("the inputs", "they are of different cells: make all from one selection"));
            }
        }
        let filters = matches!(self, Self::Filtering);
        kept.iter_mut().zip(subset.filter(|_| filters).unwrap_or_default()).for_each(|(kept, also)| *kept &= also);
        let mut plan = Plan::new(store, &assay, kept, settings.filtering.0.as_ref().filter(|_| filters), context)?;
        let mut marks = plan.record.outputs[Run::CELLS].clone();
        if let Some(given) = cells.first().filter(|_| !filters) {
            plan.steps.clear();
            marks.clone_from(given);
        }
        let name = assay.name.clone();
        let id = Planner { plan: &mut plan, results, settings }.add(self, assay)?.unwrap_or_else(|| marks.clone());
        plan.compute(results)?;
        Ok(Artifact { id, assay: name, cells: marks })
    }
}

fn mask(id: &str, store: &CountStore, results: &Results) -> Result<Vec<bool>> {
    let flags = of_kind(id, &[Run::CELLS], results)?.flags("values")?;
    match flags.len() == store.cells.rows() {
        true => Ok(flags),
        false => Err(Error::invalid(format!("the result {id}"), "it marks the cells of another store")),
    }
}

fn of_kind(id: &str, kinds: &[&str], results: &Results) -> Result<Stored> {
    let stored = Artifact::open(id, results)?;
    let problem = format!("this stage takes a result of {} there", kinds.join(" or "));
    if kinds.contains(&stored.operation()) {
        Ok(stored)
    } else {
        Err(Error::invalid(format!("the result {id}"), problem))
    }
}

struct Planner<'p, 'a> {
    plan: &'p mut Plan<'a>,
    results: &'p Results,
    settings: &'p Settings,
}

impl<'a> Planner<'_, 'a> {
    /// A stored result as an input. Its width is that of its `array`.
    fn input(&self, id: &str, kinds: &[&str], array: &str) -> Result<Output> {
        let stored = of_kind(id, kinds, self.results)?;
        Ok(Output { name: stored.operation().into(), id: id.into(), width: stored.shape(array)?[1] })
    }

    fn coordinates(&self, id: &str) -> Result<Output> {
        self.input(id, COORDINATES, "values")
    }

    fn graph(&self, id: &str) -> Result<Output> {
        self.input(id, GRAPHS, "indices")
    }

    fn centres(&self, id: &str) -> Result<Output> {
        let centres = self.input(id, &["embedding_initialization"], "cluster_centers")?;
        let [count, dims] = Artifact::open(id, self.results)?.shape("cluster_centers")?;
        Ok(Output { width: count * dims, ..centres })
    }

    fn counts(&mut self, assay: Assay) -> Result<Rc<Counts<'a>>> {
        self.plan.require_measured(&assay)?;
        self.plan.counts(assay)
    }

    fn normalize(&mut self, assay: Assay, features: Option<&str>, how: Normalization) -> Result<Rc<Matrix<'a>>> {
        let (weighting, place) = (Weighting::of(&assay.kind), assay.group.place());
        let counts = self.counts(assay)?;
        let scaling = match (weighting, features) {
            (Some(weighting), None) => Scaling::All(weighting),
            (Some(_), Some(_)) => return Err(Error::invalid(place, "it is normalised over all its features")),
            (None, None) => Scaling::Genes(self.features(vec![true; counts.names.len()]), how),
            (None, Some(id)) => {
                let chosen = of_kind(id, GENES, self.results)?.flags("values")?;
                if chosen.len() != counts.names.len() {
                    return Err(Error::invalid(place, format!("{id} chooses among the features of another assay")));
                }
                let width = chosen.iter().filter(|&&chosen| chosen).count();
                Scaling::Genes(Output { name: "features".into(), id: id.into(), width }, how)
            }
        };
        Ok(self.plan.normalize(&counts, scaling))
    }

    /// Only the factors of a normalisation are stored, so it is planned again from its record.
    fn normalized(&mut self, assay: Assay, id: &str) -> Result<Rc<Matrix<'a>>> {
        let stored = of_kind(id, &["normalization"], self.results)?;
        let how = Normalization::deserialize(stored.parameters()).unwrap_or_default();
        let matrix = self.normalize(assay, stored.input("genes"), how)?;
        let problem = "it was made from other counts than this assay has: make it again";
        if matrix.id == id { Ok(matrix) } else { Err(Error::invalid(format!("the result {id}"), problem)) }
    }

    fn features(&mut self, chosen: Vec<bool>) -> Output {
        let stage = Stage::new("features", &NoSettings {})
            .input("chosen", &digest([bytemuck::cast_slice::<_, u8>(&chosen)]))
            .width(chosen.iter().filter(|&&chosen| chosen).count());
        self.plan.add(stage, move |work| work.new.flags("values", &chosen))
    }

    /// The principal components that a result comes from.
    fn components(&self, id: &str) -> Result<Stored> {
        let stored = Artifact::open(id, self.results)?;
        match ["graph", "neighbors", "coordinates"].iter().find_map(|role| stored.input(role)) {
            Some(earlier) => self.components(earlier),
            None => of_kind(id, &["pca"], self.results),
        }
    }

    /// Adds the stage, and returns its id. Filtering is in the plan already.
    fn add(&mut self, stage: Single, assay: Assay) -> Result<Option<String>> {
        let (settings, cells) = (self.settings, self.plan.cells());
        let output = match stage {
            Single::Filtering => return Ok(None),
            Single::CellCycle => {
                let (place, counts) = (assay.group.place(), self.counts(assay)?);
                let summary = self.plan.gene_summary(&counts);
                let scored = self.plan.cell_cycle(&counts, &summary, &settings.cell_cycle.or_default())?;
                scored.ok_or_else(|| Error::invalid(place, "it has no gene of a phase: give s_genes and g2m_genes"))?
            }
            Single::Hvg => {
                let counts = self.counts(assay)?;
                let summary = self.plan.gene_summary(&counts);
                self.plan.variable_genes(&counts, &summary, &settings.hvg)
            }
            Single::Features { indices } => {
                let mut chosen = vec![false; assay.shape()[1]];
                if indices.is_empty() || indices.iter().any(|&index| index >= chosen.len()) {
                    return Err(Error::invalid(
                        assay.group.place(),
                        format!("choose some of its {} features", chosen.len()),
                    ));
                }
                indices.into_iter().for_each(|index| chosen[index] = true);
                self.features(chosen)
            }
            Single::Normalization { features } => {
                return Ok(Some(
                    self.normalize(assay, features.as_deref(), settings.normalization.clone())?.id.clone(),
                ));
            }
            Single::Pca { normalized } => {
                let most = if Weighting::of(&assay.kind).is_some() { assay.shape()[1] } else { usize::MAX };
                let matrix = self.normalized(assay, &normalized)?;
                self.plan.pca(&matrix, &Pca { dims: settings.pca.dims.min(most), ..settings.pca })
            }
            Single::Lsi { normalized } => {
                let matrix = self.normalized(assay, &normalized)?;
                self.plan.lsi(&matrix, &settings.lsi)
            }
            Single::Coordinates { values, dims } => {
                if dims == 0 || values.len() != cells * dims || !values.iter().all(|value| value.is_finite()) {
                    let problem = format!("give a row of finite numbers for each of the {cells} selected cells");
                    return Err(Error::invalid("the coordinates", problem));
                }
                let stage = Stage::new("coordinates", &json!({"dims": dims}))
                    .input("values", &digest([bytemuck::cast_slice::<_, u8>(&values)]));
                self.plan.add(stage, move |work| work.new.numbers("values", &[cells, dims], &values))
            }
            Single::Harmony { coordinates } => {
                self.plan.harmony(&self.coordinates(&coordinates)?, &settings.harmony.or_default())?
            }
            Single::AnnIndex { coordinates } => {
                let (width, search) = (self.coordinates(&coordinates)?.width, &settings.neighbors);
                let stage = Stage::new("ann_index", &json!({"recall": search.recall, "seed": search.seed}))
                    .input("coordinates", &coordinates)
                    .needs(self.plan.matrix_bytes(width) + search.bytes(cells, width));
                self.plan.add(stage, |_| Ok(()))
            }
            Single::Neighbors { source } => {
                let (index, mut search) = (Artifact::open(&source, self.results)?, settings.neighbors.clone());
                let coordinates = index.input("coordinates").filter(|_| index.operation() == "ann_index");
                if coordinates.is_some() {
                    search.recall = index.parameters()["recall"].as_f64().unwrap_or(search.recall);
                    search.seed = index.parameters()["seed"].as_u64().unwrap_or(search.seed);
                }
                self.plan.neighbours(&self.coordinates(coordinates.unwrap_or(&source))?, &search)
            }
            Single::Connectivity { neighbors } => {
                self.plan.connectivity(&self.input(&neighbors, &["neighbors"], "indices")?, &settings.connectivity)
            }
            Single::Integration { sources } => self.integrate(sources)?,
            Single::EmbeddingInitialization { coordinates } => {
                self.plan.centres(&self.coordinates(&coordinates)?, &settings.embedding_initialization)
            }
            Single::Umap { graph, initialization } => {
                self.plan.umap(&self.graph(&graph)?, &self.centres(&initialization)?, &settings.umap.or_default())
            }
            Single::Tsne { graph, initialization } => {
                self.plan.tsne(&self.graph(&graph)?, &self.centres(&initialization)?, &settings.tsne.or_default())
            }
            Single::Leiden { graph } => {
                let mut clustering = settings.leiden.or_default();
                clustering.partitions.truncate(1);
                self.plan.leiden(&self.graph(&graph)?, &clustering).remove(0)
            }
            Single::Paris { graph } => {
                let paris = settings.paris.or_default();
                self.plan.check_paris(&paris)?;
                self.plan.paris(&self.graph(&graph)?, &paris)
            }
            Single::Labels { column } => {
                let (labels, id) = self.plan.labels(&column)?;
                let stage = Stage::new("labels", &json!({"names": digest(&labels.names)})).input("codes", &id);
                self.plan.add(stage, move |work| {
                    work.new.summary["names"] = json!(labels.names);
                    work.new.numbers("values", &[cells], &labels.codes.iter().map(|code| code + 1).collect::<Vec<_>>())
                })
            }
            Single::MembershipStrength { graph, clusters } => {
                self.plan.membership_strength(&self.graph(&graph)?, &self.input(&clusters, CLUSTERS, "values")?)
            }
            Single::Doublets { source } => {
                let (stored, doublets) = (self.components(&source)?, settings.doublets.or_default());
                if stored.group.find_array("loadings")?.is_none() {
                    return Err(Error::invalid("the settings of doublets", "it needs principal components"));
                }
                let matrix = self.normalized(assay, stored.input("normalized").unwrap_or_default())?;
                let (pca, samples) = (self.coordinates(&stored.id)?, doublets.sample_column.as_slice());
                self.plan.doublets(&matrix, &pca, &doublets, samples, &settings.neighbors)?
            }
            Single::Markers { clusters } => {
                let counts = self.counts(assay)?;
                self.plan.markers(&counts, &self.input(&clusters, CLUSTERS, "values")?)
            }
        };
        Ok(Some(output.id))
    }

    fn integrate(&mut self, sources: Vec<(String, String)>) -> Result<Output> {
        let integration = self.settings.integration.or_default();
        let (kinds, least) = if integration.method == Method::Wnn { (&["neighbors"][..], 1) } else { (GRAPHS, 2) };
        let inputs: Vec<_> = sources.iter().map(|(_, id)| self.input(id, kinds, "indices")).collect::<Result<_>>()?;
        if inputs.len() < 2 || inputs.iter().any(|input| input.width != inputs[0].width || input.width < least) {
            let problem = format!("give two or more, each with the same k of at least {least}");
            return Err(Error::invalid("the sources", problem));
        }
        if integration.method == Method::Snn {
            return Ok(self.plan.snn(inputs));
        }
        let modality = |((name, id), neighbours): ((String, String), Output)| {
            let coordinates =
                self.coordinates(Artifact::open(&id, self.results)?.input("coordinates").unwrap_or_default())?;
            Ok(Modality { name, coordinates, neighbours })
        };
        let modalities: Vec<_> = sources.into_iter().zip(inputs).map(modality).collect::<Result<_>>()?;
        Ok(self.plan.wnn(&modalities, &integration))
    }
}
