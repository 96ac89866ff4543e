//! The hold with which a job's owner keeps it out of its queue.
//!
//! It is an annotation of the job, because a tenant may not write Workloads. It is kept apart from `spec.active`, so that
//! lifting it undoes no deactivation, and resets no time limit or backoff.

use berth_api::meta::Metadata;

/// The annotation that holds a job or a gated pod. Its Workload gets a copy, by which admission goes.
pub const HOLD_ANNOTATION: &str = "berth.dev/hold";

/// Whether an object asks to be held. A value that is mistyped holds too, which is the safer mistake.
pub fn is_held(metadata: &Metadata) -> bool {
    metadata.annotations.get(HOLD_ANNOTATION).is_some_and(|value| !value.is_empty() && value != "false")
}
