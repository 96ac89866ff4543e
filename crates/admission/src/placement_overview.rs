//! Where a Workload's pods are placed, or what keeps them from a place, as the plugin shows it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use berth_api::Name;
use berth_topology::{Misfit, NodeCapacity, Occupant, Occupier};
use berth_workload::pending_reason::PendingReason;
use berth_workload::resources::{Amount, PODS, quantity};
use berth_workload::topology::PlacedPodSet;
use serde::{Deserialize, Serialize};

use crate::queue_states::QueueStates;
use crate::scheduler::workload::PendingWorkload;

/// The most leaves that the text of a placement names.
const MAX_NAMED_LEAVES: usize = 4;

/// One step of the path to a domain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainLabel {
    pub level: Name,
    pub value: Name,
}

/// The path to a domain, from the top level down. That of a whole flavor is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainPath(pub Vec<DomainLabel>);

impl FromIterator<(Name, Name)> for DomainPath {
    fn from_iter<I: IntoIterator<Item = (Name, Name)>>(labels: I) -> Self {
        Self(labels.into_iter().map(|(level, value)| DomainLabel { level, value }).collect())
    }
}

impl fmt::Display for DomainPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(|label| label.value.as_str()).collect::<Vec<_>>().join("/"))
    }
}

/// The place of one pod set.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlacementOverview {
    pub pod_set: Name,
    pub flavor: Name,
    /// The narrowest domain that holds all its pods.
    pub within: DomainPath,
    /// The labels by which `domains` are named.
    pub levels: Vec<Name>,
    /// The leaves, in the order of the pods' ranks.
    pub domains: Vec<PlacedPods>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacedPods {
    pub values: Vec<Name>,
    pub count: u32,
}

impl PlacementOverview {
    pub fn of(set: &PlacedPodSet, capacity: &NodeCapacity) -> Self {
        Self {
            pod_set: set.name.clone(),
            flavor: set.flavor.clone(),
            within: capacity.enclosing_domain(set).into_iter().collect(),
            levels: set.placement.levels().to_vec(),
            domains: set
                .placement
                .leaves()
                .map(|(values, count)| PlacedPods { values: values.to_vec(), count })
                .collect(),
        }
    }
}

/// Such as `main in b1/r2 (2 on n3, 1 on n4)`.
impl fmt::Display for PlacementOverview {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod_set, within, domains, .. } = self;
        let leaf = |PlacedPods { values, count }: &PlacedPods| {
            format!("{count} on {}", values.iter().map(Name::as_str).collect::<Vec<_>>().join("/"))
        };
        let mut named: Vec<_> = domains.iter().take(MAX_NAMED_LEAVES).map(leaf).collect();
        let others: u64 = domains.iter().skip(MAX_NAMED_LEAVES).map(|it| u64::from(it.count)).sum();
        named.extend((others > 0).then(|| format!("{others} on {} more", domains.len() - MAX_NAMED_LEAVES)));
        match (within.0.is_empty(), domains.len()) {
            (_, 1) if !within.0.is_empty() => write!(formatter, "{pod_set} in {within}"),
            (false, _) => write!(formatter, "{pod_set} in {within} ({})", named.join(", ")),
            (true, _) => write!(formatter, "{pod_set} ({})", named.join(", ")),
        }
    }
}

/// The domain that comes closest to holding a pod set that has no place.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosestDomain {
    pub pod_set: Name,
    pub flavor: Name,
    /// It is empty if the pods may spread over the whole flavor.
    pub domain: DomainPath,
    /// The pods that it holds now. For a Workload that cannot be placed at all, those that it would hold without any
    /// other Workload.
    pub pods_held: u64,
    pub pods_missing: u64,
    /// Those that take the resources which the pods request there, first those that take most.
    pub in_the_way: Vec<RoomHolder>,
}

/// A Workload or a pod that takes room on nodes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoomHolder {
    pub kind: RoomHolderKind,
    pub namespace: Name,
    pub name: String,
    pub cluster_queue: Option<Name>,
    pub priority: Option<i32>,
    pub resources: BTreeMap<Name, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoomHolderKind {
    Workload,
    /// The pods of a Workload that no longer has a place there.
    LeftoverPods,
    /// A pod that was not placed in a Topology.
    Pod,
}

