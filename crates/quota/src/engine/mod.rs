//! Keeps the state of a cluster's quota, and works out the next write.
//!
//! What is received only marks things as touched. Asking for an action first brings the ledger up to date, runs a
//! scheduling pass wherever that changed it, and then looks at the touched objects one by one.

mod audit;
mod budgets;
mod children;
mod explanation;
mod intake;
mod integrator;
mod job_index;
mod job_steps;
mod metering;
mod overview;
mod queue_state;
mod release;
mod reports;
mod simulation;
mod workload_steps;

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Admission, COHORT, WORKLOAD};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Key, Kind, ObjectReference, Revision};
use berth_core::delay_queue::DelayQueue;
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::{Change, Event, Outcome, Write};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use self::audit::Audit;
pub use self::audit::Drift;
use self::budgets::Budgets;
pub use self::explanation::{PendingExplanation, QueuePosition, QuotaHolder, Shortfall};
pub use self::intake::Input;
pub use self::integrator::{Grant, Integrator};
use self::job_index::JobIndex;
pub use self::overview::{BudgetOverview, Overview, QuotaNodeOverview, ResourceOverview};
use self::queue_state::QueueState;
pub use self::simulation::{Forecast, Simulation};
use crate::action::{Action, ActionResult, Basis, Effects, Request, WriteHandle};
use crate::flavor_assignment::{FlavorAssignment, PodSetAssignments};
use crate::interner::Interner;
use crate::jobs::{self, DeferredJobWrite, Purpose};
use crate::ledger::{self, Balance, Meter, Payer, Reservation};
use crate::pods::PodIndex;
use crate::queue_usage::ReservingWorkload;
use crate::queues::{self, Catalog, Figures, QueueStatusView};
use crate::scheduler::{Cache, Cycle, Decision, PendingWorkload};
use crate::settings::Settings;
use crate::workload::{Eviction, PodSet, TotalRequests, WorkloadRecord};

type Subject = (Kind, Key);

/// Says whether the writer welcomes another write in a namespace. Those without room keep their turns.
pub type HasRoom<'a> = &'a dyn Fn(&Name) -> bool;
/// For a caller that carries out each write at once.
pub const ALWAYS_ROOM: HasRoom = &|_| true;

/// After this many reservations and preemptions one other write goes first, so that a flood of them does not keep jobs
/// from being started and finished.
const LONGEST_DECIDED_STREAK: u8 = 3;

#[derive(Default)]
pub struct Engine {
    settings: Arc<Settings>,
    catalog: Catalog,
    cache: Cache,
    workloads: HashMap<Key, Box<Entry>>,
    job_index: JobIndex,
    pods: PodIndex,
    /// The kinds of job, and pods, whose view is not complete. What depends on them waits, and the rest goes on.
    unseen_kinds: Vec<Kind>,
    pod_sets: Interner<[PodSet]>,
    total_requests: Interner<TotalRequests>,
    statuses: Interner<str>,
    meter: Meter,
    budgets: Budgets,
    audit: Audit,

    /// Workloads and jobs that have changed, or whose circumstances have.
    touched: BTreeSet<Subject>,
    touched_namespaces: HashSet<Name>,
    is_all_touched: bool,
    is_layout_stale: bool,
    /// Workloads with a booking or an eviction to write, in the order of deciding.
    decided: FairWorkQueue<Key>,
    /// How many actions in a row have come from `decided`.
    decided_streak: u8,
    to_visit: FairWorkQueue<Subject>,
    to_explain: FairWorkQueue<Key>,
    to_report: FairWorkQueue<Subject>,
    /// Queues whose counts have changed, and which have yet to get a timer.
    to_report_soon: HashSet<Subject>,
    timers: DelayQueue<Subject>,
    report_timers: DelayQueue<Subject>,
    observations: Observations,
}

/// What the engine has to say that is no write.
#[derive(Debug, Default)]
pub struct Observations {
    /// About lasting states. The same one may come again.
    pub events: Vec<Event>,
    pub figures: Vec<(Kind, Key, Figures)>,
    /// All that is booked of a flavor and a resource, in thousandths of a resource-second. `None` once a queue is gone.
    pub usage: Vec<(Payer, Name, Name, Option<i128>)>,
    /// `None` for one that is gone.
    pub budgets: Vec<(Key, Option<Balance>)>,
    pub passes: u32,
    pub bookings: u32,
}

