use cytearc_compute::graph::{Connectivity, Harmony, KMeans, Paris, Search, Silhouette, Tsne, Umap};
use cytearc_storage::{Error, Result};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Clustering, Integration};
use crate::rna::{CellCycle, Doublets, Filter, Lsi, Normalization, Pca, VariableGenes};

/// The settings of a stage that can be off. As JSON it is `false`, `true` for the defaults, or an object.
#[derive(Debug, Clone, PartialEq)]
pub struct Switch<T>(pub Option<T>);

impl<T: Default + Clone> Switch<T> {
    /// Its settings, also if it is off.
    pub(super) fn or_default(&self) -> T {
        self.0.clone().unwrap_or_default()
    }

    fn on() -> Self {
        Self(Some(T::default()))
    }
}

impl<T: Serialize> Serialize for Switch<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match &self.0 {
            Some(settings) => settings.serialize(serializer),
            None => false.serialize(serializer),
        }
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(on) => Ok(Self(on.then(T::default))),
            fields @ Value::Object(_) => T::deserialize(fields).map(|own| Self(Some(own))).map_err(D::Error::custom),
            _ => Err(D::Error::custom("expected true, false or the stage's settings")),
        }
    }
}

/// The settings of a stage that has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

impl NoSettings {
    fn check(&self) -> std::result::Result<(), String> {
        Ok(())
    }
}

/// All that decides a run's results, by stage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Settings {
    /// The assay, unless it is the store's default.
    pub assay: Option<String>,
    /// The boolean cell column that marks the cells to start from.
    pub cell_key: String,
    pub filtering: Switch<Filter>,
    pub cell_cycle: Switch<CellCycle>,
    pub hvg: VariableGenes,
    pub normalization: Normalization,
    pub pca: Pca,
    pub lsi: Lsi,
    pub harmony: Switch<Harmony>,
    pub doublets: Switch<Doublets>,
    pub neighbors: Search,
    pub connectivity: Connectivity,
    pub integration: Switch<Integration>,
    pub embedding_initialization: KMeans,
    pub umap: Switch<Umap>,
    pub tsne: Switch<Tsne>,
    pub leiden: Switch<Clustering>,
    pub paris: Switch<Paris>,
    pub cluster_selection: Silhouette,
    pub membership_strength: Switch<NoSettings>,
    pub markers: Switch<NoSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            assay: None,
            cell_key: "I".into(),
            filtering: Switch::on(),
            cell_cycle: Switch::on(),
            hvg: VariableGenes::default(),
            normalization: Normalization::default(),
            pca: Pca::default(),
            lsi: Lsi::default(),
            harmony: Switch(None),
            doublets: Switch::on(),
            neighbors: Search::default(),
            connectivity: Connectivity::default(),
            integration: Switch(None),
            embedding_initialization: KMeans::default(),
            umap: Switch::on(),
            tsne: Switch(None),
            leiden: Switch::on(),
            paris: Switch::on(),
            cluster_selection: Silhouette::default(),
            membership_strength: Switch(None),
            markers: Switch::on(),
        }
    }
}

impl Settings {
    /// Refuses a value that is out of range, or settings that exclude each other.
    pub fn check(&self) -> Result<()> {
        let named = |stage: &str, checked: std::result::Result<(), String>| {
            checked.map_err(|problem| Error::invalid(format!("the settings of {stage}"), problem))
        };
        macro_rules! check {
            ($($always:ident),*; $($switched:ident),*) => {
                $(named(stringify!($always), self.$always.check())?;)*
                $(self.$switched.0.iter().try_for_each(|own| named(stringify!($switched), own.check()))?;)*
            };
        }
        check!(hvg, normalization, pca, lsi, neighbors, connectivity, embedding_initialization, cluster_selection;
            filtering, cell_cycle, harmony, doublets, integration, umap, tsne, leiden, paris, membership_strength, markers);
        Ok(())
    }
}