impl ClosestDomain {
    /// The closest domain in each flavor that has quota for a Workload, but no room.
    pub(crate) fn all_for(pending: &PendingWorkload, states: &QueueStates) -> Vec<Self> {
        let cache = &states.cache;
        let queue = cache.cluster_queues().by_name.get(&pending.queue);
        let obstacle = queue.and_then(|queue| cache.outlook().diagnose(&pending.requests, queue));
        let is_without_workloads = matches!(obstacle, Some(PendingReason::Unplaceable(_)));
        let mut misfits = cache.misfits(pending);
        misfits.dedup();
        let closest = |misfit: &Misfit| {
            let set = pending.requests.pod_sets.iter().find(|set| set.name == misfit.pod_set)?;
            let mut closest = Self::of(misfit, set.per_pod_on_node(), states)?;
            closest.in_the_way.retain(|holder| !is_without_workloads || holder.kind != RoomHolderKind::Workload);
            Some(closest)
        };
        misfits.iter().filter_map(closest).collect()
    }

    /// `None` if it is not room that is missing. `per_pod` is what a pod of the misfit's pod set requests.
    fn of(misfit: &Misfit, per_pod: &[(Name, Amount)], states: &QueueStates) -> Option<Self> {
        let capacity = states.cache.nodes();
        let shortfall = misfit.shortfall()?;
        let path: Vec<_> = shortfall.closest.iter().map(|(_, value)| value.clone()).collect();
        let scarce =
            scarce_resources(per_pod, shortfall.pods_held + shortfall.pods_missing, &misfit.flavor, &path, capacity);
        // In thousandths of a pod, so that those who take less than one are ordered too.
        let displaced =
            |it: &Occupant| scarce.iter().map(|(resource, each)| it.takes.get(resource) * 1000 / each).max();
        let mut occupants = capacity.occupants(&misfit.flavor, &path);
        occupants.retain(|it| scarce.iter().any(|(resource, _)| it.takes.get(resource) > 0));
        occupants.sort_by_cached_key(|it| Reverse(displaced(it)));
        Some(Self {
            pod_set: misfit.pod_set.clone(),
            flavor: misfit.flavor.clone(),
            domain: shortfall.closest.iter().cloned().collect(),
            pods_held: shortfall.pods_held,
            pods_missing: shortfall.pods_missing,
            in_the_way: occupants.iter().map(|occupant| RoomHolder::of(occupant, &scarce, states)).collect(),
        })
    }
}

/// The resources of which a domain has too little free for `count` pods, each with what one pod takes. If it has enough
/// of all in sum, the trouble is how that is spread over its nodes, and any of them may matter.
fn scarce_resources(
    per_pod: &[(Name, Amount)],
    count: u64,
    flavor: &Name,
    path: &[Name],
    capacity: &NodeCapacity,
) -> Vec<(Name, Amount)> {
    let requested: Vec<_> = per_pod.iter().filter(|(_, each)| *each > 0).cloned().collect();
    let free = capacity.domain(flavor, path).map(|domain| domain.free).unwrap_or_default();
    let all = requested.iter().cloned().chain([(PODS.into(), 1)]);
    let lacking: Vec<_> = all.filter(|(resource, each)| free.get(resource) / each < count.into()).collect();
    if lacking.is_empty() { requested } else { lacking }
}

impl RoomHolder {
    fn of(Occupant { who, takes }: &Occupant, resources: &[(Name, Amount)], states: &QueueStates) -> Self {
        let (kind, key, reserving) = match who {
            Occupier::Workload(key) => (RoomHolderKind::Workload, key, states.reserving(key)),
            Occupier::LeftoverPods(key) => (RoomHolderKind::LeftoverPods, key, None),
            Occupier::Pod(key) => (RoomHolderKind::Pod, key, None),
        };
        let taken = takes.iter().filter(|(resource, _)| resources.iter().any(|(own, _)| own == *resource));
        Self {
            kind,
            namespace: key.namespace.clone(),
            name: key.name.to_string(),
            cluster_queue: reserving.map(|it| it.queue.clone()),
            priority: reserving.map(|it| it.ordering_key.priority.0),
            resources: taken
                .map(|(resource, amount)| (resource.clone(), quantity(resource, amount).to_string()))
                .collect(),
        }
    }
}
