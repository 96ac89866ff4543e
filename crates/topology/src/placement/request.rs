//! What is to be placed, and what that means in one flavor's tree.

use berth_api::Name;
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::Amount;
use berth_workload::topology::{TopologyMode, TopologyRequest};

use super::misfit::{Misfit, MisfitCause};
use crate::tree::DomainTree;

/// A pod set whose flavor and count have been chosen.
#[derive(Clone, Copy, Debug)]
pub struct PodSetToPlace<'a> {
    pub name: &'a Name,
    pub flavor: &'a Name,
    /// If the last slice is not whole, it needs the room of a whole one, and takes only that of its pods.
    pub count: u32,
    /// What one pod requests, without its 1 of `pods`.
    pub per_pod: &'a [(Name, Amount)],
    pub constraints: &'a Constraints,
    pub request: &'a TopologyRequest,
}

impl PodSetToPlace<'_> {
    pub(super) fn misfit(&self, cause: MisfitCause) -> Misfit {
        Misfit { pod_set: self.name.clone(), flavor: self.flavor.clone(), cause }
    }
}

/// The pods that are placed in one search: a pod set, and its leader if it has one.
#[derive(Clone, Copy)]
pub(super) struct Gang<'a> {
    pub workers: Member<'a>,
    pub leader: Option<Member<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    /// Its position among the Workload's pod sets.
    pub index: usize,
    pub set: PodSetToPlace<'a>,
}

impl<'a> Gang<'a> {
    /// The gangs of a Workload, in the order in which they are placed. A pod set without pods is in none.
    pub(super) fn all_of(sets: &[PodSetToPlace<'a>]) -> Result<Vec<Self>, Misfit> {
        let mut gangs: Vec<Self> = Vec::with_capacity(sets.len());
        for (index, &set) in sets.iter().enumerate().filter(|(_, set)| set.count > 0) {
            let member = Member { index, set };
            let is_partner = |gang: &&mut Self| gang.workers.set.request.group == set.request.group;
            match set.request.group.as_ref().and_then(|name| Some((name, gangs.iter_mut().find(is_partner)?))) {
                Some((name, gang)) => {
                    *gang = gang.joined(member).ok_or_else(|| set.misfit(MisfitCause::BadGroup(name.clone())))?;
                }
                None => gangs.push(Self { workers: member, leader: None }),
            }
        }
        gangs.sort_by_key(|gang| gang.workers.set.flavor);
        Ok(gangs)
    }

    /// The gang with its second pod set. The smaller of the two leads, or the second if they are equal.
    fn joined(self, second: Member<'a>) -> Option<Self> {
        let first = self.workers;
        let (workers, leader) = if second.set.count > first.set.count { (second, first) } else { (first, second) };
        let is_valid = self.leader.is_none()
            && leader.set.count == 1
            && leader.set.flavor == workers.set.flavor
            && workers.set.request.slices.is_empty();
        is_valid.then_some(Self { workers, leader: Some(leader) })
    }
}

/// How widely a gang may spread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spread {
    OneDomain,
    FewDomains,
    Anywhere,
}

/// The steps in which pods are handed out at each depth.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Slicing {
    /// The depth of the outermost slices, or that of the leaves.
    pub depth: usize,
    /// The number of pods in a *slot*, for each depth.
    pub slot_sizes: Vec<u64>,
}

/// A pod set's topology request, in the depths of one tree.
pub(super) struct Goal {
    pub spread: Spread,
    /// The depth at which the search starts.
    pub start: usize,
    pub slicing: Slicing,
    /// The number of outermost slices that are needed, or of pods if there are no slices.
    pub slots: u64,
}

impl Goal {
    pub(super) fn new(set: &PodSetToPlace, tree: &DomainTree) -> Result<Self, MisfitCause> {
        let TopologyRequest { mode, slices, .. } = set.request;
        let depth_of = |level: &Name| {
            tree.depth_of(level)
                .ok_or_else(|| MisfitCause::NoSuchLevel { flavor: tree.name.clone(), level: level.clone() })
        };
        let (spread, start) = match mode {
            TopologyMode::Required(level) => (Spread::OneDomain, depth_of(level)?),
            TopologyMode::Preferred(level) => (Spread::FewDomains, depth_of(level)?),
            TopologyMode::Unconstrained if slices.is_empty() => (Spread::Anywhere, tree.leaf_depth()),
            TopologyMode::Unconstrained => (Spread::Anywhere, 1),
        };
        let level = |depth: usize| tree.flavor.levels.get(depth.saturating_sub(1)).cloned().unwrap_or_default();
        let mut slicing = Slicing { depth: tree.leaf_depth(), slot_sizes: Vec::with_capacity(tree.tiers.len()) };
        let mut outer = start;
        for (layer, slice) in slices.iter().enumerate() {
            let depth = depth_of(&slice.level)?;
            if depth < outer {
                return Err(MisfitCause::SliceAbove { slice: slice.level.clone(), outer: level(outer) });
            }
            if layer == 0 {
                slicing.depth = depth;
            }
            slicing.slot_sizes.resize(depth + 1, slice.size.max(1).into());
            outer = depth;
        }
        slicing.slot_sizes.resize(tree.tiers.len(), 1);
        if tree.leaves.is_empty() {
            return Err(MisfitCause::NoDomains(level(start)));
        }
        Ok(Self { spread, start, slots: u64::from(set.count).div_ceil(slicing.slot_sizes[0]), slicing })
    }

    /// The depth of the widest domain that may hold the gang.
    pub(super) fn widest(&self) -> usize {
        if self.spread == Spread::OneDomain { self.start } else { 0 }
    }
}
