//! Points, and their distances in blocks.

use bytemuck::{Pod, Zeroable};
use cytearc_storage::{Error, Result};
use fearless_simd::{dispatch, f32x16, prelude::*, u32x16};

use super::team::{Team, prefetch};

/// The points in a panel, which holds them an axis to a [`Line`].
pub(crate) const WIDTH: usize = 32;

/// One value for each point of a panel.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [f32; WIDTH]);

impl Line {
    #[inline(always)]
    pub fn half<S: Simd>(&self, simd: S, half: usize) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0.as_chunks().0[half])
    }
}

/// Rows of finite coordinates.
#[derive(Debug, Clone, Copy)]
pub struct Points<'a> {
    values: &'a [f32],
    dims: usize,
}

impl<'a> Points<'a> {
    /// Takes `values` as rows of `dims`.
    pub fn new(values: &'a [f32], dims: usize) -> Result<Self> {
        // Sums of squares must stay finite.
        const LARGEST: f32 = 1e15;
        let refuse = |problem: String| Err(Error::invalid("coordinates", problem));
        if values.is_empty() || !values.len().is_multiple_of(dims) || values.len() / dims > i32::MAX as usize {
            return refuse(format!("{} values do not make from 1 to 2^31 rows of {dims}", values.len()));
        }
        match first_outside(values, -LARGEST, LARGEST) {
            Some(at) => refuse(format!("row {} has {:e}: each must be a number within ±1e15", at / dims, values[at])),
            None => Ok(Self { values, dims }),
        }
    }

    /// Rows that were taken from checked ones, or are means of them.
    pub(crate) fn derived(values: &'a [f32], dims: usize) -> Self {
        Self { values, dims }
    }

    /// The number of points, which is never 0.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.values.len() / self.dims
    }

    /// The coordinates of each.
    pub fn dims(&self) -> usize {
        self.dims
    }

    /// One point.
    #[inline(always)]
    pub fn row(&self, at: usize) -> &'a [f32] {
        &self.values[at * self.dims..][..self.dims]
    }

    /// Every point.
    pub fn rows(&self) -> std::slice::ChunksExact<'a, f32> {
        self.values.chunks_exact(self.dims)
    }

    pub(crate) fn pick(self, chosen: &[u32]) -> impl ExactSizeIterator<Item = &'a [f32]> {
        chosen.iter().enumerate().map(move |(step, &at)| {
            chosen
                .get(step + 8)
                .into_iter()
                .for_each(|&later| prefetch(&self.row(later as usize)[..self.dims.min(64)]));
            self.row(at as usize)
        })
    }

    pub(super) fn gather(&self, chosen: &[u32]) -> Vec<f32> {
        let mut values = Vec::with_capacity(chosen.len() * self.dims);
        self.pick(chosen).for_each(|row| values.extend_from_slice(row));
        values
    }

    /// The points in an order that keeps equal ones together. Cells that start a layout together have their
    /// neighbours in common, so this order keeps those in the cache.
    pub(super) fn equals_together(&self) -> Vec<u32> {
        let mut order: Vec<u32> = (0..self.len() as u32).collect();
        order.sort_unstable_by_key(|&at| {
            let row = self.row(at as usize);
            (row[0] as i32, row[self.dims - 1].to_bits(), at)
        });
        order
    }

    /// For each point, the nearest of `centres`, or the first of equals, and its squared distance.
    pub(super) fn nearest(&self, centres: Points, team: Team) -> (Vec<u32>, Vec<f32>) {
        let (mut labels, mut squares) = (vec![0; self.len()], vec![0.0; self.len()]);
        let step = ((1 << 24) / centres.values.len()).clamp(1, 4096).next_multiple_of(WIDTH);
        let items = self.values.chunks(step * self.dims).zip(labels.chunks_mut(step).zip(squares.chunks_mut(step)));
        team.each(items, |panel, (values, (labels, squares))| {
            let outputs = labels.chunks_mut(WIDTH).zip(squares.chunks_mut(WIDTH));
            for (rows, (labels, squares)) in values.chunks(WIDTH * self.dims).zip(outputs) {
                pack(rows.chunks_exact(self.dims), self.dims, panel);
                dispatch!(team.level, simd => nearest_in(simd, panel, centres, labels, squares));
            }
        });
        (labels, squares)
    }
}

