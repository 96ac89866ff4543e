//! The present state of a queue or cohort, as numbers for metrics.

use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE};
use berth_api::meta::{Key, Kind};
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED};

use super::status::QueueStatusView;
use crate::layout::active_queue_behind;
use crate::scheduler::cluster_queue::{ClusterQueue, InactiveReason, Inactivity};
use crate::scheduler::queue_usage::Totals;

#[derive(Debug)]
pub enum Figures {
    ClusterQueue(QueueFigures),
    LocalQueue(QueueFigures),
    Cohort {
        weighted_share: Option<i64>,
    },
    /// It no longer exists.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueActivity {
    Active,
    Inactive,
    Terminating,
}

#[derive(Debug)]
pub struct QueueFigures {
    pub state: QueueActivity,
    /// Empty if there is none.
    pub cohort: Name,
    /// Pending Workloads that stand in a StrictFIFO line.
    pub lined_up: u32,
    /// The other pending Workloads: tried, and put aside until something changes.
    pub put_aside: u32,
    pub reserving: u32,
    pub admitted: u32,
    pub finished: u32,
    pub weighted_share: Option<i64>,
    pub resources: Vec<ResourceFigures>,
}

/// cpu is in cores. What has no limit is infinite.
#[derive(Debug)]
pub struct ResourceFigures {
    pub flavor: Name,
    pub resource: Name,
    pub reserved: f64,
    pub admitted: f64,
    pub nominal: f64,
    pub borrowing_limit: f64,
    pub lending_limit: f64,
}

/// `None` for the kinds that have no figures.
pub(crate) fn queue_figures(view: &QueueStatusView, kind: Kind, key: &Key) -> Option<Figures> {
    let figures = match kind {
        CLUSTER_QUEUE => view.queues.by_name.get(&*key.name).map(|queue| {
            let figures =
                of_queue(view, Some(queue), queue.inactivity.as_ref(), view.queue_usage.queues.get(&queue.name));
            Figures::ClusterQueue(figures)
        }),
        LOCAL_QUEUE => view.catalog.local_queues.contains_key(key).then(|| {
            let queue = view.catalog.route(key).and_then(|name| view.queues.by_name.get(name));
            Figures::LocalQueue(of_queue(
                view,
                queue,
                active_queue_behind(key, view.catalog, view.queues).err().as_ref(),
                view.queue_usage.local_queues.get(key),
            ))
        }),
        COHORT => (view.queues.cohorts.get(&*key.name))
            .map(|node| Figures::Cohort { weighted_share: view.share(*node).map(|share| share.weighted_share) }),
        _ => return None,
    };
    Some(figures.unwrap_or(Figures::Gone))
}

fn of_queue(
    view: &QueueStatusView,
    queue: Option<&ClusterQueue>,
    inactivity: Option<&Inactivity>,
    totals: Option<&Totals>,
) -> QueueFigures {
    let totals = totals.cloned().unwrap_or_default();
    let resource = |queue: &ClusterQueue, flavor_resource: FlavorResource| {
        let quota = view.tree.quota(queue.node, &flavor_resource);
        let scale = if flavor_resource.resource == "cpu" { 1000.0 } else { 1.0 };
        let number = |amount: Amount| if amount >= UNLIMITED { f64::INFINITY } else { amount as f64 / scale };
        ResourceFigures {
            reserved: number(totals.reserved.get(&flavor_resource)),
            admitted: number(totals.admitted.get(&flavor_resource)),
            nominal: number(quota.nominal),
            borrowing_limit: number(quota.borrowing_limit.unwrap_or(UNLIMITED)),
            lending_limit: number(quota.lending_limit.unwrap_or(UNLIMITED)),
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
    QueueFigures {
        state: match inactivity {
            None => QueueActivity::Active,
            Some(Inactivity { reason: InactiveReason::Terminating, .. }) => QueueActivity::Terminating,
            Some(_) => QueueActivity::Inactive,
        },
        cohort: queue.map(|queue| queue.spec.cohort_name.clone()).unwrap_or_default(),
        lined_up: totals.strict_fifo_pending_count,
        put_aside: totals.pending_count.saturating_sub(totals.strict_fifo_pending_count),
        reserving: totals.reserving_count,
        admitted: totals.admitted_count,
        finished: totals.finished_count,
        weighted_share: queue.and_then(|queue| view.share(queue.node)).map(|share| share.weighted_share),
        resources: resources.unwrap_or_default(),
    }
}
