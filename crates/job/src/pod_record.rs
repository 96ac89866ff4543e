//! The record that is kept of each pod of a Volcano Job.

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::kueue::pods::TERMINATED_BY_KUEUE;
use berth_api::meta::Revision;
use berth_api::pod::Pod;
use berth_api::volcano::VOLCANO_JOB;
use berth_api::{Name, Time};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Write};
use berth_core::{after, conditions};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::kueue_pods::KueueHandling;
use crate::names::{self, FINALIZER, MADE_BY_ANNOTATION};

/// One version of a pod, reduced to what the engine needs.
#[derive(Clone, Debug)]
pub struct PodRecord {
    pub(crate) revision: Revision,
    /// The UID of the Volcano Job that controls the pod. It is empty if none does.
    pub(crate) owner: Arc<str>,
    pub(crate) task: Name,
    pub(crate) index: u32,
    /// The Job's `status.version` when the pod was created.
    pub(crate) version: u32,
    pub(crate) is_made_by_berth: bool,
    pub(crate) phase: PodPhase,
    /// Whether the pod was deleted or disrupted, perhaps before it ended. If so, its exit code says nothing about its
    /// work.
    pub(crate) is_evicted: bool,
    pub(crate) is_ready: bool,
    pub(crate) restarts: u32,
    /// The non-zero exit codes of its containers, init containers included.
    pub(crate) exit_codes: Box<[i32]>,
    pub(crate) created_at: Timestamp,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) finished_at: Option<Timestamp>,
    /// When the deletion was requested, which is `deletionTimestamp` less the grace period.
    pub(crate) deleted_at: Option<Timestamp>,
    pub(crate) kueue_handling: KueueHandling,
    finalizers: Box<[Name]>,
    pub(crate) pending_write: PendingWrite,
    /// The job integration's own record of the pod, which keeps a Workload charged. The engine moves it there on
    /// receipt.
    pub(crate) charged: Option<Box<berth_integrations::PodRecord>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl From<Pod> for PodRecord {
    fn from(pod: Pod) -> Self {
        let charged = berth_integrations::PodRecord::of(&pod).map(Box::new);
        let kueue_handling = KueueHandling::of(&pod);
        let Pod { metadata, spec, status } = pod;
        let phase = match status.phase.as_str() {
            "" | "Pending" => PodPhase::Pending,
            "Running" => PodPhase::Running,
            "Succeeded" => PodPhase::Succeeded,
            "Failed" => PodPhase::Failed,
            _ => PodPhase::Unknown,
        };
        let annotation = |key| metadata.annotations.get(key).map_or("", String::as_str);
        let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let ends = || containers().filter_map(|container| container.state.terminated.as_ref());
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.max(0));
        let created_at = metadata.creation_timestamp.as_ref().and_then(Time::get).unwrap_or_default();
        let is_disrupted =
            ["DisruptionTarget", TERMINATED_BY_KUEUE].iter().any(|it| conditions::is_true(&status.conditions, it));
        let scheduled_at = conditions::find_true(&status.conditions, "PodScheduled").and_then(conditions::since);
        let owner = ControllerRef::of(&metadata).filter(|controller| controller.is_a(VOLCANO_JOB));
        Self {
            revision: metadata.revision(),
            owner: owner.map(|controller| controller.uid().clone()).unwrap_or_default(),
            task: annotation(names::TASK).into(),
            index: annotation(names::INDEX).parse().unwrap_or(u32::MAX),
            version: annotation(names::VERSION).parse().unwrap_or(0),
            is_made_by_berth: !annotation(MADE_BY_ANNOTATION).is_empty(),
            is_evicted: match phase {
                // The pod does not show whether it ended before it was deleted: once it has stopped, its kubelet
                // deletes it again, which clears the grace period and may move the time of the deletion.
                PodPhase::Succeeded | PodPhase::Failed => metadata.is_deleting() || is_disrupted,
                _ => metadata.is_deleting(),
            },
            phase,
            is_ready: phase == PodPhase::Running && status.container_statuses.iter().all(|container| container.ready),
            restarts: containers().fold(0, |sum: u32, container| sum.saturating_add(container.restart_count)),
            exit_codes: ends().map(|end| end.exit_code).filter(|code| *code != 0).collect(),
            created_at,
            scheduled_at: (!spec.node_name.is_empty()).then(|| scheduled_at.unwrap_or(created_at)),
            finished_at: ends().filter_map(|end| end.finished_at.as_ref()?.get()).filter(|at| *at >= created_at).max(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(|time| after(time.get().unwrap_or_default(), -grace)),
            kueue_handling,
            finalizers: metadata.finalizers.into(),
            pending_write: PendingWrite::default(),
            charged,
        }
    }
}

impl PodRecord {
    /// The write that removes berth's finalizer from a pod which has lost its Job label, since no watch will show that
    /// pod again.
    pub fn release_if_unwatched(pod: Pod) -> Option<Write> {
        let is_watched = pod.metadata.labels.contains_key(names::JOB_NAME);
        let pod = Self::from(pod);
        (pod.has_finalizer() && !is_watched).then(|| Write {
            kind: POD,
            change: pod.finalizer_removal(),
            target: pod.revision,
        })
    }

    /// Keeps what an earlier version of the same pod has shown: that it was evicted, or that it succeeded before any
    /// deletion.
    pub(crate) fn carry_over_from(&mut self, earlier: &Self) {
        if earlier.revision.uid == self.revision.uid && (earlier.is_evicted || earlier.phase == PodPhase::Succeeded) {
            self.is_evicted = earlier.is_evicted;
        }
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| *name == FINALIZER)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Whether the pod has not ended and is not being deleted.
    pub(crate) fn is_live(&self) -> bool {
        !self.has_ended() && self.deleted_at.is_none()
    }

    /// The patch that removes berth's finalizer, and one that Kueue has left to berth, and keeps all others.
    pub(crate) fn finalizer_removal(&self) -> Change {
        let is_kept = |name: &&Name| **name != FINALIZER && !self.kueue_handling.leaves_finalizer(name);
        let others: Vec<&Name> = self.finalizers.iter().filter(is_kept).collect();
        Change::Merge(json!({"metadata": {"finalizers": others}}))
    }
}
