//! The pause between two reconciles of a large Job.
//!
//! A reconcile takes time in proportion to the Job's pods, and sends only a limited number of requests. Without a pause
//! in the same proportion, the work would grow with the square of the pods. During a cooldown, the Job only sends its
//! backlog, and changes to its pods wait. Any other change ends the cooldown.

use std::collections::VecDeque;
use std::ops::Range;

use berth_api::meta::Revision;
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use super::in_flight::MAX_IN_FLIGHT_PER_JOB;
use crate::job_pods::ReplicaId;

/// The length of a cooldown for each pod, which is about two hundred times what a reconcile takes.
const COOLDOWN_PER_POD: SignedDuration = SignedDuration::from_micros(50);

pub(super) struct Cooldown {
    /// The start is kept too, so that setting the clock back ends the cooldown.
    pub period: Range<Timestamp>,
    pub backlog: Backlog,
}

/// The requests that a reconcile had no room for.
#[derive(Default)]
pub(super) struct Backlog {
    /// Writes on pods. Each is valid only for the version that the reconcile saw.
    pub writes: VecDeque<(Revision, PodWrite)>,
    pub creations: Option<DeferredCreations>,
    /// Whether the reconcile ran out of room, so that there may be more to send than is listed here.
    pub was_cut_short: bool,
}

#[derive(Clone, Copy)]
pub(super) enum PodWrite {
    RemoveFinalizer,
    RemoveKueueGates,
    Delete,
}

/// The pods that are still to be created, with what the reconcile found out for building them.
pub(super) struct DeferredCreations {
    pub replicas: VecDeque<ReplicaId>,
    pub group_name: String,
    pub is_forwarded: bool,
}

impl Cooldown {
    /// The cooldown that follows a reconcile. A Job has none if one reconcile can send a request for each of its pods.
    pub(super) fn after_reconcile(pods: usize, backlog: Backlog, now: Timestamp) -> Option<Box<Self>> {
        let size = pods + backlog.creations.as_ref().map_or(0, |creations| creations.replicas.len());
        let length = COOLDOWN_PER_POD.saturating_mul(size.try_into().ok()?);
        (size > MAX_IN_FLIGHT_PER_JOB).then(|| Box::new(Self { period: now..after(now, length), backlog }))
    }

    /// Whether the cooldown goes on. It ends early once the backlog of a reconcile that was cut short has been sent.
    pub(super) fn lasts(&self, now: Timestamp) -> bool {
        let Backlog { writes, creations, was_cut_short } = &self.backlog;
        let is_backlog_sent = *was_cut_short && writes.is_empty() && creations.is_none();
        self.period.contains(&now) && !is_backlog_sent
    }
}
