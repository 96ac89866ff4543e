//! The steps for a pod group and its Workload.
//!
//! A group differs from a job in that each pod is an object to write to. A step is still one write, but the caller asks
//! for the next at once, so that many pods are written to at the same time.

mod ending;
pub(crate) mod facts;
mod member_writes;
mod spec;
pub(super) mod steps;
pub(crate) mod without_workload;
