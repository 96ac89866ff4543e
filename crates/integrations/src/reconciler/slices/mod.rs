//! The slices of an elastic job.
//!
//! The job runs under its *current* slice, whose counts follow its pods down. When it wants more pods it gets a *next* slice,
//! which waits for quota like any Workload. Once that is admitted it finishes the current one, and so takes its place. Pods
//! are only ever ungated under the current slice. Any other slice is *surplus*, and is finished.

mod chain;
pub(super) mod current;
pub(super) mod next;
mod pods;
mod ray_clusters;
