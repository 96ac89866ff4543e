//! What the leader remembers about an unfinished Job between reconciles.

use std::collections::BTreeMap;

use berth_core::pending_write::PendingWrite;
use berth_core::write::Outcome;
use jiff::Timestamp;

use super::action::ProvisionStep;
use super::quota::ReportedJob;
use crate::job_pods::ReplicaId;
use crate::job_record::Job;
use crate::status;
use crate::waiting::{CreationError, WaitReason, Waiting};

/// The leader's progress on one Job. It is kept only in memory, and losing it costs no more than repeated requests.
#[derive(Default)]
pub(super) struct SyncState {
    /// The pods whose creation has been requested and which the watch has not shown yet, like the expectations of
    /// Kubernetes' controllers.
    pub expected: BTreeMap<ReplicaId, PendingWrite>,
    /// The backoff for all of the Job's pods after one could not be created.
    pub pod_creation_backoff: PendingWrite,
    pub pod_group_creation: PendingWrite,
    /// The request that ensures or deletes the auxiliary objects.
    pub auxiliary_request: PendingWrite,
    /// The generation of the Job whose auxiliary objects are known to exist.
    pub ensured_generation: Option<i64>,
    /// When the auxiliary objects were last found to exist.
    pub ensured_at: Timestamp,
    /// Whether the plugins' objects are known not to exist.
    pub are_plugin_objects_deleted: bool,
    /// Why a pod, the PodGroup or an auxiliary object could not be created, and since when.
    pub creation_error: Option<(Waiting, Timestamp)>,
    /// Since when the stored status has been out of date.
    pub status_dirty_since: Option<Timestamp>,
    /// Whether another controller has been seen to create pods for the Job.
    pub has_other_controller: bool,
    /// The reasons of the Warning Events that have been emitted.
    pub warned: Vec<&'static str>,
    /// What the job integration was last told about the Job.
    pub reported: Option<ReportedJob>,
}

impl SyncState {
    /// Whether objects that the Job's plugins ask for may exist.
    pub(super) fn may_have_plugin_objects(&self, job: &Job) -> bool {
        if job.stored_state.target_phase.is_active() {
            self.ensured_generation.is_some() || status::lists_plugins(&job.status)
        } else {
            !self.are_plugin_objects_deleted && !status::is_cleaned_up(&job.status)
        }
    }

    /// The plugins that the Job's status should list, which are those whose objects may exist.
    ///
    /// The entry for `ssh` is taken as proof that the Secret is the Job's own. So it is not added before that is known,
    /// and an invalid edit does not remove it.
    pub(super) fn plugins_to_list<'a>(&self, job: &'a Job) -> Vec<&'a str> {
        if !self.may_have_plugin_objects(job) {
            return Vec::new();
        }
        if job.spec_error.is_some() {
            let listed = job.status.controlled_resources.keys();
            return listed.filter_map(|key| key.strip_prefix(status::PLUGIN_PREFIX)).collect();
        }
        let has_secret =
            self.ensured_generation == Some(job.metadata.generation) || status::lists_ssh_plugin(&job.status);
        job.plugins.names().filter(|name| has_secret || *name != "ssh").collect()
    }

    /// Since when the API server has refused to create the Job's pods.
    pub(super) fn pods_refused_since(&self) -> Option<Timestamp> {
        let (error, since) = self.creation_error.as_ref()?;
        (error.reason == WaitReason::FailedCreate).then_some(*since)
    }

    /// Records the result of a request.
    pub(super) fn complete(
        &mut self,
        step: &ProvisionStep,
        outcome: Outcome,
        error: Option<CreationError>,
        now: Timestamp,
    ) {
        let is_stored = outcome == Outcome::Stored;
        match step {
            // The watch has already shown the pod, so a failure only means that the Job had it before.
            ProvisionStep::CreatePod(replica) if !self.expected.contains_key(replica) => {
                if is_stored {
                    (self.pod_creation_backoff, self.creation_error) = Default::default();
                }
                return;
            }
            ProvisionStep::CreatePod(replica) => self.complete_pod_creation(replica, outcome, now),
            ProvisionStep::CreatePodGroup => {
                if self.pod_group_creation.blocks_writes(now) {
                    self.pod_group_creation.complete(outcome, now);
                }
            }
            ProvisionStep::EnsureAuxiliaryObjects { generation } if is_stored => {
                (self.auxiliary_request, self.ensured_generation) = (PendingWrite::default(), Some(*generation));
                self.ensured_at = now;
            }
            ProvisionStep::DeleteAuxiliaryObjects if is_stored => {
                (self.auxiliary_request, self.are_plugin_objects_deleted) = (PendingWrite::default(), true);
            }
            ProvisionStep::EnsureAuxiliaryObjects { .. } | ProvisionStep::DeleteAuxiliaryObjects => {
                self.auxiliary_request.complete(Outcome::Refused, now);
            }
        }
        // The first message about a pod or a PodGroup is kept. Otherwise each retry would rewrite the status. One about
        // an auxiliary object is replaced, since the next object may be in the way once the first has been removed.
        let is_same_cause = |first: &Waiting, new: &Waiting| {
            first.reason == new.reason && !matches!(new.reason, WaitReason::PluginError | WaitReason::PvcError)
        };
        self.creation_error = match (self.creation_error.take(), error) {
            (Some((first, since)), Some(CreationError(new))) if is_same_cause(&first, &new) => Some((first, since)),
            (_, new) => new.map(|CreationError(new)| (new, now)),
        };
    }

    fn complete_pod_creation(&mut self, replica: &ReplicaId, outcome: Outcome, now: Timestamp) {
        // A pod whose response was lost may exist, so it is expected for as long as one that was created.
        if !matches!(outcome, Outcome::Stored | Outcome::Unknown) {
            self.expected.remove(replica);
        } else if let Some(expectation) = self.expected.get_mut(replica) {
            expectation.complete(Outcome::Stored, now);
        }
        if outcome == Outcome::Stored {
            self.pod_creation_backoff = PendingWrite::default();
        } else if !self.pod_creation_backoff.blocks_writes(now) {
            self.pod_creation_backoff.complete(Outcome::Refused, now);
        }
    }
}
