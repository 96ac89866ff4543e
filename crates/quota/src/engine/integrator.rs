//! The job integration alone, for a controller that runs its own pods under another program's admissions.

use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, Revision};
use berth_api::volcano::VOLCANO_JOB;
use berth_core::ownership::ControllerRef;
use berth_core::write::Event;
use jiff::Timestamp;

use super::job_index::Owner;
use super::{Engine, HasRoom, Input};
use crate::action::{Action, ActionResult, WriteHandle};
use crate::jobs::{self, GrantedJob, PodSetInfo};
use crate::settings::Settings;
use crate::workload::Status;

/// Makes, follows, releases and finishes the Workloads of Volcano Jobs. It admits nothing.
pub struct Integrator(Engine);

/// Whether a job may have pods.
#[derive(Debug)]
pub enum Grant {
    NotQueued,
    /// Why not.
    Denied(String),
    /// With what to add to the pods of each task, or why that is not known yet.
    Admitted {
        workload: Revision,
        pod_set_infos: Result<Vec<PodSetInfo>, String>,
    },
}

impl Default for Integrator {
    fn default() -> Self {
        Self(Engine::new(Settings { is_integrator: true, ..Settings::default() }))
    }
}

impl Integrator {
    pub fn is_concerned_with(workload: &Workload) -> bool {
        ControllerRef::of(&workload.metadata).is_some_and(|controller| controller.is_a(VOLCANO_JOB))
    }

    /// Takes Workloads, pods, flavors and both kinds of priority class. Returns the job whose grant may have changed.
    pub fn receive(&mut self, input: Input) -> Option<Key> {
        let key = match &input {
            Input::Workload(record) => Some(record.revision.key.clone()),
            Input::Removed(WORKLOAD, key) => Some(key.clone()),
            _ => None,
        };
        let job_of =
            |engine: &Engine| Some(engine.workloads.get(key.as_ref()?)?.record.controller.as_ref()?.key().clone());
        let before = job_of(&self.0);
        self.0.receive(input);
        job_of(&self.0).or(before)
    }

    pub fn has_workload(&self, job: &Revision) -> bool {
        !self.0.job_index.workloads_of(job).is_empty()
    }

    pub fn describe(&mut self, job: GrantedJob) {
        self.0.receive(Input::Job(Box::new(job.into())));
    }

    pub fn forget(&mut self, job: Key) {
        self.0.receive(Input::Removed(VOLCANO_JOB, job));
    }

    /// For a job as it was last described.
    pub fn grant(&self, job: &Revision) -> Grant {
        let Some(live) = self.0.job_index.job(VOLCANO_JOB, &job.key).and_then(|job| job.record.live()) else {
            return Grant::NotQueued;
        };
        let entries = self.0.job_index.workloads_of(job).into_iter().filter_map(|key| self.0.workloads.get(&key));
        let mut records = entries.map(|entry| &entry.record).filter(|it| matches!(self.0.owner(it), Owner::Job(_)));
        let Some(record) = records.next() else {
            return match (&live.queue, &live.blocker) {
                (None, _) => Grant::NotQueued,
                (_, Some(blocker)) => Grant::Denied(blocker.to_string()),
                (Some(queue), None) => Grant::Denied(format!("It has no Workload in the LocalQueue {queue} yet")),
            };
        };
        let (status, name) = (record.status(), &record.revision.key.name);
        Grant::Denied(match status.eviction() {
            _ if record.finish.is_some() => format!("Its Workload {name} has finished"),
            _ if record.deleted_at.is_some() => format!("Its Workload {name} is being deleted"),
            Some(eviction) => format!("Its Workload {name} was evicted: {}", eviction.message),
            None if !status.is_admitted() => format!("Its Workload {name} has not been admitted"),
            None if jobs::differs(live, live.queue.as_ref(), record, &status) => {
                format!("Its Workload {name} no longer matches it")
            }
            None => {
                let pod_set_infos = jobs::pod_set_info(record, &status, &self.0.catalog);
                return Grant::Admitted { workload: record.revision.clone(), pod_set_infos };
            }
        })
    }

    /// Finishes a Workload whose admission cannot be applied to its pods.
    pub fn give_up(&mut self, workload: &Key, message: String) {
        if let Some(entry) = self.0.workloads.get_mut(workload) {
            entry.end = Some(Box::new(("FailedToStart", message)));
            self.0.touched.insert((WORKLOAD, workload.clone()));
        }
    }

    pub fn begin_term(&mut self) {
        self.0.begin_term();
    }

    /// Every job with pods must have been described as it is now, or its quota may be given back too soon.
    pub fn next_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.0.next_decision(now, has_room)
    }

    pub fn settle(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        self.0.settle(handle, result, now);
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.0.next_time()
    }

    /// About lasting states. The same one may come again.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.0.take_observations().events
    }
}
