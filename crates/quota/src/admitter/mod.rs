//! The engine that admits work.

mod write_order;

use std::sync::Arc;

use berth_admission::{AdmissionReconciler, AdmissionStep, LedgerProgress, ReportDue, StatusReports, retention_step};
use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, ResourceFlavorSpec, WORKLOAD};
use berth_api::ledger::{BUDGET, USAGE_RECORD};
use berth_api::meta::{Key, Kind, ObjectReference};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::{Event, Rank};
use berth_devices::DeviceCatalog;
use berth_integrations::{JobSettings, Ungater, WorkloadSteps, registry};
use berth_ledger::to_timestamp;
use berth_topology::NodeCapacity;
use berth_workload::action::{Action, HasRoom, Step};
use berth_workload::contract::StartClearance;
use berth_workload::draft::Draft;
use berth_workload::record::Second;
use berth_workload::store::WorkloadStore;
use berth_workload::transitions::observed_sample;
use jiff::Timestamp;

use self::write_order::WriteOrder;
use crate::budget_targets::check_queue_and_flavor;
use crate::cluster::Cluster;
use crate::engine::{Engine, Observations};
use crate::input::Input;
use crate::intake::{Intake, Received};
use crate::metering::{Metering, can_be_deleted_unbooked};
use crate::metrics_filter::MetricsFilter;
use crate::settings::Settings;

/// Wires the job side, admission and the ledger together. It has no rule of its own but the order of their steps.
pub struct Admitter {
    pub(crate) cluster: Cluster,
    pub(crate) admission: AdmissionReconciler,
    pub(crate) metering: Metering,
    ungater: Ungater,
    /// Whether the ungater has the next decision. It takes turns with the others, so that a large gang delays none.
    is_ungaters_turn: bool,
    reports: StatusReports,
    metrics_filter: MetricsFilter,
    write_order: WriteOrder,
    /// The Workloads whose reason for waiting may have changed.
    to_explain: FairWorkQueue<Key>,
    observations: Observations,
    /// Whether it leads. Nobody takes the observations of a standby.
    is_in_term: bool,
}

impl Admitter {
    pub fn new(Settings { admission, jobs, ledger, metrics, .. }: Settings) -> Self {
        let (reports, write_order, to_explain, observations) = Default::default();
        Self {
            cluster: Cluster::new(JobSettings { tracks_pods_ready: admission.pods_ready.is_some(), ..jobs }),
            admission: AdmissionReconciler::new(admission),
            metering: Metering::new(ledger, can_be_deleted_unbooked),
            ungater: Ungater::default(),
            is_ungaters_turn: false,
            reports,
            metrics_filter: MetricsFilter::new(metrics),
            write_order,
            to_explain,
            observations,
            is_in_term: false,
        }
    }

    /// Makes the scheduler pause after so much effort, until the observations have been taken. [`Engine::next_time`] is
    /// then in the past.
    #[must_use]
    pub fn pausing_after(mut self, effort: u64) -> Self {
        self.admission.pause_after(effort);
        self
    }

    /// Says which kinds of job or of DRA cannot be listed, and whether pods cannot. What depends on them is left as it is.
    pub fn set_unlisted_kinds(&mut self, mut kinds: Vec<Kind>) {
        self.cluster.catalog.devices.take_unlisted_kinds(&mut kinds);
        if self.cluster.jobs.unlisted_kinds() != kinds {
            self.cluster.sets.mark_everything();
        }
        if self.cluster.jobs.set_unlisted_kinds(kinds, &mut self.cluster.dirty) {
            self.distrust_unstarted();
        }
    }

    /// Whether a flavor names a Topology, so that nodes and their pods must be watched.
    pub fn needs_nodes(&self) -> bool {
        self.cluster.catalog.flavors.values().any(|it| it.spec.as_ref().is_ok_and(|spec| spec.topology_name.is_some()))
    }

