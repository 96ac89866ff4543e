//! The search for a Workload's flavors and pod counts.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::ResourceFlavorSpec;
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::resources::{Amount, FlavorResource, PODS, Usage};

use super::assignment::{AssignedPodSet, AssignmentFailure, FlavorAssignment, FlavorRejection};
use super::mode::{AssignmentMode, PreemptionMode};
use super::node_constraints;
use super::oracle::PreemptionOracle;
use crate::scheduler::cluster_queue::{ClusterQueue, ResolvedResourceGroup};

/// The most combinations of flavors that are tried for a Workload with several pod sets or resource groups.
const MAX_ATTEMPTS: usize = 256;

/// The index of the flavor at which an attempt starts, by the indexes of pod set and resource group. The default is 0.
/// Kueue keeps the same between cycles, as `LastTriedFlavorIdx`.
type StartingFlavors = BTreeMap<(usize, usize), usize>;

/// Assigns flavors to all pod sets of a Workload, with fewer pods if it allows that and does not fit whole.
///
/// Flavor fungibility may settle for a flavor with which the Workload as a whole then fails. The next attempt starts
/// after that flavor.
pub(in crate::scheduler) fn assign_flavors(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    oracle: &mut impl PreemptionOracle,
) -> Result<FlavorAssignment, AssignmentFailure> {
    let mut assigner = FlavorAssigner { requests, queue, oracle };
    let mut tried = vec![StartingFlavors::new()];
    let mut first_failure = None;
    loop {
        let (from, mut next) = (&tried[tried.len() - 1], StartingFlavors::new());
        let failure = match assigner.attempt(|set| set.count, from, &mut next) {
            Ok(assignment) => return Ok(assignment),
            Err(failure) => first_failure.take().unwrap_or(failure),
        };
        if let Some(assignment) = assigner.attempt_partial(from) {
            return Ok(assignment);
        }
        if tried.contains(&next) || tried.len() >= MAX_ATTEMPTS {
            return Err(failure);
        }
        first_failure = Some(failure);
        tried.push(next);
    }
}

/// The inputs of one Workload's flavor assignment.
struct FlavorAssigner<'a, Oracle> {
    requests: &'a TotalRequests,
    queue: &'a ClusterQueue,
    oracle: &'a mut Oracle,
}

/// One flavor for all that a pod set requests from one resource group.
struct FlavorChoice {
    /// The worst mode among the resources, by which the flavor is ranked.
    worst_mode: AssignmentMode,
    resources: Vec<(FlavorResource, Amount, AssignmentMode)>,
}

