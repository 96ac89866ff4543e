//! What queues, cohorts, flavors and checks should have stored: their status and their finalizer.

use berth_api::Name;
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, FairSharingStatus, FlavorUsage, IN_USE_FINALIZER, LOCAL_QUEUE, QueueStatus,
    RESOURCE_FLAVOR, ResourceUsage, TOPOLOGY,
};
use berth_api::meta::{Key, Kind};
use berth_core::conditions::Stamp;
use berth_core::quantity::Quantity;
use berth_core::write::{Change, merge_patch};
use berth_workload::action::{with_finalizer, without_finalizer};
use berth_workload::resources;
use berth_workload::resources::{FlavorResource, Usage};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::admission_fair_sharing::LocalQueueUsages;
use crate::catalog::{ACTIVE_CONDITION, Catalog, ObjectState};
use crate::layout::active_queue_behind;
use crate::pending_demand::PendingDemand;
use crate::queue_states::QueueStates;
use crate::scheduler::cache::Cache;
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues, Inactivity};
use crate::scheduler::queue_usage::{QueueUsage, Totals};
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};

/// The state from which the status and metrics of queues and cohorts are worked out.
pub(crate) struct QueueStatusView<'a> {
    pub catalog: &'a Catalog,
    pub queues: &'a ClusterQueues,
    pub tree: &'a QuotaTree,
    pub queue_usage: &'a QueueUsage,
    pub pending_demand: &'a PendingDemand,
    pub shares_fairly: bool,
    local_queue_usages: Option<&'a LocalQueueUsages>,
    cache: &'a Cache,
}

impl<'a> QueueStatusView<'a> {
    pub(crate) fn new(catalog: &'a Catalog, states: &'a QueueStates) -> Self {
        let cache = &states.cache;
        let (queues, tree, queue_usage) = (cache.cluster_queues(), cache.quota_tree(), cache.queue_usage());
        Self {
            catalog,
            queues,
            tree,
            queue_usage,
            pending_demand: states.pending_demand(),
            shares_fairly: states.settings().shares_fairly(),
            local_queue_usages: states.local_queue_usages.as_deref(),
            cache,
        }
    }

    /// The next write to an object's finalizer or status. `None` if both are up to date.
    pub(crate) fn change(&self, kind: Kind, object_state: &ObjectState, now: Timestamp) -> Option<Change> {
        let key = &object_state.revision.key;
        if let Some(in_use) = self.is_in_use(kind, key) {
            match (object_state.finalizers.iter().any(|name| *name == IN_USE_FINALIZER), object_state.is_deleting) {
                (false, false) => return Some(with_finalizer(&object_state.finalizers)),
                (true, true) if !in_use => return Some(without_finalizer(&object_state.finalizers)),
                _ => {}
            }
        }
        let status = match kind {
            CLUSTER_QUEUE => self.cluster_queue_status(self.queues.by_name.get(&*key.name)?, object_state, now),
            LOCAL_QUEUE => self.local_queue_status(object_state, now),
            COHORT => {
                let fair_sharing = self.queues.cohorts.get(&*key.name).and_then(|node| self.share(*node));
                let patch = json!({"fairSharing": fair_sharing});
                return (fair_sharing != object_state.status.fair_sharing).then_some(Change::MergeStatus(patch));
            }
            _ => return None,
        };
        // The patch holds every count, even an unchanged zero, because a stored zero cannot be told from an absent one.
        let before = json!({"fairSharing": object_state.status.fair_sharing});
        (status != object_state.status).then(|| {
            let mut patch = merge_patch(&before, &json!(status));
            // A queue without flavors has no lists of them, as in Kueue.
            if status.flavors_usage.is_empty() {
                (patch["flavorsReservation"], patch["flavorsUsage"]) = (Value::Null, Value::Null);
            }
            Change::MergeStatus(patch)
        })
    }

    /// Whether an object is still in use, and so must keep its finalizer. `None` for a kind that has no finalizer.
    fn is_in_use(&self, kind: Kind, key: &Key) -> Option<bool> {
        let mut specs = self.queues.by_name.values().map(|queue| &queue.spec);
        let is_it = |name: &Name| **name == *key.name;
        match kind {
            CLUSTER_QUEUE => Some(self.queue_usage.reserving_workloads(&Name::from(&*key.name)).next().is_some()),
            RESOURCE_FLAVOR => Some(
                specs.flat_map(|spec| &spec.resource_groups).flat_map(|group| &group.flavors).any(|it| is_it(&it.name)),
            ),
            TOPOLOGY => {
                let flavors = self.catalog.flavors.values().filter_map(|flavor| flavor.spec.as_ref().ok());
                Some(flavors.flat_map(|spec| &spec.topology_name).any(is_it))
            }
            ADMISSION_CHECK => Some(specs.any(|spec| {
                spec.admission_checks_strategy.iter().flat_map(|all| &all.admission_checks).any(|it| is_it(&it.name))
            })),
            _ => None,
        }
    }

