//! The Job's state annotation: what has been decided about the Job, and how its pods ended.
//!
//! This is a stored format, which docs/volcano.md describes. The names that serde writes must not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::meta::Metadata;
use berth_api::volcano::JobStatus;
use berth_api::{Name, Time};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::index_set::IndexSet;
use crate::job_spec::ResolvedSpec;
use crate::names::STATE_ANNOTATION;
use crate::policy::{PolicyAction, PolicyEvent};
use crate::restore::restore_name;

const FORMAT: u32 = 1;
/// The number of timers past which a new one is merged into another of its task and action, to bound the annotation.
const MAX_TIMERS: usize = 8;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredState {
    format: u32,
    /// The UID of the Job. It tells the Job from a copy, which has the same annotations.
    uid: Arc<str>,
    /// The Job's restore name when this state was first stored on it.
    #[serde(skip_serializing_if = "is_default")]
    restore: String,
    #[serde(rename = "course")]
    pub target_phase: TargetPhase,
    /// The Job's `status.version`. A pod of a lower version is deleted, unless its outcome is recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub version: u32,
    /// The Job's `status.retryCount`.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Why the target phase was set.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<Name, StoredTaskState>,
    #[serde(skip_serializing_if = "is_default")]
    pub timers: Vec<Timer>,
    /// The UID of the last Command that was executed.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Arc<str>,
    /// Whether the PodGroup's current phase Unknown has raised its event.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_handled: bool,
    /// How often the gang timeout has released the Job's pods.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: u32,
    /// Until when no pods are created after such a release.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_until: Option<Time>,
}

/// What has been decided for the Job. The phase in its status follows from this and from its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TargetPhase {
    #[default]
    Run,
    /// All pods are being replaced, after `RestartJob` or `ResumeJob`.
    Restart,
    /// Only the pods in a task's `restarting` are being replaced.
    RestartPart,
    Abort,
    Terminate,
    /// Completed by the action `CompleteJob`. The phase is Completing until the pods have gone.
    Complete,
    /// Completed by the completion rules. The phase is Completed at once.
    Succeed,
    Fail,
}

/// What is stored about the pods of one task, by their indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredTaskState {
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub succeeded: IndexSet,
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub failed: IndexSet,
    /// The pods that have been seen to exist, so that one which vanishes despite its finalizer counts as evicted. It is
    /// filled only if a policy handles `PodEvicted`.
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub seen: IndexSet,
    /// The pods that a targeted restart is replacing.
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub restarting: IndexSet,
    /// The events of the task as a whole that hold now and have been raised.
    #[serde(skip_serializing_if = "is_default")]
    pub handled: Vec<PolicyEvent>,
}

/// An action that a policy's `timeout` delays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub event: PolicyEvent,
    pub action: PolicyAction,
    pub due: Time,
    /// The task of the event. It is empty for an event of the whole Job.
    pub task: Name,
    pub pods: IndexSet,
}

impl TargetPhase {
    /// Whether the Job can never run again.
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Terminate | Self::Complete | Self::Succeed | Self::Fail)
    }

    /// Whether the Job is meant to have pods, now or after a restart.
    pub(crate) fn is_active(self) -> bool {
        matches!(self, Self::Run | Self::Restart | Self::RestartPart)
    }
}

impl StoredTaskState {
    pub(crate) fn has_outcome(&self, index: u32) -> bool {
        self.succeeded.contains(&index) || self.failed.contains(&index)
    }
}

impl Timer {
    pub(crate) fn due_at(&self) -> Timestamp {
        self.due.get().unwrap_or(Timestamp::MAX)
    }
}