struct Entry {
    record: WorkloadRecord,
    queue_state: QueueState,
    pending_write: PendingWrite,
    /// These two are for this version. A new one is judged afresh.
    booking: Option<Box<AssumedReservation>>,
    eviction: Option<Box<Eviction>>,
    /// The reason and message with which to finish it, learnt from outside the Workload.
    end: Option<Box<(&'static str, String)>>,
    /// The reservation that somebody cleared while its pods ran, and when. Nothing stored tells of it any more.
    cleared: Option<Box<(Reservation, Timestamp)>>,
    /// When its job was first found to have gone unfinished.
    job_gone_at: Option<Timestamp>,
    /// This is the version that the term began with, so a former leader's write may still land on it.
    is_inherited: bool,
    /// One did, and whether that reservation fits has yet to be seen.
    is_suspect: bool,
    /// The record holds only its reservation, so that its charge stays.
    is_unreadable: bool,
    /// The meter knows of its last run's end.
    is_over: bool,
}

/// Quota that is counted as held from before its write is sent until the Workload's version has moved.
struct AssumedReservation {
    pending: PendingWorkload,
    assignment: PodSetAssignments,
    holder: Arc<ReservingWorkload>,
    is_sent: bool,
    /// It is written even if it is preempted first, so that every link of a chain is stored.
    is_redeemed: bool,
}

impl AssumedReservation {
    fn admission(&self) -> Admission {
        self.assignment.admission(&self.pending.queue)
    }
}

/// What looking at an object comes to.
enum Step {
    /// Nothing, until it changes or this time comes.
    Wait(Option<Timestamp>),
    Act(Box<Action>),
    Say(Event),
}

impl Step {
    fn write(kind: Kind, target: &Revision, change: Change, effects: Effects) -> Self {
        let handle = WriteHandle { kind, target: target.clone(), is_creation: false };
        Self::Act(Box::new(Action {
            request: Request::Write(Write { kind, target: target.clone(), change }),
            handle,
            effects,
        }))
    }

    /// Has a write wait until the watches that it rests on have proved to be current.
    fn resting_on(self, basis: Basis) -> Self {
        match self {
            Self::Act(action) => Self::Act(Box::new(match action.request {
                Request::Write(write) => Action { request: Request::ConfirmedWrite(write, basis), ..*action },
                _ => *action,
            })),
            other => other,
        }
    }

