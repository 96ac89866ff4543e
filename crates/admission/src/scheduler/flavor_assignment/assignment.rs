//! The results of flavor assignment.

use berth_api::Name;
use berth_api::kueue::{Admission, DelayedTopologyRequest, PodSetAssignment};
use berth_api::meta::Key;
use berth_topology::PodSetToPlace;
use berth_workload::record::Second;
use berth_workload::requests::TotalRequests;
use berth_workload::resources;
use berth_workload::resources::{Amount, FlavorResource, Usage};
use berth_workload::topology::Placements;
use jiff::Timestamp;

use super::node_constraints::NodeMismatch;
use crate::scheduler::capacity::WorkloadUsage;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::workload::{Deadline, PendingWorkload, ReservingWorkload, pod_set_to_place};

/// The flavors and pod counts chosen for a Workload, with the preemptions that they need. Kueue's counterpart is
/// `flavorassigner.Assignment`.
#[derive(Clone, Debug, Default)]
pub(crate) struct FlavorAssignment {
    pub pod_sets: PodSetAssignments,
    /// The nodes of the pod sets that have a Topology. They are chosen only when the Workload is decided on.
    pub placements: Placements,
    /// The quota that all pod sets take together.
    pub usage: Usage,
    /// The highest borrowing level among its resources. It is 0 if the Workload stays within nominal quota.
    pub borrowing_level: u32,
    /// The resources of which too little is available without preemption.
    pub(super) needing_preemption: Vec<FlavorResource>,
    pub targets: Vec<PreemptionTarget>,
}

impl FlavorAssignment {
    /// Notes that others must give up some of a resource.
    pub(super) fn contest(&mut self, flavor_resource: &FlavorResource) {
        if !self.needing_preemption.contains(flavor_resource) {
            self.needing_preemption.push(flavor_resource.clone());
        }
    }

    /// Contests all resources of the pod sets that are to be placed, since whoever holds one may be in their way.
    pub(super) fn contest_placed_pod_sets(&mut self) {
        let placed = self.pod_sets.0.iter().filter(|set| set.topology_flavor.is_some());
        let contested: Vec<_> = placed.flat_map(|set| &set.amounts).map(|(it, _)| it.clone()).collect();
        contested.iter().for_each(|flavor_resource| self.contest(flavor_resource));
    }

    /// Whether the Workload would have admission checks to pass. Its execution time counts only from then.
    pub(crate) fn has_checks(&self, queue: &ClusterQueue) -> bool {
        !queue.checks_where(|only| only.iter().any(|flavor| self.pod_sets.uses(flavor))).is_empty()
    }

    /// By when the Workload is sure to have ended, if it gets these flavors now.
    pub(crate) fn ends_by(&self, pending: &PendingWorkload, queue: &ClusterQueue, now: Second) -> Deadline {
        Deadline::after(now, pending.time_limit.filter(|_| !self.has_checks(queue)))
    }

    /// The reservation that is assumed for a Workload which gets these flavors now.
    pub(crate) fn reservation(
        &self,
        pending: &PendingWorkload,
        local_queue: Key,
        queue: &ClusterQueue,
        now: Second,
    ) -> ReservingWorkload {
        let is_admitted = !self.has_checks(queue);
        ReservingWorkload {
            ordering_key: pending.ordering_key.clone(),
            queue: pending.queue.clone(),
            local_queue,
            usage: self.usage.clone(),
            placements: self.placements.clone(),
            // It is stored in whole seconds, and storing it should not make the cohort need another cycle.
            reserved_at: Timestamp::from_second(now).unwrap_or_default(),
            out_of_time: self.ends_by(pending, queue, now),
            is_assumed: true,
            is_admitted,
            is_evicted: false,
            is_preemptible: true,
            awaits_pods: is_admitted,
        }
    }

    /// The quota that the Workload would take up in its ClusterQueue.
    pub(in crate::scheduler) fn usage_in(&self, queue: QuotaNodeId) -> WorkloadUsage<'_> {
        WorkloadUsage::of_quota(queue, &self.usage)
    }
}

/// The pod set assignments of an [`Admission`], in a form that takes a fraction of the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodSetAssignments(pub(super) Vec<AssignedPodSet>);

