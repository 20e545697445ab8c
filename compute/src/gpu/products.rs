//! The launcher of kernels/pair_products.cu.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cytearc_codecs::simd::chosen;
use cytearc_storage::{Context, Result};

use super::buffers::{Buffer, Buffers};
use super::plan::{check_once, decide, is_too_small};
use super::{Gpu, Program, Timing, failure, program};
use crate::Calls;
use crate::pairs::{Across, Covariance, Dosages, Measure, Multiplier, PairSums, STRIP, Scores, Sharing, Strip, Tile};

const PRODUCTS: Program = program!("pair_products");
/// The words of each strip that go up at a time.
const RUN: usize = 256;
/// The tiles of a group of threads.
const GROUP_TILES: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    scores: u64,
    lefts: u32,
    rights: u32,
    words: u32,
    adds: u32,
}

/// Room on the card for one batch of products, at which threads take turns.
pub(crate) struct CardProducts {
    buffers: Mutex<(Buffers, Vec<Across>)>,
    job: Buffer,
    scores: Buffer,
    sides: [Buffer; 2],
    output: Buffer,
}

impl CardProducts {
    /// The most strips on each side.
    pub const BATCH: usize = 32;
    /// The memory that it takes on the host.
    pub const BYTES: usize = Buffers::PINNED + Self::BATCH * RUN * size_of::<Across>();

    /// One for a job on about this many `alleles`, or `None` if that is to run on the CPU.
    pub fn choose(alleles: u64, context: &Context) -> Result<Option<Self>> {
        let against = || is_too_small(alleles, "CYTEARC_GPU_PAIRS_FROM");
        decide("multiplying pairs", context, against, || {
            static PASSED: OnceLock<()> = OnceLock::new();
            check_once(&PASSED, || check(0))?;
            Self::new()
        })
    }

    fn new() -> Result<Self> {
        let (side, output) = (Self::BATCH * RUN * size_of::<Across>(), Self::BATCH * Self::BATCH * size_of::<Tile>());
        let sizes = [size_of::<Job>(), 32 * RUN * size_of::<Scores>(), side, side, output];
        let (buffers, [job, scores, left, right, output]) = Buffers::new(Gpu::get()?, sizes)?;
        Ok(Self { buffers: Mutex::new((buffers, Vec::new())), job, scores, sides: [left, right], output })
    }

    /// Sets `out` to the product of each left strip with each right one. Given `scores`, the strips hold the
    /// states of those sites, and the tiles get the bits of floats.
    pub fn multiply(&self, sides: [&[&Strip]; 2], scores: Option<&[Scores]>, out: &mut [Tile]) -> Result<()> {
        let (buffers, packed) = &mut *self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        buffers.adopt()?;
        let len = sides[0].first().filter(|_| !out.is_empty()).map_or(0, |strip| strip.len());
        for words in (0..len).step_by(RUN).map(|start| start..len.min(start + RUN)) {
            for (strips, buffer) in sides.iter().zip(&self.sides) {
                packed.clear();
                strips.iter().for_each(|strip| packed.extend_from_slice(&strip[words.clone()]));
                buffers.write(buffer, packed)?;
            }
            if let Some(scores) = scores {
                let padded =
                    (32 * words.start..32 * words.end).map(|site| scores.get(site).copied().unwrap_or_default());
                buffers.write(&self.scores, &padded.collect::<Vec<_>>())?;
            }
            let [lefts, rights] = sides.map(|strips| strips.len() as u32);
            let scores = scores.map_or(0, |_| buffers.address(&self.scores));
            buffers.write(
                &self.job,
                &[Job { scores, lefts, rights, words: words.len() as u32, adds: (words.start > 0).into() }],
            )?;
            let arguments =
                [&self.job, &self.sides[0], &self.sides[1], &self.output].map(|buffer| buffers.address(buffer));
            buffers.launch(PRODUCTS, out.len().div_ceil(GROUP_TILES), arguments)?;
        }
        buffers.read(&self.output, out)
    }
}

/// The inputs of [`check`] that differ in kind.
pub(super) const SEEDS: u64 = 4;

fn wrong(input: String) -> cytearc_storage::Error {
    failure(format!(
        "{} gave a wrong answer for {input}: please report this, with the output of `cytearc doctor`",
        PRODUCTS.name
    ))
}

