//! The scheduler on a virtual clock. Nothing is written: admission checks pass, and pods start and stop, at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::resources::Usage;
use foldhash::HashMap;
use jiff::Timestamp;

use crate::cluster_view::{Allowances, ClusterView};
use crate::eligibility::Eligibility;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::Reservations;
use crate::scheduler::cycle::Cycle;
use crate::scheduler::cycle::decision::Decision;
use crate::scheduler::workload::{Deadline, ReservingWorkload};

/// Something that happens to a Workload in a [`VirtualRun`].
pub struct Happening {
    pub at: Second,
    pub kind: HappeningKind,
    pub workload: Arc<ReservingWorkload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HappeningKind {
    Started,
    Finished,
    /// It has reached its maximum execution time with work left to do.
    TimedOut,
    /// It goes back to its queue, and will start its work again from the beginning.
    Preempted,
}

/// A Workload that has not finished.
pub(crate) struct VirtualJob {
    /// Its state while it waits. `None` if it would not be queued again.
    pub queued: Option<QueueState>,
    /// What is left of its maximum execution time, as of its last start.
    pub time_limit: Option<Second>,
    /// How long its work takes. With `None` it runs for as long as it may.
    pub run_seconds: Option<Second>,
}

/// When a running Workload started, and when it will end if it is not preempted.
struct Span {
    start: Second,
    end: Option<Second>,
}

/// Runs the scheduler through time. It changes the queue states for good, so they must be nobody else's.
pub struct VirtualRun<'a> {
    pub(crate) states: &'a mut QueueStates,
    cluster: ClusterView<'a>,
    now: Second,
    jobs: HashMap<Key, VirtualJob>,
    running: HashMap<Key, Span>,
    ends: BTreeSet<(Second, Key)>,
    happenings: Vec<Happening>,
    /// How many equivalence classes its cycles have had before them.
    classes_seen: u64,
}

/// Allowances with no Budget. The ledger does not follow a virtual clock.
struct Unlimited;

impl Allowances for Unlimited {
    fn refusals(&self, _: &WorkloadRecord, _: &Name, _: &TotalRequests) -> Vec<BudgetRefusal> {
        Vec::new()
    }

    fn commit(&mut self, _: &WorkloadRecord, _: &Name, _: &Usage) {}
}

impl<'a> VirtualRun<'a> {
    /// Starts at the time of `cluster`.
    pub fn new(states: &'a mut QueueStates, cluster: ClusterView<'a>) -> Self {
        let (jobs, running, ends, happenings) = Default::default();
        Self { states, cluster, now: cluster.now.as_second(), jobs, running, ends, happenings, classes_seen: 0 }
    }

    /// Queues a Workload whose work takes so long. Returns its ClusterQueue and its requests, or why it would not be
    /// queued.
    pub fn submit(
        &mut self,
        record: &WorkloadRecord,
        run_seconds: Second,
    ) -> Result<(Name, Arc<TotalRequests>), PendingReason> {
        let queued = self.queued_afresh(record)?;
        let queue =
            queued.pending().map(|it| (it.queue.clone(), it.requests.clone())).ok_or(PendingReason::Deactivated)?;
        let (time_limit, run_seconds) = (record.seconds_left_when_admitted(), Some(run_seconds));
        self.add_pending(&record.revision.key, VirtualJob { queued: Some(queued), time_limit, run_seconds });
        Ok(queue)
    }

    /// Decides on all that has happened so far, and lets time pass. What ends at `time` has ended when it returns, and is
    /// decided on together with what is then submitted.
    pub fn run_until(&mut self, time: Second) {
        loop {
            self.schedule(false);
            self.now = self.next_end().map_or(time, |end| end.min(time)).max(self.now);
            let now = Timestamp::from_second(self.now).unwrap_or(Timestamp::MAX);
            self.states.sample_local_queues(self.cluster.catalog, now);
            while let Some((_, key)) = self.ends.first().filter(|(end, _)| *end <= self.now).cloned() {
                self.end(&key);
            }
            if self.now >= time {
                return;
            }
        }
    }

    /// Decides on all that has happened so far, and goes on to the next end of a Workload. Returns whether there is one.
    pub fn run_to_next_end(&mut self) -> bool {
        self.schedule(false);
        self.next_end().inspect(|end| self.run_until(*end)).is_some()
    }

