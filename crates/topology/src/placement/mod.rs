//! The choice of leaves for pod sets.

mod measure;
pub(crate) mod misfit;
pub(crate) mod placer;
mod recently_used;
pub(crate) mod replacement;
pub(crate) mod request;
mod search;
mod shortfall;
pub(crate) mod trial;