    /// Says whether all nodes and bound pods have been received. Until then nothing is placed, and no node has failed.
    pub fn set_nodes_listed(&mut self, are_listed: bool) {
        if self.admission.set_nodes_listed(are_listed) {
            self.cluster.dirty.mark_everything();
        }
    }

    /// Drops all nodes and bound pods, because they are no longer watched.
    pub fn forget_nodes(&mut self) {
        self.set_nodes_listed(false);
        self.admission.forget_nodes();
    }

    /// The spec of a ResourceFlavor, if that exists and can be read.
    pub fn flavor(&self, name: &Name) -> Option<Arc<ResourceFlavorSpec>> {
        self.cluster.catalog.flavors.get(&Key::clusterwide(name))?.spec.clone().ok()
    }

    pub fn nodes(&self) -> &NodeCapacity {
        self.admission.nodes()
    }

    /// How many pending Workloads no queue counts, because their LocalQueue does not exist.
    pub fn workloads_without_queue(&self) -> u32 {
        self.admission.states().queue_usage().without_queue
    }

    /// When the longest wait began of the Workloads whose LocalQueue does not exist.
    pub fn waiting_without_queue_since(&self) -> Option<Second> {
        self.admission.states().waiting_without_queue_since()
    }

    /// How many stored lines and sums the ledger has looked at, as a measure of its work.
    pub fn ledger_lines_visited(&self) -> u64 {
        self.metering.meter.lines_visited()
    }

    /// A job that has quota and has not started may have it from a former leader's late write, and that leader's write to
    /// start it may yet land.
    fn distrust_unstarted(&mut self) {
        let now = to_timestamp(self.metering.meter.now());
        self.cluster.with_view(now, |cluster| self.admission.distrust_unstarted(cluster));
        self.cluster.jobs.doubt_suspended_jobs(&mut self.cluster.workloads);
        self.ungater.doubt_gated_pods();
    }

    /// Brings the queue states and the budgets up to date, and admits nothing.
    pub(crate) fn update_accounts(&mut self, now: Timestamp) {
        // 1. The tree of queues and cohorts.
        if self.cluster.take_stale_layout() {
            self.rebuild();
        }
        // 2. The ledger, which may have let go of Workloads that waited for it.
        self.cluster.expand_dirty(now);
        let reservations = self.admission.reservations();
        for key in self.metering.refresh(&self.cluster, |key| reservations.is_assumed(key), now) {
            if reservations.is_assumed(&key) || self.cluster.workloads.record(&key).is_some_and(|it| it.has_finalizer())
            {
                self.cluster.dirty.mark((WORKLOAD, key));
            }
        }
        // 3. The state of each changed Workload. The budgets are summed from those, and may change them again.
        self.update_queue_states(now);
        let review =
            self.metering.review_budgets(&self.cluster, self.admission.states_mut(), check_queue_and_flavor, now);
        for (workload, message) in review.to_drain {
            self.admission.drain(&workload, message);
            self.cluster.dirty.mark((WORKLOAD, workload));
        }
        if review.has_more_left {
            self.cluster.dirty.mark_workloads(self.admission.take_held_by_budgets());
        }
        self.update_queue_states(now);
        // 4. What the LocalQueues have used, which may reorder the pending Workloads.
        self.admission.states_mut().sample_local_queues(&self.cluster.catalog, now);
    }

    fn rebuild(&mut self) {
        let catalog = &self.cluster.catalog;
        self.admission.rebuild(catalog).into_iter().for_each(|subject| self.reports.schedule(subject, ReportDue::Now));
        for (name, problem) in self.admission.states().cohort_problems() {
            if let Some(object_state) = catalog.object_state(COHORT, &Key::clusterwide(name)) {
                let about = ObjectReference::to(COHORT, &object_state.revision);
                self.observations.events.push(Event::warning(about, "InvalidSpec", problem));
            }
        }
        for (key, queue) in &catalog.cluster_queues {
            if let Some(problem) = catalog.backfill_problem(key) {
                let about = ObjectReference::to(CLUSTER_QUEUE, &queue.object_state.revision);
                self.observations.events.push(Event::warning(about, "InvalidAnnotation", problem));
            }
        }
    }

