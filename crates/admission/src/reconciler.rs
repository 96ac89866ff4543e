//! Runs the scheduler, and keeps the Workloads' queue states and the reservations in step with its decisions.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::meta::Key;
use berth_core::write::Event;
use berth_topology::NodeCapacity;
use berth_workload::action::{Step, Subject};
use berth_workload::conditions::StatusReadings;
use berth_workload::draft::{Draft, Eviction};
use berth_workload::pending_reason::PendingKind;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::{StoredWorkload, WorkloadStore};
use jiff::Timestamp;

use crate::catalog::Catalog;
use crate::claim_templates;
use crate::cluster_view::{Allowances, ClusterView};
use crate::eligibility::{Eligibility, is_within_budgets};
use crate::pacing::Pacing;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::{AssumedReservation, Reservations};
use crate::scheduler::cycle::Cycle;
use crate::scheduler::cycle::decision::Decision;
use crate::scheduler::workload::ReservingWorkload;
use crate::second_pass_runner::SecondPassRunner;
use crate::settings::AdmissionSettings;
use crate::slices;
use crate::verification::{Verdict, verify};
use crate::victims::evict_targets;
use crate::writes::{AdmissionStep, explanation_write, lifecycle_step, placements_write, reservation_write};

/// The owner of the Workloads' queue states and of the reservations. It runs the scheduler, and decides admission's
/// writes.
pub struct AdmissionReconciler {
    states: QueueStates,
    reservations: Reservations,
    /// The Workloads to which a Budget refuses one flavor or all.
    held_by_budgets: BTreeSet<Key>,
    second_passes: SecondPassRunner,
    pacing: Pacing,
}

/// What a run of the scheduler has led to.
#[derive(Default)]
pub struct Scheduled {
    /// The Workloads with a reservation or an eviction to write, in the order of deciding.
    pub decided: Vec<Key>,
    /// The Workloads whose reason for waiting may have changed.
    pub to_explain: Vec<Key>,
    pub events: Vec<Event>,
    /// Whether the free room on any node has changed.
    pub has_room_changed: bool,
    pub cycles: u32,
    /// Whether any cycle had a Workload to try.
    pub has_tried_workloads: bool,
    pub assumed_reservations: u32,
}

impl AdmissionReconciler {
    pub fn new(settings: AdmissionSettings) -> Self {
        let states = QueueStates::new(Arc::new(settings));
        Self {
            states,
            reservations: Reservations::default(),
            held_by_budgets: BTreeSet::new(),
            second_passes: SecondPassRunner::default(),
            pacing: Pacing::UNLIMITED,
        }
    }

    pub fn states(&self) -> &QueueStates {
        &self.states
    }

    pub fn states_mut(&mut self) -> &mut QueueStates {
        &mut self.states
    }

    pub fn reservations(&self) -> &Reservations {
        &self.reservations
    }

    pub fn nodes(&self) -> &NodeCapacity {
        self.states.cache.nodes()
    }

    /// The nodes, for storing and removing nodes and bound pods.
    pub fn nodes_mut(&mut self) -> &mut NodeCapacity {
        self.states.cache.nodes_mut()
    }

    pub fn forget_nodes(&mut self) {
        self.states.cache.forget_nodes();
    }

    /// Says whether all nodes and bound pods have been stored. Returns whether that is news, after which every
    /// Workload's queue state must be updated.
    pub fn set_nodes_listed(&mut self, are_listed: bool) -> bool {
        if !are_listed {
            self.second_passes.note_relisting();
        }
        std::mem::replace(&mut self.states.cache.are_nodes_listed, are_listed) != are_listed
    }

    /// Drops the decisions of an earlier term. The caller must then rebuild.
    pub fn begin_term(&mut self, workloads: &WorkloadStore) {
        self.reservations.begin_term(workloads);
        self.forget_local_queue_usages();
    }

    /// Drops what LocalQueues have used, which only a leader keeps current.
    pub fn forget_local_queue_usages(&mut self) {
        self.states.local_queue_usages.iter_mut().for_each(|usages| usages.forget());
    }

