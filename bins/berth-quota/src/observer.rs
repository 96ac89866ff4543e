//! The controller of `--mode=observe`. It leaves Kueue's metrics to Kueue.

use berth_api::frameworks::POD;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_integrations::registry::JOB_KINDS;
use berth_quota_rules::{Input, Observer, Settings};
use berth_runtime::{Controller, Setup, Writer};
use jiff::{SignedDuration, Timestamp};

use crate::device_watches::{SliceWatch, watch_templates_and_classes};
use crate::engine_driver::EngineDriver;
use crate::message::Message;
use crate::optional_watches::{ListsAwaited, OptionalWatches};
use crate::outside_quota::OutsideQuotaReporter;
use crate::watches::{EssentialWatches, watch_either_version, watch_jobs, watch_managed_pods, workload_input};

/// Connects an [`Observer`] to the watches and the writer.
pub(crate) struct ObserverController {
    driver: EngineDriver<Observer>,
    optional_watches: OptionalWatches,
}

impl ObserverController {
    pub(crate) fn new(
        setup: &mut Setup<Message>,
        settings: Settings,
        settling_time: SignedDuration,
        outside_quota: OutsideQuotaReporter,
    ) -> anyhow::Result<Self> {
        let workloads = watch_either_version(setup, WORKLOAD, workload_input);
        let essential = vec![
            watch_either_version(setup, CLUSTER_QUEUE, Input::ClusterQueue),
            watch_either_version(setup, LOCAL_QUEUE, Input::LocalQueue),
        ];
        let mut optional_watches = OptionalWatches::default();
        JOB_KINDS.iter().for_each(|job_kind| optional_watches.add(job_kind.kind, watch_jobs(setup, job_kind)));
        optional_watches.add(POD, watch_managed_pods(setup));
        watch_templates_and_classes(setup, settings.jobs(), &mut optional_watches);
        let (observer, watches) =
            (Observer::new(settings, settling_time), EssentialWatches::new(setup, workloads, essential));
        let driver = EngineDriver::new(observer, watches, SliceWatch::new(setup), outside_quota)?;
        Ok(Self { driver, optional_watches })
    }
}

impl Controller for ObserverController {
    type Message = Message;

    fn receive(&mut self, message: Message, now: Timestamp) {
        self.driver.receive(message, now);
    }

    fn begin_term(&mut self) {
        self.driver.begin_term();
        self.optional_watches.begin_term();
    }

    fn act(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> Option<Timestamp> {
        let driver = &mut self.driver;
        if !driver.are_watches_complete() {
            driver.note_view_incomplete(now);
            return None;
        }
        match self.optional_watches.unlisted_kinds(None, driver.watch_slices_if_needed(), now) {
            Ok(kinds) => driver.engine.set_unlisted_kinds(kinds),
            Err(ListsAwaited { until }) => {
                driver.note_view_incomplete(now);
                return Some(until);
            }
        }
        driver.note_view_complete(now);
        driver.submit_actions(writer, now);
        driver.ledger_metrics().set_drifts(|drift| driver.engine.drifts(drift));
        driver.finish_step(now)
    }

    fn end_term(&mut self) {
        self.driver.end_term();
    }

    fn wind_up(&mut self, writer: &mut Writer<Message>, now: Timestamp) -> bool {
        self.driver.wind_up(writer, now)
    }
}