/// The last rows of a matrix of common sites on the CPU and on the GPU, and the seconds of each. Fails if they differ.
fn relate<M: Measure>(
    samples: usize,
    sites: usize,
    rows: usize,
    has_missing: bool,
    threads: usize,
) -> Result<[f64; 2]> {
    let (mut random, mut batch) = (fastrand::Rng::with_seed(samples as u64), Dosages::default());
    let everyone = crate::HaplotypeSet::first(&Vec::from_iter(0..samples), None).everyone();
    for _ in 0..sites {
        let mut row = |draws: usize| {
            everyone.iter().map(|&word| (0..draws).fold(word, |word, _| word & random.u64(..))).collect()
        };
        let (ones, missing): (Vec<u64>, Vec<u64>) = (row(1), if has_missing { row(4) } else { Vec::new() });
        let ones: Vec<u64> = ones.iter().enumerate().map(|(at, word)| word & !missing.get(at).unwrap_or(&0)).collect();
        PairSums::<M>::prepare(&mut batch, Calls { ones: &ones, missing: &missing }, samples);
    }
    let run = |card| {
        let (start, multiplier) = (Instant::now(), Multiplier { level: chosen().1, card });
        let mut sums = PairSums::<M>::new(samples, samples - rows..samples, threads, &multiplier);
        sums.push(&batch).and_then(|()| sums.finish())?;
        let seconds = start.elapsed().as_secs_f64();
        Ok::<_, cytearc_storage::Error>((sums.values(samples - rows.min(100)..samples, 0..samples), seconds))
    };
    let ((on_cpu, cpu_seconds), (on_gpu, gpu_seconds)) = (run(None)?, run(Some(CardProducts::new()?))?);
    match on_cpu.iter().zip(&on_gpu).all(|(cpu, gpu)| (cpu - gpu).abs() <= 1e-12) {
        true => Ok([cpu_seconds, gpu_seconds]),
        false => Err(wrong(format!("{samples} samples at {sites} sites"))),
    }
}

/// Fails unless both devices give the same counts, and the same floats to 1e-12, for a small example.
pub(super) fn check(seed: u64) -> Result<()> {
    let (samples, sites, words) =
        [(70, 150, 3), (1100, 40, RUN + 1), (33, 2100, 1), (2, 9, 2 * RUN)][(seed % SEEDS) as usize];
    relate::<Covariance>(samples, sites, samples.min(90), seed.is_multiple_of(2), 2)?;
    relate::<Sharing>(samples, sites, samples.min(90), seed.is_multiple_of(2), 2)?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut strip = || (0..words).map(|_| Across([(); STRIP].map(|()| random.u64(..)))).collect::<Vec<_>>();
    let (strips, mut tiles) = ([strip(), strip(), strip(), strip()], [Vec::new(), Vec::new()]);
    for (card, tiles) in [None, Some(CardProducts::new()?)].into_iter().zip(&mut tiles) {
        let strips = strips.each_ref().map(Vec::as_slice);
        Multiplier { level: chosen().1, card }.multiply(&strips[..3], &strips[1..], tiles)?;
    }
    if tiles[0] == tiles[1] { Ok(()) } else { Err(wrong(format!("rows of {words} words"))) }
}

/// Times the GRM and the IBS of `samples` at one tile of common sites on both devices, and fails on any difference.
pub(super) fn time(samples: usize, context: &Context) -> Result<[Timing; 2]> {
    const SITES: usize = 2048;
    let (samples, threads) = (samples.max(2), context.resources.threads);
    context.resources.admit(4 * (samples * samples) as u64, || format!("relating {samples} samples"))?;
    let timing = |name: &str, [cpu_seconds, gpu_seconds]: [f64; 2]| {
        let (codecs, elements) = (format!("none: {name} of {samples} samples"), (2 * samples * SITES) as u64);
        Timing { kernel: PRODUCTS.name, codecs, elements, cpu_seconds, gpu_seconds }
    };
    Ok([
        timing("GRM", relate::<Covariance>(samples, SITES, samples, false, threads)?),
        timing("IBS", relate::<Sharing>(samples, SITES, samples, false, threads)?),
    ])
}