    /// Distrusts every reservation whose job has not started, since it may be a former leader's late write.
    pub fn distrust_unstarted(&mut self, ClusterView { workloads, jobs, .. }: ClusterView) {
        for workload in workloads.records().filter(|workload| workload.is_reserved) {
            if !workload.status().is_admitted() || jobs.managed_job(workload).is_some_and(|job| job.is_suspended) {
                self.reservations.distrust(&workload.revision.key);
            }
        }
    }

    /// Takes in a new version of a Workload. It counts as before until its queue state is updated.
    pub fn observe_workload(&mut self, earlier: &WorkloadRecord, later: &WorkloadRecord) {
        self.reservations.observe(earlier, later);
    }

    pub fn remove_workload(&mut self, workload: &Key, catalog: &Catalog) {
        self.states.remove(workload, catalog);
        self.reservations.forget(workload);
        self.held_by_budgets.remove(workload);
        self.second_passes.forget(workload);
    }

    /// Notes that no write to the present version of a Workload has landed or can still land, which frees its assumed
    /// quota.
    pub fn note_failed_write(&mut self, workload: &Key) {
        self.reservations.take_back_failed(workload);
    }

    /// As [`QueueStates::rebuild`]. Reservations that have not been sent are decided again.
    pub fn rebuild(&mut self, catalog: &Catalog) -> Vec<Subject> {
        self.reservations.take_back_unsent();
        self.states.rebuild(catalog)
    }

