//! The one way that the engine uses threads: work in any order, merge in a fixed one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::{Error, Result};

/// Locks a mutex even if a thread panicked with it: that panic is already ending the operation.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A team of threads that maps items to outputs, and merges the outputs in the items' order.
///
/// Items are taken in order, so one may wait for an earlier one. The first error in that order wins.
pub struct Workers<O> {
    threads: usize,
    ahead: usize,
    backlog: usize,
    weigh: fn(&O) -> usize,
}

struct Queue<O> {
    ready: BTreeMap<usize, (Result<O>, usize)>,
    weight: usize,
    next: usize,
    stopped: bool,
    error: Option<Error>,
}

impl<O> Queue<O> {
    fn pop_next(&mut self) -> Option<(Result<O>, usize)> {
        self.ready.remove(&self.next)
    }
}

impl<O: Send> Workers<O> {
    /// A team of `threads`, of which the caller is one. Up to two outputs for each may wait their turn.
    pub fn new(threads: usize) -> Self {
        Self { threads, ahead: 1, backlog: 2 * threads, weigh: |_| 1 }
    }

    /// Lets outputs wait until their weights add up to `limit`, however many they are.
    pub fn backlog(self, limit: usize, weigh: fn(&O) -> usize) -> Self {
        Self { backlog: limit.max(1), weigh, ..self }
    }

    /// Makes each thread of [`map_prefetching`](Self::map_prefetching) start this many items ahead, and not one.
    pub fn ahead(self, items: usize) -> Self {
        Self { ahead: items, ..self }
    }

    /// Runs `work` on each item, with scratch space that each thread keeps, and passes the outputs to `merge`.
    pub fn map<I, S: Default>(
        &self,
        items: impl Iterator<Item = I> + Send,
        work: impl Fn(&mut S, I) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        self.run(false, items, |item| item, work, merge)
    }

    /// Like [`map`](Self::map), but each thread calls `start` on its next item before it works on
    /// the current one, so that the next one's reads are in flight meanwhile.
    pub fn map_prefetching<I, P, S: Default>(
        &self,
        items: impl Iterator<Item = I> + Send,
        start: impl Fn(I) -> P + Sync,
        work: impl Fn(&mut S, P) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        self.run(true, items, start, work, merge)
    }

    fn run<I, P, S: Default>(
        &self,
        prefetch: bool,
        items: impl Iterator<Item = I> + Send,
        start: impl Fn(I) -> P + Sync,
        work: impl Fn(&mut S, P) -> Result<O> + Sync,
        merge: impl FnMut(O) -> Result<()> + Send,
    ) -> Result<()> {
        let threads = self.threads.min(items.size_hint().1.unwrap_or(usize::MAX)).max(1);
        let items = Mutex::new(items.fuse().enumerate());
        let merge = Mutex::new(merge);
        let queue = Mutex::new(Queue { ready: BTreeMap::new(), weight: 0, next: 0, stopped: false, error: None });
        let room = Condvar::new();

        let take = |wait: bool| {
            let full = |queue: &mut Queue<O>| !queue.stopped && queue.weight >= self.backlog;
            let mut state = room.wait_while(lock(&queue), |queue| wait && full(queue)).ok()?;
            if state.stopped || full(&mut state) {
                return None;
            }
            drop(state);
            let mut items = lock(&items);
            // The last few items are left for idle threads.
            let (number, item) =
                (wait || items.size_hint().1.is_none_or(|left| left >= threads)).then(|| items.next())??;
            drop(items);
            Some((number, start(item)))
        };
        let deliver = |number: usize, output: Result<O>| {
            let weight = output.as_ref().map_or(0, self.weigh);
            let mut state = lock(&queue);
            state.stopped |= output.is_err();
            state.weight += weight;
            state.ready.insert(number, (output, weight));
            // `next` moves on only after a merge, so one thread merges at a time.
            while let Some((output, weight)) = state.pop_next() {
                drop(state);
                let merged = output.and_then(&mut *lock(&merge));
                state = lock(&queue);
                state.weight -= weight;
                match merged {
                    Ok(()) => state.next += 1,
                    Err(error) => (state.stopped, state.error) = (true, Some(error)),
                }
                room.notify_all();
            }
        };
        let worker = || {
            let _stop_on_panic = OnDrop(|| {
                lock(&queue).stopped |= std::thread::panicking();
                room.notify_all();
            });
            let (mut scratch, mut ahead) = (S::default(), VecDeque::new());
            while let Some((number, started)) = ahead.pop_front().or_else(|| take(true)) {
                let wanted = if prefetch { self.ahead - ahead.len() } else { 0 };
                ahead.extend(std::iter::from_fn(|| take(false)).take(wanted));
                deliver(number, work(&mut scratch, started));
            }
        };
        std::thread::scope(|scope| {
            // Where the system allows no more threads, those that exist do the work.
            let others: Vec<_> =
                (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, worker)).collect();
            worker();
            // The scope would report a new panic, also for a thread that was only told to stop.
            others.into_iter().for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        });
        lock(&queue).error.take().map_or(Ok(()), Err)
    }
}

/// Runs a closure when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn uneven(_: &mut (), item: u64) -> Result<u64> {
        std::thread::sleep(Duration::from_micros(item * 37 % 200));
        if item >= 300 { Err(Error::invalid(item, "too large")) } else { Ok(item) }
    }

    #[test]
    fn outputs_come_in_order_and_the_first_error_wins() {
        for (threads, prefetch) in [(1, false), (1, true), (5, false), (5, true)] {
            let mut seen = Vec::new();
            let result = Workers::new(threads).run(
                prefetch,
                0..400,
                |item| item,
                uneven,
                |item| {
                    seen.push(item);
                    Ok(())
                },
            );
            assert_eq!(result.unwrap_err().to_string(), "300: too large");
            assert_eq!(seen, (0..300).collect::<Vec<_>>());
        }
    }

    #[test]
    #[should_panic]
    fn a_panic_ends_the_team() {
        let _ = Workers::new(3).map(0..100, |(), item| Ok(100 / (item - 50)), |_| Ok(()));
    }
}
