//! Puts into words why a demand does not fit.

use berth_api::Name;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource, Usage, quantity};

use super::grade::AssignmentMode;
use super::{Obstacle, PreemptionOracle, Refusal, place};
use crate::scheduler::cluster_queue::Queue;
use crate::scheduler::preemption::Victim;
use crate::scheduler::tree::QuotaTree;

/// `None` if its smallest size fits into what is free.
pub(crate) fn diagnose(requests: &TotalRequests, queue: &Queue, tree: &QuotaTree) -> Option<PendingReason> {
    let smallest = requests.at_its_smallest();
    let ceiling = |pair: &FlavorResource| tree.ceiling(queue.node, pair);
    if let Err(obstacle) = place(&smallest, queue, &mut UpTo(ceiling)) {
        let gap = |pair: &FlavorResource, _| {
            format!("but the queue can have at most {}", quantity(&pair.resource, ceiling(pair)))
        };
        let wait = if requests.sets.iter().all(|set| set.barred.is_empty()) {
            PendingReason::NeverFits
        } else {
            PendingReason::OverBudget
        };
        return Some(wait(describe(obstacle, queue, gap)));
    }
    let free = |pair: &FlavorResource| tree.free(queue.node, pair);
    let obstacle = place(&smallest, queue, &mut UpTo(free)).err()?;
    let gap =
        |pair: &FlavorResource, amount| format!("{} more than is free", quantity(&pair.resource, amount - free(pair)));
    Some(PendingReason::Short(describe(obstacle, queue, gap)))
}

/// Whether one pod set at its smallest needs more of one resource than any flavor has free. If so, it does not fit.
pub(crate) fn is_plainly_short(requests: &TotalRequests, queue: &Queue, tree: &QuotaTree) -> bool {
    let lacks = |resource: &Name, amount| {
        let groups = queue.groups.iter().filter(|group| group.resources.contains(resource));
        let pair = |(flavor, _): &(Name, _)| FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
        amount > 0
            && groups.flat_map(|group| &group.flavors).all(|flavor| tree.free(queue.node, &pair(flavor)) < amount)
    };
    requests
        .sets
        .iter()
        .any(|set| set.per_pod.iter().any(|(resource, each)| lacks(resource, each * Amount::from(set.min_count))))
}

/// What its smallest size needs of each pair that has too little free. Any one of them would let it go on.
pub(crate) fn shortfalls(requests: &TotalRequests, queue: &Queue, tree: &QuotaTree) -> Vec<(FlavorResource, Amount)> {
    let free = |pair: &FlavorResource| tree.free(queue.node, pair);
    let Err(Obstacle::NoFlavor { refusals, .. }) = place(&requests.at_its_smallest(), queue, &mut UpTo(free)) else {
        return Vec::new();
    };
    refusals
        .into_iter()
        .filter_map(|it| if let Refusal::Quota(pair, need) = it { Some((pair, need)) } else { None })
        .collect()
}

fn describe(obstacle: Obstacle, queue: &Queue, gap: impl Fn(&FlavorResource, Amount) -> String) -> String {
    let need = |pair: &FlavorResource, amount| {
        format!("needs {} {pair}, {}", quantity(&pair.resource, amount), gap(pair, amount))
    };
    let (pod_set, why) = match obstacle {
        Obstacle::Uncovered { pod_set, resource } => {
            (pod_set, format!("needs {resource}, for which there is no quota"))
        }
        Obstacle::NoFlavor { pod_set, refusals } => {
            let reasons = refusals.iter().map(|refusal| match refusal {
                Refusal::Nodes { flavor, why } => format!("cannot use flavor {flavor}, which {why}"),
                Refusal::Quota(pair, amount) => need(pair, *amount),
            });
            (pod_set, reasons.collect::<Vec<_>>().join("; or "))
        }
        Obstacle::Occupied(_) => return format!("ClusterQueue {} is full", queue.name),
    };
    format!("in ClusterQueue {}, pod set {pod_set} {why}", queue.name)
}

/// Grants what lies within a limit, and evicts nobody.
pub(crate) struct UpTo<F>(pub F);

impl<F: Fn(&FlavorResource) -> Amount> PreemptionOracle for UpTo<F> {
    fn grade(&mut self, pair: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        (amount <= self.0(pair)).then_some(AssignmentMode::BEST)
    }

    fn victims(&mut self, _: &Usage, _: &[FlavorResource]) -> Vec<Victim> {
        Vec::new()
    }
}
