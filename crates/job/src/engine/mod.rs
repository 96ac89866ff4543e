//! Keeps the records of Jobs and their pods, and works out the next requests.
//!
//! A pass over one Job first decides. What it decides is stored before anything follows from it.

mod cooldown;
mod in_flight;
mod input;
mod provision;
mod quota;
mod reconcile;
mod reconciler;
mod requests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Revision};
use berth_api::volcano::{Command, PodGroupSpec, Queue};
use berth_core::delay_queue::DelayQueue;
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::{FairWorkQueue, WorkQueue};
use berth_core::write::Event;
use berth_quota_rules::{HasRoom, Integrator};
use jiff::{SignedDuration, Timestamp};

use self::cooldown::Cooldown;
use self::in_flight::InFlight;
pub use self::input::Input;
use self::quota::ReportedJob;
pub use self::requests::{Action, CreationError, Request, RequestHandle};
use crate::job_pods::ReplicaId;
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

const MAX_IN_FLIGHT_PER_JOB: usize = 96;
/// A Job is not visited while more of its requests than this are under way, which is enough to keep the writer busy.
const REFILL_AT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Default,
    Volcano,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub scheduler: Scheduler,
    /// How long a Job may stay partly placed under the default scheduler. `None` is for ever.
    pub gang_timeout: Option<SignedDuration>,
}

/// A Job's namespace and UID, which is how its pods name it.
type JobId = Key;

/// A Job and all that belongs to it. The rest may come before the Job does, and stay after it has gone.
#[derive(Default)]
struct JobEntry {
    job: Option<JobRecord>,
    pods: BTreeMap<Arc<str>, Box<PodRecord>>,
    group: Option<Box<PodGroupRecord>>,
    /// For writes on the Job.
    pending_write: PendingWrite,
    /// One of those changes what has been decided, so nothing follows from the record until it has moved on.
    is_deciding: bool,
    in_flight: usize,
    cooldown: Option<Box<Cooldown>>,
    /// Absent once the Job is over.
    sync_state: Option<Box<SyncState>>,
}

/// What this term has under way for a Job. All of it can be lost.
#[derive(Default)]
struct SyncState {
    /// Each pod that has been asked for and not yet seen.
    expected: BTreeMap<ReplicaId, PendingWrite>,
    group_creation: PendingWrite,
    auxiliary_objects: PendingWrite,
    /// The generation whose companions are known to exist.
    ensured_generation: Option<i64>,
    /// They are known not to.
    are_auxiliary_objects_deleted: bool,
    /// Why its pods or companions could not be made, and since when.
    creation_error: Option<(CreationError, Timestamp)>,
    creation: PendingWrite,
    status_dirty_since: Option<Timestamp>,
    /// Another controller has been seen to make its pods.
    is_foreign: bool,
    /// The reasons of the Warnings that have been given.
    warned: Vec<&'static str>,
    reported: Option<ReportedJob>,
}

struct PodGroupRecord {
    revision: Revision,
    phase: Name,
    spec: PodGroupSpec,
    is_deleting: bool,
    pending_write: PendingWrite,
}

pub struct Engine {
    settings: Settings,
    entries: HashMap<JobId, Box<JobEntry>>,
    jobs: HashMap<Key, JobId>,
    pods: HashMap<Key, JobId>,
    groups: HashMap<Key, JobId>,
    /// By the name of their Job.
    commands: HashMap<Key, Vec<(Command, PendingWrite)>>,
    queues: BTreeMap<Name, Queue>,
    priorities: BTreeMap<Name, i32>,
    integrator: Integrator,
    /// Why quota cannot be asked for, while that is so.
    quota_outage: Option<&'static str>,

