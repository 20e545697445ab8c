//! Population statistics on a VCZ, in place.
//!
//! ```no_run
//! use cytearc_analysis::popgen::{Statistic, WindowOptions, Windows};
//! use cytearc_storage::Context;
//! use cytearc_storage::vcz::Vcz;
//!
//! let context = Context::new()?;
//! let vcz = Vcz::open("cohort.vcz", &context)?;
//! let options = WindowOptions { statistics: vec![Statistic::Pi], ..WindowOptions::new(100_000) };
//! Windows::new(&vcz, options, &context)?.run(&context, |columns| {
//!     println!("{columns:?}");
//!     Ok(())
//! })?;
//! # Ok::<(), cytearc_storage::Error>(())
//! ```

mod accessible;
mod grid;
mod statistic;
mod sums;
mod windows;

pub use accessible::{Accessible, AccessibleBuilder};
pub use statistic::Statistic;
pub use windows::{WindowOptions, Windows};
