use crate::registry;
use berth_api::meta::{Key, Kind};
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

/// The metrics that every controller exports, in the default registry beside those of the process.
#[derive(Clone)]
pub(crate) struct Metrics {
    pub leader: IntGauge,
    pub standing_down: IntGauge,
    pub decisions: IntCounterVec,
    pub api_requests: IntCounterVec,
    pub token_reviews: IntCounterVec,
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

    pub(crate) fn register(program: &str) -> prometheus::Result<Self> {
        let build = registry::gauges(
            "berth_build_info",
            "Always 1. The labels give the controller and its version.",
            &["controller", "version"],
        )?;
        build.with_label_values(&[program, env!("CARGO_PKG_VERSION")]).set(1);
        Ok(Self {
            leader: registry::gauge("berth_leader", "1 while this replica leads, else 0.")?,
            standing_down: registry::gauge(
                "berth_standing_down",
                "1 while this controller stands down because another system, such as Kueue, holds its own Lease, else 0.",
            )?,
            decisions: registry::counters(
                "berth_decisions_total",
                "Decisions that took effect, by what was decided and on which kind.",
                &["decision", "kind"],
            )?,
            api_requests: registry::counters(
                "berth_api_requests_total",
                "Requests to the API server, by verb and status code. The code is `none` if no answer came. Reviews of tokens for /metrics are not included.",
                &["verb", "code"],
            )?,
            token_reviews: registry::counters(
                "berth_metrics_token_reviews_total",
                "Tokens for /metrics that had no cached verdict, by result: allowed, unauthenticated, forbidden, failed or throttled.",
                &["result"],
            )?,
            queue_depth: registry::gauges(
                "berth_write_queue_depth",
                "Writes that are waiting or in flight, by priority.",
                &["priority"],
            )?,
            watch_restarts: registry::counters(
                "berth_watch_restarts_total",
                "Watches that failed and were started again, by kind and cause.",
                &["kind", "reason"],
            )?,
            undecodable: registry::counters(
                "berth_undecodable_objects_total",
                "Versions of objects that could not be read, by kind.",
                &["kind"],
            )?,
            events_dropped: registry::counters(
                "berth_events_dropped_total",
                "Events that were not stored, because their queue was full or the request failed.",
                &[],
            )?
            .with_label_values::<&str>(&[]),
        })
    }
}
