//! One pass over a Workload's pod sets, which chooses their flavors on quota alone.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::resources::{Amount, FlavorResource, PODS, Usage};

use super::assignment::{AssignedPodSet, AssignmentFailure, FlavorAssignment, FlavorRejection};
use super::eligibility;
use super::mode::{AssignmentMode, PreemptionMode};
use super::oracle::PreemptionOracle;
use crate::scheduler::cluster_queue::{ClusterQueue, ResolvedResourceGroup};

/// The indexes of a pod set and of a resource group, for which one flavor is chosen. The first pod set of a pod set
/// group stands for both.
type Slot = (usize, usize);

/// The flavors that one pass looks at.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Scan {
    /// The index of the flavor at which each slot starts. The default is 0. Kueue keeps the same between cycles, as
    /// `LastTriedFlavorIdx`.
    starts: BTreeMap<Slot, usize>,
    /// Whether the slots in `starts` look at that one flavor only.
    is_pinned: bool,
}

/// What a pass has found out about the passes that could follow it.
#[derive(Default)]
pub(super) struct Sequel {
    /// The flavors after those at which flavor fungibility has ended the search.
    pub next: Scan,
    /// For each slot that is placed on nodes, the flavor that was chosen, and then the others that had quota to offer.
    usable: BTreeMap<Slot, Vec<usize>>,
    /// The passes that could follow the same one with fewer pods.
    with_fewer_pods: Vec<Scan>,
}

impl Sequel {
    /// The passes over the flavors that had quota to offer and were passed over for a better one.
    pub(super) fn runners_up(&self) -> impl Iterator<Item = Scan> {
        let passed_over = (1..self.usable.values().map(Vec::len).max().unwrap_or(0)).map(|place| {
            let pin = |(slot, usable): (&Slot, &Vec<usize>)| Some((*slot, *usable.get(place).or(usable.first())?));
            Scan { starts: self.usable.iter().filter_map(pin).collect(), is_pinned: true }
        });
        passed_over.chain(self.with_fewer_pods.iter().cloned())
    }

    /// Takes in what the same pass has found with the fewest pods, for which other flavors may have quota to offer.
    pub(super) fn note_fewest_pods(&mut self, fewest: Self) {
        if !fewest.usable.is_empty() {
            self.with_fewer_pods = [fewest.next.clone()].into_iter().chain(fewest.runners_up()).collect();
        }
    }
}

/// The inputs of one pass.
pub(super) struct Chooser<'a, Oracle> {
    pub requests: &'a TotalRequests,
    pub queue: &'a ClusterQueue,
    pub oracle: &'a mut Oracle,
    pub scan: &'a Scan,
    pub sequel: &'a mut Sequel,
}

/// One flavor for all that a slot requests.
struct FlavorChoice {
    index: usize,
    /// The worst mode among the resources, by which the flavor is ranked.
    worst_mode: AssignmentMode,
    resources: Vec<(FlavorResource, Amount, AssignmentMode)>,
}

/// A pod set, with its position in the Workload and the number of pods that is being tried.
#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    set: &'a PodSetRequests,
    count: u32,
}

impl Member<'_> {
    /// What its pods need of a resource together. `None` if they do not name it.
    fn total(self, resource: &Name) -> Option<Amount> {
        let each = self.set.per_pod.iter().find(|(name, _)| name == resource).map(|(_, each)| *each);
        each.or((*resource == PODS).then_some(1)).map(|each| each * Amount::from(self.count))
    }
}

