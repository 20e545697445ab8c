//! A run's neighbours as sparse matrices of cells by cells.

use std::ops::Range;

use cytearc_storage::counts::RowSource;
use cytearc_storage::results::Stored;
use cytearc_storage::{Context, DataType, Error, Numbers, Result, SparseRows};

pub(super) struct Graph {
    place: String,
    /// The edges out of each cell, `k` apiece.
    pub k: usize,
    targets: Vec<u32>,
    weights: Vec<f32>,
    /// If it is symmetric, the cells with an edge into each cell, and where those of each start.
    incoming: Option<(Vec<u32>, Vec<usize>)>,
    starts: Vec<u64>,
}

impl Graph {
    /// Reads `indices` and the array `weights`. A `symmetric` graph is W + Wᵀ − W∘Wᵀ, as Scanpy's connectivities are.
    pub fn read(stored: &Stored, weights: &str, symmetric: bool, context: &Context) -> Result<Self> {
        let (place, shape) = (stored.group.place(), stored.group.array("indices")?.spec().shape.clone());
        let &[cells, k] = &shape[..] else { return Err(Error::damaged(place, "its indices are not a matrix")) };
        let step = || format!("exporting a graph of {cells} cells with {k} neighbours each");
        context.resources.admit((cells * (12 * k + 16)) as u64, step)?;
        let (targets, weights) = (stored.numbers::<u32>("indices")?, stored.numbers::<f32>(weights)?);
        if weights.len() != targets.len() || targets.iter().any(|&target| target as usize >= cells) {
            return Err(Error::damaged(place, "its edges are not those of its cells"));
        }
        let mut graph = Self { place, k, targets, weights, incoming: None, starts: vec![0] };
        graph.incoming = symmetric.then(|| graph.incoming(cells));
        let mut row = Vec::new();
        for cell in 0..cells {
            graph.row(cell, &mut row);
            graph.starts.push(graph.starts[cell] + row.len() as u64);
        }
        Ok(graph)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        (12 * self.targets.len() + 16 * self.starts.len()) as u64
    }

    fn incoming(&self, cells: usize) -> (Vec<u32>, Vec<usize>) {
        // Shifted by one cell, so that filling each cell leaves the start of the next.
        let (mut sources, mut starts) = (vec![0; self.targets.len()], vec![0; cells + 2]);
        self.targets.iter().for_each(|&target| starts[target as usize + 2] += 1);
        (2..cells + 2).for_each(|cell| starts[cell] += starts[cell - 1]);
        for (edge, &target) in self.targets.iter().enumerate() {
            sources[starts[target as usize + 1]] = (edge / self.k) as u32;
            starts[target as usize + 1] += 1;
        }
        (sources, starts)
    }

    fn edges(&self, cell: usize) -> impl Iterator<Item = (u32, f32)> {
        (cell * self.k..(cell + 1) * self.k).map(|edge| (self.targets[edge], self.weights[edge]))
    }

    fn row(&self, cell: usize, row: &mut Vec<(u32, f32)>) {
        row.clear();
        row.extend(self.edges(cell));
        let Some((sources, starts)) = &self.incoming else { return };
        for &source in &sources[starts[cell]..starts[cell + 1]] {
            row.extend(self.edges(source as usize).find(|edge| edge.0 as usize == cell).map(|edge| (source, edge.1)));
        }
        row.sort_by_key(|edge| edge.0);
        row.dedup_by(|other, kept| {
            if other.0 == kept.0 {
                kept.1 = kept.1 + other.1 - kept.1 * other.1;
            }
            other.0 == kept.0
        });
        row.retain(|edge| edge.1 != 0.0);
    }
}

impl RowSource for Graph {
    fn place(&self) -> String {
        self.place.clone()
    }

    fn shape(&self) -> [usize; 2] {
        [self.starts.len() - 1; 2]
    }

    fn data_type(&self) -> DataType {
        DataType::F32
    }

    fn entries_before(&self, row: usize) -> u64 {
        self.starts[row]
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut SparseRows) -> Result<()> {
        let (mut row, mut entries) = (Vec::new(), (Vec::new(), Vec::<f32>::new()));
        out.indptr = (rows.start..=rows.end).map(|row| (self.starts[row] - self.starts[rows.start]) as usize).collect();
        for cell in rows {
            self.row(cell, &mut row);
            entries.extend(row.iter().copied());
        }
        (out.columns, out.values) = (entries.0, Numbers::from_slice(&entries.1));
        Ok(())
    }
}
