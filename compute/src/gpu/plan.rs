//! Whether a scan runs on the GPU, and with what batches.

use std::sync::OnceLock;

use cytearc_storage::layout::{ByteSize, from_environment, parse_count};
use cytearc_storage::{Context, Device, Error, Result};

use super::backend::{GpuBackend, codec_for, stream_of};
use super::batch::Room;
use super::check::check_first_use;
use super::{Gpu, GpuKernel, failure};
use crate::Scan;
use crate::scan::Shape;

/// The most that one batch holds, compressed and decoded. nvCOMP wants thousands of streams at a time.
const LOAD_BYTES: usize = 16 << 20;
const DECODED_BYTES: usize = 512 << 20;
/// The least that is worth a batch.
const LEAST_LOAD: usize = 1 << 20;
const LEAST_DECODED: usize = 4 << 20;
/// The most rows in a band, which should be several batches.
const BAND_ROWS: usize = 1 << 17;
/// The most output for the rows of a band.
const OUTPUT_BYTES: usize = 64 << 20;

/// How a scan uses the GPU.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    gpu: &'static Gpu,
    pub(super) shape: Shape,
    pub(super) room: Room,
    /// Whether the host decodes even what the card could.
    pub(super) host_decodes: bool,
}

/// The plan for a scan, or `None` if it is to run on the CPU.
pub(crate) fn choose<K: GpuKernel>(scan: &Scan<K>, context: &Context) -> Result<Option<Plan>> {
    let (array, purpose) = (scan.array, scan.purpose);
    let card_decodes = array.encoding().is_some_and(|encoding| codec_for(stream_of(encoding), encoding).is_some());
    let against = || {
        let is_pointless = (!card_decodes).then(|| "it would have to decode the chunks for the GPU anyway".into());
        Ok(is_too_small(scan.elements(), "CYTEARC_GPU_FROM")?.or(is_pointless))
    };
    let plan = decide(purpose, context, against, || {
        let plan = Plan::new(scan, context)?;
        check_first_use::<K>(array, context).map(|()| plan)
    })?;
    if plan.is_some() && !card_decodes {
        log::info!(
            "the CPU decodes {}, as the card cannot do so safely: `cytearc-convert repack` writes a store that it can",
            array.place()
        );
    }
    Ok(plan)
}

/// Why `auto` leaves a job of this `size` to the CPU, unless the environment's `variable` says that it is large enough.
pub(super) fn is_too_small(size: u64, variable: &str) -> Result<Option<String>> {
    Ok(match from_environment(variable, parse_count)? {
        None => Some(format!("no measurement has shown where the GPU is faster, and {variable} is not set")),
        Some(least) => (size < least).then(|| format!("{size} elements are fewer than {variable}")),
    })
}

/// Runs `check` unless it has `passed` before.
pub(super) fn check_once(passed: &OnceLock<()>, check: impl FnOnce() -> Result<()>) -> Result<()> {
    passed.get().map_or_else(|| check().map(|()| *passed.get_or_init(|| ())), |()| Ok(()))
}

/// Calls `start` if a job is to run on the GPU. `against` gives the reason, if there is one, why `auto` should not try.
pub(super) fn decide<T>(
    purpose: &str,
    context: &Context,
    against: impl FnOnce() -> Result<Option<String>>,
    start: impl FnOnce() -> Result<T>,
) -> Result<Option<T>> {
    match context.device {
        Device::Cpu => return Ok(None),
        Device::Gpu => return start().map(Some),
        Device::Auto => {}
    }
    if let Some(reason) = against()? {
        log::debug!("{purpose} on the CPU: {reason}");
        return Ok(None);
    }
    match start() {
        Err(error @ (Error::Gpu { .. } | Error::OverBudget(_))) => {
            let problem = if let Error::Gpu { problem } = error { problem } else { error.to_string() };
            log::warn!("{purpose} on the CPU instead of the GPU: {problem}");
            Ok(None)
        }
        started => started.map(Some),
    }
}

impl Plan {
    /// Fits the workers and their batches to the budget, to the card's free memory and to the job.
    pub(super) fn new<K: GpuKernel>(scan: &Scan<K>, context: &Context) -> Result<Self> {
        if let Some(problem) = scan.kernel.refusal() {
            return Err(failure(problem));
        }
        let (gpu, kernel, spec) = (Gpu::get()?, scan.kernel, scan.array.spec());
        let constants = 4 * kernel.constants().len();
        // A batch also keeps the chunks that it was packed from, which are about its load again.
        let pinned = |load: usize, rows: usize| 2 * (constants + 2 * load + kernel.output_bytes(rows)) as u64;
        let band_rows = (OUTPUT_BYTES / (kernel.output_bytes(1) - kernel.output_bytes(0)).max(1)).clamp(1, BAND_ROWS);
        let mut shape = scan.shape(usize::MAX, band_rows, |rows| pinned(LEAST_LOAD, rows), context)?;
        let spare = (context.resources.free() / shape.workers as u64)
            .saturating_sub(scan.worker_bytes(shape.band) + pinned(0, shape.band));
        let band_bytes = 2 * shape.band.next_multiple_of(spec.chunks[0]) / spec.chunks[0]
            * kernel.columns().len()
            * spec.chunk_bytes();

        // A fifth is left for the driver, for nvCOMP's own code and for other programs.
        let free = gpu.free_memory()?;
        let usable = free / 5 * 4;
        let load = (spare as usize / 4).min(band_bytes).min(usable / 32 / shape.workers).clamp(LEAST_LOAD, LOAD_BYTES);
        let mut room = Room { constants, load, output: kernel.output_bytes(shape.band), decoded: 0, temp: 0 };
        let least = 2 * (room.device() + 2 * LEAST_DECODED);
        if usable < least {
            let (free, least) = (ByteSize(free as u64), ByteSize(least as u64 / 4 * 5));
            return Err(failure(format!("the card has {free} free, and {least} is needed: end other work on it")));
        }
        shape.workers = shape.workers.min(usable / least);
        room.decoded =
            ((usable / shape.workers / 2 - room.device()) / 2).min(band_bytes.max(LEAST_DECODED)).min(DECODED_BYTES)
                / 256
                * 256;
        room.temp = room.decoded;
        log::debug!("{} on the GPU: {shape:?}, {room:?}", scan.purpose);
        Ok(Self { gpu, shape, room, host_decodes: false })
    }

    /// Like [`Scan::run`].
    pub fn run<K: GpuKernel, S: Default, O: Send>(
        &self,
        scan: &Scan<K>,
        context: &Context,
        finish: impl Fn(&mut S, K::Partial) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let constants = scan.kernel.constants();
        scan.run_on(
            self.shape,
            context,
            || GpuBackend::new(self.gpu, self.room, scan.array, &constants, self.host_decodes),
            finish,
            merge,
        )
    }
}
