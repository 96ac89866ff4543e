//! The metrics of usage, Budgets and drift. Only the leader gives them values.

use berth_quota_rules::{Drift, Observations};
use berth_runtime::registry::{gauges, register};
use berth_workload::record::Second;
use prometheus::{CounterVec, GaugeVec, IntGaugeVec, Opts};

use super::time_gauge::TimeGauge;

/// One resource-second in the ledger's unit, which is thousandths.
const SECOND: f64 = 1000.0;

/// The metrics that both modes export.
pub(crate) struct LedgerMetrics {
    usage: CounterVec,
    granted: GaugeVec,
    used: GaugeVec,
    drifts: IntGaugeVec,
    due_at: TimeGauge,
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
            due_at: TimeGauge::register(
                "berth_quota_ledger_due_timestamp_seconds",
                "When the ledger's oldest write that is not stored yet was or will be due, or +Inf if there is none",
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

    /// Sets when the ledger's oldest round that is not stored yet was or will be due.
    pub(crate) fn set_due_at(&self, time: Option<Second>) {
        self.due_at.set(time);
    }

    /// Notes that the watches are incomplete. Usage may then accrue unseen, so the ledger is due from now at the latest.
    pub(crate) fn note_view_incomplete(&self, now: Second) {
        self.due_at.set_no_later_than(now);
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
        self.due_at.set(None);
    }
}
