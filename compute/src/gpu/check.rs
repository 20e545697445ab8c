//! The GPU against the CPU, whose kernels are in turn tested against their definitions.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use cytearc_codecs::{Compressor, Shuffle, Stream};
use cytearc_storage::io::MemoryStore;
use cytearc_storage::zarr::Array;
use cytearc_storage::{Context, Device, Draft, Error, Result};

use super::example::Size;
use super::{GpuKernel, Plan, failure, products, search};
use crate::graph::team::Team;
use crate::{AlleleCounter, Cpu, Scan, Totaller};

const COMPRESSORS: [Compressor; 9] = [
    Compressor::BLOSC_LZ4,
    Compressor::BLOSC_ZSTD,
    Compressor::Blosc { stream: Stream::Zlib, shuffle: Shuffle::Bits },
    Compressor::Blosc { stream: Stream::Lz4, shuffle: Shuffle::Bytes },
    Compressor::Zstd,
    Compressor::Lz4,
    Compressor::Gzip,
    Compressor::Zlib,
    Compressor::None,
];
const SEEDS: u64 = 12;

fn scan<'a, K>(array: &'a Array, kernel: &'a K, rows: &'a Range<usize>) -> Scan<'a, K> {
    Scan { array, rows: std::slice::from_ref(rows), kernel, purpose: "checking the GPU", finish_bytes: (0, 0) }
}

/// Fails unless both devices give the same partials under `plan`.
fn compare<K: GpuKernel>(scan: &Scan<K>, plan: &Plan, context: &Context) -> Result<()> {
    let (mut on_gpu, mut on_cpu) = (Vec::new(), Vec::new());
    let keep = |partials: &mut Vec<_>, partial| {
        partials.push(partial);
        Ok(())
    };
    plan.run(scan, context, |(), partial| Ok(partial), |partial| keep(&mut on_gpu, partial))?;
    scan.run_on(
        plan.shape,
        context,
        || Ok(Cpu::default()),
        |(), partial| Ok(partial),
        |partial| keep(&mut on_cpu, partial),
    )?;
    if on_gpu == on_cpu {
        return Ok(());
    }
    let (name, spec, codecs) = (K::PROGRAM.name, scan.array.spec(), scan.array.codec_names());
    let input = format!("{} of {:?} in chunks of {:?} ({codecs})", spec.element, spec.shape, spec.chunks);
    Err(failure(format!(
        "{name} gave a wrong answer for {input}: please report this, with the output of `cytearc doctor`"
    )))
}

/// Checks one small example. Some seeds take tiny batches, and some let the host decode.
fn check<K: GpuKernel>(seed: u64, compressor: Compressor, context: &Context) -> Result<()> {
    let mut context = Context { progress: Arc::new(()), ..context.clone() };
    context.resources.threads = context.resources.threads.min(1 + seed as usize % 3);
    let example = K::example(seed, Size::Small);
    let array = example.write(Draft::in_store(Arc::new(MemoryStore::default()))?, compressor)?;
    let rows = seed as usize % 3..array.spec().shape[0] - seed as usize % 2;
    let scan = scan(&array, &example.kernel, &rows);
    let mut plan = Plan::new(&scan, &context)?;
    plan.host_decodes = seed % 6 == 5;
    if seed % 4 == 3 {
        (plan.room.load, plan.room.decoded) = (plan.room.load / 8, plan.room.decoded.min(1 << 20));
    }
    compare(&scan, &plan, &context)
}

/// Before a kernel first meets a compressor in this process, it must reproduce a small known answer with it.
pub(super) fn check_first_use<K: GpuKernel>(array: &Array, context: &Context) -> Result<()> {
    static PASSED: Mutex<Vec<(&str, Compressor)>> = Mutex::new(Vec::new());
    let used = (K::PROGRAM.name, array.encoding().map_or(Compressor::None, |encoding| encoding.compressor));
    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if !passed.contains(&used) {
        check::<K>(0, used.1, context)?;
        passed.push(used);
    }
    Ok(())
}

/// Runs every kernel on both devices over awkward inputs in every encoding, and fails on any difference.
/// Returns the number of inputs.
pub fn check_all(context: &Context) -> Result<usize> {
    let checks = [check::<AlleleCounter>, check::<Totaller>];
    let count = checks.len() * COMPRESSORS.len() * SEEDS as usize + (search::SEEDS + products::SEEDS) as usize;
    context.progress.begin("checking the GPU", count as u64);
    for (check, compressor) in checks.into_iter().flat_map(|check| COMPRESSORS.map(|compressor| (check, compressor))) {
        (0..SEEDS).try_for_each(|seed| check(seed, compressor, context).map(|()| context.progress.advance(1)))?;
    }
    let team = Team::new(context, 0, 0, || "checking the GPU".into())?;
    (0..search::SEEDS).try_for_each(|seed| search::check(seed, team, context).map(|()| context.progress.advance(1)))?;
    (0..products::SEEDS).try_for_each(|seed| products::check(seed).map(|()| context.progress.advance(1)))?;
    Ok(count)
}

/// One kernel's time on each device.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Timing {
    pub kernel: &'static str,
    pub codecs: String,
    pub elements: u64,
    pub cpu_seconds: f64,
    pub gpu_seconds: f64,
}

/// Times every kernel on both devices, over stores in the spill folder, and fails on any difference.
/// The genotypes are about `alleles` in all, the counts a fiftieth of that, the points a 200,000th and the
/// related samples a millionth.
pub fn time_all(alleles: usize, context: &Context) -> Result<Vec<Timing>> {
    let scans = [
        time::<AlleleCounter>(alleles, Compressor::BLOSC_LZ4, context)?,
        time::<AlleleCounter>(alleles, Compressor::BLOSC_ZSTD, context)?,
        time::<Totaller>(alleles / 50, Compressor::BLOSC_LZ4, context)?,
        time::<Totaller>(alleles / 50, Compressor::Zstd, context)?,
        search::time(alleles / 200_000, context)?,
    ];
    Ok(scans.into_iter().chain(products::time(alleles / 1_000_000, context)?).collect())
}

fn time<K: GpuKernel>(elements: usize, compressor: Compressor, context: &Context) -> Result<Timing> {
    let tmp_dir = &context.resources.tmp_dir;
    let folder =
        tempfile::tempdir_in(tmp_dir).map_err(|error| Error::io("create a folder in", tmp_dir.display(), error))?;
    let example = K::example(0, Size::Large(elements));
    let array = example.write(Draft::create(&folder, false, context)?, compressor)?;
    let rows = 0..array.spec().shape[0];
    let scan = scan(&array, &example.kernel, &rows);
    // This also warms the page cache, and loads the card's code.
    compare(&scan, &Plan::new(&scan, context)?, context)?;
    check_first_use::<K>(&array, context)?;
    let seconds = |device| {
        let start = Instant::now();
        scan.run(&Context { device, ..context.clone() }, |(), _| Ok(()), |()| Ok(()))
            .map(|()| start.elapsed().as_secs_f64())
    };
    let (kernel, codecs, elements) = (K::PROGRAM.name, array.codec_names().into(), scan.elements());
    Ok(Timing { kernel, codecs, elements, cpu_seconds: seconds(Device::Cpu)?, gpu_seconds: seconds(Device::Gpu)? })
}