    dirty: WorkQueue<JobId>,
    /// Jobs that have more to send than there was room for.
    waiting_for_room: FairWorkQueue<JobId>,
    /// Who waits for the name of someone else's pod.
    awaiting_name: HashMap<Key, Vec<JobId>>,
    /// Pods that left the watch with their finalizer.
    unwatched_pods: Vec<Key>,
    timers: DelayQueue<JobId>,
    in_flight: InFlight,
    actions: Vec<Action>,
    events: Vec<Event>,
    phases: BTreeMap<Name, u32>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            entries: HashMap::new(),
            jobs: HashMap::new(),
            pods: HashMap::new(),
            groups: HashMap::new(),
            commands: HashMap::new(),
            queues: BTreeMap::new(),
            priorities: BTreeMap::new(),
            integrator: Integrator::default(),
            quota_outage: None,
            dirty: WorkQueue::default(),
            waiting_for_room: FairWorkQueue::default(),
            awaiting_name: HashMap::new(),
            unwatched_pods: Vec::new(),
            timers: DelayQueue::default(),
            in_flight: InFlight::default(),
            actions: Vec::new(),
            events: Vec::new(),
            phases: BTreeMap::new(),
        }
    }

    /// To be called before the first step of a term, once the view holds all that was stored when it began.
    pub fn begin_term(&mut self) {
        for entry in self.entries.values_mut() {
            (entry.pending_write, entry.is_deciding, entry.in_flight, entry.sync_state) = Default::default();
            entry.pods.values_mut().for_each(|pod| pod.pending_write = PendingWrite::default());
            entry.group.iter_mut().for_each(|group| group.pending_write = PendingWrite::default());
        }
        self.commands.values_mut().flatten().for_each(|(_, pending_write)| *pending_write = PendingWrite::default());
        self.in_flight = InFlight::default();
        self.integrator.begin_term();
        self.mark_all_urgent();
    }

    /// While there is one, queued Jobs get no new pods and keep those that they have.
    pub fn set_quota_outage(&mut self, outage: Option<&'static str>) {
        if std::mem::replace(&mut self.quota_outage, outage) != outage {
            self.mark_all_urgent();
        }
    }

    /// Every action must be settled, unless the term has ended.
    pub fn step(&mut self, now: Timestamp) -> Vec<Action> {
        while let Some(id) = self.timers.pop_due(now) {
            self.dirty.push(id);
        }
        // First, so that those who have waited get the room.
        self.process_waiting_for_room(now);
        while let Some(id) = self.dirty.pop() {
            // The end of each request touches it again.
            if self.entries.get(&id).is_some_and(|entry| entry.in_flight <= REFILL_AT) {
                self.process(&id, now);
            }
        }
        self.process_waiting_for_room(now);
        for key in std::mem::take(&mut self.unwatched_pods) {
            self.actions.push(Action::new(
                key.namespace.clone(),
                Request::ReleaseUnwatchedPod(key),
                RequestHandle::none(),
            ));
        }
        std::mem::take(&mut self.actions)
    }

    /// The next write on a Workload. To be asked for after [`Self::step`], which says what pods there are.
    pub fn next_quota_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<berth_quota_rules::Action> {
        self.quota_outage.is_none().then(|| self.integrator.next_action(now, has_room))?
    }

    pub fn complete_quota_action(
        &mut self,
        receipt: berth_quota_rules::WriteHandle,
        ending: berth_quota_rules::ActionResult,
        now: Timestamp,
    ) {
        self.integrator.settle(receipt, ending, now);
    }

    /// When to step again, if nothing is received before then.
    pub fn next_time(&self) -> Option<Timestamp> {
        self.timers
            .next_time()
            .into_iter()
            .chain(self.integrator.next_time().filter(|_| self.quota_outage.is_none()))
            .min()
    }

    /// About lasting states. The same one may come again.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.events.drain(..).chain(self.integrator.take_events()).collect()
    }

    /// How many Jobs have each phase in their status.
    pub fn phases(&self) -> &BTreeMap<Name, u32> {
        &self.phases
    }

    fn process_waiting_for_room(&mut self, now: Timestamp) {
        while let Some(id) = self.waiting_for_room.pop(|namespace| self.in_flight.has_room(namespace)) {
            self.process(&id, now);
        }
    }

    fn mark_all_urgent(&mut self) {
        let mut ids: Vec<_> = self.entries.keys().cloned().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.mark_urgent(id));
    }

    /// For news that must not wait for the end of a lull.
    fn mark_urgent(&mut self, id: JobId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.cooldown = None;
        }
        self.dirty.push(id);
    }
}
