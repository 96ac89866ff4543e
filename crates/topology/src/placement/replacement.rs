//! New places for the pods of failed nodes. All other pods stay where they are.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::topology::{Placement, TopologyMode, TopologyRequest};

use super::misfit::{Misfit, MisfitCause};
use super::request::{Gang, Member, PodSetToPlace};
use super::trial::{Trial, each_place};
use crate::free_room::Room;
use crate::inventory::Inventory;

/// The number of a pod set's pods on each node, by the node's whole path.
type PodsByPath = BTreeMap<Vec<Name>, u32>;

/// The mending of one Workload's placements.
pub(crate) struct Replacement<'a> {
    trial: Trial<'a>,
    inventory: &'a Inventory,
    failed: &'a [Name],
    /// The surviving and the new pods of each pod set that has lost any.
    pods: BTreeMap<usize, PodsByPath>,
}

impl<'a> Replacement<'a> {
    /// `failed` holds the hostnames of the failed nodes.
    pub(crate) fn new(trial: Trial<'a>, inventory: &'a Inventory, failed: &'a [Name]) -> Self {
        Self { trial, inventory, failed, pods: BTreeMap::new() }
    }

    pub(crate) fn place(mut self, sets: &[(PodSetToPlace, &Placement)]) -> Result<Vec<Placement>, Misfit> {
        let lost_part = |placement: &Placement| -> u32 {
            let lost = placement.leaves().filter(|(values, _)| placement.is_by_hostname() && self.has_failed(values));
            lost.fold(0, |sum, (_, count)| count.saturating_add(sum))
        };
        let lost: Vec<_> =
            sets.iter().map(|(set, placement)| PodSetToPlace { count: lost_part(placement), ..*set }).collect();
        for gang in Gang::all_of(&lost)? {
            for Member { index, set } in [gang.workers].into_iter().chain(gang.leader) {
                let survivors = self.survivors(&set, sets[index].1)?;
                self.pods.insert(index, survivors);
            }
            let domain = self.required_domain(gang.workers, sets)?;
            let left = self.complete_slices(gang.workers)?;
            if left > 0 {
                let workers = Member { set: PodSetToPlace { count: left, ..gang.workers.set }, ..gang.workers };
                self.place_within(&Gang { workers, ..gang }, &domain)?;
            }
            self.check_slices(gang.workers)?;
        }
        let merged = |(index, (_, old)): (usize, &(_, &Placement))| {
            let Some(pods) = self.pods.get(&index) else { return Placement::clone(old) };
            let mut new = Placement::new(old.levels().to_vec());
            for (path, count) in pods {
                new.push(path.iter().skip(path.len().saturating_sub(old.levels().len())).cloned(), *count);
            }
            new
        };
        Ok(sets.iter().enumerate().map(merged).collect())
    }

    fn has_failed(&self, path: &[Name]) -> bool {
        path.last().is_some_and(|hostname| self.failed.contains(hostname))
    }

    /// The pods that stay. Their nodes need only their labels: a pod on a cordoned node runs on, and is no reason to
    /// give the Workload up.
    fn survivors(&self, set: &PodSetToPlace, placement: &Placement) -> Result<PodsByPath, Misfit> {
        let flavor = self.inventory.flavors.get(set.flavor).filter(|flavor| flavor.is_by_hostname());
        let flavor = flavor.ok_or_else(|| set.misfit(MisfitCause::NoTopology(set.flavor.clone())))?;
        let mut pods = PodsByPath::new();
        let surviving = placement.leaves().filter(|(values, _)| !self.has_failed(values));
        for (hostname, count) in surviving.filter_map(|(values, count)| Some((values.last()?, count))) {
            let path = self.inventory.with_hostname(hostname).iter().filter_map(|it| flavor.path_by_labels(it)).min();
            let own =
                pods.entry(path.ok_or_else(|| set.misfit(MisfitCause::StrayNode(hostname.clone())))?).or_default();
            *own = own.saturating_add(count);
        }
        Ok(pods)
    }

    /// The depth of a level in a pod set's flavor.
    fn depth_of(&self, set: &PodSetToPlace, level: &Name) -> Result<usize, Misfit> {
        let index = self.inventory.flavors.get(set.flavor).and_then(|it| it.levels.iter().position(|own| own == level));
        let missing = || set.misfit(MisfitCause::NoSuchLevel { flavor: set.flavor.clone(), level: level.clone() });
        index.map(|index| index + 1).ok_or_else(missing)
    }