/// Sets `panels` to `rows`, `dims` lines to a panel. The last one is filled up with zeros.
pub(super) fn pack<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>, dims: usize, panels: &mut Vec<Line>) {
    panels.clear();
    panels.reserve_exact(rows.len().div_ceil(WIDTH) * dims);
    panels.resize(rows.len().div_ceil(WIDTH) * dims, Line::default());
    for (at, row) in rows.enumerate() {
        panels[at / WIDTH * dims..].iter_mut().zip(row).for_each(|(line, &value)| line.0[at % WIDTH] = value);
    }
}

/// The squared distances from the points of a panel to each of `others`, summed axis by axis with one rounding each.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(super) fn squares<S: Simd, const N: usize>(simd: S, panel: &[Line], others: [&[f32]; N]) -> [Line; N] {
    let (lanes, mut out) = (S::f32s::LEN, [Line::default(); N]);
    assert!(others.iter().all(|other| other.len() == panel.len()));
    for first in (0..WIDTH).step_by(2 * lanes) {
        let mut sums = [[S::f32s::splat(simd, 0.0); 2]; N];
        for (axis, line) in panel.iter().enumerate() {
            for part in 0..2 {
                let values = S::f32s::from_slice(simd, &line.0[first + part * lanes..][..lanes]);
                for other in 0..N {
                    let difference = values - others[other][axis];
                    sums[other][part] = difference.mul_add_precise(difference, sums[other][part]);
                }
            }
        }
        for other in 0..N {
            for part in 0..2 {
                sums[other][part].store_slice(&mut out[other].0[first + part * lanes..][..lanes]);
            }
        }
    }
    out
}

/// Four rows from `first` on, which is what keeps [`squares`] busy. Past the end the last is repeated.
#[inline(always)]
pub(super) fn four<'a>(points: Points<'a>, first: usize, len: usize) -> [&'a [f32]; 4] {
    let row = |offset: usize| points.row((first + offset).min(len - 1));
    [row(0), row(1), row(2), row(3)]
}

#[inline(always)]
fn nearest_in<S: Simd>(simd: S, panel: &[Line], centres: Points, labels: &mut [u32], least: &mut [f32]) {
    let (mut best, len) = ([(f32x16::splat(simd, f32::INFINITY), u32x16::splat(simd, 0)); 2], centres.len());
    for first in (0..len).step_by(4) {
        for (offset, line) in squares(simd, panel, four(centres, first, len)).iter().enumerate() {
            for (half, (least, label)) in best.iter_mut().enumerate() {
                let nearer = line.half(simd, half).simd_lt(*least);
                *least = nearer.select(line.half(simd, half), *least);
                *label = nearer.select(u32x16::splat(simd, (first + offset) as u32), *label);
            }
        }
    }
    for (at, (label, least)) in labels.iter_mut().zip(least).enumerate() {
        (*least, *label) = (best[at / 16].0[at % 16], best[at / 16].1[at % 16]);
    }
}

/// The squared distance between two rows, in double precision.
#[inline(always)]
pub(super) fn exact_square<A: Copy + Into<f64>, B: Copy + Into<f64>>(a: &[A], b: &[B]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<4>(), b.as_chunks::<4>(), [0.0; 4]);
    let square = |a: A, b: B| (a.into() - b.into()) * (a.into() - b.into());
    for (a, b) in a.iter().zip(b) {
        (0..4).for_each(|lane| sums[lane] += square(a[lane], b[lane]));
    }
    a_rest.iter().zip(b_rest).fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, (&a, &b)| sum + square(a, b))
}

/// The place of the first value that is not from `least` to `most`.
pub(super) fn first_outside(values: &[f32], least: f32, most: f32) -> Option<usize> {
    let is_inside = |value: &f32| (least <= *value) & (*value <= most);
    // A loop that cannot stop early is one of whole vectors.
    let all_inside = values.iter().fold(true, |all, value| all & is_inside(value));
    if all_inside { None } else { values.iter().position(|value| !is_inside(value)) }
}
