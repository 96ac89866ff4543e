//! The present state of a queue or cohort, as numbers for metrics.

use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE};
use berth_api::meta::{Key, Kind};
use berth_workload::record::Second;
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, Usage, in_units};

use super::status::QueueStatusView;
use crate::layout::active_queue_behind;
use crate::scheduler::cluster_queue::{ClusterQueue, InactiveReason, Inactivity};
use crate::scheduler::queue_usage::Totals;
use crate::scheduler::quota_tree::QuotaNodeId;

/// The values of the gauges of one queue or cohort.
#[derive(Debug)]
pub enum ObjectMetrics {
    ClusterQueue(QueueMetrics),
    LocalQueue(LocalQueueMetrics),
    Cohort(CohortMetrics),
    /// The object no longer exists, so its series are to be removed.
    Gone,
}

/// Whether a queue admits Workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueActivity {
    Active,
    Inactive,
    Terminating,
}

/// The values of the gauges of a ClusterQueue or a LocalQueue.
#[derive(Debug)]
pub struct QueueMetrics {
    pub state: QueueActivity,
    /// The name of its cohort, or empty if it has none.
    pub cohort: Name,
    /// The cohorts above it, nearest first.
    pub ancestors: Vec<Name>,
    /// The Workloads that are queued in a StrictFIFO ClusterQueue. They have the label `status="active"`, as in Kueue.
    pub pending_active: u32,
    /// The other pending Workloads, which have been tried and wait for something to change.
    pub pending_inadmissible: u32,
    pub reserving: u32,
    pub admitted: u32,
    pub finished: u32,
    pub weighted_share: Option<f64>,
    pub resources: Vec<ResourceMetrics>,
    /// What its pending Workloads request of each resource that the ClusterQueue covers.
    pub pending_requests: Vec<(Name, f64)>,
}

/// The values of the gauges of a LocalQueue.
#[derive(Debug)]
pub struct LocalQueueMetrics {
    pub queue: QueueMetrics,
    /// The name of its ClusterQueue, or empty if its spec cannot be read.
    pub cluster_queue: Name,
    /// When the longest wait of its pending Workloads began, if it has any.
    pub waiting_since: Option<Second>,
    /// The usage by which admission fair sharing ranks it, if that is on.
    pub fair_sharing_usage: Option<f64>,
}

/// The values of the gauges of a cohort. Its subtree is the cohort and all cohorts and ClusterQueues below it.
#[derive(Debug)]
pub struct CohortMetrics {
    /// The cohorts above it, nearest first.
    pub ancestors: Vec<Name>,
    pub weighted_share: Option<f64>,
    /// Its own quota and all that its members may lend, where that is more than 0.
    pub subtree_quota: Vec<(FlavorResource, f64)>,
    pub subtree_reservations: Vec<(FlavorResource, f64)>,
    pub subtree_admitted: u32,
}

/// The quota and usage of one resource of one flavor. cpu is in cores, and an absent limit is infinite.
#[derive(Debug)]
pub struct ResourceMetrics {
    pub flavor: Name,
    pub resource: Name,
    pub reserved: f64,
    pub admitted: f64,
    pub nominal: f64,
    pub borrowing_limit: f64,
    pub lending_limit: f64,
    /// The requests of the ClusterQueue's pending pod sets that may run on the flavor's nodes.
    pub pending_in_cluster_queue: f64,
}

/// The present values of an object's gauges. `None` for a kind that has no metrics.
pub(crate) fn object_metrics(view: &QueueStatusView, kind: Kind, key: &Key) -> Option<ObjectMetrics> {
    let metrics = match kind {
        CLUSTER_QUEUE => view.queues.by_name.get(&*key.name).map(|queue| {
            ObjectMetrics::ClusterQueue(of_queue(
                view,
                Some(queue),
                queue.inactivity.as_ref(),
                view.queue_usage.queues.get(&queue.name),
                |resource| view.pending_demand.of_cluster_queue(&queue.name, resource),
            ))
        }),
        LOCAL_QUEUE => view.catalog.local_queues.contains_key(key).then(|| {
            let cluster_queue = view.catalog.cluster_queue_of(key);
            let queue = of_queue(
                view,
                cluster_queue.and_then(|name| view.queues.by_name.get(name)),
                active_queue_behind(key, view.catalog, view.queues).err().as_ref(),
                view.queue_usage.local_queues.get(key),
                |resource| view.pending_demand.of_local_queue(key, resource),
            );
            ObjectMetrics::LocalQueue(LocalQueueMetrics {
                queue,
                cluster_queue: cluster_queue.cloned().unwrap_or_default(),
                waiting_since: view.pending_demand.waiting_since(Some(key)),
                fair_sharing_usage: view.fair_sharing_usage(key),
            })
        }),
        COHORT => view.queues.cohorts.get(&*key.name).map(|node| ObjectMetrics::Cohort(of_cohort(view, *node))),
        _ => return None,
    };
    Some(metrics.unwrap_or(ObjectMetrics::Gone))
}