    /// The weighted share of a queue or cohort, if fair sharing is on.
    fn share(&self, node: QuotaNodeId) -> Option<FairSharingStatus> {
        let weighted_share = self.shares_fairly.then(|| self.tree.dominant_resource_share(node).rounded_up())?;
        Some(FairSharingStatus { weighted_share, ..FairSharingStatus::default() })
    }

    /// The usage by which admission fair sharing ranks a LocalQueue, if that is on.
    pub(super) fn fair_sharing_usage(&self, local_queue: &Key) -> Option<f64> {
        self.local_queue_usages?.usage(local_queue, self.catalog, self.cache)
    }

    fn cluster_queue_status(&self, queue: &ClusterQueue, object_state: &ObjectState, now: Timestamp) -> QueueStatus {
        let totals = self.queue_usage.queues.get(&queue.name).cloned().unwrap_or_default();
        let borrowed = |flavor_resource: &FlavorResource, total: i128| match self.tree.parent(queue.node) {
            Some(_) => Some((total - self.tree.quota(queue.node, flavor_resource).nominal).max(0)),
            None => Some(0),
        };
        let lacks_configuration = queue.spec.asks_for_admission_fair_sharing() && self.local_queue_usages.is_none();
        let unconfigured = "Its admissionScope has no effect, since the configuration has no admissionFairSharing";
        let remarks =
            [lacks_configuration.then_some(unconfigured), self.catalog.backfill_problem(&object_state.revision.key)];
        let status = status(
            object_state,
            queue.inactivity.as_ref(),
            &remarks.into_iter().flatten().flat_map(|remark| [". ", remark]).collect::<String>(),
            &totals,
            |usage| flavor_usage(Some(queue), usage, borrowed),
            now,
        );
        QueueStatus { fair_sharing: self.share(queue.node), ..status }
    }

    fn local_queue_status(&self, object_state: &ObjectState, now: Timestamp) -> QueueStatus {
        let key = &object_state.revision.key;
        let totals = self.queue_usage.local_queues.get(key).cloned().unwrap_or_default();
        let queue = self.catalog.cluster_queue_of(key).and_then(|name| self.queues.by_name.get(name));
        let usage = self.local_queue_usages.and_then(|usages| {
            let stored = object_state.stored_usage();
            let mut usage = usages.status(key, stored).or_else(|| stored.cloned())?;
            // As in Kueue, a resource that the queue could use and has not used is listed too.
            for resource in queue.into_iter().flat_map(ClusterQueue::covered_resources) {
                usage.consumed_resources.entry(resource.clone()).or_insert_with(|| Quantity::from_float(0.0).into());
            }
            Some(usage)
        });
        let with_usage =
            usage.map(|it| FairSharingStatus { weighted_share: 0, admission_fair_sharing_status: Some(Box::new(it)) });
        let status = status(
            object_state,
            active_queue_behind(key, self.catalog, self.queues).err().as_ref(),
            "",
            &totals,
            |usage| flavor_usage(queue, usage, |_, _| None),
            now,
        );
        QueueStatus { fair_sharing: with_usage.or_else(|| object_state.status.fair_sharing.clone()), ..status }
    }
}

/// The part of the status that ClusterQueues and LocalQueues have in common. `remark` ends the message of `Active`.
fn status(
    object_state: &ObjectState,
    inactivity: Option<&Inactivity>,
    remark: &str,
    totals: &Totals,
    list: impl Fn(&Usage) -> Vec<FlavorUsage>,
    now: Timestamp,
) -> QueueStatus {
    let mut conditions = object_state.status.conditions.clone();
    let (reason, message) =
        inactivity.map_or(("Ready", "admits Workloads"), |inactivity| (inactivity.reason.name(), &inactivity.message));
    let stamp = Stamp { now, generation: object_state.generation };
    stamp.set(
        &mut conditions,
        ACTIVE_CONDITION,
        inactivity.is_none().into(),
        reason,
        &format!("The queue {message}{remark}"),
    );
    QueueStatus {
        conditions,
        pending_workloads: totals.pending_count,
        reserving_workloads: totals.reserving_count,
        admitted_workloads: totals.admitted_count,
        flavors_reservation: list(&totals.reserved),
        flavors_usage: list(&totals.admitted),
        fair_sharing: None,
    }
}

/// Usage as a status lists it, with an entry for every flavor and resource of the ClusterQueue.
fn flavor_usage(
    queue: Option<&ClusterQueue>,
    usage: &Usage,
    borrowed: impl Fn(&FlavorResource, i128) -> Option<i128>,
) -> Vec<FlavorUsage> {
    let resource = |flavor_resource: &FlavorResource| ResourceUsage {
        name: flavor_resource.resource.clone(),
        total: Some(resources::text(&flavor_resource.resource, usage.get(flavor_resource))),
        borrowed: borrowed(flavor_resource, usage.get(flavor_resource))
            .map(|amount| resources::text(&flavor_resource.resource, amount)),
    };
    let flavors = queue.into_iter().flat_map(ClusterQueue::flavor_resources);
    flavors
        .map(|(name, flavor_resources)| FlavorUsage {
            name: name.clone(),
            resources: flavor_resources.iter().map(resource).collect(),
        })
        .collect()
}
