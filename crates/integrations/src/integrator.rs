//! The job integration by itself, for a controller that makes its own pods under another program's admissions.

use berth_api::Name;
use berth_api::cluster::PriorityClass;
use berth_api::frameworks::POD;
use berth_api::kueue::{ResourceFlavor, WORKLOAD, WorkloadPriorityClass};
use berth_api::meta::{Key, Kind, Revision};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::Event;
use berth_workload::action::{Action, HasRoom, Step, Subject};
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::contract::StartClearance;
use berth_workload::draft::Draft;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::RequestDefaults;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use crate::additions::PodSetInfo;
use crate::comparison::differs;
use crate::dirty_set::DirtySet;
use crate::granted_job::GrantedJob;
use crate::pods::PodRecord;
use crate::reconciler::JobReconciler;
use crate::reconciler::view::Owner;
use crate::reconciler::workload::WorkloadSteps;
use crate::settings::JobSettings;

/// The reconciler for one of the registry's granted kinds. It creates, updates, releases and finishes their Workloads,
/// and admits nothing.
pub struct Integrator {
    kind: Kind,
    workloads: WorkloadStore,
    jobs: JobReconciler,
    dirty: DirtySet,
    to_reconcile: FairWorkQueue<Subject>,
    events: Vec<Event>,
    /// The latest time that a caller has passed in.
    now: Timestamp,
}

/// One stored state of an object that the integration depends on, or its removal.
#[derive(Clone, Debug)]
pub enum Input {
    Workload(Box<WorkloadRecord>),
    Pod(PodRecord),
    Flavor(Box<ResourceFlavor>),
    WorkloadPriorityClass(Box<WorkloadPriorityClass>),
    PriorityClass(Box<PriorityClass>),
    Removed(Kind, Key),
}

/// Whether a job may have pods.
#[derive(Debug)]
pub enum Grant {
    NotQueued,
    /// The job may not have pods, for this reason.
    Denied(String),
    Admitted {
        workload: Revision,
        /// What to add to the pods of each pod set, or why that is not known yet.
        pod_set_infos: Result<Vec<PodSetInfo>, String>,
    },
}

impl Integrator {
    pub fn new(kind: Kind) -> Self {
        Self::with_ledger_label(kind, None)
    }

    /// An integrator whose Workloads get the label by which the ledger divides usage from their jobs.
    pub fn with_ledger_label(kind: Kind, label: Option<Name>) -> Self {
        let settings = JobSettings {
            kinds: vec![kind],
            gated_kinds: Vec::new(),
            managed_namespaces: None,
            ..JobSettings::default()
        };
        let (workloads, dirty, to_reconcile, events, now) = Default::default();
        Self {
            kind,
            workloads,
            jobs: JobReconciler::new(settings.with_ledger_label(label)),
            dirty,
            to_reconcile,
            events,
            now,
        }
    }

    /// Takes in a change. For a change of a Workload, returns the job whose grant may have changed.
    pub fn receive(&mut self, input: Input) -> Option<Key> {
        let Self { workloads, jobs, dirty, .. } = self;
        let job_of = |workload: &WorkloadRecord| Some(workload.controller.as_ref()?.key().clone());
        let concerns_every_job = match input {
            Input::Workload(record) => {
                let job = job_of(&record);
                let (_, earlier) = jobs.store_workload(*record, workloads, dirty, self.now);
                return job.or_else(|| job_of(&earlier?));
            }
            Input::Removed(WORKLOAD, key) => return job_of(&jobs.remove_workload(&key, workloads, dirty)?),
            Input::Pod(record) => {
                jobs.store_pod(record, workloads, dirty);
                false
            }
            Input::Removed(POD, key) => {
                jobs.remove_pod(&key, workloads, dirty);
                false
            }
            Input::Flavor(flavor) => jobs.environment_mut().store_flavor(&flavor),
            Input::WorkloadPriorityClass(class) => jobs.environment_mut().store_workload_priority_class(&class),
            Input::PriorityClass(class) => jobs.environment_mut().store_priority_class(&class),
            Input::Removed(kind, key) => jobs.environment_mut().remove(kind, &key.name),
        };
        if concerns_every_job {
            dirty.mark_everything();
        }
        None
    }

    pub fn has_workload(&self, job: &Revision) -> bool {
        !self.jobs.index().workloads_of(job).is_empty()
    }

    /// Takes in the present state of a job.
    pub fn describe(&mut self, job: GrantedJob) {
        self.jobs.store_job(job.into_record(self.kind), &mut self.workloads, &mut self.dirty);
    }

