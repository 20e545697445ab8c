//! Sums over all pairs of rows of a bit matrix: of sites for linkage, and of individuals for relatedness.

mod correlation;
mod dosages;
mod linkage;
mod lookups;
mod measures;
mod panel;
mod products;
mod related;

pub use correlation::Correlation;
pub(crate) use dosages::Scores;
pub use dosages::{Dosages, Genotypes};
pub use linkage::{LinkageBins, LinkageSums, MOMENTS, StripSums};
pub use measures::{Covariance, Measure, Sharing};
pub use panel::{OwnedCalls, count_bits};
pub(crate) use products::{Across, Strip, Tile};
pub use products::{Multiplier, STRIP};
pub use related::PairSums;

#[cfg(test)]
mod tests;
