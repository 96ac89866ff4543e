//! The metrics of usage, Budgets and drift. Only the leader exports series of them.

use berth_quota_rules::{Drift, Observations};
use berth_runtime::registry::{gauges, register};
use prometheus::{CounterVec, GaugeVec, IntGaugeVec, Opts};

/// One resource-second in the ledger's unit, which is thousandths.
const SECOND: f64 = 1000.0;

/// The metrics that both modes export.
pub(crate) struct LedgerMetrics {
    usage: CounterVec,
    granted: GaugeVec,
    used: GaugeVec,
    drifts: IntGaugeVec,
}

impl LedgerMetrics {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let of_budget = |name, help| register("gauge", GaugeVec::new(Opts::new(name, help), &["budget"])?);
        let usage =
            Opts::new("berth_quota_usage_seconds_total", "Resource-seconds of usage that the ledger has recorded");
        let labels = ["cluster_queue", "namespace", "local_queue", "flavor", "resource"];
        Ok(Self {
            usage: register("counter", CounterVec::new(usage, &labels)?)?,
            granted: of_budget("berth_quota_budget_seconds", "Resource-seconds that a Budget grants for each period")?,
            used: of_budget("berth_quota_budget_used_seconds", "Resource-seconds used of a Budget in this period")?,
            drifts: gauges(
                "berth_quota_drifts",
                "Differences between what Kueue has stored and what berth counts that have outlasted --settling-time",
                &["reason"],
            )?,
        })
    }

    pub(crate) fn observe(&self, observations: &Observations) {
        for (account_key, flavor, resource, booked) in &observations.usage {
            let local = &account_key.local_queue;
            let labels = [&*account_key.cluster_queue, &local.namespace, &local.name, flavor, resource];
            let Some(booked) = booked else {
                let _ = self.usage.remove_label_values(&labels);
                continue;
            };
            let counter = self.usage.with_label_values(&labels);
            // A counter cannot fall. After a correction downwards it stays level until the total passes it again.
            counter.inc_by((*booked as f64 / SECOND - counter.get()).max(0.0));
        }
        for (key, balance) in &observations.budgets {
            let values = [(&self.granted, balance.map(|it| it.limit)), (&self.used, balance.map(|it| it.used))];
            for (gauges, value) in values {
                match value {
                    Some(value) => gauges.with_label_values(&[&*key.name]).set(value as f64 / SECOND),
                    None => drop(gauges.remove_label_values(&[&*key.name])),
                }
            }
        }
    }

    /// Sets how many reported drifts of each kind still last.
    pub(crate) fn set_drifts(&self, count: impl Fn(Drift) -> usize) {
        for drift in Drift::ALL {
            self.drifts.with_label_values(&[drift.reason()]).set(count(drift).try_into().unwrap_or(i64::MAX));
        }
    }

    pub(crate) fn clear(&self) {
        self.usage.reset();
        self.granted.reset();
        self.used.reset();
        self.drifts.reset();
    }
}