/// An amount of a resource as metrics give it: cpu in cores, and no limit as infinity.
fn metric_value(resource: &Name, amount: Amount) -> f64 {
    if amount >= UNLIMITED { f64::INFINITY } else { in_units(resource, amount) }
}

fn ancestors(view: &QueueStatusView, node: QuotaNodeId) -> Vec<Name> {
    view.tree.path(node).skip(1).map(|cohort| view.tree.name(cohort).clone()).collect()
}

fn weighted_share(view: &QueueStatusView, node: QuotaNodeId) -> Option<f64> {
    view.shares_fairly.then(|| view.tree.dominant_resource_share(node).weighted())
}

fn of_cohort(view: &QueueStatusView, node: QuotaNodeId) -> CohortMetrics {
    let queues = view.tree.queues_under(node).iter();
    let totals = queues.filter_map(|queue| view.queue_usage.queues.get(view.tree.name(*queue)));
    let quota = view.tree.flavor_resources(node).map(|it| (it, view.tree.subtree_quota(node, it))).collect();
    let values =
        |amounts: Usage| amounts.iter().map(|(it, amount)| (it.clone(), metric_value(&it.resource, amount))).collect();
    CohortMetrics {
        ancestors: ancestors(view, node),
        weighted_share: weighted_share(view, node),
        subtree_quota: values(quota),
        subtree_reservations: values(totals.clone().flat_map(|totals| totals.reserved.iter()).collect()),
        subtree_admitted: totals.map(|totals| totals.admitted_count).sum(),
    }
}

fn of_queue(
    view: &QueueStatusView,
    queue: Option<&ClusterQueue>,
    inactivity: Option<&Inactivity>,
    totals: Option<&Totals>,
    pending_request: impl Fn(&Name) -> Amount,
) -> QueueMetrics {
    let totals = totals.cloned().unwrap_or_default();
    let resource = |queue: &ClusterQueue, flavor_resource: FlavorResource| {
        let quota = view.tree.quota(queue.node, &flavor_resource);
        let number = |amount| metric_value(&flavor_resource.resource, amount);
        ResourceMetrics {
            reserved: number(totals.reserved.get(&flavor_resource)),
            admitted: number(totals.admitted.get(&flavor_resource)),
            nominal: number(quota.nominal),
            borrowing_limit: number(quota.borrowing_limit.unwrap_or(UNLIMITED)),
            lending_limit: number(quota.lending_limit.unwrap_or(UNLIMITED)),
            pending_in_cluster_queue: number(view.pending_demand.of_flavor(&queue.name, &flavor_resource)),
            flavor: flavor_resource.flavor,
            resource: flavor_resource.resource,
        }
    };
    let resources = queue.map(|queue| {
        queue
            .flavor_resources()
            .into_iter()
            .flat_map(|it| it.1)
            .map(|flavor_resource| resource(queue, flavor_resource))
            .collect()
    });
    let covered = queue.into_iter().flat_map(ClusterQueue::covered_resources);
    QueueMetrics {
        state: match inactivity {
            None => QueueActivity::Active,
            Some(Inactivity { reason: InactiveReason::Terminating, .. }) => QueueActivity::Terminating,
            Some(_) => QueueActivity::Inactive,
        },
        cohort: queue.map(|queue| queue.spec.cohort_name.clone()).unwrap_or_default(),
        ancestors: queue.map(|queue| ancestors(view, queue.node)).unwrap_or_default(),
        pending_active: totals.strict_fifo_pending_count,
        pending_inadmissible: totals.pending_count.saturating_sub(totals.strict_fifo_pending_count),
        reserving: totals.reserving_count,
        admitted: totals.admitted_count,
        finished: totals.finished_count,
        weighted_share: queue.and_then(|queue| weighted_share(view, queue.node)),
        resources: resources.unwrap_or_default(),
        pending_requests: covered.map(|it| (it.clone(), metric_value(it, pending_request(it)))).collect(),
    }
}
