//! Readers of foreign files, and what goes into and out of stores: import, reshaping and export.

pub mod collection;
pub mod counts;
pub mod export;
pub mod repack;
pub mod reshape;
pub mod simulate;
pub mod text;
mod tree;
pub mod variants;
mod zip;

use std::path::{Path, PathBuf};

use cytearc_storage::cluster::{Answer, Request};
use cytearc_storage::io::{local_path, shown};
use cytearc_storage::{Context, Error, Result};

/// Runs a task that an import has handed to a cluster.
pub fn answer(request: &Request, context: &Context) -> Answer {
    variants::spread::answer(request, context).or_else(|| counts::address::answer(request, context))
}

/// Where another process finds an input, unless it is a pipe.
fn shared_location(input: &Path) -> Option<PathBuf> {
    let Ok(path) = local_path(input) else { return Some(input.into()) };
    let is_own = path == Path::new("-") || ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|own| path.starts_with(own));
    std::path::absolute(path).ok().filter(|path| !is_own && (path.is_file() || path.is_dir()))
}

/// The one name of a URL, or of a path that exists.
fn resolved(location: &Path) -> Option<PathBuf> {
    local_path(location).map_or_else(|_| Some(shown(location).into()), |path| path.canonicalize().ok())
}

/// Refuses an input that replacing the output would delete.
fn refuse_input_inside(input: &Path, output: &Path) -> Result<()> {
    match (resolved(input), resolved(output)) {
        (Some(inner), Some(outer)) if inner != outer && inner.starts_with(&outer) => Err(Error::invalid(
            input.display(),
            format!("it lies inside the output {}: choose another output", output.display()),
        )),
        _ => Ok(()),
    }
}

/// Refuses an output inside the input, and an input that replacing the output would delete.
fn refuse_nesting(input: &Path, output: &Path) -> Result<()> {
    refuse_input_inside(input, output)?;
    let parent = output.ancestors().skip(1).find_map(|folder| resolved(&folder.join(".")));
    if parent.zip(resolved(input)).is_some_and(|(parent, input)| parent.starts_with(input)) {
        return Err(Error::invalid(output.display(), "it lies inside the input: choose another output"));
    }
    Ok(())
}

/// Refuses an output that would replace the input with less.
fn refuse_same(input: &Path, output: &Path) -> Result<()> {
    match (resolved(input), resolved(output)) {
        (Some(one), Some(other)) if one == other => {
            Err(Error::invalid(input.display(), "it is the output too, and would be lost: choose another output"))
        }
        _ => Ok(()),
    }
}
