//! Writes a count store at the given path, and reads a gene back.
#![allow(clippy::print_stdout)]

use cytearc_storage::counts::{self, CountStore, MemoryRows, NewAssay, Selection, WriteOptions};
use cytearc_storage::table::ColumnSource;
use cytearc_storage::{Context, Draft, Result, SparseRows};

fn main() -> Result<()> {
    let (path, context) = (std::env::args().nth(1).expect("usage: round_trip STORE"), Context::new()?);
    let rows = SparseRows::from_rows((0..1000).map(|cell| [(0, 1), (1 + cell % 2, cell + 1)]));
    let features = vec![ColumnSource::from_text("ids", ["A", "B", "C"])];
    let assay = NewAssay { name: "RNA".into(), kind: "RNA".into(), features, matrix: &MemoryRows::new(rows, 3)? };
    let cells = vec![ColumnSource::from_text("ids", 0..1000)];
    counts::create(Draft::create(&path, false, &context)?, cells, vec![assay], &WriteOptions::default(), &context)?;

    let gene = CountStore::open(&path, &context)?.assay(None)?.read(Selection::All, Selection::List(&[2]), &context)?;
    let total: f64 = gene.values.to_f64().iter().sum();
    assert_eq!(total, 250_500.0);
    println!("C has {total} counts in {} cells", gene.columns.len());
    Ok(())
}
