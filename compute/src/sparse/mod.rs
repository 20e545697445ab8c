//! Kernels over the non-zeros of a stored matrix, from which no dense matrix is ever made.
//!
//! A [`Submatrix`] streams some rows and columns of stored arrays into moments, rank sums or a [`SparseMatrix`].
//! [`Weighted`] scales that on the fly for products and leading components.
//!
//! Every float sum takes its terms one by one in column order, and threads share out the sums, never the terms
//! of one. So no result depends on parts, chunks, bands, tiles or threads.

mod bands;
mod collect;
mod components;
mod gram;
mod matrix;
mod moments;
mod projection;
mod ranks;
pub(crate) mod spread;
mod submatrix;
mod weighted;

pub use components::{Decomposition, GRAM_WIDTH, Leading};
pub use matrix::SparseMatrix;
pub use moments::Moments;
pub use projection::Projection;
pub use ranks::{GroupRanks, Ranks};
pub use spread::RowPass;
pub use submatrix::{Shares, Submatrix};
pub use weighted::Weighted;
