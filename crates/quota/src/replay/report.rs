//! The figures of a replay.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::record::Second;
use berth_workload::resources::{Amount, UNLIMITED, in_units, quantity};
use serde::Serialize;

use super::run::{Fate, LeftOver, Replay};

/// Runs shorter than this count as this long in a slowdown, or they would outweigh all others.
const SLOWDOWN_BOUND: Second = 10;

/// The rows into which jobs fall.
pub struct Grouping {
    /// The resource by which a job's size is measured.
    pub resource: Name,
    /// The least size of each class but the first, rising.
    pub size_classes: Vec<Amount>,
    /// Whether each LocalQueue has rows, in place of each ClusterQueue.
    pub by_local_queue: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    /// The time from the first submission to the last end.
    pub span_seconds: Second,
    /// One row for all jobs, then one for each size, and the same for each ClusterQueue if there are several.
    pub waits: Vec<Waits>,
    pub quota: Vec<QuotaUse>,
    pub never_finished: Vec<LeftOver>,
}

/// How some jobs have fared. Only those that ended count.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    /// `None` stands for all.
    pub cluster_queue: Option<Name>,
    /// The LocalQueue as `namespace/name`, if the rows are by those.
    pub local_queue: Option<String>,
    /// Such as `8 to under 32`. `None` stands for all.
    pub size: Option<String>,
    pub jobs: usize,
    pub mean_wait_seconds: f64,
    pub median_wait_seconds: Second,
    pub p95_wait_seconds: Second,
    pub longest_wait_seconds: Second,
    pub mean_bounded_slowdown: f64,
    pub preemptions: u32,
    /// The run time that was lost to preemptions.
    pub lost_seconds: Second,
    /// How many were stopped at their time limit.
    pub timed_out: usize,
}

/// How much a ClusterQueue has used of one resource of one flavor, in the units of a quantity.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUse {
    pub cluster_queue: Name,
    pub flavor: Name,
    pub resource: Name,
    /// `None` if there is no limit.
    pub nominal: Option<f64>,
    /// The mean over the whole span. It is above the nominal quota if the queue has borrowed enough.
    pub mean_used: f64,
}

impl Grouping {
    fn queue_of<'a>(&self, fate: &'a Fate) -> Option<(&'a Name, Option<&'a Key>)> {
        fate.queue
            .as_ref()
            .map(|(cluster_queue, local_queue)| (cluster_queue, self.by_local_queue.then_some(local_queue)))
    }

    fn size_class(&self, size: Amount) -> usize {
        self.size_classes.partition_point(|least| *least <= size)
    }

    fn class_name(&self, class: usize) -> String {
        let text = |index: usize| self.size_classes.get(index).map(|amount| quantity(&self.resource, *amount));
        match (class.checked_sub(1).and_then(text), text(class)) {
            (Some(least), Some(next)) => format!("{least} to under {next}"),
            (Some(least), None) => format!("{least} or more"),
            (None, Some(next)) => format!("under {next}"),
            (None, None) => "any".into(),
        }
    }
}

impl Replay {
    pub fn report(&self, grouping: &Grouping) -> ReplayReport {
        let queues: BTreeSet<_> = self.fates.iter().filter_map(|fate| grouping.queue_of(fate)).collect();
        let each_queue = queues.iter().copied().map(Some).filter(|_| queues.len() > 1);
        let mut waits = Vec::new();
        for queue in [None].into_iter().chain(each_queue) {
            let each_size = (0..=grouping.size_classes.len()).map(Some).filter(|_| !grouping.size_classes.is_empty());
            for class in [None].into_iter().chain(each_size) {
                let is_counted = |fate: &&Fate| {
                    queue.is_none_or(|queue| grouping.queue_of(fate) == Some(queue))
                        && class.is_none_or(|class| grouping.size_class(fate.size) == class)
                };
                let row = Waits::of(self.fates.iter().filter(is_counted));
                waits.extend(row.map(|row| Waits {
                    cluster_queue: queue.map(|(cluster_queue, _)| cluster_queue.clone()),
                    local_queue: queue.and_then(|(_, local_queue)| Some(local_queue?.to_string())),
                    size: class.map(|it| grouping.class_name(it)),
                    ..row
                }));
            }
        }
        let span_seconds = self.span.1 - self.span.0;
        let requested: BTreeSet<_> = self.used.keys().map(|(_, it)| &it.resource).collect();
        let quota =
            self.nominal.iter().filter(|((_, it), _)| requested.contains(&it.resource)).map(|(key, nominal)| {
                let (resource, used) = (&key.1.resource, self.used.get(key).copied().unwrap_or(0));
                QuotaUse {
                    cluster_queue: key.0.clone(),
                    flavor: key.1.flavor.clone(),
                    resource: resource.clone(),
                    nominal: (*nominal < UNLIMITED).then(|| in_units(resource, *nominal)),
                    mean_used: in_units(resource, used) / span_seconds.max(1) as f64,
                }
            });
        let never_finished = self.left_over.values().cloned().collect();
        ReplayReport { span_seconds, waits, quota: quota.collect(), never_finished }
    }
}

impl Waits {
    /// `None` if none of the jobs has ended.
    fn of<'a>(fates: impl Iterator<Item = &'a Fate>) -> Option<Self> {
        let mut ended: Vec<_> = fates.filter_map(|fate| Some((fate, fate.last_run?))).collect();
        ended.sort_by_key(|(fate, _)| fate.waited);
        let longest_wait_seconds = ended.last()?.0.waited;
        let percentile = |percent: usize| ended[(ended.len() * percent).div_ceil(100) - 1].0.waited;
        let mean = |figure: fn(&Fate, Second) -> f64| {
            ended.iter().map(|(fate, run)| figure(fate, *run)).sum::<f64>() / ended.len() as f64
        };
        Some(Self {
            cluster_queue: None,
            local_queue: None,
            size: None,
            jobs: ended.len(),
            mean_wait_seconds: mean(|fate, _| fate.waited as f64),
            median_wait_seconds: percentile(50),
            p95_wait_seconds: percentile(95),
            longest_wait_seconds,
            mean_bounded_slowdown: mean(|fate, run| {
                ((fate.waited + fate.lost + run) as f64 / run.max(SLOWDOWN_BOUND) as f64).max(1.0)
            }),
            preemptions: ended.iter().map(|(fate, _)| fate.preemptions).sum(),
            lost_seconds: ended.iter().map(|(fate, _)| fate.lost).sum(),
            timed_out: ended.iter().filter(|(fate, _)| fate.has_timed_out).count(),
        })
    }
}
