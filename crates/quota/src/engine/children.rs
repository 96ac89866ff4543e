//! Jobs that run under their parent's Workload, as the Jobs of a JobSet do.

use berth_api::meta::Key;
use berth_core::ownership::ControllerRef;
use berth_core::write::{Change, Event};
use berth_core::{after, conditions};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::job_index::JobEntry;
use super::job_steps::effects;
use super::{Engine, Step};
use crate::action::Basis;
use crate::jobs::{ActiveJob, State};
use crate::workload::Status;

/// How long an evicted or finished parent's own controller has to stop its children. Doing it at once would double the writes.
const PARENT_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl Engine {
    /// Suspends a job whose queued parent has no quota. `None` if it may run, or has no such parent.
    pub(super) fn child_step(&self, job: &JobEntry, live: &ActiveJob, now: Timestamp) -> Option<Step> {
        let controller = job.record.controller.as_deref().filter(|_| !live.is_suspended)?;
        self.settings.integrated_kind(controller).filter(|kind| !self.unseen_kinds.contains(kind))?;
        let parent = &self.job_index.controlling(controller)?.record;
        let workloads = self.job_index.workloads_of(&parent.revision);
        let is_queued = match &parent.state {
            State::Active(parent_live) => self.queue_of(parent, parent_live).is_some(),
            State::Finished(..) => live.queue.is_some() && self.manages_namespace(&job.record.revision.key.namespace),
            State::Unreadable => false,
        };
        if !is_queued && workloads.is_empty() {
            return None;
        }
        let mut statuses = workloads.iter().filter_map(|key| Some(self.workloads.get(key)?.record.status()));
        if let Some(admitted) = statuses.find(Status::is_admitted) {
            let stopped_at = match parent.state {
                State::Finished(.., time) => time,
                _ => admitted.eviction().and_then(conditions::since),
            };
            let due_at = after(stopped_at?, PARENT_PATIENCE);
            if now < due_at {
                return Some(Step::Wait(Some(due_at)));
            }
        }
        let event = Event::normal(job.record.reference(), "Stopped", format!("Its parent, {controller}, has no quota"));
        let suspension = Change::Merge(json!({"spec": {"suspend": true}}));
        Some(
            Step::write(job.record.kind, &job.record.revision, suspension, effects("stop", event))
                .resting_on(Basis::All),
        )
    }

    /// Has the children of a Workload's job looked at, if the Workload has changed or gone and no longer lets them run.
    pub(super) fn touch_children(&mut self, workload: &Key, controller: Option<&ControllerRef>) {
        let Some(parent) = controller.map(ControllerRef::revision) else { return };
        let lets_them_run = || {
            let status = self.workloads.get(workload).map(|entry| entry.record.status());
            status.is_some_and(|status| status.is_admitted() && status.eviction().is_none())
        };
        if self.job_index.children_of(&parent).next().is_some() && !lets_them_run() {
            self.touched.extend(self.job_index.children_of(&parent).cloned());
        }
    }
}
