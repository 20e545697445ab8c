//! Times reads of single cells and single genes: `cargo run --release --example small_reads STORE`.
#![allow(clippy::print_stdout)]

use std::time::Instant;

use cytearc_storage::Context;
use cytearc_storage::counts::{CountStore, Selection};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = Context::new()?;
    let assay = CountStore::open(std::env::args().nth(1).ok_or("name a count store")?, &context)?.assay(None)?;
    let [cells, genes] = assay.shape();
    let mut random = fastrand::Rng::with_seed(1);
    for (name, by_cell) in [("cell", true), ("gene", false)] {
        let mut milliseconds = Vec::new();
        for _ in 0..101 {
            let start = Instant::now();
            match by_cell {
                true => assay.read(Selection::List(&[random.usize(..cells)]), Selection::All, &context)?,
                false => assay.read(Selection::All, Selection::List(&[random.usize(..genes)]), &context)?,
            };
            milliseconds.push(1000.0 * start.elapsed().as_secs_f64());
        }
        milliseconds.sort_by(f64::total_cmp);
        println!("{name} {:.2} ms", milliseconds[50]);
    }
    Ok(())
}