    fn update_queue_states(&mut self, now: Timestamp) {
        while let Some(subject) = self.cluster.pop_dirty() {
            if subject.0 == WORKLOAD {
                self.cluster.sets.mark_workload(&subject.1);
                let allowances = self.metering.allowances(&self.cluster);
                self.cluster
                    .with_view(now, |cluster| self.admission.update_queue_state(&subject.1, cluster, &allowances));
            }
            self.write_order.push(subject);
        }
    }

    fn schedule(&mut self, now: Timestamp) {
        let mut allowances = self.metering.allowances(&self.cluster);
        let scheduled = self.cluster.with_view(now, |cluster| self.admission.schedule(cluster, &mut allowances));
        scheduled.decided.into_iter().for_each(|key| self.write_order.push_decided(key));
        scheduled.to_explain.into_iter().for_each(|key| self.to_explain.push(key));
        self.observations.events.extend(scheduled.events);
        self.observations.room_changed |= scheduled.has_room_changed;
        self.observations.scheduling_cycles += scheduled.cycles;
        self.observations.has_tried_workloads |= scheduled.has_tried_workloads;
        self.observations.assumed_reservations += scheduled.assumed_reservations;
    }

    /// The next write that gives a StatefulSet or LeaderWorkerSet its Workloads, or one of their pods its place.
    fn next_set_write(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        let Cluster { catalog, workloads, jobs, sets, .. } = &mut self.cluster;
        let defaults = |namespace: &_| catalog.request_defaults(namespace, self.admission.states().settings());
        let action = sets.next_action(jobs.view(workloads), defaults, &mut self.observations.events, now, has_room)?;
        if action.handle.kind == WORKLOAD {
            jobs.begin_write(&action.handle, workloads);
        }
        Some(action)
    }

    /// The next write to a pod that a topology assignment places.
    fn next_ungating(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.ungater.expire_timers(now);
        // A pod that cannot be seen may have taken any place.
        let are_pods_listed = !self.cluster.jobs.unlisted_kinds().contains(&POD);
        are_pods_listed.then(|| self.ungater.next_action(&mut self.observations.events, now, has_room))?
    }

    /// The next write of the rank `Decision`.
    fn next_in_turn(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.is_ungaters_turn = !self.is_ungaters_turn;
        (self.is_ungaters_turn.then(|| self.next_ungating(now, has_room)).flatten())
            .or_else(|| self.next_set_write(now, has_room))
            .or_else(|| self.next_decision(now, has_room))
            .or_else(|| self.next_ungating(now, has_room))
    }

    /// The next write that changes what runs or what exists.
    fn next_decision(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        loop {
            let subject = self.write_order.pop(self.admission.reservations(), has_room)?;
            let step = match subject.0 {
                WORKLOAD => self.reconcile_workload(&subject.1, now),
                _ => self.cluster.jobs.job_step(&subject, &self.cluster.workloads, now),
            };
            let wake_at = match step {
                Step::Act(action) => {
                    self.write_order.note_write();
                    // The other pods of the group need not wait for this write.
                    if action.handle.kind == POD && !action.handle.is_creation {
                        self.write_order.push(subject);
                    }
                    self.cluster.jobs.begin_write(&action.handle, &mut self.cluster.workloads);
                    return Some(*action);
                }
                Step::Wait(time) => time,
                Step::Warn(event, time) => {
                    self.observations.events.push(event);
                    time
                }
            };
            if let Some(time) = wake_at {
                self.cluster.dirty.mark_at(subject, time);
            }
            // Looking at a Workload can take its reservation back, which the next must be able to use.
            self.refresh(now);
        }
    }