    /// Takes in the removal of a job.
    pub fn forget(&mut self, job: Key) {
        self.jobs.remove_job(&(self.kind, job), &mut self.workloads, &mut self.dirty);
    }

    /// Whether a job, as it was last described, may have pods.
    pub fn grant(&self, job: &Revision) -> Grant {
        let view = self.jobs.view(&self.workloads);
        let Some(active) = view.index.job(self.kind, &job.key).and_then(|job| job.record.active()) else {
            return Grant::NotQueued;
        };
        let mut records = view.index.workloads_of(job).into_iter().filter_map(|key| self.workloads.record(&key));
        let Some(record) = records.find(|record| matches!(view.owner(record), Owner::Job(_))) else {
            return match (&active.queue, &active.inadmissible_reason) {
                (None, _) => Grant::NotQueued,
                (_, Some(inadmissible_reason)) => Grant::Denied(inadmissible_reason.to_string()),
                (Some(queue), None) => Grant::Denied(format!("It has no Workload in the LocalQueue {queue} yet")),
            };
        };
        let (status, name) = (record.status(), &record.revision.key.name);
        let draft = Draft::new(record, &status, self.now);
        Grant::Denied(match (StartClearance::of(&draft), status.eviction()) {
            (Some(clearance), _) if !differs(active, active.queue.as_ref(), record, &status) => {
                let pod_set_infos = view.environment.pod_set_infos(&clearance);
                return Grant::Admitted { workload: record.revision.clone(), pod_set_infos };
            }
            (Some(_), _) => format!("Its Workload {name} no longer matches it"),
            _ if record.finish.is_some() => format!("Its Workload {name} has finished"),
            _ if record.deleted_at.is_some() => format!("Its Workload {name} is being deleted"),
            (None, Some(eviction)) => format!("Its Workload {name} was evicted: {}", eviction.message),
            (None, None) if active.is_held => format!("Its Workload {name} is held"),
            (None, None) => format!("Its Workload {name} has not been admitted"),
        })
    }

    /// Finishes a Workload whose admission cannot be applied to its job's pods.
    pub fn give_up(&mut self, workload: &Key, message: String) {
        if self.workloads.get(workload).is_some() {
            self.jobs.end_workload(workload, FinishReason::FailedToStart, message, &mut self.dirty);
        }
    }

    /// Forgets the writes of an earlier term as leader. Call it before the first action of a term, once the watches
    /// have caught up.
    pub fn begin_term(&mut self) {
        self.jobs.begin_term(&mut self.workloads, &mut self.dirty);
    }

    /// The next write. Every job with pods must have been described as it is now, or its quota may be freed too soon.
    pub fn next_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.now = now;
        loop {
            self.dirty.expand(&self.workloads, self.jobs.index(), now);
            while let Some(subject) = self.dirty.pop(self.jobs.index()) {
                self.to_reconcile.push(subject);
            }
            let subject = self.to_reconcile.pop(has_room)?;
            let wake_at = match self.step(&subject, now) {
                Step::Act(action) => {
                    self.jobs.begin_write(&action.handle, &mut self.workloads);
                    return Some(*action);
                }
                Step::Wait(time) => time,
                Step::Warn(event, time) => {
                    self.events.push(event);
                    time
                }
            };
            if let Some(time) = wake_at {
                self.dirty.mark_at(subject, time);
            }
        }
    }

    fn step(&mut self, subject: &Subject, now: Timestamp) -> Step {
        if subject.0 != WORKLOAD {
            return self.jobs.job_step(subject, &self.workloads, now);
        }
        let Some(workload) = self.workloads.get(&subject.1) else { return Step::IDLE };
        self.jobs.note_if_job_is_gone(&workload.record, now);
        let steps = WorkloadSteps::new(self.jobs.view(&self.workloads), workload, None, now);
        let status = workload.record.status();
        let step = steps.wait_for_pending_writes().or_else(|| steps.wind_down(&status));
        step.unwrap_or_else(|| match workload.record.finish {
            Some(_) => Step::IDLE,
            None => steps.follow_admission(Draft::new(&workload.record, &status, now), RequestDefaults::bare(), None),
        })
    }

    /// Takes in how an action has ended. Every action must be completed, unless the term has ended.
    pub fn complete(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        self.jobs.complete_write(&handle, result, &mut self.workloads, &mut self.dirty, now);
    }

    /// When to ask for actions again, if nothing is received before then.
    pub fn next_time(&self) -> Option<Timestamp> {
        self.dirty.next_time()
    }

    /// Takes the Events that go with no write. They describe lasting states, so the same one may come again.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}
