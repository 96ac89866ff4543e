use berth_api::meta::{Key, Kind};
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, register_int_counter, register_int_counter_vec,
    register_int_gauge, register_int_gauge_vec,
};

/// The metrics that every controller exports, in the default registry beside those of the process.
#[derive(Clone)]
pub(crate) struct Metrics {
    pub leader: IntGauge,
    pub standing_down: IntGauge,
    pub decisions: IntCounterVec,
    pub api_requests: IntCounterVec,
    pub queue_depth: IntGaugeVec,
    pub watch_restarts: IntCounterVec,
    undecodable: IntCounterVec,
    pub events_dropped: IntCounter,
}

impl Metrics {
    pub(crate) fn note_undecodable(&self, kind: Kind, key: &Key, error: &str) {
        tracing::warn!(kind = kind.name, object = %key, error, "cannot read an object");
        self.undecodable.with_label_values(&[kind.name]).inc();
    }

    pub(crate) fn register() -> prometheus::Result<Self> {
        let build = register_int_gauge_vec!("berth_build_info", "Always 1; the label is the version.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Ok(Self {
            leader: register_int_gauge!("berth_leader", "1 while this replica leads, else 0.")?,
            standing_down: register_int_gauge!(
                "berth_standing_down",
                "1 while another system's leader does this controller's job, else 0."
            )?,
            decisions: register_int_counter_vec!(
                "berth_decisions_total",
                "Decisions that took effect, by what was decided and on which kind.",
                &["decision", "kind"]
            )?,
            api_requests: register_int_counter_vec!(
                "berth_api_requests_total",
                "Requests to the API server, by verb and status code.",
                &["verb", "code"]
            )?,
            queue_depth: register_int_gauge_vec!(
                "berth_write_queue_depth",
                "Writes that are waiting or under way, by priority.",
                &["priority"]
            )?,
            watch_restarts: register_int_counter_vec!(
                "berth_watch_restarts_total",
                "Watches that failed and were started again, by kind and cause.",
                &["kind", "reason"]
            )?,
            undecodable: register_int_counter_vec!(
                "berth_undecodable_objects_total",
                "Versions of objects that could not be read, by kind.",
                &["kind"]
            )?,
            events_dropped: register_int_counter!(
                "berth_events_dropped_total",
                "Events that were not stored, because their queue was full or the request failed."
            )?,
        })
    }
}
