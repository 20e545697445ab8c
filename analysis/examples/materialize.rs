//! Loads the first haplotypes of a region, and says what that took: `materialize VCZ CONTIG START END HAPLOTYPES`.
#![allow(clippy::print_stdout)]

use std::time::Instant;

use cytearc_analysis::popgen::{Cohort, Selection};
use cytearc_storage::Context;
use cytearc_storage::layout::ByteSize;
use cytearc_storage::vcz::{Region, Vcz};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, contig, start, end, haplotypes] = &arguments[..] else {
        return Err("give a VCZ, a contig, a start, an end and a number of haplotypes".into());
    };
    let (context, began) = (Context::new()?, Instant::now());
    let vcz = Vcz::open(path, &context)?;
    let regions = vec![Region { contig: contig.clone(), start: start.parse()?, end: Some(end.parse()?) }];
    let cohort = Cohort::new(&vcz, Selection { regions, ..Default::default() }, &context)?;
    let matrix = cohort.materialize(&Vec::from_iter(0..haplotypes.parse()?), &context)?;
    println!("{} variants in {} after {:.2?}", matrix.sites().count(), ByteSize(matrix.bytes()), began.elapsed());
    Ok(())
}
