//! All that the engine keeps about one Job.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Revision;
use berth_api::volcano::PodGroupSpec;
use berth_core::pending_write::PendingWrite;
use berth_core::write::Outcome;
use jiff::Timestamp;

use super::cooldown::Cooldown;
use super::sync_state::SyncState;
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

pub(super) type PodsByName = BTreeMap<Arc<str>, Box<PodRecord>>;

/// A Job with its pods and its PodGroup, like `JobInfo` in Volcano's job cache.
///
/// The watches are independent, so the pods and the PodGroup may arrive before the Job, and stay after it has gone.
#[derive(Default)]
pub(super) struct JobEntry {
    pub job: Option<JobRecord>,
    pub pods: PodsByName,
    pub pod_group: Option<Box<PodGroupRecord>>,
    pub requests: JobRequests,
    pub cooldown: Option<Box<Cooldown>>,
    /// Absent once the Job has finished, which saves memory.
    pub sync_state: Option<Box<SyncState>>,
}

/// The state of the requests that have been sent for one Job.
#[derive(Default)]
pub(super) struct JobRequests {
    /// The write on the Job object itself.
    pub job_write: PendingWrite,
    /// Whether that write stores a decision that overrides the Job's record. Until the watch shows the Job's next
    /// version, nothing may be done on the strength of the record.
    pub is_decision_pending: bool,
    /// How many requests are in flight, on the Job and on all its objects.
    pub in_flight: usize,
}

pub(super) struct PodGroupRecord {
    pub revision: Revision,
    pub phase: Name,
    pub spec: PodGroupSpec,
    pub is_deleting: bool,
    pub pending_write: PendingWrite,
}

impl JobEntry {
    pub(super) fn is_empty(&self) -> bool {
        self.job.is_none() && self.pods.is_empty() && self.pod_group.is_none()
    }

    pub(super) fn forget_requests(&mut self) {
        (self.requests, self.sync_state) = Default::default();
        self.pods.values_mut().for_each(|pod| pod.pending_write = PendingWrite::default());
        if let Some(pod_group) = &mut self.pod_group {
            pod_group.pending_write = PendingWrite::default();
        }
    }

    pub(super) fn complete_job_write(&mut self, target: &Revision, outcome: Outcome, now: Timestamp) {
        if self.job.as_ref().is_some_and(|job| job.revision == *target) {
            // After any other outcome, no new version may come, and the next reconcile may decide differently.
            self.requests.is_decision_pending &= matches!(outcome, Outcome::Stored | Outcome::Superseded);
            self.requests.job_write.complete(outcome, now);
        }
    }

    pub(super) fn complete_pod_write(&mut self, target: &Revision, outcome: Outcome, now: Timestamp) {
        if let Some(pod) = self.pods.get_mut(&target.key.name).filter(|pod| pod.revision == *target) {
            pod.pending_write.complete(outcome, now);
        }
    }

    pub(super) fn complete_pod_group_write(&mut self, target: &Revision, outcome: Outcome, now: Timestamp) {
        if let Some(pod_group) = self.pod_group.as_mut().filter(|pod_group| pod_group.revision == *target) {
            pod_group.pending_write.complete(outcome, now);
        }
    }
}
