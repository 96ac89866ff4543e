//! Keeps the records of Jobs and their pods, and works out the next requests.
//!
//! A pass over one Job first decides. What it decides is stored before anything follows from it.

mod in_flight;
mod intake;
mod look;
mod lull;
mod pass;
mod quota;
mod requests;
mod supply;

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

use self::in_flight::InFlight;
pub use self::intake::Input;
use self::lull::Lull;
use self::quota::Description;
pub use self::requests::{Action, Request, Ticket, Trouble};
use crate::member::Member;
use crate::record::JobRecord;
use crate::roster::Slot;

const MOST_IN_FLIGHT_FOR_ONE_JOB: usize = 96;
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
type HomeId = Key;

/// A Job and all that belongs to it. The rest may come before the Job does, and stay after it has gone.
#[derive(Default)]
struct Home {
    job: Option<JobRecord>,
    pods: BTreeMap<Arc<str>, Box<Member>>,
    group: Option<Box<Group>>,
    /// For writes on the Job.
    pending_write: PendingWrite,
    /// One of those changes what has been decided, so nothing follows from the record until it has moved on.
    is_deciding: bool,
    in_flight: usize,
    lull: Option<Box<Lull>>,
    /// Absent once the Job is over.
    work: Option<Box<Work>>,
}

/// What this term has under way for a Job. All of it can be lost.
#[derive(Default)]
struct Work {
    /// Each pod that has been asked for and not yet seen.
    expected: BTreeMap<Slot, PendingWrite>,
    group_creation: PendingWrite,
    companions: PendingWrite,
    /// The generation whose companions are known to exist.
    provided: Option<i64>,
    /// They are known not to.
    is_withdrawn: bool,
    /// Why its pods or companions could not be made, and since when.
    trouble: Option<(Trouble, Timestamp)>,
    creation: PendingWrite,
    status_dirty_since: Option<Timestamp>,
    /// Another controller has been seen to make its pods.
    is_foreign: bool,
    /// The reasons of the Warnings that have been given.
    warned: Vec<&'static str>,
    described: Option<Description>,
}

struct Group {
    revision: Revision,
    phase: Name,
    spec: PodGroupSpec,
    is_deleting: bool,
    pending_write: PendingWrite,
}

pub struct Engine {
    settings: Settings,
    homes: HashMap<HomeId, Box<Home>>,
    jobs: HashMap<Key, HomeId>,
    pods: HashMap<Key, HomeId>,
    groups: HashMap<Key, HomeId>,
    /// By the name of their Job.
    commands: HashMap<Key, Vec<(Command, PendingWrite)>>,
    queues: BTreeMap<Name, Queue>,
    priorities: BTreeMap<Name, i32>,
    integrator: Integrator,
    /// Why quota cannot be asked for, while that is so.
    quota_outage: Option<&'static str>,

    touched: WorkQueue<HomeId>,
    /// Jobs that have more to send than there was room for.
    starved: FairWorkQueue<HomeId>,
    /// Who waits for the name of someone else's pod.
    awaiting_name: HashMap<Key, Vec<HomeId>>,
    /// Pods that left the watch with their finalizer.
    strays: Vec<Key>,
    timers: DelayQueue<HomeId>,
    in_flight: InFlight,
    actions: Vec<Action>,
    events: Vec<Event>,
    phases: BTreeMap<Name, u32>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            homes: HashMap::new(),
            jobs: HashMap::new(),
            pods: HashMap::new(),
            groups: HashMap::new(),
            commands: HashMap::new(),
            queues: BTreeMap::new(),
            priorities: BTreeMap::new(),
            integrator: Integrator::default(),
            quota_outage: None,
            touched: WorkQueue::default(),
            starved: FairWorkQueue::default(),
            awaiting_name: HashMap::new(),
            strays: Vec::new(),
            timers: DelayQueue::default(),
            in_flight: InFlight::default(),
            actions: Vec::new(),
            events: Vec::new(),
            phases: BTreeMap::new(),
        }
    }

    /// To be called before the first step of a term, once the view holds all that was stored when it began.
    pub fn begin_term(&mut self) {
        for home in self.homes.values_mut() {
            (home.pending_write, home.is_deciding, home.in_flight, home.work) = Default::default();
            home.pods.values_mut().for_each(|pod| pod.pending_write = PendingWrite::default());
            home.group.iter_mut().for_each(|group| group.pending_write = PendingWrite::default());
        }
        self.commands.values_mut().flatten().for_each(|(_, pending_write)| *pending_write = PendingWrite::default());
        self.in_flight = InFlight::default();
        self.integrator.begin_term();
        self.touch_all();
    }

    /// While there is one, queued Jobs get no new pods and keep those that they have.
    pub fn set_quota_outage(&mut self, outage: Option<&'static str>) {
        if std::mem::replace(&mut self.quota_outage, outage) != outage {
            self.touch_all();
        }
    }

    /// Every action must be settled, unless the term has ended.
    pub fn step(&mut self, now: Timestamp) -> Vec<Action> {
        while let Some(id) = self.timers.pop_due(now) {
            self.touched.push(id);
        }
        // First, so that those who have waited get the room.
        self.visit_starved(now);
        while let Some(id) = self.touched.pop() {
            // The end of each request touches it again.
            if self.homes.get(&id).is_some_and(|home| home.in_flight <= REFILL_AT) {
                self.visit(&id, now);
            }
        }
        self.visit_starved(now);
        for key in std::mem::take(&mut self.strays) {
            self.actions.push(Action::new(key.namespace.clone(), Request::Sweep(key), Ticket::none()));
        }
        std::mem::take(&mut self.actions)
    }

    /// The next write on a Workload. To be asked for after [`Self::step`], which says what pods there are.
    pub fn next_quota_action(&mut self, now: Timestamp, has_room: HasRoom) -> Option<berth_quota_rules::Action> {
        self.quota_outage.is_none().then(|| self.integrator.next_action(now, has_room))?
    }

    pub fn settle_quota(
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

    fn visit_starved(&mut self, now: Timestamp) {
        while let Some(id) = self.starved.pop(|namespace| self.in_flight.has_room(namespace)) {
            self.visit(&id, now);
        }
    }

    fn touch_all(&mut self) {
        let mut ids: Vec<_> = self.homes.keys().cloned().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.rouse(id));
    }

    /// For news that must not wait for the end of a lull.
    fn rouse(&mut self, id: HomeId) {
        if let Some(home) = self.homes.get_mut(&id) {
            home.lull = None;
        }
        self.touched.push(id);
    }
}