    /// What has happened since the last call, in order.
    pub fn take_happenings(&mut self) -> impl Iterator<Item = Happening> + use<'_> {
        self.happenings.drain(..)
    }

    /// Records why the Workloads that are still pending wait.
    pub fn explain_waits(&mut self) {
        self.states.cache.mark_all_dirty();
        self.schedule(true);
    }

    /// Why a Workload is pending, as of [`Self::explain_waits`].
    pub fn pending_reason(&self, workload: &Key) -> Option<PendingReason> {
        self.states.cache.pending_reason(self.states.get(workload)?.pending()?)
    }

    /// How much work the scheduler has done. One unit takes about a tenth of a microsecond.
    pub(crate) fn effort(&self) -> u64 {
        self.states.cache.effort() + self.classes_seen
    }

    pub(crate) fn next_end(&self) -> Option<Second> {
        self.ends.first().map(|(end, _)| *end)
    }

    pub(crate) fn queued_afresh(&self, record: &WorkloadRecord) -> Result<QueueState, PendingReason> {
        let eligibility = Eligibility {
            cluster: self.cluster,
            settings: self.states.settings(),
            queues: self.states.cache.cluster_queues(),
            reservations: &Reservations::default(),
            allowances: &Unlimited,
            are_nodes_listed: self.states.cache.are_nodes_listed,
        };
        eligibility.queued_afresh(record)
    }

    /// Adds a Workload that waits. One that the queue states have already keeps its pending preemption.
    pub(crate) fn add_pending(&mut self, key: &Key, job: VirtualJob) {
        self.set(key, job.queued.clone());
        self.jobs.insert(key.clone(), job);
    }

    /// Adds a Workload that has quota. One that is evicted gives it up at once.
    pub(crate) fn add_running(&mut self, workload: &ReservingWorkload, job: VirtualJob) {
        let key = &workload.ordering_key.key;
        self.jobs.insert(key.clone(), job);
        match workload.leaves_by() {
            Deadline::Passed => self.requeue(key, workload.ordering_key.chain_depth.of_victims()),
            _ => drop(self.start(workload)),
        }
    }

    fn set(&mut self, key: &Key, state: Option<QueueState>) {
        self.states.set_by_key(key, None, state, self.cluster.catalog);
    }

    /// Runs cycles until nothing more can be decided at this instant.
    pub(crate) fn schedule(&mut self, explains: bool) {
        let settings = self.states.settings().clone();
        loop {
            self.states.cache.follow_nodes();
            let Some(root) = self.states.cache.pop_dirty_root() else { return };
            let mut cycle = Cycle::begin(root, &mut self.states.cache, &settings, self.now, u64::MAX);
            self.classes_seen += cycle.pending_classes(&mut self.states.cache) as u64;
            let mut victims = Vec::new();
            while let Some(decision) = cycle.next(&mut self.states.cache) {
                self.apply(decision, &mut victims);
            }
            if explains {
                cycle.explain(&mut self.states.cache);
            }
            cycle.end(&mut self.states.cache);
            for (workload, depth) in victims {
                self.requeue(&workload.ordering_key.key, depth);
                self.happenings.push(Happening { at: self.now, kind: HappeningKind::Preempted, workload });
            }
        }
    }

    fn apply(&mut self, decision: Decision, victims: &mut Vec<(Arc<ReservingWorkload>, ChainDepth)>) {
        match decision {
            Decision::Reserve(pending, assignment) | Decision::ReserveAfterPreemption(pending, assignment) => {
                let key = &pending.ordering_key.key;
                let queue = self.states.cache.cluster_queues().by_name.get(&pending.queue);
                let Some((queue, local_queue)) = queue.zip(self.states.get(key).and_then(|it| it.local_queue(key)))
                else {
                    return self.states.cache.remove_pending(&pending);
                };
                let assumed = Arc::new(assignment.reservation(&pending, local_queue, queue, self.now));
                self.set(key, Some(QueueState::Reserving(assumed.clone())));
                let workload = self.start(&assumed);
                self.happenings.push(Happening { at: self.now, kind: HappeningKind::Started, workload });
            }
            Decision::Preempt(preemptor, targets, _) => {
                for target in targets.into_iter().filter(|target| !target.workload.is_evicted) {
                    let evicted = Arc::new(ReservingWorkload { is_evicted: true, ..(*target.workload).clone() });
                    self.set(&evicted.ordering_key.key, Some(QueueState::Reserving(evicted.clone())));
                    victims.push((evicted, preemptor.ordering_key.chain_depth.of_victims()));
                }
            }
        }
    }

    /// Lets a reservation count as admitted, and its time run.
    fn start(&mut self, workload: &ReservingWorkload) -> Arc<ReservingWorkload> {
        let key = &workload.ordering_key.key;
        let job = self.jobs.get(key).filter(|_| workload.is_preemptible);
        let time_limit = job.and_then(|job| job.time_limit);
        let seconds = job.and_then(|job| job.run_seconds).into_iter().chain(time_limit).min();
        let end = seconds.map(|seconds| self.now.saturating_add(seconds));
        self.ends.extend(end.map(|end| (end, key.clone())));
        self.running.insert(key.clone(), Span { start: self.now, end });
        let reads_limits = self.states.cache.cluster_queues().read_time_limits();
        let admitted = Arc::new(ReservingWorkload {
            out_of_time: Deadline::after(self.now, time_limit.filter(|_| reads_limits)),
            is_assumed: false,
            is_admitted: true,
            awaits_pods: false,
            ..workload.clone()
        });
        self.set(key, Some(QueueState::Reserving(admitted.clone())));
        admitted
    }

    /// Stops a Workload's time. Returns for how long it has run.
    fn stop(&mut self, key: &Key) -> Second {
        let Some(Span { start, end }) = self.running.remove(key) else { return 0 };
        end.into_iter().for_each(|end| _ = self.ends.remove(&(end, key.clone())));
        self.now - start
    }

    fn end(&mut self, key: &Key) {
        let (ran, job) = (self.stop(key), self.jobs.remove(key));
        let has_work_left = job.and_then(|job| job.run_seconds).is_some_and(|needed| needed > ran);
        let kind = if has_work_left { HappeningKind::TimedOut } else { HappeningKind::Finished };
        let workload = self.states.reserving(key).cloned();
        self.happenings.extend(workload.map(|workload| Happening { at: self.now, kind, workload }));
        self.states.remove(key, self.cluster.catalog);
    }

    fn requeue(&mut self, key: &Key, depth: ChainDepth) {
        let ran = self.stop(key);
        let reads_limits = self.states.cache.cluster_queues().read_time_limits();
        let queued = self.jobs.get_mut(key).and_then(|job| {
            job.time_limit = job.time_limit.map(|limit| limit - ran);
            let mut queued = job.queued.clone()?;
            if let QueueState::Queued { pending, .. } = &mut queued {
                pending.ordering_key.chain_depth = depth;
                pending.time_limit = job.time_limit.filter(|_| reads_limits);
            }
            Some(queued)
        });
        self.set(key, queued);
    }
}