impl StoredState {
    /// Reads a Job's state annotation. Returns `None` if there is none, or if it was copied from another Job.
    ///
    /// A Job that was restored from a backup gets its original's state, which [`Self::assign_to`] then makes its own.
    pub(crate) fn read(metadata: &Metadata) -> Result<Option<Self>, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
            uid: Arc<str>,
            #[serde(default)]
            restore: String,
        }
        let Some(text) = metadata.annotations.get(STATE_ANNOTATION) else { return Ok(None) };
        let unreadable = |error: serde_json::Error| format!("{STATE_ANNOTATION} cannot be read: {error}");
        let header: Header = serde_json::from_str(text).map_err(unreadable)?;
        let (is_own, restore) = (header.uid == metadata.uid, restore_name(metadata));
        let is_restored = !is_own && !restore.is_empty() && restore != header.restore;
        if !is_own && !is_restored {
            return Ok(None);
        }
        if header.format != FORMAT {
            return Err(format!(
                "{STATE_ANNOTATION} has format {}, which only a newer version of berth can read",
                header.format
            ));
        }
        let mut state: Self = serde_json::from_str(text).map_err(unreadable)?;
        if is_restored {
            // A pod that the restore has not brought back must not count as evicted.
            state.tasks.values_mut().for_each(|task| task.seen.clear());
        }
        Ok(Some(state))
    }

    pub(crate) fn belongs_to(&self, metadata: &Metadata) -> bool {
        self.uid == metadata.uid
    }

    /// Makes a state that was read from a restored Job belong to that Job.
    pub(crate) fn assign_to(&mut self, metadata: &Metadata) {
        if !self.belongs_to(metadata) {
            (self.uid, self.restore) = (metadata.uid.clone(), restore_name(metadata));
        }
    }

    /// Derives the state from the status, for a new Job or one that another controller has run.
    pub(crate) fn from_status(metadata: &Metadata, status: &JobStatus) -> Self {
        let target_phase = match status.state.phase.as_str() {
            "Restarting" => TargetPhase::Restart,
            "Aborting" | "Aborted" => TargetPhase::Abort,
            "Terminating" | "Terminated" => TargetPhase::Terminate,
            "Completing" => TargetPhase::Complete,
            "Completed" => TargetPhase::Succeed,
            "Failed" => TargetPhase::Fail,
            _ => TargetPhase::Run,
        };
        let (version, retries) = (status.version, status.retry_count);
        let (uid, restore) = (metadata.uid.clone(), restore_name(metadata));
        Self { format: FORMAT, uid, restore, target_phase, version, retries, ..Self::default() }
    }

    pub(crate) fn task(&self, name: &Name) -> &StoredTaskState {
        static NONE: std::sync::LazyLock<StoredTaskState> = std::sync::LazyLock::new(StoredTaskState::default);
        self.tasks.get(name).unwrap_or(&NONE)
    }

    pub(crate) fn task_mut(&mut self, name: &Name) -> &mut StoredTaskState {
        self.tasks.entry(name.clone()).or_default()
    }

    pub(crate) fn has_timer(&self, event: PolicyEvent, task: &Name, index: u32) -> bool {
        self.timers.iter().any(|timer| timer.event == event && timer.task == *task && timer.pods.contains(&index))
    }

    /// Adds a timer, or merges it into one of the same event, action and task, which then fires at the later time.
    pub(crate) fn add_timer(&mut self, new: Timer) {
        let is_full = self.timers.len() >= MAX_TIMERS;
        let is_alike = |it: &&mut Timer| (it.event, it.action, &it.task) == (new.event, new.action, &new.task);
        match self.timers.iter_mut().filter(is_alike).rfind(|it| is_full || it.due == new.due) {
            Some(timer) => {
                timer.pods.extend(new.pods.iter());
                timer.due = timer.due_at().max(new.due_at()).into();
            }
            None => self.timers.push(new),
        }
    }

    /// Drops the pods and tasks that the spec no longer has, and the entries that are empty.
    pub(crate) fn prune(&mut self, job_spec: &ResolvedSpec) {
        let replicas = |name: &Name| job_spec.task(name).map_or(0, |task| task.replicas);
        for (name, StoredTaskState { succeeded, failed, seen, restarting, .. }) in &mut self.tasks {
            [succeeded, failed, seen, restarting].into_iter().for_each(|set| drop(set.split_off(&replicas(name))));
        }
        self.tasks.retain(|name, task| !is_default(task) && job_spec.task(name).is_some());
        self.timers.iter_mut().for_each(|timer| drop(timer.pods.split_off(&replicas(&timer.task))));
        self.timers.retain(|timer| timer.task.is_empty() || !timer.pods.is_empty());
    }

    /// Whether `next` only adds to what is known of the pods. If so, it is safe to act on `self` while `next` is being
    /// stored.
    pub(crate) fn is_extended_by(&self, next: &Self) -> bool {
        let is_kept = |name: &Name| {
            let (old, new) = (self.task(name), next.task(name));
            let lost = old.seen.difference(&new.seen).any(|index| !new.has_outcome(*index));
            old.succeeded.is_subset(&new.succeeded)
                && old.failed.is_subset(&new.failed)
                && !lost
                && old.restarting == new.restarting
        };
        (self.target_phase, self.version, &self.timers) == (next.target_phase, next.version, &next.timers)
            && self.tasks.keys().chain(next.tasks.keys()).all(is_kept)
    }
}
