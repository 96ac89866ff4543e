//! The controller of `--mode=admit`.

use std::time::Instant;

use berth_api::cluster::{NAMESPACE, PRIORITY_CLASS};
use berth_api::devices::RESOURCE_SLICE;
use berth_api::frameworks::{DEPLOYMENT, POD, TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, RESOURCE_FLAVOR, TOPOLOGY, WORKLOAD, WORKLOAD_PRIORITY_CLASS,
};
use berth_core::view::View;
use berth_integrations::{SET_KINDS, registry};
use berth_quota_rules::{Admitter, ClusterCopy, Coverage, EFFORT_BETWEEN_PAUSES, Engine, Input, Settings};
use berth_runtime::{Controller, Setup, Writer};
use jiff::Timestamp;

use crate::device_watches::{SliceWatch, watch_templates_and_classes};
use crate::engine_driver::EngineDriver;
use crate::message::Message;
use crate::metrics::{Metrics, TopologyMetrics};
use crate::node_watches::NodeWatches;
use crate::optional_watches::{ListsAwaited, OptionalWatches};
use crate::outside_quota::OutsideQuotaReporter;
use crate::provisioning::ProvisioningController;
use crate::watches::{
    EssentialWatches, watch, watch_deployments, watch_external_jobs, watch_jobs, watch_managed_pods, watch_pods,
    watch_sets, watch_training_runtimes, watch_unplaced_pods, workload_input,
};

/// Connects an [`Admitter`] to the watches, the writer and the metrics.
pub(crate) struct AdmitterController {
    driver: EngineDriver<Admitter>,
    optional_watches: OptionalWatches,
    node_watches: NodeWatches,
    provisioning: ProvisioningController,
    metrics: Metrics,
    topology_metrics: TopologyMetrics,
    is_in_term: bool,
}

impl AdmitterController {
    /// Starts the watches and registers the metrics. `role` is the value of the label `replica_role` on Kueue's
    /// metrics.
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        settings: Settings,
        outside_quota: OutsideQuotaReporter,
        role: &'static str,
    ) -> anyhow::Result<Self> {
        let workloads = watch(setup, WORKLOAD, workload_input);
        let essential = vec![
            watch(setup, CLUSTER_QUEUE, Input::ClusterQueue),
            watch(setup, LOCAL_QUEUE, Input::LocalQueue),
            watch(setup, COHORT, Input::Cohort),
            watch(setup, RESOURCE_FLAVOR, Input::Flavor),
            watch(setup, TOPOLOGY, Input::Topology),
            watch(setup, ADMISSION_CHECK, Input::Check),
            watch(setup, WORKLOAD_PRIORITY_CLASS, Input::WorkloadPriorityClass),
            watch(setup, PRIORITY_CLASS, Input::PriorityClass),
            watch(setup, NAMESPACE, Input::Namespace),
        ];
        let watches = EssentialWatches::new(setup, workloads, essential);
        let mut optional_watches = OptionalWatches::default();
        for job_kind in settings.jobs().watched_kinds() {
            optional_watches.add(job_kind.kind, watch_jobs(setup, job_kind));
        }
        for kind in settings.jobs().external_kinds.iter().filter(|kind| registry::job_kind(kind).is_none()) {
            optional_watches.add(kind, watch_external_jobs(setup, kind));
        }
        for kind in TRAINING_RUNTIMES.into_iter().filter(|_| settings.jobs().queues(TRAIN_JOB)) {
            optional_watches.add(kind, watch_training_runtimes(setup, kind));
        }
        watch_templates_and_classes(setup, settings.jobs(), &mut optional_watches);
        optional_watches.add(POD, watch_pods(setup));
        if settings.jobs().manages_pods() {
            optional_watches.add(POD, watch_managed_pods(setup));
            optional_watches.add(POD, watch_unplaced_pods(setup));
        }
        for kind in SET_KINDS.into_iter().filter(|kind| settings.jobs().queues(kind)) {
            optional_watches.add(kind, watch_sets(setup, kind));
        }
        if settings.jobs().queues(DEPLOYMENT) {
            optional_watches.add(DEPLOYMENT, watch_deployments(setup));
        }
        setup.yield_to("Kueue", settings.kueue_lease());
        let metrics = Metrics::register(role)?;
        Ok(Self {
            driver: EngineDriver::new(
                Admitter::new(settings).pausing_after(EFFORT_BETWEEN_PAUSES),
                watches,
                SliceWatch::new(setup),
                outside_quota,
            )?,
            optional_watches,
            node_watches: NodeWatches::new(setup),
            provisioning: ProvisioningController::new(setup),
            metrics,
            topology_metrics: TopologyMetrics::register()?,
            is_in_term: false,
        })
    }

    /// A copy of the records for the tenant API. `None` until all is listed, which a standby may have to start first.
    fn copy_for_tenants(&mut self) -> Option<ClusterCopy> {
        if !self.driver.are_watches_complete() {
            return None;
        }
        self.node_watches.follow_need_of(&mut self.driver.engine);
        let slices = self.driver.watch_slices_if_needed().map(|view| (RESOURCE_SLICE, view));
        let (nodes, views) = (self.node_watches.view(), self.optional_watches.views().chain(slices));
        if views.clone().map(|(_, view)| view).chain(nodes).any(|view| view == View::Listing) {
            return None;
        }
        let coverage = Coverage {
            unlisted_kinds: views.filter(|(_, view)| !view.is_complete()).map(|(kind, _)| kind).collect(),
            are_nodes_listed: nodes == Some(View::Following),
            serves_usage_records: self.driver.serves_usage_records(),
        };
        Some(ClusterCopy::of(&self.driver.engine, coverage))
    }

    /// Stops the watches that a standby has started for tenants.
    fn stop_watches_for_tenants(&mut self) {
        if !self.is_in_term {
            self.node_watches.stop(&mut self.driver.engine);
            self.driver.stop_watching_slices();
        }
    }

    /// Brings the metrics of room on nodes up to date. Returns when to do so again.
    fn report_room(&mut self, now: Timestamp) -> Option<Timestamp> {
        match self.node_watches.view() {
            Some(View::Following) => return self.topology_metrics.report(self.driver.engine.nodes(), now),
            Some(_) => self.topology_metrics.set_unknown(),
            None => self.topology_metrics.clear(),
        }
        None
    }
}

