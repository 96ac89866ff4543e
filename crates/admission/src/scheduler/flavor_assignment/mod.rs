//! Chooses a flavor for each resource of each pod set, and a smaller size where that is allowed.

pub(crate) mod diagnosis;
pub(crate) mod mode;
mod node_constraints;

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::{Admission, PodSetAssignment};
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::resources;
use berth_workload::resources::{Amount, FlavorResource, PODS, Usage};

use self::mode::{AssignmentMode, PreemptionMode};
use super::cluster_queue::{ClusterQueue, ResolvedResourceGroup};
use super::preemption::PreemptionTarget;

/// Bounds the combinations of flavors that are tried for several pod sets or resource groups.
const MAX_ATTEMPTS: usize = 256;

/// Says how quota could be had.
pub(crate) trait PreemptionOracle {
    /// `None` if it cannot.
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode>;

    /// Whom to evict so that `usage` fits. Empty if that cannot be done.
    fn find_targets(&mut self, usage: &Usage, needing_preemption: &[FlavorResource]) -> Vec<PreemptionTarget>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FlavorAssignment {
    pub pod_sets: PodSetAssignments,
    pub usage: Usage,
    pub borrowing_level: u32,
    /// The pairs of which too little is free.
    needing_preemption: Vec<FlavorResource>,
    pub targets: Vec<PreemptionTarget>,
}

/// What an [`Admission`] says, in a fraction of its size.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodSetAssignments(Vec<AssignedPodSet>);

#[derive(Clone, Debug)]
struct AssignedPodSet {
    name: Name,
    count: u32,
    amounts: Vec<(FlavorResource, Amount)>,
}

impl PodSetAssignments {
    pub(crate) fn uses(&self, flavor: &Name) -> bool {
        self.0.iter().flat_map(|set| &set.amounts).any(|(flavor_resource, _)| flavor_resource.flavor == *flavor)
    }

    pub(crate) fn admission(&self, queue: &Name) -> Admission {
        let assignment = |AssignedPodSet { name, count, amounts }: &AssignedPodSet| PodSetAssignment {
            name: name.clone(),
            flavors: amounts
                .iter()
                .map(|(flavor_resource, _)| (flavor_resource.resource.clone(), flavor_resource.flavor.clone()))
                .collect(),
            resource_usage: (amounts.iter())
                .map(|(flavor_resource, amount)| {
                    (flavor_resource.resource.clone(), resources::text(&flavor_resource.resource, *amount))
                })
                .collect(),
            count: Some(*count),
            unknown: Default::default(),
        };
        let pod_set_assignments = self.0.iter().map(assignment).collect();
        Admission { cluster_queue: queue.clone(), pod_set_assignments, unknown: Default::default() }
    }
}

/// Why the full size was not placed.
#[derive(Debug)]
pub(crate) enum AssignmentFailure {
    Uncovered {
        pod_set: Name,
        resource: Name,
    },
    NoFlavor {
        pod_set: Name,
        rejections: Vec<FlavorRejection>,
    },
    /// It would fit but for others, who cannot be evicted.
    NoTargets(FlavorAssignment),
}

#[derive(Debug)]
pub(crate) enum FlavorRejection {
    Nodes {
        flavor: Name,
        why: node_constraints::Mismatch,
    },
    /// The amount includes what earlier pod sets took.
    Quota(FlavorResource, Amount),
}

/// Where each scan of a resource group starts, by the index of pod set and group. Absent is the first flavor.
type Cursors = BTreeMap<(usize, usize), usize>;

/// A scan may settle for a flavor with which the whole Workload then fails. The next attempt starts behind that one.
pub(crate) fn assign_flavors(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    oracle: &mut impl PreemptionOracle,
) -> Result<FlavorAssignment, AssignmentFailure> {
    let mut search = Search { requests, queue, oracle };
    let mut tried = vec![Cursors::new()];
    let mut first_failure = None;
    loop {
        let (from, mut next) = (&tried[tried.len() - 1], Cursors::new());
        let failure = match search.attempt(|set| set.count, from, &mut next) {
            Ok(assignment) => return Ok(assignment),
            Err(failure) => first_failure.take().unwrap_or(failure),
        };
        if let Some(assignment) = search.shrink(from) {
            return Ok(assignment);
        }
        if tried.contains(&next) || tried.len() >= MAX_ATTEMPTS {
            return Err(failure);
        }
        first_failure = Some(failure);
        tried.push(next);
    }
}

struct Search<'a, J> {
    requests: &'a TotalRequests,
    queue: &'a ClusterQueue,
    oracle: &'a mut J,
}

/// One flavor for one group's resources.
struct Choice {
    worst: AssignmentMode,
    parts: Vec<(FlavorResource, Amount, AssignmentMode)>,
}

