//! Times epochs of the loader: `cargo run --release --example load_batches SOURCE [CHUNK_SIZE] [EPOCHS]`.
#![allow(clippy::print_stdout)]

use std::time::Instant;

use cytearc_storage::Context;
use cytearc_storage::loader::{Loader, Output, Pass, Sampling, Source};

const WINDOW: usize = 8192;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("name a collection or a count store")?;
    let mut number = |usual: usize| arguments.next().map_or(Ok(usual), |text| text.parse());
    let (chunk_size, epochs) = (number(256)?.max(1), number(3)?);

    let context = Context::new()?;
    let preload_nchunks = WINDOW.div_ceil(chunk_size);
    let sampling = Sampling { batch_size: 4096, chunk_size, preload_nchunks, shuffle: true, ..Sampling::default() };
    let loader = Loader::new(Source::open(path, &context)?, sampling, Output::default(), &context)?;
    for epoch in 0..epochs {
        let (start, mut cells, mut values) = (Instant::now(), 0, 0);
        for batch in loader.batches(Pass::epoch(epoch as u64))? {
            let batch = batch?;
            cells += batch.cells.len();
            values += batch.values.as_slice::<f32>().len();
        }
        println!("{cells} cells, {values} values, {:.4} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}