    /// The next step for a Workload and its job.
    fn reconcile_workload(&mut self, key: &Key, now: Timestamp) -> Step {
        // 1. Admission verifies the reservation, so that nothing is written on one that does not fit.
        self.ungater.hold(key);
        let allowances = self.metering.allowances(&self.cluster);
        self.cluster.with_view(now, |cluster| self.admission.verify(key, cluster, &allowances));
        drop(allowances);

        // 2. Nothing is written on a Workload or a job that cannot be seen as it is.
        let Some(workload) = self.cluster.workloads.get(key).filter(|it| !it.record.is_unreadable) else {
            return Step::IDLE;
        };
        let record = &workload.record;
        self.cluster.jobs.note_if_job_is_gone(record, now);
        if self.cluster.job_view().unlisted_job_kind(record).is_some() {
            self.to_explain.push(key.clone());
            return Step::IDLE;
        }
        let (meter, is_assumed) = (&self.metering.meter, self.admission.reservations().is_assumed(key));
        let ledger_wait =
            if is_assumed { meter.reservation_deadline(key) } else { meter.finalizer_deadline(key) }.map(to_timestamp);
        let job_steps = WorkloadSteps::new(self.cluster.job_view(), workload, ledger_wait, now);
        if let Some(wait) = job_steps.wait_for_pending_writes() {
            return wait;
        }

        // 3. A Workload whose job has ended is wound down. Any other gets admission's writes, and then its job follows.
        let status = record.status();
        let step = job_steps.wind_down(&status).unwrap_or_else(|| {
            self.cluster.with_view(now, |cluster| {
                if record.finish.is_some() {
                    let interval = meter.settings().interval;
                    let ledger =
                        meter.booked_through().map(|booked_through| LedgerProgress { booked_through, interval });
                    let job = cluster.jobs.facts(record, &status, now);
                    return retention_step(workload, &job, self.admission.states().settings(), ledger, now);
                }
                match self.admission.step(workload, Draft::new(record, &status, now), cluster, ledger_wait) {
                    AdmissionStep::Take(step) => step,
                    AdmissionStep::Settled { draft, wake_at } => {
                        if let Some(clearance) = StartClearance::of(&draft).filter(|_| job_steps.may_place_pods()) {
                            self.ungater.clear(&clearance, &mut self.observations.events);
                        }
                        let settings = self.admission.states().settings();
                        let defaults = cluster.catalog.request_defaults(&key.namespace, settings);
                        job_steps.follow_admission(*draft, &defaults, wake_at)
                    }
                }
            })
        });

        // 4. Pods that outlive a reservation stop being charged at a time, and a pending Workload is told why it waits.
        if let Some(time) = job_steps.lingering_pods_charged_until() {
            self.cluster.dirty.mark_at((WORKLOAD, key.clone()), time);
        }
        if matches!(step, Step::Wait(_)) && record.finish.is_none() && !record.is_reserved {
            self.to_explain.push(key.clone());
        }
        step
    }

    /// The next write that says why a Workload waits.
    fn next_explanation(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        loop {
            let Some(workload) = self.cluster.workloads.get(&self.to_explain.pop(has_room)?) else { continue };
            if let Some(Step::Act(action)) = self.admission.explanation_write(workload, now) {
                self.cluster.jobs.begin_write(&action.handle, &mut self.cluster.workloads);
                return Some(*action);
            }
        }
    }
}

impl Engine for Admitter {
    fn tick(&mut self, now: Timestamp) {
        self.metering.meter.tick(now.as_second());
    }

