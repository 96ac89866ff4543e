//! The results of flavor assignment.

use berth_api::Name;
use berth_api::kueue::{Admission, PodSetAssignment};
use berth_workload::resources;
use berth_workload::resources::{Amount, FlavorResource, Usage};

use super::node_constraints::NodeMismatch;
use crate::scheduler::capacity::WorkloadUsage;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::quota_tree::QuotaNodeId;

/// The flavors and pod counts chosen for a Workload, with the preemptions that they need. Kueue's counterpart is
/// `flavorassigner.Assignment`.
#[derive(Clone, Debug, Default)]
pub(crate) struct FlavorAssignment {
    pub pod_sets: PodSetAssignments,
    /// The quota that all pod sets take together.
    pub usage: Usage,
    /// The highest borrowing level among its resources. It is 0 if the Workload stays within nominal quota.
    pub borrowing_level: u32,
    /// The resources of which too little is available without preemption.
    pub(super) needing_preemption: Vec<FlavorResource>,
    pub targets: Vec<PreemptionTarget>,
}

impl FlavorAssignment {
    /// The capacity that the Workload would take up in its ClusterQueue.
    pub(in crate::scheduler) fn usage_in(&self, queue: QuotaNodeId) -> WorkloadUsage<'_> {
        WorkloadUsage::of_quota(queue, &self.usage)
    }
}

/// The pod set assignments of an [`Admission`], in a form that takes a fraction of the memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodSetAssignments(pub(super) Vec<AssignedPodSet>);

/// The pod count of one pod set, and the flavor and total amount of each of its resources.
#[derive(Clone, Debug)]
pub(super) struct AssignedPodSet {
    pub name: Name,
    pub count: u32,
    pub amounts: Vec<(FlavorResource, Amount)>,
}

impl PodSetAssignments {
    pub(crate) fn uses(&self, flavor: &Name) -> bool {
        self.0.iter().flat_map(|set| &set.amounts).any(|(flavor_resource, _)| flavor_resource.flavor == *flavor)
    }

    /// The Workload's `status.admission`.
    pub(crate) fn admission(&self, queue: &Name) -> Admission {
        let assignment = |AssignedPodSet { name, count, amounts }: &AssignedPodSet| PodSetAssignment {
            name: name.clone(),
            flavors: amounts.iter().map(|(it, _)| (it.resource.clone(), it.flavor.clone())).collect(),
            resource_usage: (amounts.iter())
                .map(|(it, amount)| (it.resource.clone(), resources::text(&it.resource, *amount)))
                .collect(),
            count: Some(*count),
            topology_assignment: None,
            delayed_topology_request: None,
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
    /// The Workload is entitled to this assignment, but others use the quota and too few of them can be preempted.
    NoTargets(FlavorAssignment),
}

/// The reason why a pod set cannot have one flavor.
#[derive(Debug)]
pub(in crate::scheduler) enum FlavorRejection {
    /// The pods cannot run on the flavor's nodes.
    Nodes { flavor: Name, mismatch: NodeMismatch },
    /// A Budget has too little left for the flavor.
    OverBudget { flavor: Name },
    /// This amount cannot be had. It includes what the Workload's earlier pod sets were assigned.
    Quota(FlavorResource, Amount),
}
