//! Each step against its definition, and what all of them promise.

mod allocator;
mod harmony;
mod memory;
mod promises;
mod twins;

use cytearc_storage::{Context, Device};
use fastrand::Rng;

use super::*;

fn context(threads: usize) -> Context {
    Context { device: Device::Cpu, ..Context::with_limits(Some("4G"), Some(threads)).unwrap() }
}

/// Roughly normal clouds of unit spread, whose centres are `apart` times as spread.
fn clouds(len: usize, dims: usize, count: usize, apart: f32, seed: u64) -> Vec<f32> {
    let mut random = Rng::with_seed(seed);
    let mut normal = || 2.0 * (random.f32() + random.f32() + random.f32()) - 3.0;
    let centres: Vec<f32> = (0..count * dims).map(|_| apart * normal()).collect();
    centres.iter().cycle().take(len * dims).map(|centre| centre + normal()).collect()
}

fn neighbours(points: Points, k: usize, context: &Context) -> Neighbours {
    Index::build(points, &Search { k, ..Search::default() }, context).unwrap().neighbours(context).unwrap()
}

fn graph(points: Points, k: usize, context: &Context) -> Graph {
    Connectivity::default().run(&neighbours(points, k, context), context).unwrap()
}

fn distance(points: Points, a: usize, b: usize) -> f64 {
    points.row(a).iter().zip(points.row(b)).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt()
}

/// The distances to a point's nearest others, ascending.
fn true_distances(points: Points, of: usize, k: usize) -> Vec<f32> {
    let others = (0..points.len()).filter(|&other| other != of);
    let mut all: Vec<f32> = others.map(|other| distance(points, of, other) as f32).collect();
    all.select_nth_unstable_by(k - 1, f32::total_cmp);
    all.truncate(k);
    all.sort_by(f32::total_cmp);
    all
}
