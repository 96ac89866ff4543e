//! What has been decided about a Job, and what its pods came to. This is a stored format: see docs/volcano.md.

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
/// Past this many, a timer is joined with another of its task and action.
const MAX_TIMERS: usize = 8;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredState {
    format: u32,
    /// Of the Job, since a copy of it has its annotations too.
    uid: Arc<str>,
    /// The restore whose marks the Job had when this was first stored on it.
    #[serde(skip_serializing_if = "is_default")]
    restore: String,
    #[serde(rename = "course")]
    pub target_phase: TargetPhase,
    /// A pod of a lower version must go, unless its outcome is recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub version: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Why the course was taken.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<Name, StoredTaskState>,
    #[serde(skip_serializing_if = "is_default")]
    pub timers: Vec<Timer>,
    /// The UID of the last Command that was acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Arc<str>,
    /// The PodGroup's phase Unknown has been acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_handled: bool,
    /// How often a partly placed gang has let go of its pods, and until when it stays away.
    #[serde(skip_serializing_if = "is_default")]
    pub releases: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TargetPhase {
    #[default]
    Run,
    Restart,
    /// Only the pods in `restarting`.
    RestartPart,
    Abort,
    Terminate,
    /// By an action, which waits for the pods to go.
    Complete,
    /// By the completion rules, which do not.
    Succeed,
    Fail,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredTaskState {
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub succeeded: IndexSet,
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub failed: IndexSet,
    /// Pods that were there, in case one vanishes despite its finalizer. Only under a policy for eviction.
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub seen: IndexSet,
    #[serde(skip_serializing_if = "IndexSet::is_empty")]
    pub restarting: IndexSet,
    /// The task's own events that hold now and have been acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub handled: Vec<PolicyEvent>,
}

/// An action that has been put off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub event: PolicyEvent,
    pub action: PolicyAction,
    pub due: Time,
    /// Empty for an event of the whole Job.
    pub task: Name,
    pub pods: IndexSet,
}

impl TargetPhase {
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Terminate | Self::Complete | Self::Succeed | Self::Fail)
    }

    /// It is meant to have pods.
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
    /// `None` if the Job has none of its own. A restored Job has that of its original, until it is [`Self::assign_to`] it.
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
            return Err(format!("{STATE_ANNOTATION} has format {}, of a later berth", header.format));
        }
        let mut state: Self = serde_json::from_str(text).map_err(unreadable)?;
        if is_restored {
            // Pods that a restore has not brought back were not evicted.
            state.tasks.values_mut().for_each(|task| task.seen.clear());
        }
        Ok(Some(state))
    }

    pub(crate) fn belongs_to(&self, metadata: &Metadata) -> bool {
        self.uid == metadata.uid
    }

    /// Makes the state of a restored Job's original its own.
    pub(crate) fn assign_to(&mut self, metadata: &Metadata) {
        if !self.belongs_to(metadata) {
            (self.uid, self.restore) = (metadata.uid.clone(), restore_name(metadata));
        }
    }

    /// For a new Job, or one that another controller has run.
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

    /// Forgets the pods that the Job has been scaled away from, and what says nothing.
    pub(crate) fn prune(&mut self, job_spec: &ResolvedSpec) {
        let replicas = |name: &Name| job_spec.task(name).map_or(0, |task| task.replicas);
        for (name, StoredTaskState { succeeded, failed, seen, restarting, .. }) in &mut self.tasks {
            [succeeded, failed, seen, restarting].into_iter().for_each(|set| drop(set.split_off(&replicas(name))));
        }
        self.tasks.retain(|name, task| !is_default(task) && job_spec.task(name).is_some());
        self.timers.iter_mut().for_each(|timer| drop(timer.pods.split_off(&replicas(&timer.task))));
        self.timers.retain(|timer| timer.task.is_empty() || !timer.pods.is_empty());
    }

    /// Whether `next` only adds to what is known of pods, so that what follows from `self` still holds.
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
