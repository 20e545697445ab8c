//! Paris: a hierarchy of clusters, and its cuts.

mod cut;
mod tree;

use cytearc_storage::{Context, Result};
use serde::{Deserialize, Serialize};

use self::tree::Tree;
use super::edges::Network;
use super::team::Team;
use super::{Checked, Graph, invalid, require};

/// The parameters of Paris.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Paris {
    /// The number of clusters, which are then labelled by falling size. Without it the cut keeps the clusters
    /// that last longest, and labels them by their first cells.
    #[serde(alias = "n_clusters")]
    pub clusters: Option<usize>,
    /// The fewest cells that such a cut splits off. The default is one more than a cell's neighbours.
    #[serde(alias = "min_cluster_size")]
    pub min_size: Option<usize>,
}

impl Paris {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        let Self { clusters, min_size } = *self;
        require(clusters != Some(0), "clusters", 0, "1 or more")?;
        min_size.map_or(Ok(()), |size| {
            require(size >= 2, "min_size", size, "2 or more")?;
            require(clusters.is_none(), "min_size", size, "left out when the number of clusters is given")
        })
    }

    /// The memory of [`run`](Self::run).
    pub fn bytes(&self, cells: usize, k: usize) -> u64 {
        Network::bytes(cells, k) + Tree::bytes(cells, k) + Tree::worker_bytes(cells, k)
    }

    /// Each cell's cluster, from 1, in the hierarchy of the sum of the graph's two directions.
    pub fn run(&self, graph: &Graph, context: &Context) -> Result<Vec<u32>> {
        self.check().and_then(|()| graph.check()).map_err(invalid("Paris"))?;
        let (cells, k) = (graph.cells(), graph.k);
        let step = || format!("Paris clustering of {cells} cells with {k} neighbours each");
        let team = Team::new(context, self.bytes(cells, k), Tree::worker_bytes(cells, k), step)?;
        context.progress.begin("Paris", cells as u64);
        let tree = Tree::new(Network::new(graph, |a, b| a + b, team), team, context);
        match self.clusters {
            Some(clusters) => tree.cut_into(clusters).map_err(invalid("Paris")),
            None => Ok(tree.lasting_cut(self.min_size.unwrap_or(k + 1))),
        }
    }
}