    fn task(kind: Kind, job: &Revision, purpose: Purpose, effects: Effects) -> Self {
        let handle = match &purpose {
            Purpose::FindOwner(workload) | Purpose::UpdateWorkload(.., workload) => {
                WriteHandle { kind: WORKLOAD, target: workload.clone(), is_creation: false }
            }
            other => {
                WriteHandle { kind, target: job.clone(), is_creation: matches!(other, Purpose::CreateWorkload(..)) }
            }
        };
        Self::Act(Box::new(Action {
            request: Request::Prepare(Box::new(DeferredJobWrite { kind, job: job.clone(), purpose })),
            handle,
            effects,
        }))
    }
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), ..Self::default() }
    }

    /// To be called before the first action of a term, once the view holds all that was stored when it began.
    pub fn begin_term(&mut self) {
        for entry in self.workloads.values_mut() {
            (entry.pending_write, entry.booking, entry.eviction, entry.is_inherited) =
                (PendingWrite::default(), None, None, true);
            // Learnt from what a restore of etcd may have undone.
            (entry.end, entry.job_gone_at) = (None, None);
        }
        self.job_index.forget_pending_writes();
        self.distrust_unstarted();
        self.meter.stop();
        self.budgets.all.values_mut().for_each(|budget| budget.pending_write = PendingWrite::default());
        self.budgets.want_reports();
        self.audit = Audit::default();
        for (kind, key) in self.catalog.subjects() {
            if let Some(header) = self.catalog.header_mut(kind, &key) {
                header.pending_write = PendingWrite::default();
            }
        }
        self.is_layout_stale = true;
    }

    /// Says which kinds of job cannot be listed, and whether pods cannot. Their Workloads are left as they are.
    pub fn set_unseen_kinds(&mut self, kinds: Vec<Kind>) {
        if self.unseen_kinds == kinds {
            return;
        }
        let earlier = std::mem::replace(&mut self.unseen_kinds, kinds);
        if earlier.into_iter().any(|kind| jobs::is_job(kind) && !self.unseen_kinds.contains(&kind)) {
            self.distrust_unstarted();
        }
        self.is_all_touched = true;
    }

    /// The next write that changes what runs or what exists.
    pub fn next_decision(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        loop {
            self.catch_up(now);
            let (subject, was_decided) = self.next_subject(has_room)?;
            let step = match subject.0 {
                WORKLOAD => self.visit_workload(&subject.1, now),
                kind => self.visit_job(kind, &subject.1, now),
            };
            match step {
                Step::Act(action) => {
                    self.decided_streak = if was_decided { self.decided_streak.saturating_add(1) } else { 0 };
                    return Some(self.issue(*action));
                }
                Step::Wait(Some(time)) => self.timers.schedule(subject, time),
                Step::Wait(None) => {}
                Step::Say(event) => self.observations.events.push(event),
            }
        }
    }

    /// What to look at next, and whether it comes from `decided`.
    fn next_subject(&mut self, has_room: HasRoom) -> Option<(Subject, bool)> {
        if self.decided_streak < LONGEST_DECIDED_STREAK
            && let Some(key) = self.decided.pop(has_room)
        {
            return Some(((WORKLOAD, key), true));
        }
        while let Some((kind, key)) = self.to_visit.pop(has_room) {
            let booking = self.workloads.get(&key).filter(|_| kind == WORKLOAD).and_then(|it| it.booking.as_ref());
            match booking {
                // Reservations are written in the order of deciding.
                Some(booking) if !booking.is_sent => self.decided.push(key),
                _ => return Some(((kind, key), false)),
            }
        }
        self.decided.pop(has_room).map(|key| ((WORKLOAD, key), true))
    }

    /// Every action must be settled, unless the term has ended.
    pub fn settle(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        let subject = (handle.kind, handle.target.key.clone());
        let outcome = match result {
            ActionResult::Wrote(outcome) => outcome,
            ActionResult::NameTaken => {
                if let Some(creation) = self.job_index.creation_mut(handle.kind, &handle.target) {
                    creation.try_next_name();
                }
                return self.touched.extend([subject]);
            }
            ActionResult::Doomed { workload, reason, message } => {
                if let Some(entry) =
                    self.workloads.get_mut(&workload.key).filter(|it| it.record.revision.uid == workload.uid)
                {
                    entry.end = Some(Box::new((reason, message)));
                }
                if let Some(pending_write) = self.pending_write(&handle) {
                    pending_write.release();
                }
                return self.touched.extend([subject, (WORKLOAD, workload.key)]);
            }
        };
        if handle.kind == USAGE_RECORD {
            self.tick(now);
            return self.meter.settle(&handle.target, outcome);
        }
        if handle.is_creation
            && let Some(creation) = self.job_index.creation_mut(handle.kind, &handle.target)
        {
            creation.naming.has_conflicted |= outcome == Outcome::Superseded;
        }
        let Some(pending_write) = self.pending_write(&handle) else { return };
        let (retry_at, is_in_doubt) = (pending_write.settle(outcome, now), pending_write.is_in_doubt);
        if handle.kind != WORKLOAD && !jobs::is_job(handle.kind) {
            // A status that the CRD cannot hold is not sent over and over.
            if outcome != Outcome::Unchanged {
                self.report_timers.schedule(subject, retry_at);
            }
            return;
        }
        self.timers.schedule(subject.clone(), retry_at);
        if let Some(entry) = self.workloads.get_mut(&subject.1).filter(|_| handle.kind == WORKLOAD && !is_in_doubt) {
            entry.booking.take_if(|booking| booking.is_sent);
            self.touched.insert(subject);
        }
    }

    /// When to ask for actions again, if nothing is received before then.
    pub fn next_time(&self) -> Option<Timestamp> {
        let timers = [&self.timers, &self.report_timers, &self.audit.timers].map(DelayQueue::next_time);
        timers.into_iter().chain([self.meter.next_time().map(ledger::instant), self.budgets.review_at]).flatten().min()
    }

    pub fn take_observations(&mut self) -> Observations {
        std::mem::take(&mut self.observations)
    }

    /// Pending Workloads that no queue counts, because their LocalQueue does not exist.
    pub fn workloads_without_queue(&self) -> u32 {
        self.cache.queue_usage.without_queue
    }

    fn issue(&mut self, action: Action) -> Action {
        if let Some(pending_write) = self.pending_write(&action.handle) {
            pending_write.take();
        }
        action
    }

    /// `None` if the object has moved on.
    fn pending_write(&mut self, WriteHandle { kind, target, is_creation }: &WriteHandle) -> Option<&mut PendingWrite> {
        if *is_creation {
            return self.job_index.creation_mut(kind, target).map(|creation| &mut creation.pending_write);
        }
        let (revision, pending_write) = if *kind == WORKLOAD {
            self.workloads.get_mut(&target.key).map(|entry| (&entry.record.revision, &mut entry.pending_write))?
        } else if *kind == BUDGET {
            self.budgets.all.get_mut(&target.key).map(|budget| (&budget.revision, &mut budget.pending_write))?
        } else if let Some(job) = self.job_index.job_mut(kind, &target.key) {
            (&job.record.revision, &mut job.pending_write)
        } else {
            self.catalog.header_mut(kind, &target.key).map(|header| (&header.revision, &mut header.pending_write))?
        };
        (revision == target).then_some(pending_write)
    }

    fn accounts(&self) -> QueueStatusView<'_> {
        let Cache { queues, actual, queue_usage, .. } = &self.cache;
        QueueStatusView {
            catalog: &self.catalog,
            queues,
            tree: actual,
            queue_usage,
            shares_fairly: self.settings.shares_fairly(),
        }
    }

    /// Brings the ledger up to date, and decides no admission.
    fn refresh(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.is_layout_stale) {
            self.rebuild();
        }
        if std::mem::take(&mut self.is_all_touched) {
            self.touched
                .extend(self.workloads.keys().map(|key| (WORKLOAD, key.clone())).chain(self.job_index.subjects(None)));
        }
        let namespaces = std::mem::take(&mut self.touched_namespaces);
        if !namespaces.is_empty() {
            let workloads = self.workloads.keys().filter(|key| namespaces.contains(&key.namespace));
            let jobs = namespaces.iter().flat_map(|namespace| self.job_index.subjects(Some(namespace)));
            self.touched.extend(workloads.map(|key| (WORKLOAD, key.clone())).chain(jobs));
        }
        self.touched.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
        self.keep_books(now);
        self.place_touched(now);
        self.review_budgets(now);
        self.place_touched(now);
    }

    /// Brings the ledger up to date, and schedules until nothing more can be decided.
    pub fn catch_up(&mut self, now: Timestamp) {
        self.refresh(now);
        if self.settings.is_observer {
            return self.audit(now);
        }
        while let Some(root) = self.cache.pop_dirty_root() {
            let settings = self.settings.clone();
            let mut pass = Cycle::begin(root, &mut self.cache, &settings);
            while let Some(decision) = pass.next(&mut self.cache) {
                if self.is_within_budgets(decision.pending()) {
                    self.enter(decision, now);
                    continue;
                }
                if let Decision::Preempt(..) = decision {
                    pass.drop_claim(&mut self.cache);
                }
                let key = &decision.pending().ordering_key.key;
                self.move_to(key, QueueState::Nowhere);
                self.update_queue_state(key, now);
                self.to_explain.push(key.clone());
            }
            pass.end(&mut self.cache).into_iter().for_each(|key| self.to_explain.push(key));
            self.observations.passes += 1;
        }
        self.schedule_reports(now);
        while let Some((kind, key)) = self.report_timers.pop_due(now) {
            if kind == BUDGET {
                self.budgets.to_report.push(key);
                continue;
            }
            self.observations
                .figures
                .extend(self.accounts().figures(kind, &key).map(|figures| (kind, key.clone(), figures)));
            self.to_report.push((kind, key));
        }
    }

    fn place_touched(&mut self, now: Timestamp) {
        while let Some((kind, key)) = self.touched.pop_first() {
            match self.job_index.job(kind, &key).map(|job| self.job_index.workloads_of(&job.record.revision)) {
                Some(workloads) if !workloads.is_empty() => {
                    self.touched.extend(workloads.iter().map(|key| (WORKLOAD, key.clone())));
                }
                _ => {
                    if kind == WORKLOAD && !self.settings.is_integrator {
                        self.update_queue_state(&key, now);
                    }
                    match self.settings.is_observer {
                        true => _ = self.audit.changed.insert((kind, key)),
                        false => self.to_visit.push((kind, key)),
                    }
                }
            }
        }
    }

    fn rebuild(&mut self) {
        let (queues, tree) = queues::rebuild(&self.catalog);
        let cohorts =
            self.cache.queues.cohorts.keys().chain(queues.cohorts.keys()).map(|name| (COHORT, Key::new("", name)));
        cohorts.chain(self.catalog.subjects()).for_each(|subject| self.report_timers.schedule_now(subject));
        for (name, problem) in queues.cohort_problems.iter().filter(|_| !self.settings.is_observer) {
            if let Some(header) = self.catalog.header(COHORT, &Key::new("", name)) {
                let about = ObjectReference::to(COHORT, &header.revision);
                self.observations.events.push(Event::warning(about, "InvalidSpec", problem));
            }
        }
        self.cache.rearrange(queues, tree);
        for entry in self.workloads.values_mut() {
            entry.booking.take_if(|booking| !booking.is_sent);
        }
        self.is_all_touched = true;
    }

    fn enter(&mut self, decision: Decision, now: Timestamp) {
        let is_redeemed = matches!(decision, Decision::Redeem(..));
        match decision {
            Decision::Book(pending, placement) | Decision::Redeem(pending, placement) => {
                let FlavorAssignment { assignment, usage, .. } = placement;
                let key = pending.ordering_key.key.clone();
                let (Some(entry), Some(queue)) =
                    (self.workloads.get_mut(&key), self.cache.queues.by_name.get(&pending.queue))
                else {
                    return self.cache.withdraw(&pending);
                };
                let is_admitted = queue.checks_where(|only| only.iter().any(|it| assignment.uses(it))).is_empty();
                let holder = Arc::new(ReservingWorkload {
                    ordering_key: pending.ordering_key.clone(),
                    queue: pending.queue.clone(),
                    local_queue: entry.record.local_queue(),
                    usage,
                    reserved_at: now,
                    is_assumed: true,
                    is_admitted,
                    is_evicted: false,
                    is_preemptible: true,
                    awaits_pods: is_admitted,
                });
                entry.booking = Some(Box::new(AssumedReservation {
                    pending,
                    assignment,
                    holder: holder.clone(),
                    is_sent: false,
                    is_redeemed,
                }));
                self.commit_budgets(&holder);
                self.move_to(&key, QueueState::Holding(holder));
                self.observations.bookings += 1;
                self.decided.push(key);
            }
            Decision::Preempt(pending, victims) => {
                for victim in victims.into_iter().filter(|victim| !victim.holder.is_evicted) {
                    let (key, by) = (&victim.holder.ordering_key.key, &pending.ordering_key);
                    let (reason, why) = victim.cause.describe();
                    let message = format!(
                        "Preempted by Workload {} (UID {}) of ClusterQueue {}, which {why}{}",
                        by.key,
                        by.uid,
                        pending.queue,
                        by.link.mark_for_victims()
                    );
                    if let Some(entry) = self.workloads.get_mut(key) {
                        entry.eviction =
                            Some(Box::new(Eviction::Preempted { by_queue: pending.queue.clone(), reason, message }));
                    }
                    self.move_to(
                        key,
                        QueueState::Holding(Arc::new(ReservingWorkload {
                            is_evicted: true,
                            ..ReservingWorkload::clone(&victim.holder)
                        })),
                    );
                    self.decided.push(key.clone());
                }
            }
        }
    }
}