impl<Oracle: PreemptionOracle> FlavorAssigner<'_, Oracle> {
    /// Finds, by bisection, the most pods with which a partial admission succeeds. Each pod set gives up the same
    /// fraction of the pods above its `minCount`. Kueue's counterpart is `PodSetReducer`.
    fn attempt_partial(&mut self, from: &StartingFlavors) -> Option<FlavorAssignment> {
        let optional_pods = |set: &PodSetRequests| u64::from(set.count - set.min_count);
        let all_optional: u64 = self.requests.pod_sets.iter().map(optional_pods).sum();
        let (mut low, mut high, mut best) = (0, all_optional + u64::from(all_optional > 0), None);
        while low < high {
            let dropped = low.midpoint(high);
            let dropped_from =
                |set: &PodSetRequests| u128::from(optional_pods(set)) * u128::from(dropped) / u128::from(all_optional);
            let count = |set: &PodSetRequests| set.count - u32::try_from(dropped_from(set)).unwrap_or(0);
            match self.attempt(count, from, &mut StartingFlavors::new()) {
                Ok(assignment) => (high, best) = (dropped, Some(assignment)),
                Err(_) => low = dropped + 1,
            }
        }
        best
    }

    /// Tries to assign flavors with the given pod counts, and finds the preemption targets that they need. The search
    /// for each flavor starts at `from`, and `next` is told where a further attempt should start.
    fn attempt(
        &mut self,
        count: impl Fn(&PodSetRequests) -> u32,
        from: &StartingFlavors,
        next: &mut StartingFlavors,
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

    /// Adds the pod set at `index` to an assignment, with one flavor for each resource group that it requests from.
    fn assign_pod_set(
        &mut self,
        assignment: &mut FlavorAssignment,
        index: usize,
        count: u32,
        from: &StartingFlavors,
        next: &mut StartingFlavors,
    ) -> Result<(), AssignmentFailure> {
        let (set, groups) = (&self.requests.pod_sets[index], &self.queue.resource_groups);
        let total = |resource: &Name| {
            if *resource == PODS {
                return Some(Amount::from(count));
            }
            set.per_pod.iter().find(|(name, _)| name == resource).map(|(_, amount)| amount * Amount::from(count))
        };
        let is_covered = |resource| groups.iter().any(|group| group.resources.contains(resource));
        if let Some((resource, _)) =
            set.per_pod.iter().find(|(name, amount)| *amount > 0 && count > 0 && !is_covered(name))
        {
            return Err(AssignmentFailure::Uncovered { pod_set: set.name.clone(), resource: resource.clone() });
        }

        let (mut amounts, mut next_starts) = (Vec::new(), Vec::new());
        for (group_index, group) in groups.iter().enumerate() {
            let requested: Vec<_> =
                group.resources.iter().filter_map(|resource| Some((resource, total(resource)?))).collect();
            if requested.is_empty() {
                continue;
            }
            let start = from.get(&(index, group_index)).copied().unwrap_or(0);
            let (choice, resume_at) = (self.find_flavor(set, group, start, &requested, &assignment.usage))
                .map_err(|rejections| AssignmentFailure::NoFlavor { pod_set: set.name.clone(), rejections })?;
            next_starts.extend(resume_at.map(|at| ((index, group_index), at)));
            for (flavor_resource, amount, mode) in choice.resources {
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
        next.extend(next_starts);
        assignment.pod_sets.0.push(AssignedPodSet { name: set.name.clone(), count, amounts });
        Ok(())
    }

    /// Finds a pod set's best flavor in a resource group. If flavor fungibility ended the search before the last
    /// flavor, it also returns the index of the next. Kueue's counterpart is `findFlavorForPodSets`.
    fn find_flavor(
        &mut self,
        set: &PodSetRequests,
        group: &ResolvedResourceGroup,
        start: usize,
        requested: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<(FlavorChoice, Option<usize>), Vec<FlavorRejection>> {
        let fungibility = self.queue.spec.flavor_fungibility;
        let (mut best, mut rejections) = (None::<FlavorChoice>, Vec::new());
        for (index, (flavor, spec)) in group.flavors.iter().enumerate().skip(start) {
            let checked =
                check_eligible(set, flavor, spec).and_then(|()| self.check_quota(flavor, requested, assigned));
            match checked {
                Err(rejection) => rejections.push(rejection),
                Ok(choice) if choice.worst_mode.ends_search(fungibility) => {
                    return Ok((choice, Some(index + 1).filter(|next| *next < group.flavors.len())));
                }
                Ok(choice)
                    if best
                        .as_ref()
                        .is_none_or(|best| choice.worst_mode.is_preferred_to(best.worst_mode, fungibility)) =>
                {
                    best = Some(choice);
                }
                Ok(_) => {}
            }
        }
        best.map(|best| (best, None)).ok_or(rejections)
    }

    /// Asks the oracle for each requested resource in one flavor, on top of what earlier pod sets were `assigned`.
    fn check_quota(
        &mut self,
        flavor: &Name,
        requested: &[(&Name, Amount)],
        assigned: &Usage,
    ) -> Result<FlavorChoice, FlavorRejection> {
        let mut choice =
            FlavorChoice { worst_mode: AssignmentMode::BEST, resources: Vec::with_capacity(requested.len()) };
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

/// Checks all that can keep a pod set from a flavor, apart from quota.
fn check_eligible(set: &PodSetRequests, flavor: &Name, spec: &ResourceFlavorSpec) -> Result<(), FlavorRejection> {
    node_constraints::check(spec, &set.constraints)
        .map_err(|mismatch| FlavorRejection::Nodes { flavor: flavor.clone(), mismatch })?;
    if set.over_budget_flavors.contains(flavor) {
        return Err(FlavorRejection::OverBudget { flavor: flavor.clone() });
    }
    Ok(())
}