/// The pod count of one pod set, and the flavor and total amount of each of its resources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct AssignedPodSet {
    pub name: Name,
    pub count: u32,
    /// A leader that requests nothing has the flavors of its workers, with no amounts.
    pub amounts: Vec<(FlavorResource, Option<Amount>)>,
    /// The flavor in whose Topology it is to be placed.
    pub topology_flavor: Option<Name>,
    /// Whether it is to be placed only after its admission checks. It then has no `topology_flavor`.
    pub is_delayed: bool,
}

impl AssignedPodSet {
    pub(super) fn new(name: &Name, count: u32) -> Self {
        Self { name: name.clone(), count, amounts: Vec::new(), topology_flavor: None, is_delayed: false }
    }
}

impl PodSetAssignments {
    /// The pod sets that need room on nodes. `requests` must be those that the flavors were assigned for.
    pub(crate) fn to_place<'a>(&'a self, requests: &'a TotalRequests) -> Vec<PodSetToPlace<'a>> {
        let to_place = |(assigned, set): (&'a AssignedPodSet, _)| {
            Some(pod_set_to_place(set, assigned.topology_flavor.as_ref()?, assigned.count))
        };
        self.0.iter().zip(&requests.pod_sets).filter_map(to_place).collect()
    }

    fn uses(&self, flavor: &Name) -> bool {
        self.0.iter().flat_map(|set| &set.amounts).any(|(flavor_resource, _)| flavor_resource.flavor == *flavor)
    }

    /// The Workload's `status.admission`.
    pub(crate) fn admission(&self, queue: &Name, placements: &Placements) -> Admission {
        let assignment = |AssignedPodSet { name, count, amounts, is_delayed, .. }: &AssignedPodSet| PodSetAssignment {
            name: name.clone(),
            flavors: amounts.iter().map(|(it, _)| (it.resource.clone(), it.flavor.clone())).collect(),
            resource_usage: (amounts.iter())
                .filter_map(|(it, amount)| Some((it.resource.clone(), resources::text(&it.resource, (*amount)?))))
                .collect(),
            count: Some(*count),
            topology_assignment: placements.iter().find(|it| it.name == *name).map(|it| it.placement.encode()),
            delayed_topology_request: is_delayed.then_some(DelayedTopologyRequest::Pending),
            unknown: Default::default(),
        };
        let pod_set_assignments = self.0.iter().map(assignment).collect();
        Admission { cluster_queue: queue.clone(), pod_set_assignments, unknown: Default::default() }
    }
}

/// The reason why a Workload got no flavors. It describes the first attempt, with all pods.
#[derive(Debug)]
pub(in crate::scheduler) enum AssignmentFailure {
    /// No resource group of the ClusterQueue covers a resource that a pod set requests.
    Uncovered { pod_set: Name, resource: Name },
    /// Every flavor of a resource group was rejected for a pod set.
    NoFlavor { pod_set: Name, rejections: Vec<FlavorRejection> },
    /// A pod set that is to be placed has these flavors with a Topology, and not exactly one.
    NoSingleTopology { pod_set: Name, flavors: Vec<Name> },
    /// Each of these choices of flavors has quota, but too little room on its nodes, which no preemption would change.
    NoRoom(Vec<PodSetAssignments>),
    /// The Workload is entitled to this assignment, but others use the quota or the nodes, and too few of them can be
    /// preempted.
    NoTargets(FlavorAssignment),
}

impl AssignmentFailure {
    /// The failure to report once a later attempt has failed too. It is the first, unless that hides a lack of room.
    pub(super) fn followed_by(self, later: Self) -> Self {
        match (self, later) {
            (Self::NoRoom(mut all), Self::NoRoom(more)) => {
                all.extend(more.into_iter().filter(|choice| !all.contains(choice)).collect::<Vec<_>>());
                Self::NoRoom(all)
            }
            (Self::NoRoom(_), later @ Self::NoTargets(_))
            | (Self::NoFlavor { .. } | Self::NoSingleTopology { .. }, later @ Self::NoRoom(_)) => later,
            (first, _) => first,
        }
    }
}

/// The reason why a pod set cannot have one flavor.
#[derive(Debug)]
pub(in crate::scheduler) enum FlavorRejection {
    /// The pods cannot run on the flavor's nodes.
    Nodes { flavor: Name, mismatch: NodeMismatch },
    /// A Budget has too little left for the flavor.
    OverBudget { flavor: Name },
    /// The slice that the Workload replaces has another flavor.
    NotHeld { flavor: Name, held: Name },
    /// This amount cannot be had. It includes what the Workload's earlier pod sets were assigned.
    Quota(FlavorResource, Amount),
}
