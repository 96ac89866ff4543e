//! The quota engine with no API server. Reading objects and carrying out writes are not timed.

mod backfill;
pub(crate) mod busy;
pub(crate) mod full;
pub(crate) mod placement;
mod rig;
mod timing;
