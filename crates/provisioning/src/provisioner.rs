//! Keeps the objects, and the queue of Workloads and checks that need a decision.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::kueue::{ADMISSION_CHECK, AdmissionCheck, PROVISIONING_REQUEST_CONFIG, WORKLOAD};
use berth_api::meta::{Key, ObjectReference};
use berth_core::delay_queue::DelayQueue;
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::Event;
use berth_workload::action::{HasRoom, Subject};
use jiff::Timestamp;

use crate::activity::activity_write;
use crate::inventory::{Availability, Inventory, WorkloadView};
use crate::progress::{Progress, Purpose};
use crate::reconciler::{Reconciler, Step};
use crate::records::{CheckRecord, WatchedChange};
use crate::task::{Task, TaskResult};

/// A synchronous state machine: it is told what the watches see and how tasks have ended, and says what to send next.
///
/// AdmissionChecks are passed to it at all times. While [`Self::is_needed`], a leader also watches the
/// [`WATCHED_KINDS`](crate::WATCHED_KINDS), and asks for tasks. Each Workload and check has one task at a time.
#[derive(Default)]
pub struct Provisioner {
    inventory: Inventory,
    work: Work,
}

/// What is to be done, and what is under way.
#[derive(Default)]
struct Work {
    is_all_dirty: bool,
    dirty: FairWorkQueue<Subject>,
    timers: DelayQueue<Subject>,
    progress: BTreeMap<Subject, Progress>,
    /// Who waits for each object's next version.
    waiters: BTreeMap<Subject, BTreeSet<Subject>>,
}

impl Provisioner {
    /// Whether there is an AdmissionCheck of this controller.
    pub fn is_needed(&self) -> bool {
        !self.inventory.checks.is_empty()
    }

    pub fn store_check(&mut self, check: &AdmissionCheck) {
        let key = check.metadata.key();
        let Some(record) = CheckRecord::of(check) else { return self.remove_check(&key) };
        let config = record.config.clone();
        let earlier = self.inventory.checks.insert(key.clone(), record);
        self.work.is_all_dirty |= earlier.is_none_or(|earlier| earlier.config != config);
        self.note_change_of((ADMISSION_CHECK, key));
    }

    pub fn remove_check(&mut self, key: &Key) {
        if self.inventory.checks.remove(key).is_some() {
            self.note_change_of((ADMISSION_CHECK, key.clone()));
        }
    }

    /// Notes that a Workload of the [`WorkloadView`] has changed or gone.
    pub fn note_workload(&mut self, key: &Key) {
        if self.is_needed() {
            self.note_change_of((WORKLOAD, key.clone()));
        }
    }

    /// Notes that a flavor of the [`WorkloadView`] has changed or gone.
    pub fn note_flavor(&mut self) {
        self.work.is_all_dirty = true;
    }

    pub fn receive(&mut self, change: WatchedChange) {
        let subject = (change.kind, change.key.clone());
        if subject.0 == PROVISIONING_REQUEST_CONFIG {
            self.work.is_all_dirty = true;
            return self.inventory.apply(change);
        }
        let former_workload = self.inventory.workload_of(subject.0, &subject.1).cloned();
        self.inventory.apply(change);
        for workload in former_workload.into_iter().chain(self.inventory.workload_of(subject.0, &subject.1).cloned()) {
            self.work.dirty.push((WORKLOAD, workload));
        }
        self.work.wake_waiters_of(&subject);
    }

    /// Says what the watches have found, or with `None` that one of them is not current.
    pub fn set_availability(&mut self, availability: Option<Availability>) {
        self.work.is_all_dirty |= std::mem::replace(&mut self.inventory.availability, availability) != availability;
    }

    /// Drops all but the checks, because the watches have been stopped. No task that is under way may be completed.
    pub fn stop(&mut self) {
        self.inventory.forget_watched();
        self.work = Work::default();
    }

    /// The next task in a namespace that has room, and the object that it is for.
    pub fn next_task(&mut self, view: WorkloadView, now: Timestamp, has_room: HasRoom) -> Option<(Subject, Task)> {
        while let Some(subject) = self.work.timers.pop_due(now) {
            self.work.dirty.push(subject);
        }
        self.inventory.availability?;
        if std::mem::take(&mut self.work.is_all_dirty) {
            self.mark_everything(view);
        }
        loop {
            let subject = self.work.dirty.pop(has_room)?;
            if self.work.progress.get(&subject).is_some_and(|progress| progress.is_waiting(now)) {
                continue;
            }
            let step = self.next_step(&subject, view, now);
            if let Some(task) = self.work.begin(&subject, step) {
                return Some((subject, task));
            }
        }
    }