impl<Oracle: PreemptionOracle> Chooser<'_, Oracle> {
    /// Chooses flavors for the given pod counts. The result has no preemption targets yet.
    pub(super) fn choose(
        mut self,
        count: impl Fn(&PodSetRequests) -> u32,
    ) -> Result<FlavorAssignment, AssignmentFailure> {
        let pod_sets = &self.requests.pod_sets;
        let members = pod_sets.iter().enumerate().map(|(index, set)| Member { index, set, count: count(set) });
        let mut assignment = FlavorAssignment::default();
        assignment.pod_sets.0.extend(members.clone().map(|it| AssignedPodSet::new(&it.set.name, it.count)));
        for member in members.clone() {
            let is_partner = |other: &Member| other.index != member.index && other.set.group() == member.set.group();
            match member.set.group().and_then(|_| members.clone().find(is_partner)) {
                None => self.assign(&[member], &mut assignment)?,
                Some(partner) if partner.index > member.index => self.assign(&[member, partner], &mut assignment)?,
                Some(_) => {}
            }
        }
        Ok(assignment)
    }

    /// Gives a pod set, or the two of a pod set group, one flavor for each resource group that they request from.
    fn assign(&mut self, members: &[Member], assignment: &mut FlavorAssignment) -> Result<(), AssignmentFailure> {
        let groups = &self.queue.resource_groups;
        let is_covered = |resource| groups.iter().any(|group| group.resources.contains(resource));
        for Member { set, .. } in members.iter().filter(|member| member.count > 0) {
            if let Some((resource, _)) = set.per_pod.iter().find(|(name, amount)| *amount > 0 && !is_covered(name)) {
                return Err(AssignmentFailure::Uncovered { pod_set: set.name.clone(), resource: resource.clone() });
            }
        }
        let (first, mut next_starts, mut chosen) = (members[0], Vec::new(), Vec::new());
        for (group_index, group) in groups.iter().enumerate() {
            let total =
                |resource| members.iter().filter_map(|member| member.total(resource)).reduce(|sum, it| sum + it);
            let requested: Vec<_> =
                group.resources.iter().filter_map(|resource| Some((resource, total(resource)?))).collect();
            if requested.is_empty() {
                continue;
            }
            let slot = (first.index, group_index);
            let (choice, resume_at) = (self.find_flavor(members, slot, group, &requested, &assignment.usage))
                .map_err(|rejections| AssignmentFailure::NoFlavor { pod_set: first.set.name.clone(), rejections })?;
            next_starts.extend(resume_at.map(|at| (slot, at)));
            for (flavor_resource, amount, mode) in choice.resources {
                assignment.usage.add(&flavor_resource, amount);
                assignment.borrowing_level = assignment.borrowing_level.max(mode.borrowing_level);
                if mode.preemption_mode != PreemptionMode::Fit {
                    assignment.contest(&flavor_resource);
                }
                chosen.push(flavor_resource);
            }
        }
        self.sequel.next.starts.extend(next_starts);
        members.iter().try_for_each(|member| self.share_out(*member, &chosen, &mut assignment.pod_sets.0[member.index]))
    }

    /// Notes a pod set's own part of the flavors that were `chosen`, and the flavor that it is to be placed in.
    fn share_out(
        &self,
        member: Member,
        chosen: &[FlavorResource],
        assigned: &mut AssignedPodSet,
    ) -> Result<(), AssignmentFailure> {
        assigned.amounts =
            chosen.iter().filter_map(|it| Some((it.clone(), Some(member.total(&it.resource)?)))).collect();
        if member.count == 0 || member.set.count_to_place(member.count) == 0 || !self.queue.places(member.set) {
            return Ok(());
        }
        let has_topology = |it: &&FlavorResource| self.queue.topology_levels.contains_key(&it.flavor);
        // A leader that requests nothing is placed in the flavor of its workers.
        if assigned.amounts.is_empty() {
            assigned.amounts = chosen.iter().filter(has_topology).map(|it| (it.clone(), None)).collect();
        }
        let mut flavors: Vec<_> =
            assigned.amounts.iter().map(|(it, _)| it).filter(has_topology).map(|it| &it.flavor).collect();
        flavors.dedup();
        let [flavor] = flavors[..] else {
            let flavors = flavors.into_iter().cloned().collect();
            return Err(AssignmentFailure::NoSingleTopology { pod_set: member.set.name.clone(), flavors });
        };
        assigned.is_delayed = self.queue.delayed_flavors.contains(flavor);
        assigned.topology_flavor = (!assigned.is_delayed).then(|| flavor.clone());
        Ok(())
    }

    /// Finds a slot's best flavor. If flavor fungibility ended the search before the last flavor, it also returns the
    /// index of the next. Kueue's counterpart is `findFlavorForPodSets`.
    fn find_flavor(
        &mut self,
        members: &[Member],
        slot: Slot,
        group: &ResolvedResourceGroup,
        requested: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<(FlavorChoice, Option<usize>), Vec<FlavorRejection>> {
        let (queue, fungibility) = (self.queue, self.queue.spec.flavor_fungibility);
        let start = self.scan.starts.get(&slot).copied();
        let end = start.filter(|_| self.scan.is_pinned).map_or(group.flavors.len(), |only| only + 1);
        let is_placed = queue.places(members[0].set);
        let (mut best, mut resume_at, mut usable, mut rejections) =
            (None::<FlavorChoice>, None, Vec::new(), Vec::new());
        for (index, (flavor, spec)) in group.flavors.iter().enumerate().take(end).skip(start.unwrap_or(0)) {
            let eligible = members.iter().try_for_each(|it| eligibility::check(it.set, (flavor, spec), group, queue));
            let choice = match eligible.and_then(|()| self.check_quota(index, flavor, requested, assigned)) {
                Ok(choice) => choice,
                Err(rejection) => {
                    rejections.push(rejection);
                    continue;
                }
            };
            if is_placed && choice.worst_mode.preemption_mode != PreemptionMode::NoCandidates {
                usable.push(index);
            }
            if choice.worst_mode.ends_search(fungibility) {
                (best, resume_at) = (Some(choice), Some(index + 1).filter(|next| *next < end));
                break;
            }
            if best.as_ref().is_none_or(|best| choice.worst_mode.is_preferred_to(best.worst_mode, fungibility)) {
                best = Some(choice);
            }
        }
        let best = best.ok_or(rejections)?;
        if is_placed {
            usable.retain(|index| *index != best.index);
            usable.insert(0, best.index);
            self.sequel.usable.insert(slot, usable);
        }
        Ok((best, resume_at))
    }

    /// Asks the oracle for each requested resource in one flavor, on top of what earlier pod sets were `assigned`.
    fn check_quota(
        &mut self,
        index: usize,
        flavor: &Name,
        requested: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<FlavorChoice, FlavorRejection> {
        let mut choice =
            FlavorChoice { index, worst_mode: AssignmentMode::BEST, resources: Vec::with_capacity(requested.len()) };
        for (resource, amount) in requested {
            let flavor_resource = FlavorResource { flavor: flavor.clone(), resource: (*resource).clone() };
            let together = assigned.get(&flavor_resource) + amount;
            let Some(mode) = self.oracle.mode_for(&flavor_resource, together) else {
                return Err(FlavorRejection::Quota(flavor_resource, together));
            };
            if choice.worst_mode.is_preferred_to(mode, self.queue.spec.flavor_fungibility) {
                choice.worst_mode = mode;
            }
            choice.resources.push((flavor_resource, *amount, mode));
        }
        Ok(choice)
    }
}
