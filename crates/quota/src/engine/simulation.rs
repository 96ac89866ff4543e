//! The engine, run on a copy of a cluster in which every write lands and pods stop at once.

use std::collections::{BTreeMap, HashMap};

use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind};
use berth_api::{Time, Verbatim};
use berth_core::write::{Change, Outcome, Write, merged};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::explanation::in_words;
use super::job_index::Owner;
use super::queue_state::QueueState;
use super::{ALWAYS_ROOM, Engine, Input, Overview, PendingExplanation, Subject};
use crate::action::{Action, ActionResult, Milestone, Request};
use crate::jobs::{PodsStatus, Prepared, State};
use crate::settings::Settings;
use crate::workload::{Draft, Status};

/// Every chain of preemptions ends long before an object is written this often.
const MOST_WRITES_PER_OBJECT: u32 = 200;

pub struct Simulation {
    engine: Engine,
    now: Timestamp,
    objects: HashMap<Subject, Verbatim>,
    writes: HashMap<Subject, u32>,
    version: u64,
    /// Of the Workloads that have been written to.
    courses: BTreeMap<Key, Course>,
    /// Evicted Workloads whose pods have yet to be stopped.
    stopping: Vec<Key>,
}

struct Course {
    had_quota: bool,
    eviction: Option<Forecast>,
}

/// Something that would happen to a Workload.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub workload: Verbatim,
    /// Admit, Reserve (for one with admission checks), Preempt, Evict or Delete.
    pub action: &'static str,
    pub reason: String,
    pub message: String,
}