    /// Takes the Workloads that a Budget refuses, to be tried again because a Budget has more left.
    pub fn take_held_by_budgets(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.held_by_budgets)
    }

    /// Decides to evict a Workload because a budget that drains has nothing left.
    pub fn drain(&mut self, workload: &Key, message: String) {
        self.reservations.evict(workload, Eviction::OverBudget(message));
    }

    /// Works out anew how a Workload counts in its queues.
    pub fn update_queue_state(&mut self, key: &Key, cluster: ClusterView, allowances: &dyn Allowances) {
        let Some(workload) = cluster.workloads.get(key) else { return };
        self.reservations.take_back_node_failures(key);
        let (settings, queues) = (&**self.states.settings(), self.states.cache.cluster_queues());
        let (reservations, are_nodes_listed) = (&self.reservations, self.states.cache.are_nodes_listed);
        let eligibility = Eligibility { cluster, settings, queues, reservations, allowances, are_nodes_listed };
        let stored = eligibility.queue_state(workload);
        let (wanted, is_held) = match &stored {
            Some(QueueState::Queued { pending, .. }) => (Some(&**pending), pending.requests.has_over_budget_flavors()),
            Some(QueueState::Inadmissible(inadmissible)) => {
                (None, inadmissible.reason.as_ref().is_some_and(|reason| reason.kind() == PendingKind::OverBudget))
            }
            _ => (None, false),
        };
        if is_held {
            self.held_by_budgets.insert(workload.key().clone());
        }
        let assumed = self.reservations.revalidate(&workload.record, wanted);
        let assumed = assumed.map(|it| QueueState::Reserving(Arc::new(self.beside_old_slice(it, workload, cluster))));
        self.states.set(&workload.record, assumed.or(stored), cluster.catalog);
        match workload.record.is_reserved && !self.nodes().flavors().is_empty() {
            true => self.second_passes.set_due(key),
            false => self.second_passes.forget(key),
        }
    }

    /// How an assumed reservation counts if it builds on an old slice, which may have shrunk or gone since it was sent.
    fn beside_old_slice(
        &self,
        reserving: ReservingWorkload,
        StoredWorkload { record, .. }: &StoredWorkload,
        cluster: ClusterView,
    ) -> ReservingWorkload {
        let key = &record.revision.key;
        let assumed = self.reservations.assumed(key).filter(|it| it.pending.requests.replaced_slice().is_some());
        let Some(assumed) = assumed else { return reserving };
        let defaults = cluster.catalog.request_defaults(&key.namespace, self.states.settings());
        let whole = record.usage(&assumed.admission(), |_| 0, &defaults);
        let beyond = cluster.jobs.replaced_slice(record).map(|old| slices::usage_beyond(&whole, old, &reserving.queue));
        ReservingWorkload { usage: beyond.unwrap_or(whole), ..reserving }
    }

    /// Makes the scheduler pause after so much effort, until [`Self::resume`]. See [`crate::EFFORT_BETWEEN_PAUSES`].
    pub fn pause_after(&mut self, effort: u64) {
        self.pacing = Pacing::new(effort, self.states.cache.effort());
    }

    /// Lets the scheduler go on after a pause, or start its time anew.
    pub fn resume(&mut self) {
        self.pause_after(self.pacing.effort_between_pauses);
    }

    /// Whether a cohort tree still needs a cycle. After [`Self::schedule`] that is so only if the scheduler has paused.
    pub fn has_work_left(&self) -> bool {
        self.states.cache.has_dirty_roots()
    }

    /// Runs scheduling cycles until nothing more can be decided, or a pause is due. Every queue state must be up to
    /// date.
    pub fn schedule(&mut self, cluster: ClusterView, allowances: &mut dyn Allowances) -> Scheduled {
        let mut scheduled = Scheduled::default();
        loop {
            self.follow_nodes(cluster, &mut scheduled);
            if self.pacing.is_pause_due(self.states.cache.effort()) {
                return scheduled;
            }
            let Some(root) = self.states.cache.pop_dirty_root() else { return scheduled };
            let settings = self.states.settings().clone();
            let (now, effort) = (cluster.now.as_second(), self.pacing.effort_between_pauses);
            let mut cycle = Cycle::begin(root, &mut self.states.cache, &settings, now, effort);
            scheduled.has_tried_workloads |= cycle.pending_classes(&mut self.states.cache) > 0;
            while let Some(decision) = cycle.next(&mut self.states.cache) {
                scheduled.has_tried_workloads = true;
                let (pending, queues) = (decision.pending(), self.states.cache.cluster_queues());
                let found = cluster.workloads.record(&pending.ordering_key.key).zip(queues.by_name.get(&pending.queue));
                let Some((record, queue)) = found else {
                    self.states.cache.remove_pending(pending);
                    continue;
                };
                if is_within_budgets(record, pending, queue, allowances) {
                    self.apply(decision, record, cluster, allowances, &mut scheduled);
                    continue;
                }
                // An earlier decision of this cycle has used up a budget, so the Workload joins its queue anew.
                if let Decision::Preempt(..) = decision {
                    cycle.cancel_preemption(&mut self.states.cache);
                }
                self.states.set(record, None, cluster.catalog);
                self.update_queue_state(&record.revision.key, cluster, allowances);
                scheduled.to_explain.push(record.revision.key.clone());
            }
            scheduled.to_explain.extend(cycle.explain(&mut self.states.cache));
            cycle.end(&mut self.states.cache);
            scheduled.cycles += 1;
            if self.pacing.is_pause_due(self.states.cache.effort()) {
                self.states.cache.pause_at(root);
            }
        }
    }

    /// Takes in what has changed on nodes, and runs the second passes that are due. They go before any cycle, since
    /// their Workloads have quota already.
    fn follow_nodes(&mut self, cluster: ClusterView, scheduled: &mut Scheduled) {
        if !self.states.cache.are_nodes_listed {
            return;
        }
        let changes = self.states.cache.follow_nodes();
        scheduled.has_room_changed |= !changes.grown.is_empty() || !changes.shrunk.is_empty();
        self.second_passes.note_changes(&changes);
        let Self { states, reservations, second_passes, .. } = self;
        scheduled.decided.extend(second_passes.run(states, reservations, cluster, &mut scheduled.events));
    }

    /// Carries out a decision of the scheduler in memory: it assumes a reservation, or marks the targets as evicted.
    fn apply(
        &mut self,
        decision: Decision,
        workload: &WorkloadRecord,
        cluster: ClusterView,
        allowances: &mut dyn Allowances,
        scheduled: &mut Scheduled,
    ) {
        let follows_preemption = matches!(decision, Decision::ReserveAfterPreemption(..));
        match decision {
            Decision::Reserve(pending, assignment) | Decision::ReserveAfterPreemption(pending, assignment) => {
                let Some(queue) = self.states.cache.cluster_queues().by_name.get(&pending.queue) else { return };
                allowances.commit(workload, &pending.queue, &assignment.usage);
                let (local_queue, now) = (workload.local_queue(), cluster.now.as_second());
                let reserving = Arc::new(assignment.reservation(&pending, local_queue, queue, now));
                let assignments = assignment.pod_sets;
                self.states.set(workload, Some(QueueState::Reserving(reserving.clone())), cluster.catalog);
                self.reservations.assume(AssumedReservation { pending, assignments, reserving, follows_preemption });
                scheduled.assumed_reservations += 1;
                scheduled.decided.push(workload.revision.key.clone());
            }
            Decision::Preempt(preemptor, targets, _) => {
                let by = (&preemptor.ordering_key, &preemptor.queue);
                scheduled.decided.extend(evict_targets(
                    by,
                    &targets,
                    &mut self.states,
                    &mut self.reservations,
                    cluster,
                ));
            }
        }
    }

    /// Checks a Workload's reservation just before anything is written to the Workload or its job. One that was preempted
    /// while it was only assumed is taken back, and one that does not fit is evicted.
    pub fn verify(&mut self, key: &Key, cluster: ClusterView, allowances: &dyn Allowances) {
        if self.reservations.is_assumed(key) && self.reservations.eviction(key).is_some() {
            self.update_queue_state(key, cluster, allowances);
        }
        let Some(record) = cluster.workloads.record(key).filter(|record| record.is_reserved) else { return };
        let Some(reserving) = self.states.reserving(key).filter(|it| !it.is_evicted).cloned() else { return };
        let verdict = match claim_templates::have_outgrown_reservation(record, cluster.catalog, &self.states) {
            true => Verdict::Exceeds(claim_templates::OUTGROWN),
            false => verify(record, &reserving, &self.reservations, cluster, &mut self.states.cache),
        };
        match verdict {
            Verdict::Fits => self.reservations.trust(key),
            Verdict::RoomUnknown => {}
            Verdict::Exceeds(message) => {
                self.reservations.evict(key, Eviction::QuotaExceeded(message));
                self.update_queue_state(key, cluster, allowances);
            }
        }
    }

    /// Admission's next write to an unfinished Workload. `draft` is its status, unchanged. `put_off_until` is until when,
    /// at most, the ledger needs the write of an assumed reservation to wait.
    pub fn step<'a>(
        &mut self,
        workload: &StoredWorkload,
        mut draft: Draft<'a>,
        cluster: ClusterView,
        put_off_until: Option<Timestamp>,
    ) -> AdmissionStep<'a> {
        let (key, job) = (workload.key(), cluster.jobs.managed_job(&workload.record));
        let old_slice = cluster.jobs.replaced_slice(&workload.record);
        draft.inherited_seconds = old_slice.and_then(|old| slices::execution_seconds(old, cluster.now.as_second()));
        if let Some(reserving) = self.states.reserving(key).filter(|it| !it.is_evicted && !it.is_assumed) {
            if let Some(placements) = self.reservations.assumed_placements(key) {
                return AdmissionStep::Take(placements_write(workload, draft, placements));
            }
            match self.states.cache.are_nodes_listed {
                _ if !self.states.cache.has_nodes_of(reserving) => {}
                // The second pass has found that they have recovered.
                true => draft.status.unhealthy_nodes.clear(),
                // Whether its nodes have been given to others too cannot be seen, so nothing may start on them.
                false if self.reservations.are_placements_unverified(key) => return AdmissionStep::Take(Step::IDLE),
                false => {}
            }
        }
        let Some(assumed) = self.reservations.assumed(key) else {
            return lifecycle_step(
                workload,
                draft,
                job,
                self.reservations.eviction(key),
                cluster.catalog,
                &self.states,
            );
        };
        if put_off_until.is_some() {
            return AdmissionStep::Take(Step::Wait(put_off_until));
        }
        draft.set_claim_templates(claim_templates::digest(&workload.record, cluster.catalog).as_deref());
        let write = reservation_write(workload, draft, job, assumed, &self.states);
        if write.is_some() {
            self.reservations.mark_sent(key);
        }
        AdmissionStep::Take(write.unwrap_or(Step::IDLE))
    }

    /// The write that says why a Workload waits, if its status does not say so already.
    pub fn explanation_write(&self, workload: &StoredWorkload, now: Timestamp) -> Option<Step> {
        explanation_write(workload, &self.states, now)
    }
}
