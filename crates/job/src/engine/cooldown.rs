//! A look at a Job takes time in proportion to its pods, so a large Job gets a lull in the same proportion after each.
//!
//! In a lull, the Job only sends what the look had no room for, and news of its pods waits. Any other news ends it.

use std::collections::VecDeque;
use std::ops::Range;

use berth_api::meta::Revision;
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use super::MAX_IN_FLIGHT_PER_JOB;
use crate::job_pods::ReplicaId;

/// Some two hundred times what a look takes.
const COOLDOWN_PER_POD: SignedDuration = SignedDuration::from_micros(50);

pub(super) struct Cooldown {
    /// With its start, so that a clock that is set back ends it.
    pub during: Range<Timestamp>,
    pub backlog: Backlog,
}

/// What a look had no room for.
#[derive(Default)]
pub(super) struct Backlog {
    /// Each holds only for the version that the look saw.
    pub writes: VecDeque<(Revision, PodWrite)>,
    pub deferred_creations: Option<DeferredCreations>,
    /// There may be more than is listed here.
    pub was_cut_short: bool,
}

#[derive(Clone, Copy)]
pub(super) enum PodWrite {
    Release,
    Delete,
}

/// Pods to make.
pub(super) struct DeferredCreations {
    pub missing_replicas: VecDeque<ReplicaId>,
    pub group_name: String,
    pub is_forwarded: bool,
}

impl Cooldown {
    /// `None` for a Job so small that one look can serve all its pods.
    pub(super) fn after_reconcile(pods: usize, backlog: Backlog, now: Timestamp) -> Option<Box<Self>> {
        let size = pods
            + backlog
                .deferred_creations
                .as_ref()
                .map_or(0, |deferred_creations| deferred_creations.missing_replicas.len());
        let length = COOLDOWN_PER_POD.saturating_mul(size.try_into().ok()?);
        (size > MAX_IN_FLIGHT_PER_JOB).then(|| Box::new(Self { during: now..after(now, length), backlog }))
    }

    pub(super) fn lasts(&self, now: Timestamp) -> bool {
        let Backlog { writes, deferred_creations, was_cut_short } = &self.backlog;
        let has_run_dry = *was_cut_short && writes.is_empty() && deferred_creations.is_none();
        self.during.contains(&now) && !has_run_dry
    }
}