impl Simulation {
    /// `objects` are as a server has stored them.
    pub fn new<'a>(settings: Settings, objects: impl Iterator<Item = (Kind, &'a Verbatim)>, now: Timestamp) -> Self {
        let engine = Engine::new(Settings { is_rehearsal: true, ..settings });
        let (writes, courses, stopping) = Default::default();
        let mut rehearsal = Self { engine, now, objects: HashMap::new(), writes, version: 0, courses, stopping };
        rehearsal.engine.tick(now);
        objects.for_each(|(kind, object)| rehearsal.store(kind, object.clone()));
        rehearsal.engine.begin_term();
        rehearsal.engine.keep_ledger(true, now);
        rehearsal
    }

    /// Usage as it is stored, if this is the first thing asked.
    pub fn overview(&mut self) -> Overview {
        self.engine.refresh(self.now);
        self.engine.overview()
    }

    /// For a Workload without quota, or a job without a Workload. `None` if the engine has nothing to say of it.
    pub fn outlook(&mut self, kind: Kind, key: &Key) -> Option<PendingExplanation> {
        self.engine.catch_up(self.now);
        if kind == WORKLOAD { self.engine.outlook(key) } else { self.engine.job_outlook(kind, key) }
    }

    /// The Workload that a job has now.
    pub fn workload_of(&self, job: &Verbatim) -> Option<Key> {
        self.engine.job_index.workloads_of(&job.metadata.revision()).pop()
    }

    pub fn store(&mut self, kind: Kind, object: Verbatim) {
        let Some(input) = Input::read(kind, &object) else { return };
        if matches!(&input, Input::Workload(record) if record.is_reserved && record.was_evicted) {
            self.stopping.push(object.metadata.key());
        }
        self.engine.receive(input);
        self.objects.insert((kind, object.metadata.key()), object);
    }

    /// Until nothing more would happen at this time. The error names an object that never comes to rest.
    pub fn run(&mut self) -> Result<(), String> {
        loop {
            while let Some(Action { request, handle, effects }) = self.engine.next_decision(self.now, ALWAYS_ROOM) {
                let subject = (handle.kind, handle.target.key.clone());
                let writes = self.writes.entry(subject.clone()).or_default();
                *writes += 1;
                if *writes > MOST_WRITES_PER_OBJECT {
                    return Err(format!("{} {} does not come to rest", subject.0.name, subject.1));
                }
                let result = self.carry_out(request);
                self.engine.settle(handle, result, self.now);
                if effects.samples.iter().any(|sample| matches!(sample.milestone, Milestone::Evicted { .. })) {
                    self.note_eviction(&subject.1);
                }
            }
            if self.stopping.is_empty() {
                return Ok(());
            }
            std::mem::take(&mut self.stopping).iter().for_each(|key| self.stop_pods(key));
        }
    }

    /// How Workloads stand otherwise than they did: first those that lose their quota, then those that get some.
    pub fn forecasts(&self) -> Vec<Forecast> {
        let losses = self.courses.values().filter(|course| course.had_quota).filter_map(|it| it.eviction.clone());
        let gain = |(key, course): (&Key, &Course)| {
            let is_new = !course.had_quota || course.eviction.is_some();
            let QueueState::Holding(holder) = &self.engine.workloads.get(key).filter(|_| is_new)?.queue_state else {
                return None;
            };
            let (action, reason) =
                if holder.is_admitted { ("Admit", "Admitted") } else { ("Reserve", "AwaitingChecks") };
            let message = format!("ClusterQueue {} gives it {}", holder.queue, in_words(&holder.usage));
            let workload = self.objects.get(&(WORKLOAD, key.clone()))?.clone();
            Some(Forecast { workload, action, reason: reason.into(), message })
        };
        losses.chain(self.courses.iter().filter_map(gain)).collect()
    }

    fn note_eviction(&mut self, key: &Key) {
        let eviction = self.engine.workloads.get(key).and_then(|entry| entry.record.status().eviction().cloned());
        let Some(eviction) = eviction else { return };
        let action = if eviction.reason == "Preempted" { "Preempt" } else { "Evict" };
        self.note_loss(key, action, eviction.reason, eviction.message);
    }

    fn note_loss(&mut self, key: &Key, action: &'static str, reason: String, message: String) {
        if let (Some(course), Some(workload)) = (self.courses.get_mut(key), self.objects.get(&(WORKLOAD, key.clone())))
        {
            course.eviction.get_or_insert(Forecast { workload: workload.clone(), action, reason, message });
        }
    }

    /// Plays the controller of an evicted Workload's job.
    fn stop_pods(&mut self, key: &Key) {
        let Some(record) = self.engine.workloads.get(key).map(|entry| &entry.record) else { return };
        if let Owner::Job(job) = self.engine.owner(record) {
            let (kind, revision) = (job.record.kind, job.record.revision.clone());
            let job_index: Vec<_> = self.engine.job_index.children_of(&revision).cloned().collect();
            for (kind, key) in job_index.into_iter().chain([(kind, revision.key)]) {
                if let Some(State::Active(live)) =
                    self.engine.job_index.job_mut(kind, &key).map(|job| &mut job.record.state)
                {
                    live.pods = PodsStatus::default();
                }
            }
            self.engine.touched.insert((WORKLOAD, key.clone()));
            return;
        }
        let status = record.status();
        if record.is_reserved && status.eviction().is_some() {
            let mut draft = Draft::new(record, &status, self.now);
            draft.release();
            let (target, change) = (record.revision.clone(), draft.into_change(false).0);
            self.write(Write { kind: WORKLOAD, target, change });
        }
    }

    fn object(&self, kind: Kind, key: &Key) -> Option<Value> {
        self.objects.get(&(kind, key.clone()))?.read().ok()
    }

    fn carry_out(&mut self, request: Request) -> ActionResult {
        let prepared = match request {
            Request::Write(write) | Request::ConfirmedWrite(write, _) => Prepared::Write(write),
            Request::Create(..) => return ActionResult::Wrote(Outcome::Refused),
            Request::Prepare(task) => {
                let job = self.object(task.job().0, task.job().1);
                let workload = task.workload().and_then(|key| self.object(WORKLOAD, &key));
                task.prepare(job.as_ref(), workload.as_ref())
            }
        };
        ActionResult::Wrote(match prepared {
            Prepared::Nothing(result) => return result,
            Prepared::Write(write) => self.write(write),
            Prepared::CreateWorkload { object, .. } => self.create_workload(object),
        })
    }

    /// Workloads made at one instant queue in the order of their UIDs, so these rise.
    pub fn create_workload(&mut self, mut object: Value) -> Outcome {
        object["metadata"]["uid"] = json!(format!("planned-{:08}", self.version));
        object["metadata"]["creationTimestamp"] = json!(Time::from(self.now));
        self.put(WORKLOAD, object)
    }

    fn write(&mut self, Write { kind, target, change }: Write) -> Outcome {
        let Some(before) = self.object(kind, &target.key) else { return Outcome::Superseded };
        let record = self.engine.workloads.get(&target.key).filter(|_| kind == WORKLOAD).map(|entry| &entry.record);
        if let Some(record) = record {
            let (had_quota, is_finished) = (record.is_reserved, record.finish.is_some());
            let course = self.courses.entry(target.key.clone()).or_insert(Course { had_quota, eviction: None });
            if let Change::Delete(_) = change {
                course.had_quota |= is_finished;
                let (action, reason, message) = match is_finished {
                    true => ("Delete", "Retention", "Its retention is over"),
                    false => ("Evict", "WorkloadReplaced", "Its Workload no longer matches it"),
                };
                self.note_loss(&target.key, action, reason.into(), message.into());
                self.stopping.push(target.key.clone());
            }
        }
        let after = match change {
            Change::Merge(patch) => merged(before, &patch),
            Change::MergeStatus(status) => merged(before, &json!({"status": status})),
            // A manager that sends conditions sends the whole status, but for the reclaimable pods.
            Change::ApplyStatus { status, .. } if status.get("conditions").is_some() => {
                let status = merged(status, &json!({"reclaimablePods": before["status"]["reclaimablePods"]}));
                merged(merged(before, &json!({"status": null})), &json!({"status": status}))
            }
            Change::ApplyStatus { status, .. } => merged(before, &json!({"status": status})),
            Change::Delete(_) => merged(before, &json!({"metadata": {"deletionTimestamp": Time::from(self.now)}})),
        };
        self.put(kind, after)
    }

    fn put(&mut self, kind: Kind, mut object: Value) -> Outcome {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(format!("planned-{}", self.version));
        let Ok(object) = Verbatim::new(&object.to_string()) else { return Outcome::Refused };
        let metadata = &object.metadata;
        if kind != WORKLOAD {
            self.stopping.extend(self.workload_of(&object).filter(|key| self.is_leaving(key)));
        }
        if metadata.is_deleting() && metadata.finalizers.is_empty() {
            self.objects.remove(&(kind, metadata.key()));
            self.engine.receive(Input::Removed(kind, metadata.key()));
        } else {
            self.store(kind, object);
        }
        Outcome::Stored
    }

    fn is_leaving(&self, key: &Key) -> bool {
        self.engine
            .workloads
            .get(key)
            .is_some_and(|entry| matches!(&entry.queue_state, QueueState::Holding(it) if it.is_evicted))
    }
}