    fn receive(&mut self, mut input: Input) {
        input.share_with(&mut self.ungater);
        self.metrics_filter.observe(&input);
        let events = &mut self.observations.events;
        match (Intake { cluster: &mut self.cluster, metering: &mut self.metering, events }).receive(input) {
            Some(Received::Workload(key, Some(earlier))) => {
                if let Some(later) = self.cluster.workloads.record(&key) {
                    self.admission.observe_workload(&earlier, later);
                    if self.is_in_term {
                        let now = to_timestamp(self.metering.meter.now());
                        let queued_in = self.cluster.catalog.cluster_queue_of(&later.local_queue());
                        self.observations.samples.extend(observed_sample(&earlier, later, queued_in, now));
                    }
                }
            }
            Some(Received::WorkloadRemoved(key)) => self.admission.remove_workload(&key, &self.cluster.catalog),
            Some(Received::Reported(subject, due)) => {
                if subject.0 == LOCAL_QUEUE {
                    self.admission.states_mut().note_local_queue_change(&subject.1);
                }
                self.reports.schedule(subject, due);
            }
            Some(Received::Node(node)) => self.admission.nodes_mut().store_node(*node),
            Some(Received::NodeRemoved(key)) => self.admission.nodes_mut().remove_node(&key.name),
            Some(Received::BoundPod(pod)) => self.admission.nodes_mut().store_pod(pod),
            Some(Received::BoundPodRemoved(key)) => self.admission.nodes_mut().remove_pod(&key),
            Some(Received::Workload(_, None)) | None => {}
        }
    }

    fn complete(&mut self, handle: WriteHandle, result: ActionResult, now: Timestamp) {
        let Cluster { catalog, workloads, jobs, sets, dirty, .. } = &mut self.cluster;
        if self.ungater.complete_write(&handle, &result, now) || sets.complete_write(&handle, &result, now) {
            return;
        }
        if [WORKLOAD, POD].contains(&handle.kind) || registry::is_queued_kind(handle.kind) {
            if jobs.complete_write(&handle, result, workloads, dirty, now) {
                self.admission.note_failed_write(&handle.target.key);
            }
        } else if let ActionResult::Wrote(outcome) = result {
            match handle.kind {
                USAGE_RECORD | BUDGET => self.metering.complete(&handle, outcome, now),
                _ => self.reports.complete(catalog, &handle, outcome, now),
            }
        }
    }

    fn begin_term(&mut self) {
        self.is_in_term = true;
        self.cluster.begin_term();
        self.ungater.begin_term();
        self.admission.begin_term(&self.cluster.workloads);
        self.distrust_unstarted();
        self.metering.begin_term();
    }

    fn note_view_incomplete(&mut self) {
        self.metering.meter.note_watches_incomplete();
    }

    fn note_view_complete(&mut self, serves_usage_records: bool, now: Timestamp) {
        self.tick(now);
        self.metering.meter.note_watches_complete();
        if self.metering.start_or_stop_meter(serves_usage_records, &self.cluster) {
            self.metering.mark_vanished_workloads_estimated(&self.cluster);
        }
    }

    fn refresh(&mut self, now: Timestamp) {
        self.update_accounts(now);
        self.schedule(now);
        for queue in self.admission.states_mut().take_changed_queues() {
            self.reports.schedule(queue, ReportDue::Soon);
        }
        let metrics = self.reports.refresh(&self.cluster.catalog, self.admission.states(), now);
        self.observations.metrics.extend(metrics.into_iter().map(|it| self.metrics_filter.apply(it)));
    }

    fn next_action(&mut self, rank: Rank, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.refresh(now);
        self.metering.next_action(rank, now, has_room).or_else(|| match rank {
            Rank::Decision => self.next_in_turn(now, has_room),
            Rank::Report => self.reports.next_action(&mut self.cluster.catalog, self.admission.states(), now, has_room),
            Rank::Explanation => self.next_explanation(now, has_room),
            Rank::Ledger => None,
        })
    }

    fn take_observations(&mut self) -> Observations {
        self.admission.resume();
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
        [
            self.admission.has_work_left().then_some(Timestamp::UNIX_EPOCH),
            self.admission.states().next_sample_at(),
            self.cluster.dirty.next_time(),
            self.cluster.sets.next_time(),
            self.ungater.next_time(),
            self.reports.next_time(),
            self.metering.next_time(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn end_term(&mut self) {
        self.admission.forget_local_queue_usages();
        self.is_in_term = false;
        self.metering.meter.stop();
    }

    fn wind_up(&mut self, now: Timestamp) -> (Vec<Action>, bool) {
        self.metering.final_writes(&self.cluster, now)
    }
}
