//! Edge weights from neighbour distances, as in UMAP's fuzzy sets.

use cytearc_storage::{Context, Result};
use fearless_simd::{dispatch, f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use super::math::decay;
use super::team::Team;
use super::{Checked, Graph, Neighbours, invalid, require};

const TOLERANCE: f32 = 1e-5;
/// The least scale, as a share of the mean distance.
const LEAST_SCALE: f32 = 1e-3;

/// The parameters of the weights.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Connectivity {
    /// The neighbours at a positive distance that get the full weight of 1.
    pub local_connectivity: f64,
    /// A cell's weights add up to this times log2(k + 1).
    pub bandwidth: f64,
}

impl Default for Connectivity {
    fn default() -> Self {
        Self { local_connectivity: 1.0, bandwidth: 1.5 }
    }
}

impl Connectivity {
    /// Names a parameter that cannot be used.
    pub fn check(&self) -> Checked {
        let Self { local_connectivity: local, bandwidth } = *self;
        require(local.is_finite() && local >= 0.0, "local_connectivity", local, "0 or more")?;
        require(bandwidth.is_finite() && bandwidth > 0.0, "bandwidth", bandwidth, "above 0")
    }

    /// The memory of [`run`](Self::run).
    pub fn bytes(&self, cells: usize, k: usize) -> u64 {
        (8 * cells * k) as u64 + worker_bytes(k)
    }

    /// The graph of `neighbours`, with its edges in their order.
    pub fn run(&self, neighbours: &Neighbours, context: &Context) -> Result<Graph> {
        self.check().and_then(|()| neighbours.check()).map_err(invalid("connectivity"))?;
        let (cells, k) = (neighbours.cells(), neighbours.k);
        let step = || format!("connecting {cells} cells to {k} neighbours each");
        let team = Team::new(context, self.bytes(cells, k), worker_bytes(k), step)?;
        let mean = neighbours.distances.iter().copied().map(f64::from).sum::<f64>() / (cells * (k + 1)) as f64;
        let target = (libm::log2((k + 1) as f64) * self.bandwidth) as f32;
        let mut weights = vec![0.0; cells * k];
        let items = neighbours.distances.chunks(4096 * k).zip(weights.chunks_mut(4096 * k));
        team.each(items, |excess: &mut Vec<[f32; 16]>, (distances, weights)| {
            excess.resize(k, [0.0; 16]);
            for (distances, weights) in distances.chunks(16 * k).zip(weights.chunks_mut(16 * k)) {
                let mut floors = [0.0; 16];
                for (lane, row) in distances.chunks(k).enumerate() {
                    let near = self.full_weight_within(row);
                    let mean = if near > 0.0 { row.iter().sum::<f32>() / (k + 1) as f32 } else { mean as f32 };
                    floors[lane] = LEAST_SCALE * mean;
                    excess.iter_mut().zip(row).for_each(|(excess, distance)| excess[lane] = (near - distance).min(0.0));
                }
                dispatch!(team.level, simd => weigh(simd, excess, floors, target));
                for (lane, row) in weights.chunks_mut(k).enumerate() {
                    row.iter_mut().zip(excess.iter()).for_each(|(weight, found)| *weight = found[lane]);
                }
            }
        });
        Ok(Graph { k, targets: neighbours.indices.clone(), weights })
    }

    fn full_weight_within(&self, distances: &[f32]) -> f32 {
        let positive = &distances[distances.partition_point(|&distance| distance == 0.0)..];
        let (whole, part) = (self.local_connectivity as usize, self.local_connectivity.fract() as f32);
        let Some(&next) = positive.get(whole) else { return positive.last().copied().unwrap_or(0.0) };
        let before = whole.checked_sub(1).map_or(0.0, |at| positive[at]);
        before + part * (next - before)
    }
}

fn worker_bytes(k: usize) -> u64 {
    (64 * k + 4096) as u64
}

/// Turns the negated excess distances of 16 cells into weights, by bisecting for the scale of each.
#[inline(always)]
fn weigh<S: Simd>(simd: S, rows: &mut [[f32; 16]], floors: [f32; 16], target: f32) {
    let [mut low, mut scale, mut high] = [0.0, 1.0, f32::INFINITY].map(|value| f32x16::splat(simd, value));
    for _ in 0..64 {
        let mut error = f32x16::splat(simd, -target);
        for row in rows.iter() {
            error += decay(f32x16::load_array_ref(simd, row) / scale);
        }
        let settled = error.abs().simd_lt(TOLERANCE);
        if settled.all_true() {
            break;
        }
        let over = error.simd_gt(0.0);
        (low, high) = (over.select(low, scale), over.select(scale, high));
        scale = settled.select(scale, high.simd_eq(f32::INFINITY).select(scale * 2.0, (low + high) * 0.5));
    }
    let scale = scale.max(f32x16::load_array(simd, floors));
    for row in rows {
        *row = decay(f32x16::load_array_ref(simd, row) / scale).min(1.0).to_array();
    }
}
