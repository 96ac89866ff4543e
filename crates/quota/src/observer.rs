//! The engine of observe mode: Kueue admits, and nothing of Kueue's is written.

use std::sync::Arc;

use berth_admission::{QueueStates, observed_queue_state};
use berth_api::kueue::WORKLOAD;
use berth_api::ledger::WhenExhausted;
use berth_api::meta::Kind;
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::write::Rank;
use berth_devices::DeviceCatalog;
use berth_workload::action::{Action, HasRoom};
use berth_workload::record::Second;
use berth_workload::store::WorkloadStore;
use jiff::{SignedDuration, Timestamp};

use crate::audit::{Audit, Drift};
use crate::budget_targets::check_queue;
use crate::cluster::Cluster;
use crate::engine::{Engine, Observations};
use crate::input::Input;
use crate::intake::{Intake, Received};
use crate::metering::Metering;
use crate::settings::Settings;

/// Keeps the ledger, and audits what the admitter has stored. It has no scheduler and takes no step on any job.
pub struct Observer {
    cluster: Cluster,
    states: QueueStates,
    metering: Metering,
    audit: Audit,
    observations: Observations,
}

impl Observer {
    /// `settling_time` is how long a drift lasts before it is reported.
    pub fn new(Settings { admission, jobs, ledger, .. }: Settings, settling_time: SignedDuration) -> Self {
        Self {
            cluster: Cluster::new(jobs),
            states: QueueStates::new(Arc::new(admission)),
            // Any Workload can go unseen, so every gap in watching is marked, and none needs a guard of its own.
            metering: Metering::new(ledger, |_, _| false),
            audit: Audit::new(settling_time),
            observations: Observations::default(),
        }
    }

    /// Sets which kinds of job or of DRA cannot be listed, and whether pods cannot. Their Workloads are not audited.
    pub fn set_unlisted_kinds(&mut self, mut kinds: Vec<Kind>) {
        self.cluster.catalog.devices.take_unlisted_kinds(&mut kinds);
        self.cluster.jobs.set_unlisted_kinds(kinds, &mut self.cluster.dirty);
    }

    /// How many drifts of one kind have been reported and still last.
    pub fn drifts(&self, drift: Drift) -> usize {
        self.audit.reported(drift)
    }
}

impl Engine for Observer {
    fn tick(&mut self, now: Timestamp) {
        self.metering.meter.tick(now.as_second());
    }

    fn receive(&mut self, mut input: Input) {
        // An observer can hold nothing back, whatever a Budget asks for.
        if let Input::Budget(budget) = &mut input {
            budget.spec.when_exhausted = WhenExhausted::Warn;
        }
        let events = &mut self.observations.events;
        match (Intake { cluster: &mut self.cluster, metering: &mut self.metering, events }).receive(input) {
            Some(Received::WorkloadRemoved(key)) => {
                self.states.remove(&key, &self.cluster.catalog);
                self.audit.forget(&(WORKLOAD, key));
            }
            Some(Received::Reported(subject, _)) => self.audit.mark(subject),
            _ => {}
        }
    }

    fn complete(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        if let ActionResult::Wrote(outcome) = result {
            self.metering.complete(&handle, outcome, now);
        }
    }

    fn begin_term(&mut self) {
        self.cluster.begin_term();
        self.metering.begin_term();
        self.audit.begin_term();
    }

    fn note_view_incomplete(&mut self) {
        self.metering.meter.note_watches_incomplete();
    }

    fn note_view_complete(&mut self, serves_usage_records: bool, now: Timestamp) {
        self.tick(now);
        let mut unwatched_since = self.metering.meter.note_watches_complete();
        if self.metering.start_or_stop_meter(serves_usage_records, &self.cluster) {
            unwatched_since = self.metering.meter.last_round_booked_through();
        }
        if let Some(since) = unwatched_since.filter(|_| serves_usage_records) {
            self.metering.meter.note_unwatched(since);
        }
    }

    fn refresh(&mut self, now: Timestamp) {
        // 1. The tree of queues and cohorts.
        if self.cluster.take_stale_layout() {
            self.states.rebuild(&self.cluster.catalog).into_iter().for_each(|subject| self.audit.mark(subject));
        }
        // 2. The ledger. No Workload waits for it.
        self.cluster.expand_dirty(now);
        self.metering.refresh(&self.cluster, |_| false, now);
        // 3. The state of each changed Workload, and from those the budgets.
        while let Some(subject) = self.cluster.pop_dirty() {
            if let Some(workload) = self.cluster.workloads.record(&subject.1).filter(|_| subject.0 == WORKLOAD) {
                let state = observed_queue_state(workload, &self.cluster.catalog, self.states.settings());
                self.states.set(workload, state, &self.cluster.catalog);
                self.audit.mark(subject);
            }
        }
        self.metering.review_budgets(&self.cluster, &mut self.states, check_queue, now);
        // 4. The audit of all that has changed.
        self.states.take_changed_queues().for_each(|queue| self.audit.mark(queue));
        self.observations.events.extend(self.audit.run(&self.cluster, &self.states, now));
    }

    fn next_action(&mut self, rank: Rank, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.refresh(now);
        self.metering.next_action(rank, now, has_room)
    }

    fn take_observations(&mut self) -> Observations {
        self.metering.observe(&self.cluster.catalog, &mut self.observations);
        std::mem::take(&mut self.observations)
    }

    fn workloads(&self) -> &WorkloadStore {
        &self.cluster.workloads
    }

    fn devices(&mut self) -> &mut DeviceCatalog {
        &mut self.cluster.catalog.devices
    }

    fn ledger_due_at(&self) -> Option<Second> {
        self.metering.meter.round_due_at()
    }

    fn next_time(&self) -> Option<Timestamp> {
        self.audit.next_time().into_iter().chain(self.metering.next_time()).min()
    }

    fn end_term(&mut self) {
        self.metering.meter.stop();
    }

    fn wind_up(&mut self, now: Timestamp) -> (Vec<Action>, bool) {
        self.metering.final_writes(&self.cluster, now)
    }
}
