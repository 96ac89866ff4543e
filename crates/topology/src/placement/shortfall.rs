//! The figures that explain why a gang has no room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::measure::{Gauge, Measure};
use super::misfit::{Misfit, MisfitCause, Shortfall, SliceCount};
use super::request::{Gang, Goal, PodSetToPlace};
use crate::amounts::Amounts;
use crate::free_room::{FreeRoom, Room};
use crate::node::Exclusion;
use crate::tree::DomainTree;

/// Explains a search that has failed.
pub(super) fn explain(gang: &Gang, goal: &Goal, measure: &Measure, free: &FreeRoom) -> Misfit {
    let (tree, depth) = (&*free.tree, goal.widest());
    let domain = closest(measure, depth, free);
    let slots = measure.tiers[depth][domain].net_slots();
    // If no domain can take the leader, it is the leader that does not fit.
    let (set, gauge) = match (gang.leader, &measure.leader) {
        (Some(leader), Some(gauge)) if slots.is_none() => (leader.set, gauge),
        _ => (gang.workers.set, &measure.workers),
    };
    let pods_held = slots.unwrap_or(0) * goal.slicing.slot_sizes[0];
    let slices = set.request.slices.iter().map(|slice| {
        let (size, below) = (u64::from(slice.size.max(1)), tree.depth_of(&slice.level).unwrap_or(depth));
        let inside = tree.tiers[below].iter().zip(&measure.tiers[below]);
        let inside = inside.filter(|(it, _)| tree.tiers[depth][domain].leaves.contains(&it.leaves.start));
        let held = inside.map(|(_, holds)| holds.pods / size).sum();
        SliceCount { level: slice.level.clone(), size: slice.size, held, needed: u64::from(set.count).div_ceil(size) }
    });
    set.misfit(MisfitCause::NoRoom(Box::new(Shortfall {
        topology: tree.flavor.topology.clone(),
        closest: tree.flavor.levels.iter().cloned().zip(tree.path(depth, domain).iter().cloned()).collect(),
        pods_held,
        pods_missing: u64::from(set.count).saturating_sub(pods_held),
        slices: slices.collect(),
        leaves: tree.leaves.len(),
        excluded: excluded(&set, gauge, free, measure.room),
    })))
}

/// The domain of a depth that holds most of the gang. Among equals it is the one with the leaf that is nearest to
/// holding another pod, so that a domain which the pods may not use, or which is quite full, comes last.
fn closest(measure: &Measure, depth: usize, free: &FreeRoom) -> usize {
    let tier = &measure.tiers[depth];
    let held = |domain: &usize| (tier[*domain].net_slots(), tier[*domain].pods);
    let most = (0..tier.len()).map(|domain| held(&domain)).max();
    let nearness = |domain: &usize| {
        let leaves = free.tree.tiers[depth][*domain].leaves.clone();
        leaves.map(|leaf| measure.workers.nearness(leaf, |column| free.row(leaf)[column].get(measure.room))).max()
    };
    let equals = (0..tier.len()).filter(|domain| Some(held(domain)) == most);
    if tier.len() == 1 { 0 } else { equals.min_by_key(|domain| Reverse(nearness(domain))).unwrap_or(0) }
}

/// Counts the leaves that hold no pod of a pod set, by the first reason that applies.
fn excluded(set: &PodSetToPlace, gauge: &Gauge, free: &FreeRoom, room: Room) -> BTreeMap<Exclusion, usize> {
    let pod = Amounts::of_pod(set.per_pod);
    let mut lacking: Vec<_> = pod.iter().map(|(name, amount)| (name, free.tree.column(name), amount, 0)).collect();
    let mut counts = BTreeMap::new();
    for (leaf, is_eligible) in gauge.eligible.iter().enumerate() {
        let available = |column: Option<usize>| column.map_or(0, |column| free.row(leaf)[column].get(room));
        if !is_eligible {
            *counts.entry(exclusion(set, &free.tree, leaf).unwrap_or(Exclusion::TopologyDomain)).or_default() += 1;
        } else if let Some((.., count)) = lacking.iter_mut().find(|it| i128::from(available(it.1)) < it.2) {
            *count += 1;
        }
    }
    let lacking = lacking.into_iter().filter(|(.., count)| *count > 0);
    counts.extend(lacking.map(|(resource, .., count)| (Exclusion::Resource(resource.clone()), count)));
    counts
}

/// Why a pod set may not use a leaf. Without the hostname level it may use any, since kube-scheduler picks the node.
pub(super) fn exclusion(set: &PodSetToPlace, tree: &DomainTree, leaf: usize) -> Option<Exclusion> {
    let node = tree.leaves[leaf].nodes.first().filter(|_| tree.flavor.is_by_hostname())?;
    node.exclusion(set.constraints, &tree.flavor.tolerations)
}
