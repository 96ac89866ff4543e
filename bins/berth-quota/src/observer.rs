//! The controller of `--mode=observe`. It leaves Kueue's metrics to Kueue.

use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_integrations::registry::JOB_KINDS;
use berth_quota_rules::{Input, Observer};
use berth_runtime::{Controller, Setup, Writer};
use jiff::Timestamp;

use crate::engine_driver::EngineDriver;
use crate::message::Message;
use crate::outside_quota::OutsideQuotaReporter;
use crate::watches::{EssentialWatches, watch_either_version, watch_jobs, workload_input};

/// Connects an [`Observer`] to the watches and the writer.
pub(crate) struct ObserverController(EngineDriver<Observer>);

impl ObserverController {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        observer: Observer,
        outside_quota: OutsideQuotaReporter,
    ) -> anyhow::Result<Self> {
        let workloads = watch_either_version(setup, WORKLOAD, workload_input);
        let mut essential = vec![
            watch_either_version(setup, CLUSTER_QUEUE, Input::ClusterQueue),
            watch_either_version(setup, LOCAL_QUEUE, Input::LocalQueue),
        ];
        // Every kind of job is essential, because a job that cannot be seen would be reported as gone.
        essential.extend(JOB_KINDS.iter().map(|job_kind| watch_jobs(setup, job_kind)));
        Ok(Self(EngineDriver::new(observer, EssentialWatches::new(setup, workloads, essential), outside_quota)?))
    }
}

impl Controller for ObserverController {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        self.0.receive(message, now);
    }

    fn begin_term(&mut self) {
        self.0.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let driver = &mut self.0;
        if !driver.are_watches_complete() {
            driver.note_view_incomplete(now);
            return None;
        }
        driver.note_view_complete(now);
        driver.submit_actions(writer, now);
        driver.ledger_metrics().set_drifts(|drift| driver.engine.drifts(drift));
        driver.finish_step(now)
    }

    fn end_term(&mut self) {
        self.0.end_term();
    }

    fn wind_up(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> bool {
        self.0.wind_up(writer, now)
    }
}
