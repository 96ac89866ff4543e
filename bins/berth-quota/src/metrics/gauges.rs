//! The gauge series of queues and cohorts.

use berth_admission::{CohortMetrics, LocalQueueMetrics, ObjectMetrics, QueueActivity, QueueMetrics};
use berth_api::Name;
use berth_api::meta::Key;

use super::families::{Series, series};

/// The gauge series of a queue or cohort, with their values.
pub(super) fn of(key: &Key, metrics: &ObjectMetrics) -> Vec<(Series, f64)> {
    match metrics {
        ObjectMetrics::ClusterQueue(queue) => cluster_queue(&key.name, queue),
        ObjectMetrics::LocalQueue(queue) => local_queue(key, queue),
        ObjectMetrics::Cohort(metrics) => cohort(&key.name, metrics),
        ObjectMetrics::Gone => Vec::new(),
    }
}

fn cohort(name: &str, cohort: &CohortMetrics) -> Vec<(Series, f64)> {
    let (parent, root) = (cohort.ancestors.first().map_or("", Name::as_str), cohort.ancestors.last());
    let mut samples = vec![
        (series("cohort_info", &[name, parent, root.map_or(name, Name::as_str)]), 1.0),
        (series("cohort_subtree_admitted_active_workloads", &[name]), cohort.subtree_admitted.into()),
    ];
    samples.extend(cohort.weighted_share.map(|share| (series("cohort_weighted_share", &[name]), share)));
    for (metric, amounts) in [
        ("cohort_subtree_quota", &cohort.subtree_quota),
        ("cohort_subtree_resource_reservations", &cohort.subtree_reservations),
    ] {
        samples.extend(amounts.iter().map(|(it, amount)| (series(metric, &[name, &it.flavor, &it.resource]), *amount)));
    }
    samples
}

fn cluster_queue(name: &str, queue: &QueueMetrics) -> Vec<(Series, f64)> {
    let is = |state| u32::from(queue.state == state);
    let [parent, root] = [queue.ancestors.first(), queue.ancestors.last()].map(|it| it.map_or("", Name::as_str));
    let counts = [
        (series("cluster_queue_info", &[name, parent, root]), 1),
        (series("pending_workloads", &[name, "active"]), queue.pending_active),
        (series("pending_workloads", &[name, "inadmissible"]), queue.pending_inadmissible),
        (series("cluster_queue_status", &[name, "active"]), is(QueueActivity::Active)),
        (series("cluster_queue_status", &[name, "pending"]), is(QueueActivity::Inactive)),
        (series("cluster_queue_status", &[name, "terminating"]), is(QueueActivity::Terminating)),
        (series("reserving_active_workloads", &[name]), queue.reserving),
        (series("admitted_active_workloads", &[name]), queue.admitted),
        (series("finished_workloads", &[name]), queue.finished),
        // Each preemptor is evaluated with the targets of earlier ones already removed, so none is ever skipped.
        (series("admission_cycle_preemption_skips", &[name]), 0),
    ];
    let mut samples: Vec<_> = counts.into_iter().map(|(series, count)| (series, count.into())).collect();
    if let Some(share) = queue.weighted_share {
        let share = if share.is_infinite() { f64::NAN } else { share };
        samples.push((series("cluster_queue_weighted_share", &[name, &queue.cohort]), share));
    }
    for it in &queue.resources {
        let amounts = [
            ("cluster_queue_resource_reservation", it.reserved),
            ("cluster_queue_resource_usage", it.admitted),
            ("cluster_queue_nominal_quota", it.nominal),
            ("cluster_queue_borrowing_limit", it.borrowing_limit),
            ("cluster_queue_lending_limit", it.lending_limit),
        ];
        samples.extend(
            amounts.map(|(metric, value)| (series(metric, &[&queue.cohort, name, &it.flavor, &it.resource]), value)),
        );
        let pending = series("cluster_queue_flavor_resource_pending", &[name, &it.flavor, &it.resource]);
        samples.push((pending, it.pending_in_cluster_queue));
    }
    for (resource, amount) in &queue.pending_requests {
        samples.push((series("cluster_queue_resource_pending", &[name, resource]), *amount));
    }
    samples
}

fn local_queue(key: &Key, metrics: &LocalQueueMetrics) -> Vec<(Series, f64)> {
    let LocalQueueMetrics { queue, cluster_queue, waiting_since, fair_sharing_usage } = metrics;
    let (name, namespace, is_active) = (&*key.name, &*key.namespace, queue.state == QueueActivity::Active);
    let counts = [
        (series("local_queue_pending_workloads", &[name, namespace, "active"]), queue.pending_active),
        (series("local_queue_pending_workloads", &[name, namespace, "inadmissible"]), queue.pending_inadmissible),
        (series("local_queue_status", &[name, namespace, "True"]), is_active.into()),
        (series("local_queue_status", &[name, namespace, "False"]), (!is_active).into()),
        (series("local_queue_reserving_active_workloads", &[name, namespace]), queue.reserving),
        (series("local_queue_admitted_active_workloads", &[name, namespace]), queue.admitted),
        (series("local_queue_finished_workloads", &[name, namespace]), queue.finished),
        (series("local_queue_info", &[name, namespace, cluster_queue]), 1),
    ];
    let mut samples: Vec<_> = counts.into_iter().map(|(series, count)| (series, count.into())).collect();
    for it in &queue.resources {
        let amounts = [("local_queue_resource_reservation", it.reserved), ("local_queue_resource_usage", it.admitted)];
        samples.extend(
            amounts.map(|(metric, value)| (series(metric, &[name, namespace, &it.flavor, &it.resource]), value)),
        );
    }
    for (resource, amount) in &queue.pending_requests {
        samples.push((series("local_queue_resource_pending", &[name, namespace, cluster_queue, resource]), *amount));
    }
    if let Some(usage) = fair_sharing_usage {
        samples.push((series("local_queue_admission_fair_sharing_usage", &[name, namespace, cluster_queue]), *usage));
    }
    if let Some(time) = waiting_since {
        let since = series("local_queue_waiting_since_timestamp_seconds", &[name, namespace, cluster_queue]);
        samples.push((since, *time as f64));
    }
    samples
}
