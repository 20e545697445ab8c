//! Matrices written as text, whose blocks of lines are parsed side by side.

mod batch;
pub(super) mod delimited;
mod file;
pub(super) mod folder;
mod header;
mod labels;
pub(super) mod market;
mod orientation;
mod side_table;

pub(super) use file::TextFile;
pub(crate) use labels::Labels;
pub(crate) use orientation::{heads_ids, is_heading};
