use cytearc_codecs::simd::{self, Level};
use cytearc_storage::parallel::Workers;
use cytearc_storage::{Context, Result};
use fastrand::Rng;

/// The threads and the SIMD level of a step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Team {
    pub threads: usize,
    pub level: Level,
}

#[cfg(test)]
thread_local!(pub(super) static LEVEL: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) });

impl Team {
    /// As many threads as fit, for a step that takes `bytes` with one worker and `each` with every other.
    pub fn new(context: &Context, bytes: u64, each: u64, step: impl FnOnce() -> String) -> Result<Self> {
        let level = simd::chosen().1;
        #[cfg(test)]
        let level = LEVEL.get().unwrap_or(level);
        Ok(Self { threads: context.resources.workers_for(bytes.saturating_sub(each), each, step)?, level })
    }

    /// Runs `work` on each item, with scratch space that each thread keeps.
    pub fn each<I, S: Default>(&self, items: impl Iterator<Item = I> + Send, work: impl Fn(&mut S, I) + Sync) {
        self.merging(Workers::new(self.threads).backlog(1, |()| 0), items, work, drop);
    }

    /// Like [`each`](Self::each), and passes the outputs to `merge` in the items' order.
    pub fn map<I, S: Default, O: Send>(
        &self,
        items: impl Iterator<Item = I> + Send,
        work: impl Fn(&mut S, I) -> O + Sync,
        merge: impl FnMut(O) + Send,
    ) {
        self.merging(Workers::new(self.threads), items, work, merge);
    }

    fn merging<I, S: Default, O: Send>(
        &self,
        workers: Workers<O>,
        items: impl Iterator<Item = I> + Send,
        work: impl Fn(&mut S, I) -> O + Sync,
        mut merge: impl FnMut(O) + Send,
    ) {
        let merge = |output| {
            merge(output);
            Ok(())
        };
        workers.map(items, |scratch, item| Ok(work(scratch, item)), merge).expect("neither closure fails");
    }
}

/// The generator of one numbered piece of work, whichever thread takes it.
pub(super) fn random(seed: u64, piece: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(Rng::with_seed(seed).u64(..) ^ piece).u64(..))
}

/// `count` distinct numbers below `len`, ascending.
pub(super) fn sample(len: usize, count: usize, random: &mut Rng) -> Vec<u32> {
    let mut chosen = Vec::with_capacity(count.min(len));
    for at in 0..len as u32 {
        if (random.u32(..len as u32 - at) as usize) < count - chosen.len() {
            chosen.push(at);
        }
    }
    chosen
}

/// `0..len` in ranges of `step`.
pub(super) fn spans(len: usize, step: usize) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> + Send {
    (0..len).step_by(step).map(move |start| start..len.min(start.saturating_add(step)))
}

/// Asks for `values` to be brought into the cache.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub(super) fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of_val(values) + values.as_ptr().addr() % 64).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it neither faults nor changes memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(values.as_ptr().cast::<i8>().wrapping_add(offset)) }
    }
}
