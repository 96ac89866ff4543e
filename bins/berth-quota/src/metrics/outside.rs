//! The metrics of work outside quota. Only the leader gives them values.

use berth_quota_rules::outside::Totals;
use berth_runtime::registry::{gauge, gauges, register};
use prometheus::{GaugeVec, IntGauge, IntGaugeVec, Opts};

const LABELS: [&str; 2] = ["namespace", "resource"];

pub(crate) struct OutsideMetrics {
    pods: IntGaugeVec,
    requests: GaugeVec,
    unknown: IntGauge,
    /// What the series show now.
    shown: Totals,
}

impl OutsideMetrics {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let requests = Opts::new(
            "berth_quota_outside_requests",
            "What pods request of a resource beyond the quota of any admitted Workload, in cores, bytes or units",
        );
        Ok(Self {
            pods: gauges("berth_quota_outside_pods", "Pods that request a resource outside quota", &LABELS)?,
            requests: register("gauge", GaugeVec::new(requests, &LABELS)?)?,
            unknown: gauge(
                "berth_quota_outside_unknown",
                "1 while the leader cannot tell what runs outside quota, because a watch is incomplete",
            )?,
            shown: Totals::new(),
        })
    }

    pub(crate) fn set(&mut self, totals: &Totals) {
        for (namespace, resource) in self.shown.keys().filter(|place| !totals.contains_key(place)) {
            let labels = [namespace.as_str(), resource];
            let _ = (self.pods.remove_label_values(&labels), self.requests.remove_label_values(&labels));
        }
        for ((namespace, resource), excess) in totals {
            let (labels, unit) = ([namespace.as_str(), resource], if *resource == "cpu" { 1000.0 } else { 1.0 });
            self.pods.with_label_values(&labels).set(excess.pods);
            self.requests.with_label_values(&labels).set(excess.amount as f64 / unit);
        }
        self.shown.clone_from(totals);
        self.unknown.set(0);
    }

    /// Removes the series, which may be out of date, and says that their absence means nothing.
    pub(crate) fn set_unknown(&mut self) {
        if !self.is_unknown() {
            self.clear();
            self.unknown.set(1);
        }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.unknown.get() != 0
    }

    pub(crate) fn clear(&mut self) {
        self.set(&Totals::new());
    }
}
