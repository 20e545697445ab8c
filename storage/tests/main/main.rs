//! One program for all of this crate's tests, so that it is linked once.

mod arrays;
mod commits;
mod counts;
mod loader;
mod stores;

use std::sync::Arc;

use cytearc_storage::Context;
use cytearc_storage::io::{IoMode, LocalStore, MemoryStore, Store};

fn context() -> Context {
    Context::with_limits(Some("1G"), Some(3)).unwrap()
}

/// Runs `test` on an empty store of each kind.
fn on_every_store(test: impl Fn(Arc<dyn Store>)) {
    test(Arc::new(MemoryStore::default()));
    for mode in [IoMode::Uring, IoMode::Plain, IoMode::Mmap] {
        let folder = tempfile::tempdir().unwrap();
        test(Arc::new(LocalStore::new(&folder, mode).unwrap()));
    }
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