impl Controller for AdmitterController {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        let message = match message {
            Message::Nodes(pair_number, change) => self.node_watches.receive(pair_number, change).map(Message::Seen),
            Message::Provisioning(run_number, news) => return self.provisioning.receive(run_number, *news),
            Message::Submitted(submission, reply) if self.driver.are_watches_complete() => {
                // The webhook may have stopped waiting.
                let _ = reply.send(self.driver.engine.warnings_for(&submission));
                None
            }
            Message::Visibility(question) if self.driver.are_watches_complete() => {
                // The caller may have gone.
                let _ = question.reply.send(question.query.answer(&self.driver.engine, now));
                None
            }
            Message::CopyWanted(reply) => {
                if let Some(copy) = self.copy_for_tenants() {
                    // The caller may have gone.
                    let _ = reply.send(Box::new(copy));
                }
                None
            }
            Message::TenantsGone => return self.stop_watches_for_tenants(),
            other => Some(other),
        };
        let Some(message) = message else { return };
        if let Message::Seen(input) = &message {
            self.provisioning.note(input);
        }
        self.driver.receive(message, now).iter().for_each(|sample| self.metrics.count(sample));
    }

    fn begin_term(&mut self) {
        // Admission may rest only on lists that began in this term.
        self.stop_watches_for_tenants();
        self.is_in_term = true;
        self.driver.begin_term();
        self.optional_watches.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        self.node_watches.follow_need_of(&mut self.driver.engine);
        if !self.driver.are_watches_complete() {
            self.driver.note_view_incomplete(now);
            return None;
        }
        let nodes = self.node_watches.view();
        match self.optional_watches.unlisted_kinds(nodes, self.driver.watch_slices_if_needed(), now) {
            Ok(kinds) => self.driver.engine.set_unlisted_kinds(kinds),
            Err(ListsAwaited { until }) => {
                self.driver.note_view_incomplete(now);
                return Some(until);
            }
        }
        self.driver.engine.set_nodes_listed(nodes == Some(View::Following));
        self.driver.note_view_complete(now);
        let started = Instant::now();
        self.driver.engine.refresh(now);
        let took = started.elapsed();
        // It goes first, since its Workloads have quota already and a flood of admissions would leave it no room.
        let provisioning_due = self.provisioning.act(&self.driver.engine, writer, now);
        let observations = self.driver.submit_actions(writer, now);
        // Only an observer audits, but the series exist in both modes.
        self.driver.ledger_metrics().set_drifts(|_| 0);
        self.topology_metrics.observe(&observations);
        self.metrics.observe(observations, took);
        let engine = &self.driver.engine;
        self.metrics.set_without_queue(engine.workloads_without_queue(), engine.waiting_without_queue_since());
        self.report_room(now).into_iter().chain(self.driver.finish_step(now)).chain(provisioning_due).min()
    }

    fn end_term(&mut self) {
        self.is_in_term = false;
        self.driver.end_term();
        self.node_watches.stop(&mut self.driver.engine);
        self.provisioning.stop();
        self.metrics.clear();
        self.topology_metrics.end_term();
    }

    fn wind_up(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> bool {
        self.driver.wind_up(writer, now)
    }
}
