//! The stages from coordinates to a graph and its layout.

use cytearc_compute::graph::{Centres, Connectivity, Graph, Index, KMeans, Neighbours, Points, Search, Tsne, Umap};
use cytearc_storage::{Context, Result};
use serde_json::json;

use super::{Output, Plan, Stage, Work};

impl Work<'_> {
    /// Loads the neighbour lists of an earlier stage.
    pub fn neighbours(&mut self, neighbours: &Output) -> Result<Neighbours> {
        let (indices, k) = self.load(neighbours, "indices")?;
        Ok(Neighbours { k, indices, distances: self.load(neighbours, "distances")?.0 })
    }

    /// Loads the graph of an earlier stage.
    pub fn graph(&mut self, graph: &Output) -> Result<Graph> {
        let (targets, k) = self.load(graph, "indices")?;
        Ok(Graph { k, targets, weights: self.load(graph, "weights")?.0 })
    }

    /// Stores a graph as the stage's result.
    pub fn save_graph(&mut self, graph: &Graph) -> Result<()> {
        let shape = [graph.cells(), graph.k];
        self.new.numbers("indices", &shape, &graph.targets)?;
        self.new.numbers("weights", &shape, &graph.weights)
    }

    /// Where each cell starts in a layout of `dims` dimensions, from the k-means centres of an earlier stage.
    pub fn start(&mut self, centres: &Output, dims: usize) -> Result<Vec<f32>> {
        let (values, own_dims) = self.load(centres, "cluster_centers")?;
        let labels = self.load(centres, "cluster_labels")?.0;
        let inertia = self.stored(centres)?.summary()["inertia"].as_f64().unwrap_or_default();
        let start = Centres { dims: own_dims, values, labels, inertia }.start(dims);
        self.hold(size_of_val(&start[..]) as u64);
        Ok(start)
    }
}

impl Plan<'_> {
    /// The memory of a loaded graph, or of neighbour lists.
    pub fn graph_bytes(&self, graph: &Output) -> u64 {
        self.matrix_bytes(2 * graph.width)
    }

    /// The memory of [`Work::start`].
    pub fn start_bytes(&self, centres: &Output, dims: usize) -> u64 {
        self.matrix_bytes(1 + dims) + 4 * centres.width as u64
    }

    /// Adds the search for each cell's nearest neighbours.
    pub fn neighbours(&mut self, coordinates: &Output, search: &Search) -> Output {
        let cells = self.cells();
        let stage = Stage::new("neighbors", search)
            .input("coordinates", &coordinates.id)
            .needs(self.matrix_bytes(coordinates.width) + search.bytes(cells, coordinates.width))
            .width(search.k.min(cells - 1));
        let (coordinates, search) = (coordinates.clone(), search.clone());
        self.add(stage, move |work| {
            let (values, dims) = work.load(&coordinates, "values")?;
            let found = Index::build(Points::new(&values, dims)?, &search, &work.context)?.neighbours(&work.context)?;
            work.note(format!("{} for each cell", found.k));
            work.new.numbers("indices", &[cells, found.k], &found.indices)?;
            work.new.numbers("distances", &[cells, found.k], &found.distances)
        })
    }

    /// Adds the weights that turn neighbour lists into a graph.
    pub fn connectivity(&mut self, neighbours: &Output, connectivity: &Connectivity) -> Output {
        let stage = Stage::new("connectivity", connectivity)
            .input("neighbors", &neighbours.id)
            .needs(self.graph_bytes(neighbours) + connectivity.bytes(self.cells(), neighbours.width))
            .width(neighbours.width);
        let (neighbours, connectivity) = (neighbours.clone(), connectivity.clone());
        self.add(stage, move |work| {
            let graph = connectivity.run(&work.neighbours(&neighbours)?, &work.context)?;
            work.save_graph(&graph)
        })
    }

    /// Adds the k-means centres that layouts start from. Its width is the number of their coordinates in all.
    pub fn centres(&mut self, coordinates: &Output, means: &KMeans) -> Output {
        let cells = self.cells();
        let streamed = means.streamed || means.batch_size.is_some_and(|size| size < cells);
        let means = &KMeans { streamed, batch_size: None, ..means.clone() };
        let loaded = if means.streamed { 0 } else { self.matrix_bytes(coordinates.width) };
        let stage = Stage::new("embedding_initialization", means)
            .input("coordinates", &coordinates.id)
            .needs(loaded + means.bytes(cells, coordinates.width))
            .width(means.centres.min(cells) * coordinates.width);
        let (coordinates, means) = (coordinates.clone(), means.clone());
        self.add(stage, move |work| {
            let found = if means.streamed {
                let stored = work.stored(&coordinates)?;
                let read = |rows| stored.rows("values", rows);
                means.fit_streamed(cells, stored.shape("values")?[1], read, &work.context)?
            } else {
                let (values, dims) = work.load(&coordinates, "values")?;
                means.fit(Points::new(&values, dims)?, &work.context)?
            };
            let centres = found.values.len() / found.dims;
            work.note(format!("{centres} centres"));
            work.new.summary["inertia"] = json!(found.inertia);
            work.new.numbers("cluster_centers", &[centres, found.dims], &found.values)?;
            work.new.numbers("cluster_labels", &[cells], &found.labels)
        })
    }

    /// Adds a UMAP of a graph.
    pub fn umap(&mut self, graph: &Output, centres: &Output, umap: &Umap) -> Output {
        let (stage, bytes, umap) = (Stage::new("umap", umap), umap.bytes(self.cells(), graph.width), umap.clone());
        self.lay_out(stage, bytes, umap.dims, [graph, centres], move |graph, start, context| {
            umap.run(graph, start, context)
        })
    }

    /// Adds a t-SNE of a graph.
    pub fn tsne(&mut self, graph: &Output, centres: &Output, tsne: &Tsne) -> Output {
        let (stage, bytes, tsne) = (Stage::new("tsne", tsne), tsne.bytes(self.cells(), graph.width), tsne.clone());
        self.lay_out(stage, bytes, 2, [graph, centres], move |graph, start, context| tsne.run(graph, start, context))
    }

    fn lay_out(
        &mut self,
        stage: Stage,
        bytes: u64,
        dims: usize,
        [graph, centres]: [&Output; 2],
        run: impl FnOnce(&Graph, &[f32], &Context) -> Result<Vec<f32>> + 'static,
    ) -> Output {
        let stage = stage
            .input("graph", &graph.id)
            .input("start", &centres.id)
            .needs(self.graph_bytes(graph) + self.start_bytes(centres, dims) + bytes)
            .width(dims);
        let (cells, graph, centres) = (self.cells(), graph.clone(), centres.clone());
        let output = self.add(stage, move |work| {
            let layout = run(&work.graph(&graph)?, &work.start(&centres, dims)?, &work.context)?;
            work.new.numbers("values", &[cells, dims], &layout)
        });
        self.layout(&output);
        output
    }
}