    /// The path of the domain in which the survivors of a pod set, or of its group, are required to be. It is empty if
    /// there is no such domain.
    fn required_domain(&self, member: Member, sets: &[(PodSetToPlace, &Placement)]) -> Result<Vec<Name>, Misfit> {
        let TopologyRequest { mode: TopologyMode::Required(level), group, .. } = member.set.request else {
            return Ok(Vec::new());
        };
        let depth = self.depth_of(&member.set, level)?;
        for (index, (set, placement)) in sets.iter().enumerate() {
            if (index == member.index || (group.is_some() && set.request.group == *group))
                && let Some(path) = self.survivors(set, placement)?.into_keys().next()
            {
                return Ok(path.into_iter().take(depth).collect());
            }
        }
        Ok(Vec::new())
    }

    /// The domains of a depth in which a pod set has part of a slice, each with the number of pods that it lacks.
    fn broken_slices(&self, member: Member, depth: usize, size: u32) -> Vec<(Vec<Name>, u32)> {
        let mut counts: BTreeMap<&[Name], u32> = BTreeMap::new();
        for (path, count) in self.pods.get(&member.index).into_iter().flatten() {
            let lacking = counts.entry(&path[..depth]).or_default();
            *lacking = (*lacking + size - count % size) % size;
        }
        counts.into_iter().filter(|(_, lacking)| *lacking > 0).map(|(path, lacking)| (path.to_vec(), lacking)).collect()
    }

    /// Makes each broken slice whole in its own domain, from the innermost layer out. Returns how many of the lost pods
    /// are still to be placed.
    fn complete_slices(&mut self, lost: Member) -> Result<u32, Misfit> {
        let (mut left, slices) = (lost.set.count, &lost.set.request.slices);
        for (layer, slice) in slices.iter().enumerate().rev() {
            let request = TopologyRequest { slices: slices[layer + 1..].to_vec(), ..lost.set.request.clone() };
            for (path, lacking) in self.broken_slices(lost, self.depth_of(&lost.set, &slice.level)?, slice.size.max(1))
            {
                let set = PodSetToPlace { count: lacking.min(left), request: &request, ..lost.set };
                if set.count > 0 {
                    self.place_within(&Gang { workers: Member { set, index: lost.index }, leader: None }, &path)?;
                    left -= set.count;
                }
            }
        }
        Ok(left)
    }

    /// Checks that only the pods of the highest ranks are short of a whole slice, as they may be after a partial
    /// admission.
    fn check_slices(&self, member: Member) -> Result<(), Misfit> {
        let last = self.pods.get(&member.index).and_then(|pods| pods.keys().next_back());
        for slice in &member.set.request.slices {
            let broken = self.broken_slices(member, self.depth_of(&member.set, &slice.level)?, slice.size.max(1));
            if broken.iter().any(|(path, _)| last.is_none_or(|last| !last.starts_with(path))) {
                return Err(member.set.misfit(MisfitCause::BrokenSlices));
            }
        }
        Ok(())
    }

    /// Places pods in one domain. A node whose taint they tolerate only for a time is passed over, since it would count
    /// as failed at once.
    fn place_within(&mut self, gang: &Gang, domain: &[Name]) -> Result<(), Misfit> {
        let failed = self.failed;
        let placer = self.trial.placer(&gang.workers.set)?;
        let tree = placer.free.tree.clone();
        let inside = tree.leaves_under(domain);
        let leaves = placer.place_among(gang, Room::Now, |set, leaf| {
            let tolerations = set.constraints.tolerations.iter().chain(&tree.flavor.tolerations);
            inside.contains(&leaf)
                && tree.leaves[leaf].path.last().is_some_and(|hostname| !failed.contains(hostname))
                && !tree.leaves[leaf].nodes.iter().any(|node| node.drives_out(tolerations.clone()))
        })?;
        self.trial.take(gang, &leaves, &tree);
        for (member, leaf, count) in each_place(gang, &leaves) {
            let own = self.pods.entry(member.index).or_default().entry(tree.leaves[leaf].path.clone()).or_default();
            *own = own.saturating_add(count);
        }
        Ok(())
    }
}