    /// Takes in how the task for an object has ended. Returns an Event, if a creation has begun to fail.
    pub fn complete(
        &mut self,
        subject: Subject,
        result: TaskResult,
        view: WorkloadView,
        now: Timestamp,
    ) -> Option<Event> {
        let (go_on_at, refusal) = self.work.progress.get_mut(&subject)?.complete(result, now);
        let about = view.workloads.record(&subject.1).map(|record| ObjectReference::to(WORKLOAD, &record.revision));
        let event = about.zip(refusal).map(|(about, refusal)| Event::warning(about, "FailedCreate", refusal));
        self.work.timers.cancel(&subject);
        self.work.timers.schedule(subject, go_on_at);
        event
    }

    /// When to ask for tasks again, if nothing is received before then.
    pub fn next_time(&self) -> Option<Timestamp> {
        self.work.timers.next_time()
    }

    fn note_change_of(&mut self, subject: Subject) {
        self.work.wake_waiters_of(&subject);
        // A standby decides nothing, so nothing must pile up. Everything is marked once the watches are current.
        if self.inventory.availability.is_some() {
            self.work.dirty.push(subject);
        }
    }

    fn mark_everything(&mut self, view: WorkloadView) {
        let (Inventory { checks, requests, templates, .. }, Work { dirty, progress, .. }) =
            (&self.inventory, &mut self.work);
        checks.keys().for_each(|key| dirty.push((ADMISSION_CHECK, key.clone())));
        let reserved = view.workloads.records().filter(|it| it.is_reserved).map(|it| &it.revision.key);
        for key in reserved.chain(requests.workloads()).chain(templates.workloads()) {
            dirty.push((WORKLOAD, key.clone()));
        }
        progress.keys().for_each(|subject| dirty.push(subject.clone()));
    }

    fn next_step(&self, subject: &Subject, view: WorkloadView, now: Timestamp) -> Option<Step> {
        let (inventory, (kind, key)) = (&self.inventory, subject);
        if *kind == ADMISSION_CHECK {
            return activity_write(inventory.checks.get(key)?, inventory, now).map(Box::new).map(Step::Write);
        }
        if let Some(Availability::Forbidden(_)) = inventory.availability {
            return None;
        }
        // The garbage collector deletes what belongs to a Workload that is gone.
        let record = view.workloads.record(key).filter(|record| !record.is_unreadable)?;
        let status = if record.is_reserved { record.status() } else { Default::default() };
        let preparation = self.work.progress.get(subject).and_then(|progress| progress.preparation.as_deref());
        Reconciler { record, status: &status, inventory, view, preparation }.next_step(now)
    }
}

impl Work {
    /// Notes that a step is being taken, and returns its task if it has one.
    fn begin(&mut self, subject: &Subject, step: Option<Step>) -> Option<Task> {
        let (awaited, begun) = match step {
            None => {
                self.set_awaited(subject, None);
                self.timers.cancel(subject);
                self.progress.remove(subject);
                return None;
            }
            Some(Step::Blocked(_, obstacle)) => (obstacle, None),
            Some(Step::Read(order)) => {
                (Some(subject.clone()), Some((Purpose::Reading(order), Task::Read(subject.1.clone()))))
            }
            Some(Step::Create(target, object, effects)) => (
                Some(target.clone()),
                Some((Purpose::Creating(target.clone()), Task::Create(target.0, object, effects))),
            ),
            Some(Step::Write(action)) => {
                let target = (action.handle.kind, action.handle.target.key.clone());
                (Some(target), Some((Purpose::Writing, Task::Write(action))))
            }
        };
        self.progress.entry(subject.clone()).or_default();
        self.set_awaited(subject, awaited);
        let (purpose, task) = begun?;
        self.progress.get_mut(subject)?.begin(purpose);
        Some(task)
    }

    fn set_awaited(&mut self, waiter: &Subject, awaited: Option<Subject>) {
        let Some(progress) = self.progress.get_mut(waiter) else { return };
        if let Some(former) = std::mem::replace(&mut progress.awaited, awaited.clone())
            && let Some(waiters) = self.waiters.get_mut(&former)
            && waiters.remove(waiter)
            && waiters.is_empty()
        {
            self.waiters.remove(&former);
        }
        if let Some(awaited) = awaited {
            self.waiters.entry(awaited).or_default().insert(waiter.clone());
        }
    }

    fn wake_waiters_of(&mut self, changed: &Subject) {
        for waiter in self.waiters.remove(changed).into_iter().flatten() {
            self.progress.get_mut(&waiter).into_iter().for_each(Progress::note_awaited_change);
            self.dirty.push(waiter);
        }
    }
}
