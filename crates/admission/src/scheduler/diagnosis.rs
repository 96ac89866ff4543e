//! The reasons why a Workload's requests do not fit, in words and in figures. Preemption is left out of account.

use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource, quantity};

use super::cluster_queue::ClusterQueue;
use super::flavor_assignment::assigner::assign_flavors;
use super::flavor_assignment::assignment::{AssignmentFailure, FlavorRejection};
use super::flavor_assignment::oracle::WithinLimit;
use super::quota_tree::QuotaTree;

/// Says why a Workload does not fit into the available quota, even at its minimum pod counts. `None` if it does fit.
pub(crate) fn diagnose(requests: &TotalRequests, queue: &ClusterQueue, tree: &QuotaTree) -> Option<PendingReason> {
    let smallest = requests.at_its_smallest();
    let potential = |flavor_resource: &FlavorResource| tree.potential_available(queue.node, flavor_resource);
    if let Err(failure) = assign_flavors(&smallest, queue, &mut WithinLimit(potential)) {
        let message = describe(failure, queue, |it, _| {
            format!("but the queue can have at most {}", quantity(&it.resource, potential(it)))
        });
        return Some(if requests.has_over_budget_flavors() {
            PendingReason::OverBudget(message)
        } else {
            PendingReason::NeverFits(message)
        });
    }
    let available = |flavor_resource: &FlavorResource| tree.available(queue.node, flavor_resource);
    let failure = assign_flavors(&smallest, queue, &mut WithinLimit(available)).err()?;
    Some(PendingReason::Short(describe(failure, queue, |it, amount| {
        format!("{} more than is free", quantity(&it.resource, amount - available(it)))
    })))
}

/// The amounts that a Workload needs at its minimum pod counts and that are not available: one for each flavor that the
/// first failing pod set could use. They are alternatives, so any one of them would get it past that point.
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
    let shortfall = |rejection| match rejection {
        FlavorRejection::Quota(flavor_resource, amount) => Some((flavor_resource, amount)),
        FlavorRejection::Nodes { .. } | FlavorRejection::OverBudget { .. } => None,
    };
    rejections.into_iter().filter_map(shortfall).collect()
}

/// Puts a failure into words. `describe_gap` says how an amount that is needed compares with what there is.
fn describe(
    failure: AssignmentFailure,
    queue: &ClusterQueue,
    describe_gap: impl Fn(&FlavorResource, Amount) -> String,
) -> String {
    let describe_rejection = |rejection: &FlavorRejection| match rejection {
        FlavorRejection::Nodes { flavor, mismatch } => format!("cannot use flavor {flavor}, because {mismatch}"),
        FlavorRejection::OverBudget { flavor } => {
            format!("cannot use flavor {flavor}, because a Budget has too little left for that flavor")
        }
        FlavorRejection::Quota(flavor_resource, amount) => {
            let needed = quantity(&flavor_resource.resource, *amount);
            format!("needs {needed} {flavor_resource}, {}", describe_gap(flavor_resource, *amount))
        }
    };
    let (pod_set, why) = match failure {
        AssignmentFailure::Uncovered { pod_set, resource } => {
            (pod_set, format!("needs {resource}, for which there is no quota"))
        }
        AssignmentFailure::NoFlavor { pod_set, rejections } => {
            (pod_set, rejections.iter().map(describe_rejection).collect::<Vec<_>>().join("; or "))
        }
        AssignmentFailure::NoTargets(_) => return format!("ClusterQueue {} is full", queue.name),
    };
    format!("in ClusterQueue {}, pod set {pod_set} {why}", queue.name)
}
