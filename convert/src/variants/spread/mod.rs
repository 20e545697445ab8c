//! A conversion on a cluster, in the same two steps.
//!
//! First each task parses part of an input, and leaves its batches in the draft as parcels. The caller sorts them
//! by their positions alone. Then each task writes all arrays for a range of variants.

mod read;
mod write;

use cytearc_storage::Context;
use cytearc_storage::cluster::{Answer, Request};
pub(super) use read::read;
pub(super) use write::Parcels;

pub(crate) fn answer(request: &Request, context: &Context) -> Answer {
    read::answer(request, context).or_else(|| write::answer(request, context))
}
