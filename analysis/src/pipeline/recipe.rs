//! The order of the stages, and what follows from switching one off.

use std::rc::Rc;

use cytearc_storage::counts::{Assay, CountStore, is_rna_kind};
use cytearc_storage::{Context, Error, Result};
use serde_json::json;

use super::cells::marked;
use super::joining::Modality;
use super::{Counts, Output, Plan, Scaling, Settings, Switch};
use crate::rna::{Pca, Weighting};

impl<'a> Plan<'a> {
    /// Plans the whole pipeline, on the cells that the settings mark and, if it is given, `subset` too.
    pub fn of(store: &'a CountStore, settings: &Settings, subset: Option<&[bool]>, context: &Context) -> Result<Self> {
        settings.check()?;
        let assay = store.assay(settings.assay.as_deref())?;
        let mut input = marked(store, &settings.cell_key)?;
        if let Some(subset) = subset {
            assert_eq!(subset.len(), input.len(), "a subset has a flag for each cell of the store");
            input.iter_mut().zip(subset).for_each(|(marked, chosen)| *marked &= chosen);
        }
        let others = settings.integration.0.as_ref().map_or(Ok(Vec::new()), |own| own.others(store, &assay))?;
        warn_of_unused(settings, &others.iter().chain([&assay]).collect::<Vec<_>>());
        let mut plan = Self::new(store, &assay, input, settings.filtering.0.as_ref(), context)?;
        plan.record.settings = json!(settings);
        settings.paris.0.iter().try_for_each(|paris| plan.check_paris(paris))?;

        let counts = plan.counts(assay)?;
        let coordinates = plan.coordinates(&counts, settings)?;
        let neighbours = plan.neighbours(&coordinates, &settings.neighbors);
        let graph = match &settings.integration.0 {
            Some(integration) => {
                let own = Modality { name: counts.assay.name.clone(), coordinates: coordinates.clone(), neighbours };
                plan.integrate(own, others, integration, settings)?
            }
            None => plan.connectivity(&neighbours, &settings.connectivity),
        };
        let (umap, tsne) = (plan.unless_off("umap", &settings.umap), settings.tsne.0.as_ref());
        if umap.is_some() || tsne.is_some() {
            let centres = plan.centres(&coordinates, &settings.embedding_initialization);
            umap.map(|umap| plan.umap(&graph, &centres, umap));
            tsne.map(|tsne| plan.tsne(&graph, &centres, tsne));
        }
        let clusters = plan.clusters(&coordinates, &graph, settings);
        if let Some(clusters) = plan.with_clusters("membership_strength", &settings.membership_strength, &clusters) {
            plan.membership_strength(&graph, clusters);
        }
        if let Some(clusters) = plan.with_clusters("markers", &settings.markers, &clusters) {
            match counts.assay.is_transposed() {
                true => drop(plan.markers(&counts, clusters)),
                false => plan.skip("markers", "they are found only in RNA assays"),
            }
        }
        Ok(plan)
    }

