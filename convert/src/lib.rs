//! Readers of foreign files, and what goes into and out of stores: import, repack and export.

pub mod counts;
pub mod export;
pub mod repack;
pub mod simulate;
pub mod text;
mod tree;
pub mod variants;
mod zip;

use std::path::Path;

use cytearc_storage::{Error, Result};

/// Refuses an input that replacing the output would delete.
fn refuse_input_inside(input: &Path, output: &Path) -> Result<()> {
    match (input.canonicalize(), cytearc_storage::io::local_path(output)?.canonicalize()) {
        (Ok(inner), Ok(outer)) if inner != outer && inner.starts_with(&outer) => Err(Error::invalid(
            input.display(),
            format!("it lies inside the output {}: choose another output", output.display()),
        )),
        _ => Ok(()),
    }
}
