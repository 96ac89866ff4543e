//! Puts into words why a demand does not fit.

use berth_api::Name;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource, Usage, quantity};

use super::mode::AssignmentMode;
use super::{AssignmentFailure, FlavorRejection, PreemptionOracle, assign_flavors};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::preemption::PreemptionTarget;
use crate::scheduler::quota_tree::QuotaTree;

/// `None` if its smallest size fits into what is free.
pub(crate) fn diagnose(requests: &TotalRequests, queue: &ClusterQueue, tree: &QuotaTree) -> Option<PendingReason> {
    let smallest = requests.at_its_smallest();
    let potential_available = |flavor_resource: &FlavorResource| tree.potential_available(queue.node, flavor_resource);
    if let Err(failure) = assign_flavors(&smallest, queue, &mut WithinLimit(potential_available)) {
        let gap = |flavor_resource: &FlavorResource, _| {
            format!(
                "but the queue can have at most {}",
                quantity(&flavor_resource.resource, potential_available(flavor_resource))
            )
        };
        let pending_reason = if requests.pod_sets.iter().all(|set| set.over_budget_flavors.is_empty()) {
            PendingReason::NeverFits
        } else {
            PendingReason::OverBudget
        };
        return Some(pending_reason(describe(failure, queue, gap)));
    }
    let available = |flavor_resource: &FlavorResource| tree.available(queue.node, flavor_resource);
    let failure = assign_flavors(&smallest, queue, &mut WithinLimit(available)).err()?;
    let gap = |flavor_resource: &FlavorResource, amount| {
        format!("{} more than is free", quantity(&flavor_resource.resource, amount - available(flavor_resource)))
    };
    Some(PendingReason::Short(describe(failure, queue, gap)))
}

/// Whether one pod set at its smallest needs more of one resource than any flavor has free. If so, it does not fit.
pub(crate) fn is_plainly_short(requests: &TotalRequests, queue: &ClusterQueue, tree: &QuotaTree) -> bool {
    let lacks = |resource: &Name, amount| {
        let groups = queue.resource_groups.iter().filter(|group| group.resources.contains(resource));
        let flavor_resource =
            |(flavor, _): &(Name, _)| FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
        amount > 0
            && groups
                .flat_map(|group| &group.flavors)
                .all(|flavor| tree.available(queue.node, &flavor_resource(flavor)) < amount)
    };
    requests
        .pod_sets
        .iter()
        .any(|set| set.per_pod.iter().any(|(resource, each)| lacks(resource, each * Amount::from(set.min_count))))
}

/// What its smallest size needs of each pair that has too little free. Any one of them would let it go on.
pub(crate) fn shortfalls(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    tree: &QuotaTree,
) -> Vec<(FlavorResource, Amount)> {
    let available = |flavor_resource: &FlavorResource| tree.available(queue.node, flavor_resource);
    let Err(AssignmentFailure::NoFlavor { rejections, .. }) =
        assign_flavors(&requests.at_its_smallest(), queue, &mut WithinLimit(available))
    else {
        return Vec::new();
    };
    rejections
        .into_iter()
        .filter_map(|it| {
            if let FlavorRejection::Quota(flavor_resource, need) = it { Some((flavor_resource, need)) } else { None }
        })
        .collect()
}

fn describe(
    failure: AssignmentFailure,
    queue: &ClusterQueue,
    gap: impl Fn(&FlavorResource, Amount) -> String,
) -> String {
    let need = |flavor_resource: &FlavorResource, amount| {
        format!(
            "needs {} {flavor_resource}, {}",
            quantity(&flavor_resource.resource, amount),
            gap(flavor_resource, amount)
        )
    };
    let (pod_set, why) = match failure {
        AssignmentFailure::Uncovered { pod_set, resource } => {
            (pod_set, format!("needs {resource}, for which there is no quota"))
        }
        AssignmentFailure::NoFlavor { pod_set, rejections } => {
            let reasons = rejections.iter().map(|rejection| match rejection {
                FlavorRejection::Nodes { flavor, why } => format!("cannot use flavor {flavor}, which {why}"),
                FlavorRejection::Quota(flavor_resource, amount) => need(flavor_resource, *amount),
            });
            (pod_set, reasons.collect::<Vec<_>>().join("; or "))
        }
        AssignmentFailure::NoTargets(_) => return format!("ClusterQueue {} is full", queue.name),
    };
    format!("in ClusterQueue {}, pod set {pod_set} {why}", queue.name)
}

/// Grants what lies within a limit, and evicts nobody.
pub(crate) struct WithinLimit<F>(pub F);

impl<F: Fn(&FlavorResource) -> Amount> PreemptionOracle for WithinLimit<F> {
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        (amount <= self.0(flavor_resource)).then_some(AssignmentMode::BEST)
    }

    fn find_targets(&mut self, _: &Usage, _: &[FlavorResource]) -> Vec<PreemptionTarget> {
        Vec::new()
    }
}