impl<J: PreemptionOracle> Search<'_, J> {
    /// Finds the largest size below the full one by bisection.
    fn shrink(&mut self, from: &Cursors) -> Option<FlavorAssignment> {
        let spare = |set: &PodSetRequests| u64::from(set.count - set.min_count);
        let most_dropped: u64 = self.requests.pod_sets.iter().map(spare).sum();
        let (mut low, mut high, mut best) = (0, most_dropped + u64::from(most_dropped > 0), None);
        while low < high {
            let dropped = low.midpoint(high);
            let part = |set: &PodSetRequests| u128::from(spare(set)) * u128::from(dropped) / u128::from(most_dropped);
            let count = |set: &PodSetRequests| set.count - u32::try_from(part(set)).unwrap_or(0);
            match self.attempt(count, from, &mut Cursors::new()) {
                Ok(assignment) => (high, best) = (dropped, Some(assignment)),
                Err(_) => low = dropped + 1,
            }
        }
        best
    }

    fn attempt(
        &mut self,
        count: impl Fn(&PodSetRequests) -> u32,
        from: &Cursors,
        next: &mut Cursors,
    ) -> Result<FlavorAssignment, AssignmentFailure> {
        let mut assignment = FlavorAssignment::default();
        for (index, set) in self.requests.pod_sets.iter().enumerate() {
            self.assign_pod_set(&mut assignment, index, count(set), from, next)?;
        }
        if !assignment.needing_preemption.is_empty() {
            assignment.targets = self.oracle.find_targets(&assignment.usage, &assignment.needing_preemption);
            if assignment.targets.is_empty() {
                return Err(AssignmentFailure::NoTargets(assignment));
            }
        }
        Ok(assignment)
    }

    fn assign_pod_set(
        &mut self,
        assignment: &mut FlavorAssignment,
        index: usize,
        count: u32,
        from: &Cursors,
        next: &mut Cursors,
    ) -> Result<(), AssignmentFailure> {
        let (set, groups) = (&self.requests.pod_sets[index], &self.queue.resource_groups);
        let total = |resource: &Name| match set.per_pod.iter().find(|(name, _)| name == resource) {
            _ if *resource == PODS => Some(Amount::from(count)),
            found => found.map(|(_, amount)| amount * Amount::from(count)),
        };
        let is_covered = |resource| groups.iter().any(|group| group.resources.contains(resource));
        if let Some((resource, _)) =
            set.per_pod.iter().find(|(name, amount)| *amount > 0 && count > 0 && !is_covered(name))
        {
            return Err(AssignmentFailure::Uncovered { pod_set: set.name.clone(), resource: resource.clone() });
        }

        let (mut amounts, mut resumptions) = (Vec::new(), Vec::new());
        for (group_index, group) in groups.iter().enumerate() {
            let wanted: Vec<_> =
                group.resources.iter().filter_map(|resource| Some((resource, total(resource)?))).collect();
            if wanted.is_empty() {
                continue;
            }
            let start = from.get(&(index, group_index)).copied().unwrap_or(0);
            let (choice, resume_at) = (self.scan(set, group, start, &wanted, &assignment.usage))
                .map_err(|rejections| AssignmentFailure::NoFlavor { pod_set: set.name.clone(), rejections })?;
            resumptions.extend(resume_at.map(|at| ((index, group_index), at)));
            for (flavor_resource, amount, mode) in choice.parts {
                assignment.usage.add(&flavor_resource, amount);
                assignment.borrowing_level = assignment.borrowing_level.max(mode.borrowing_level);
                if mode.preemption_mode != PreemptionMode::Fit
                    && !assignment.needing_preemption.contains(&flavor_resource)
                {
                    assignment.needing_preemption.push(flavor_resource.clone());
                }
                amounts.push((flavor_resource, amount));
            }
        }
        next.extend(resumptions);
        assignment.pod_sets.0.push(AssignedPodSet { name: set.name.clone(), count, amounts });
        Ok(())
    }

    /// Returns the best flavor, and the next one if the scan stopped early.
    fn scan(
        &mut self,
        set: &PodSetRequests,
        group: &ResolvedResourceGroup,
        start: usize,
        wanted: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<(Choice, Option<usize>), Vec<FlavorRejection>> {
        let rules = self.queue.spec.flavor_fungibility;
        let (mut best, mut rejections) = (None::<Choice>, Vec::new());
        for (index, (flavor, spec)) in group.flavors.iter().enumerate().skip(start) {
            let checked = node_constraints::check(spec, &set.constraints)
                .and(if set.over_budget_flavors.contains(flavor) {
                    Err(node_constraints::Mismatch::Budget)
                } else {
                    Ok(())
                })
                .map_err(|why| FlavorRejection::Nodes { flavor: flavor.clone(), why })
                .and_then(|()| self.check_flavor(flavor, wanted, assigned));
            match checked {
                Err(rejection) => rejections.push(rejection),
                Ok(choice) if choice.worst.ends_search(rules) => {
                    return Ok((choice, Some(index + 1).filter(|next| *next < group.flavors.len())));
                }
                Ok(choice) if best.as_ref().is_none_or(|best| choice.worst.beats(best.worst, rules)) => {
                    best = Some(choice);
                }
                Ok(_) => {}
            }
        }
        best.map(|best| (best, None)).ok_or(rejections)
    }

    fn check_flavor(
        &mut self,
        flavor: &Name,
        wanted: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<Choice, FlavorRejection> {
        let mut choice = Choice { worst: AssignmentMode::BEST, parts: Vec::with_capacity(wanted.len()) };
        for (resource, amount) in wanted {
            let flavor_resource = FlavorResource { flavor: flavor.clone(), resource: (*resource).clone() };
            let together = assigned.get(&flavor_resource) + amount;
            let Some(mode) = self.oracle.mode_for(&flavor_resource, together) else {
                return Err(FlavorRejection::Quota(flavor_resource, together));
            };
            if choice.worst.beats(mode, self.queue.spec.flavor_fungibility) {
                choice.worst = mode;
            }
            choice.parts.push((flavor_resource, *amount, mode));
        }
        Ok(choice)
    }
}
