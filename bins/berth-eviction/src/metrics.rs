//! The metrics of berth-eviction.

use std::sync::{Arc, Mutex, PoisonError};

use berth_api::karmada::BINDING_KINDS;
use berth_api::meta::Kind;
use berth_eviction_rules::{EditedTask, Engine, ReleaseCause};
use berth_runtime::registry;
use jiff::Timestamp;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, Opts};

#[derive(Clone)]
pub(crate) struct Counters {
    removals: IntCounterVec,
    unreplaced: IntCounterVec,
    foreign: IntCounterVec,
    durations: HistogramVec,
}

impl Counters {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let counters = Self {
            removals: registry::counters(
                "berth_eviction_removals_total",
                "Eviction tasks that berth removed, by cause.",
                &["kind", "cause"],
            )?,
            unreplaced: registry::counters(
                "berth_eviction_expired_without_replacement_total",
                "Eviction tasks that were removed at their deadline although nothing had replaced their copy.",
                &["kind"],
            )?,
            foreign: registry::counters(
                "berth_eviction_foreign_removals_total",
                "Eviction tasks that someone else removed, such as Karmada's own controller.",
                &["kind"],
            )?,
            durations: registry::histograms(
                "berth_eviction_release_seconds",
                "Time from an eviction task's creationTimestamp to its removal.",
                &["kind", "cause"],
                vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 3600.0, 21_600.0, 86_400.0],
            )?,
        };
        // Create these series at zero, because an alert on `increase` misses the first sample of a new series.
        for kind in BINDING_KINDS {
            counters.unreplaced.with_label_values(&[kind.name]);
            counters.count_foreign(kind, 0);
        }
        Ok(counters)
    }

    pub(crate) fn count(&self, kind: Kind, task: &EditedTask) {
        let Some(cause) = task.release else { return };
        let labels = [kind.name, cause_name(cause)];
        self.removals.with_label_values(&labels).inc();
        if let Some(age) = task.age {
            self.durations.with_label_values(&labels).observe(age.as_secs_f64());
        }
        if cause == ReleaseCause::Expired {
            self.unreplaced.with_label_values(&[kind.name]).inc();
        }
    }

    pub(crate) fn count_foreign(&self, kind: Kind, tasks: usize) {
        self.foreign.with_label_values(&[kind.name]).inc_by(tasks as u64);
    }
}

pub(crate) fn cause_name(cause: ReleaseCause) -> &'static str {
    match cause {
        ReleaseCause::Confirmed => "confirmed",
        ReleaseCause::Expired => "expired",
        ReleaseCause::Replaced => "replaced",
    }
}

struct HeldSeries {
    labels: [&'static str; 2],
    count: u32,
    oldest: Timestamp,
}

/// The gauges of kept tasks. This is a collector of its own, so that ages are computed at scrape time.
#[derive(Clone)]
pub(crate) struct HeldTaskGauges {
    rows: Arc<Mutex<Vec<HeldSeries>>>,
    gauges: [GaugeVec; 2],
}

impl HeldTaskGauges {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| GaugeVec::new(Opts::new(name, help), &["kind", "reason"]);
        let gauges = [
            gauge("berth_eviction_held_tasks", "Eviction tasks that are kept, by reason.")?,
            gauge(
                "berth_eviction_oldest_task_age_seconds",
                "Age of the oldest eviction task that is kept, by reason.",
            )?,
        ];
        registry::register("gauge", Self { rows: Arc::default(), gauges })
    }

    /// Replaces the series with the engine's counts. A standby passes `None`, and exports none.
    pub(crate) fn publish(&self, engine: Option<&Engine>) {
        let rows = engine.into_iter().flat_map(Engine::held).filter_map(|((kind, reason), held)| {
            Some(HeldSeries { labels: [kind.name, reason], count: held.count, oldest: held.oldest()? })
        });
        *self.rows.lock().unwrap_or_else(PoisonError::into_inner) = rows.collect();
    }
}

impl Collector for HeldTaskGauges {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        self.gauges.iter().for_each(GaugeVec::reset);
        for HeldSeries { labels, count, oldest } in rows.iter() {
            self.gauges[0].with_label_values(labels).set((*count).into());
            self.gauges[1]
                .with_label_values(labels)
                .set(Timestamp::now().duration_since(*oldest).as_secs_f64().max(0.0));
        }
        self.gauges.iter().flat_map(Collector::collect).collect()
    }
}
