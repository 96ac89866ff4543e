//! The metrics of berth-ttl.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::lifecycle::FinishOutcome;
use berth_runtime::registry;
use berth_ttl_rules::{CleanupState, CountKey, Deletion, Rule};
use jiff::Timestamp;
use prometheus::{HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, exponential_buckets};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CountGauge {
    Waiting,
    Due,
    Deleting,
    Held,
    DryRun,
}

pub(crate) struct Metrics {
    pub skew: IntGauge,
    deletions: IntCounterVec,
    lateness: HistogramVec,
    /// The object counts, indexed by [`CountGauge`].
    counts: [IntGaugeVec; 5],
    published: BTreeSet<(CountGauge, Vec<String>)>,
}

impl Metrics {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let count = |name: &str, help: &str, more: &[&str]| {
            registry::gauges(&format!("berth_ttl_{name}_objects"), help, &[&["group", "kind"], more].concat())
        };
        Ok(Self {
            skew: registry::gauge(
                "berth_ttl_clock_skew_seconds",
                "How far the leader's clock is ahead of the API server's. Beyond 30 s in either direction, nothing is deleted.",
            )?,
            deletions: registry::counters(
                "berth_ttl_deletions_total",
                "Objects that berth deleted, counted once they are gone.",
                &["group", "kind", "outcome", "rule", "policy"],
            )?,
            lateness: registry::histograms(
                "berth_ttl_lateness_seconds",
                "Time from the end of a TTL until the delete was accepted.",
                &["group", "kind"],
                exponential_buckets(0.1, 3.0, 13)?,
            )?,
            counts: [
                count("waiting", "Finished objects that are not due for deletion yet.", &[])?,
                count("due", "Objects that are due, and wait only for their turn to be deleted.", &[])?,
                count("deleting", "Objects whose deletion has started but not ended.", &[])?,
                count("held", "Objects whose deletion is held, by reason.", &["reason"])?,
                count("dry_run", "Objects that a dry run would delete now.", &["policy"])?,
            ],
            published: BTreeSet::new(),
        })
    }

    pub(crate) fn accepted(&self, Deletion { kind, rule, due_at, .. }: &Deletion, now: Timestamp) {
        if *rule != Rule::HistoryLimit {
            let late = now.duration_since(*due_at).as_secs_f64();
            self.lateness.with_label_values(&[kind.group(), kind.name]).observe(late);
        }
    }

    pub(crate) fn gone(&self, Deletion { kind, outcome, rule, policy, .. }: &Deletion) {
        let outcome = outcome_name(*outcome);
        let policy = policy.as_deref().unwrap_or_default();
        self.deletions.with_label_values(&[kind.group(), kind.name, outcome, rule_name(*rule), policy]).inc();
    }

    /// Sets the object counts, and removes each series that no longer has objects.
    pub(crate) fn publish(&mut self, counts: &BTreeMap<CountKey, u32>) {
        let mut series = BTreeMap::<_, i64>::new();
        for (CountKey { policy, is_dry_run, kind, state }, count) in counts {
            let (gauge, more) = match (*state, is_dry_run) {
                (CleanupState::Due, true) => (CountGauge::DryRun, Some(policy.as_deref().unwrap_or_default())),
                (CleanupState::Kept, _) | (_, true) => continue,
                (CleanupState::Waiting, _) => (CountGauge::Waiting, None),
                (CleanupState::Due, _) => (CountGauge::Due, None),
                (CleanupState::Deleting, _) => (CountGauge::Deleting, None),
                (CleanupState::Held(reason), _) => (CountGauge::Held, Some(reason)),
            };
            let labels: Vec<_> = [kind.group(), kind.name].into_iter().chain(more).map(str::to_owned).collect();
            *series.entry((gauge, labels)).or_default() += i64::from(*count);
        }
        for (gauge, labels) in self.published.iter().filter(|key| !series.contains_key(key)) {
            let _ = self.counts[*gauge as usize].remove_label_values(labels);
        }
        for ((gauge, labels), count) in &series {
            self.counts[*gauge as usize].with_label_values(labels).set(*count);
        }
        self.published = series.into_keys().collect();
    }
}

pub(crate) fn outcome_name(outcome: FinishOutcome) -> &'static str {
    match outcome {
        FinishOutcome::Succeeded => "succeeded",
        FinishOutcome::Failed => "failed",
        FinishOutcome::Undetermined => "undetermined",
    }
}

pub(crate) fn rule_name(rule: Rule) -> &'static str {
    match rule {
        Rule::Annotation => "annotation",
        Rule::Field => "field",
        Rule::PolicyTtl => "policy",
        Rule::HistoryLimit => "history",
    }
}
