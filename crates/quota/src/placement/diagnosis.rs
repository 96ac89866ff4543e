//! Puts into words why a demand does not fit.

use berth_api::Name;

use super::{Grade, Judge, Obstacle, Refusal, place};
use crate::preemption::Victim;
use crate::queues::Queue;
use crate::resources::{Amount, Charge, Pair, quantity};
use crate::tree::Tree;
use crate::wait::Wait;
use crate::workload::Demand;

/// `None` if its smallest size fits into what is free.
pub(crate) fn diagnose(demand: &Demand, queue: &Queue, tree: &Tree) -> Option<Wait> {
    let smallest = demand.at_its_smallest();
    let ceiling = |pair: &Pair| tree.ceiling(queue.node, pair);
    if let Err(obstacle) = place(&smallest, queue, &mut UpTo(ceiling)) {
        let gap =
            |pair: &Pair, _| format!("but the queue can have at most {}", quantity(&pair.resource, ceiling(pair)));
        let wait = if demand.sets.iter().all(|set| set.barred.is_empty()) { Wait::NeverFits } else { Wait::OverBudget };
        return Some(wait(describe(obstacle, queue, gap)));
    }
    let free = |pair: &Pair| tree.free(queue.node, pair);
    let obstacle = place(&smallest, queue, &mut UpTo(free)).err()?;
    let gap = |pair: &Pair, amount| format!("{} more than is free", quantity(&pair.resource, amount - free(pair)));
    Some(Wait::Short(describe(obstacle, queue, gap)))
}

/// Whether one pod set at its smallest needs more of one resource than any flavor has free. If so, it does not fit.
pub(crate) fn is_plainly_short(demand: &Demand, queue: &Queue, tree: &Tree) -> bool {
    let lacks = |resource: &Name, amount| {
        let groups = queue.groups.iter().filter(|group| group.resources.contains(resource));
        let pair = |(flavor, _): &(Name, _)| Pair { flavor: flavor.clone(), resource: resource.clone() };
        amount > 0
            && groups.flat_map(|group| &group.flavors).all(|flavor| tree.free(queue.node, &pair(flavor)) < amount)
    };
    demand
        .sets
        .iter()
        .any(|set| set.per_pod.iter().any(|(resource, each)| lacks(resource, each * Amount::from(set.min_count))))
}

/// What its smallest size needs of each pair that has too little free. Any one of them would let it go on.
pub(crate) fn shortfalls(demand: &Demand, queue: &Queue, tree: &Tree) -> Vec<(Pair, Amount)> {
    let free = |pair: &Pair| tree.free(queue.node, pair);
    let Err(Obstacle::NoFlavor { refusals, .. }) = place(&demand.at_its_smallest(), queue, &mut UpTo(free)) else {
        return Vec::new();
    };
    refusals
        .into_iter()
        .filter_map(|it| if let Refusal::Quota(pair, need) = it { Some((pair, need)) } else { None })
        .collect()
}

fn describe(obstacle: Obstacle, queue: &Queue, gap: impl Fn(&Pair, Amount) -> String) -> String {
    let need =
        |pair: &Pair, amount| format!("needs {} {pair}, {}", quantity(&pair.resource, amount), gap(pair, amount));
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

impl<F: Fn(&Pair) -> Amount> Judge for UpTo<F> {
    fn grade(&mut self, pair: &Pair, amount: Amount) -> Option<Grade> {
        (amount <= self.0(pair)).then_some(Grade::BEST)
    }

    fn victims(&mut self, _: &Charge, _: &[Pair]) -> Vec<Victim> {
        Vec::new()
    }
}
