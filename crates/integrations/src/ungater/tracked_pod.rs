//! One version of a pod, with what has been written to it.

use std::sync::Arc;

use berth_core::pending_write::PendingWrite;

use super::leaves::Leaf;
use super::pod::TopologyPod;

pub(super) struct TrackedPod {
    /// The name of its Workload.
    pub workload: Arc<str>,
    pub pod: TopologyPod,
    /// `None` until a write has been sent for this version, or may have been.
    pub attempt: Option<Box<Attempt>>,
}

/// The writes that have been sent for one version of a pod. Each is conditional on that version, so none can land once
/// the watch shows another.
#[derive(Default)]
pub(super) struct Attempt {
    pub claim: Claim,
    pub pending_write: PendingWrite,
    /// Whether the next write must wait, for the result of the last or for its timer.
    pub is_held: bool,
}

/// Where a pod that still shows its gate may have been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Claim {
    #[default]
    Nowhere,
    /// To this leaf of the present assignment. The pod keeps that place whatever the write's result, and is sent nowhere
    /// else.
    To(Leaf),
    /// To any leaf, by a former leader or under a former assignment.
    Unknown,
}

impl TrackedPod {
    pub(super) fn claim(&self) -> Claim {
        self.attempt.as_ref().map_or(Claim::Nowhere, |attempt| attempt.claim)
    }

    pub(super) fn is_held(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.is_held)
    }

    pub(super) fn attempt_mut(&mut self) -> &mut Attempt {
        self.attempt.get_or_insert_default()
    }
}
