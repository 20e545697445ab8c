use std::cell::Cell;
use std::ops::Range;

use cytearc_layout::{CountLayout, DataType, OverBudget, Policy, Profile, Resources};
use serde::{Deserialize, Serialize};

use super::source::{ENTRY_BYTES, RowSource, SMALLEST_SLAB, slabs, smallest_slab};
use super::stored_type;
use crate::zarr::ArrayWriter;
use crate::{Context, Error, Result};

/// The most features in an assay, and cells in a store.
const MAX_LEN: usize = i32::MAX as usize;
/// The most chunks in a matrix: ten times what 100 million cells have by default.
const MAX_CHUNKS: usize = 1 << 30;
/// The most chunks in a shard.
const MAX_CHUNKS_PER_SHARD: u64 = 1 << 16;
/// Slab entries are counted in `u32`, at up to eight bytes each.
const MAX_SLAB: u64 = 1 << 28;
/// An encoder's blocks and compressor.
const ENCODER_BYTES: u64 = 6 << 20;

/// What to write of one assay's counts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MatrixRequest {
    /// Whether `countsT` is written beside `counts`.
    pub transposed: bool,
    /// The compression.
    pub profile: Profile,
    /// The chunk and shard sizes.
    pub policy: Policy,
    /// Whether a policy that does not fit the budget is halved until it does, rather than refused.
    pub fit: bool,
    /// The stored type, if it is not to follow from the values.
    pub data_type: Option<DataType>,
    /// Ascending features, over each set of which every cell's total is stored.
    pub feature_sets: Vec<Vec<u32>>,
}

/// A way to write a matrix within the budget.
#[derive(Debug, Clone)]
pub struct MatrixPlan {
    /// The chunks and shards.
    pub layout: CountLayout,
    pub(super) request: MatrixRequest,
    pub(super) workers: usize,
    pub(super) slabs: Vec<Range<usize>>,
    /// The memory for encoded chunks that wait their turn.
    pub(super) backlog: u64,
    /// The memory for entries that wait for the rest of their chunk, and the most that ever do.
    pub(super) tile_allowance: u64,
    pub(super) tile_peak: u64,
}

impl MatrixPlan {
    /// Plans to write `source`, or refuses and names a policy that fits. Nothing is written yet.
    pub fn new(source: &dyn RowSource, request: MatrixRequest, context: &Context) -> Result<Self> {
        let [cells, features] = source.shape();
        if cells.max(features) > MAX_LEN {
            let problem = format!("it has {cells} cells and {features} features, and the limit is {MAX_LEN} of each");
            return Err(Error::invalid(source.place(), problem));
        }
        let data_type = match request.data_type {
            Some(data_type) => data_type,
            None => stored_type::guess(source, context)?,
        };
        Self::for_type(source, request, data_type, &context.resources)
    }

    pub(super) fn for_type(
        source: &dyn RowSource,
        request: MatrixRequest,
        data_type: DataType,
        resources: &Resources,
    ) -> Result<Self> {
        let ([cells, features], policy) = (source.shape(), request.policy);
        let chunks = (cells * features) as u64 / (policy.chunk_bytes() / data_type.size() as u64).max(1);
        if chunks > MAX_CHUNKS as u64
            || policy.unit_bytes().min((cells * features * 8) as u64) / policy.chunk_bytes() > MAX_CHUNKS_PER_SHARD
        {
            let limits = format!("{MAX_CHUNKS} chunks, and {MAX_CHUNKS_PER_SHARD} in a shard");
            return Err(Error::invalid(
                source.place(),
                format!("{policy} passes the limit of {limits}: raise --chunk-bytes"),
            ));
        }
        let with =
            |policy| Self::for_layout(source, &request, CountLayout::new(source.shape(), data_type, policy), resources);
        let refusal = match with(policy) {
            Ok(plan) => return Ok(plan),
            Err(refusal) => refusal,
        };
        let least = Cell::new(refusal.needed);
        let fits = |policy| with(policy).map_err(|over| least.set(least.get().min(over.needed))).is_ok();
        match policy.fit((features * data_type.size()) as u64, fits) {
            None if request.fit => {
                let step =
                    format!("writing {cells} cells by {features} features of {data_type}, in the smallest layout,");
                Err(OverBudget { step, needed: least.get(), ..refusal }.into())
            }
            Some(smaller) if request.fit => {
                log::info!("writing {} with {smaller}, to fit the memory budget", source.place());
                Ok(with(smaller)?)
            }
            smaller => {
                let remedy = smaller.map(|smaller| format!("pass {smaller}, which fits but reads more slowly"));
                Err(OverBudget { remedy, ..refusal }.into())
            }
        }
    }

    pub(super) fn for_layout(
        source: &dyn RowSource,
        request: &MatrixRequest,
        layout: CountLayout,
        resources: &Resources,
    ) -> std::result::Result<Self, OverBudget> {
        let ([cells, features], size) = (layout.shape, layout.data_type.size() as u64);
        let orientations = [(layout.chunks, layout.chunks[0]), (layout.transposed_chunks, layout.transposed_chunks[1])];
        let orientations = &orientations[..1 + usize::from(request.transposed)];
        // A whole count is nearly always one byte, and so one four-byte entry of a tile.
        let tile_entry = if layout.data_type.is_unsigned() { 5 } else { 4 * size };
        let entry = ENTRY_BYTES + tile_entry * orientations.len() as u64;
        let chunk = orientations.iter().map(|([rows, columns], _)| (rows * columns) as u64 * size).max().unwrap_or(0);

        let per_feature = 24 + request.feature_sets.len() as u64;
        let shared =
            ArrayWriter::MEMORY.min(chunk * 8) * orientations.len() as u64 + 2 * chunk + per_feature * features as u64;
        let fixed = ENCODER_BYTES + source.reader_bytes() + 2 * chunk + 12 * features as u64;
        let step =
            || format!("writing {cells} cells by {features} features of {} with {}", layout.data_type, layout.policy);
        let workers = resources.workers_for(shared, fixed + entry * smallest_slab(source), step)?;

        // Slabs may have half of what is left, and tiles have the rest.
        let left = resources.free() - shared - workers as u64 * fixed;
        let slabs = slabs(source, (left / 2 / workers as u64 / entry).clamp(SMALLEST_SLAB, MAX_SLAB), workers);
        let slab = slabs.iter().map(|rows| source.entries_in(rows)).max().unwrap_or(0);
        let fullest = |band: usize| {
            (0..cells)
                .step_by(band)
                .map(|row| source.entries_in(&(row..cells.min(row + band))).min((band * features) as u64))
                .max()
        };
        let waiting = orientations.iter().map(|&(_, band)| fullest(band).unwrap_or(0) + 2 * workers as u64 * slab);
        Ok(Self {
            layout,
            request: request.clone(),
            workers,
            slabs,
            backlog: chunk.max(4 << 20),
            tile_allowance: left.saturating_sub(workers as u64 * slab * entry),
            tile_peak: waiting
                .map(|entries| entries.min(source.entries_before(cells)).min((cells * features) as u64) * tile_entry)
                .sum(),
        })
    }
}