    /// The settings of a stage that is on. One that is off is recorded as skipped.
    fn unless_off<'s, T>(&mut self, name: &str, stage: &'s Switch<T>) -> Option<&'s T> {
        if stage.0.is_none() {
            self.skip(name, "off");
        }
        stage.0.as_ref()
    }

    fn with_clusters<'c, T>(
        &mut self,
        name: &str,
        stage: &Switch<T>,
        clusters: &'c Option<Output>,
    ) -> Option<&'c Output> {
        self.unless_off(name, stage)?;
        if clusters.is_none() {
            self.skip(name, "it needs leiden");
        }
        clusters.as_ref()
    }

    /// The stages from an assay's counts to the coordinates that its graph is built on.
    pub(super) fn coordinates(&mut self, counts: &Rc<Counts<'a>>, settings: &Settings) -> Result<Output> {
        let (assay, weighting) = (&counts.assay, Weighting::of(&counts.assay.kind));
        self.require_measured(assay)?;
        if settings.harmony.0.is_some() && settings.pca.dims == 0 && weighting != Some(Weighting::TfIdf) {
            return Err(Error::invalid("the settings of harmony", "it corrects components: raise --pca-dims from 0"));
        }
        let reduced = match weighting {
            Some(weighting) => self.reduce_all_features(counts, weighting, settings),
            None if is_rna_kind(&assay.kind) => self.reduce_genes(counts, settings)?,
            None => {
                let problem =
                    format!("its type is {}, and the pipeline takes RNA, ADT or ATAC: pass --assay", assay.kind);
                return Err(Error::invalid(assay.group.place(), problem));
            }
        };
        match self.unless_off("harmony", &settings.harmony) {
            Some(harmony) => self.harmony(&reduced, harmony),
            None => Ok(reduced),
        }
    }

    /// Refuses cells that a merged assay has no counts of: their zeros are not measurements.
    pub(super) fn require_measured(&self, assay: &Assay) -> Result<()> {
        let column = format!("{}_I", assay.name);
        let membership = self.store.cells.group.find_array(&column)?;
        if membership.is_none_or(|array| array.attributes.get("role").is_none_or(|role| role != "assay_membership")) {
            return Ok(());
        }
        match marked(self.store, &column)?.iter().zip(&*self.kept).filter(|&(&is, &kept)| kept && !is).count() {
            0 => Ok(()),
            cells => {
                let problem = format!("it did not measure {cells} of the selected cells: pass --where {column}");
                Err(Error::invalid(assay.group.place(), problem))
            }
        }
    }

    fn reduce_genes(&mut self, counts: &Rc<Counts<'a>>, settings: &Settings) -> Result<Output> {
        let summary = self.gene_summary(counts);
        if let Some(cycle) = self.unless_off("cell_cycle", &settings.cell_cycle) {
            self.cell_cycle(counts, &summary, cycle)?;
        }
        let genes = self.variable_genes(counts, &summary, &settings.hvg);
        let matrix = self.normalize(counts, Scaling::Genes(genes, settings.normalization.clone()));
        let pca = self.pca(&matrix, &settings.pca);
        match self.unless_off("doublets", &settings.doublets) {
            Some(_) if settings.pca.dims == 0 => self.skip("doublets", "it needs principal components"),
            Some(doublets) => {
                // Cells of different batches never share a droplet.
                let batches = settings.harmony.0.as_ref().map_or(&[][..], |harmony| &harmony.batch_columns);
                let samples = doublets.sample_column.as_ref().map_or(batches, std::slice::from_ref);
                self.doublets(&matrix, &pca, doublets, samples, &settings.neighbors)?;
            }
            None => {}
        }
        Ok(pca)
    }

    fn reduce_all_features(&mut self, counts: &Rc<Counts<'a>>, weighting: Weighting, settings: &Settings) -> Output {
        let matrix = self.normalize(counts, Scaling::All(weighting));
        match weighting {
            Weighting::Clr => {
                self.pca(&matrix, &Pca { dims: settings.pca.dims.min(counts.names.len()), ..settings.pca })
            }
            Weighting::TfIdf => self.lsi(&matrix, &settings.lsi),
        }
    }

    /// The stages that cluster a graph, and the output `clusters` unless Leiden is off.
    fn clusters(&mut self, coordinates: &Output, graph: &Output, settings: &Settings) -> Option<Output> {
        let leiden = self.unless_off("leiden", &settings.leiden).map(|own| (own, self.leiden(graph, own)));
        if let Some(paris) = self.unless_off("paris", &settings.paris) {
            self.paris(graph, paris);
        }
        let (leiden, candidates) = leiden?;
        let is_chosen = |&resolution: &f64| candidates.len() == 1 || leiden.selected == Some(resolution);
        let chosen = match leiden.partitions.iter().position(is_chosen) {
            Some(at) => {
                self.skip("cluster_selection", &format!("{} was chosen", candidates[at].name));
                candidates[at].clone()
            }
            None => self.select_clusters(coordinates, &candidates, &settings.cluster_selection),
        };
        let clusters = self.alias("clusters", &chosen);
        self.label_column("clusters", &clusters, "values");
        self.record.columns.rotate_right(1);
        Some(clusters)
    }
}

/// Warns of changed settings that none of a run's assays has a stage for.
fn warn_of_unused(settings: &Settings, assays: &[&Assay]) {
    let has = |wanted: Option<Weighting>| assays.iter().any(|assay| Weighting::of(&assay.kind) == wanted);
    let (usual, rna) = (Settings::default(), has(None));
    for (section, is_unused, scope) in [
        ("hvg", !rna && settings.hvg != usual.hvg, "RNA"),
        ("normalization", !rna && settings.normalization != usual.normalization, "RNA"),
        (
            "pca",
            !rna && !has(Some(Weighting::Clr)) && settings.pca != usual.pca,
            "RNA and ADT, and peaks take lsi.dims",
        ),
        ("lsi", !has(Some(Weighting::TfIdf)) && settings.lsi != usual.lsi, "ATAC"),
    ] {
        if is_unused {
            log::warn!("the settings of {section} have no effect: they are for {scope}");
        }
    }
}
