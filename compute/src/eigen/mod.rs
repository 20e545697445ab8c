//! Eigenvectors of symmetric matrices.
//!
//! These are our own and not faer's. Its kernels fuse and order their sums by the processor's vector width, so
//! every later stage would differ between machines; it is slow to compile; and it would find all the vectors,
//! at a cost cubic in the columns, where a few leading ones are wanted.

mod dense;
mod krylov;

pub use dense::symmetric_eigen;
pub(crate) use krylov::Krylov;
