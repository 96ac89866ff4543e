//! Chooses a flavor for each resource of each pod set, and a smaller size where that is allowed.

pub(crate) mod diagnosis;
pub(crate) mod grade;
mod nodes;

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::{Admission, PodSetAssignment};
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::resources;
use berth_workload::resources::{Amount, FlavorResource, PODS, Usage};

use self::grade::{AssignmentMode, Fit};
use super::cluster_queue::{Group, Queue};
use super::preemption::Victim;

/// Bounds the combinations of flavors that are tried for several pod sets or resource groups.
const MOST_ATTEMPTS: usize = 256;

/// Says how quota could be had.
pub(crate) trait PreemptionOracle {
    /// `None` if it cannot.
    fn grade(&mut self, pair: &FlavorResource, amount: Amount) -> Option<AssignmentMode>;

    /// Whom to evict so that `usage` fits. Empty if that cannot be done.
    fn victims(&mut self, usage: &Usage, contested: &[FlavorResource]) -> Vec<Victim>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FlavorAssignment {
    pub assignment: PodSetAssignments,
    pub usage: Usage,
    pub borrowing_level: u32,
    /// The pairs of which too little is free.
    contested: Vec<FlavorResource>,
    pub victims: Vec<Victim>,
}

/// What an [`Admission`] says, in a fraction of its size.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodSetAssignments(Vec<PlacedSet>);

#[derive(Clone, Debug)]
struct PlacedSet {
    name: Name,
    count: u32,
    amounts: Vec<(FlavorResource, Amount)>,
}

impl PodSetAssignments {
    pub(crate) fn uses(&self, flavor: &Name) -> bool {
        self.0.iter().flat_map(|set| &set.amounts).any(|(pair, _)| pair.flavor == *flavor)
    }

    pub(crate) fn admission(&self, queue: &Name) -> Admission {
        let assignment = |PlacedSet { name, count, amounts }: &PlacedSet| PodSetAssignment {
            name: name.clone(),
            flavors: amounts.iter().map(|(pair, _)| (pair.resource.clone(), pair.flavor.clone())).collect(),
            resource_usage: (amounts.iter())
                .map(|(pair, amount)| (pair.resource.clone(), resources::text(&pair.resource, *amount)))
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
pub(crate) enum Obstacle {
    Uncovered {
        pod_set: Name,
        resource: Name,
    },
    NoFlavor {
        pod_set: Name,
        refusals: Vec<Refusal>,
    },
    /// It would fit but for others, who cannot be evicted.
    Occupied(FlavorAssignment),
}

#[derive(Debug)]
pub(crate) enum Refusal {
    Nodes {
        flavor: Name,
        why: nodes::Mismatch,
    },
    /// The amount includes what earlier pod sets took.
    Quota(FlavorResource, Amount),
}

/// Where each scan of a resource group starts, by the index of pod set and group. Absent is the first flavor.
type Cursors = BTreeMap<(usize, usize), usize>;

/// A scan may settle for a flavor with which the whole Workload then fails. The next attempt starts behind that one.
pub(crate) fn place(
    requests: &TotalRequests,
    queue: &Queue,
    judge: &mut impl PreemptionOracle,
) -> Result<FlavorAssignment, Obstacle> {
    let mut search = Search { requests, queue, judge };
    let mut tried = vec![Cursors::new()];
    let mut first_obstacle = None;
    loop {
        let (from, mut next) = (&tried[tried.len() - 1], Cursors::new());
        let obstacle = match search.attempt(|set| set.count, from, &mut next) {
            Ok(placement) => return Ok(placement),
            Err(obstacle) => first_obstacle.take().unwrap_or(obstacle),
        };
        if let Some(placement) = search.shrink(from) {
            return Ok(placement);
        }
        if tried.contains(&next) || tried.len() >= MOST_ATTEMPTS {
            return Err(obstacle);
        }
        first_obstacle = Some(obstacle);
        tried.push(next);
    }
}

struct Search<'a, J> {
    requests: &'a TotalRequests,
    queue: &'a Queue,
    judge: &'a mut J,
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
        let most_dropped: u64 = self.requests.sets.iter().map(spare).sum();
        let (mut low, mut high, mut best) = (0, most_dropped + u64::from(most_dropped > 0), None);
        while low < high {
            let dropped = low.midpoint(high);
            let part = |set: &PodSetRequests| u128::from(spare(set)) * u128::from(dropped) / u128::from(most_dropped);
            let count = |set: &PodSetRequests| set.count - u32::try_from(part(set)).unwrap_or(0);
            match self.attempt(count, from, &mut Cursors::new()) {
                Ok(placement) => (high, best) = (dropped, Some(placement)),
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
    ) -> Result<FlavorAssignment, Obstacle> {
        let mut placement = FlavorAssignment::default();
        for (index, set) in self.requests.sets.iter().enumerate() {
            self.place_set(&mut placement, index, count(set), from, next)?;
        }
        if !placement.contested.is_empty() {
            placement.victims = self.judge.victims(&placement.usage, &placement.contested);
            if placement.victims.is_empty() {
                return Err(Obstacle::Occupied(placement));
            }
        }
        Ok(placement)
    }

    fn place_set(
        &mut self,
        placement: &mut FlavorAssignment,
        index: usize,
        count: u32,
        from: &Cursors,
        next: &mut Cursors,
    ) -> Result<(), Obstacle> {
        let (set, groups) = (&self.requests.sets[index], &self.queue.groups);
        let total = |resource: &Name| match set.per_pod.iter().find(|(name, _)| name == resource) {
            _ if *resource == PODS => Some(Amount::from(count)),
            found => found.map(|(_, amount)| amount * Amount::from(count)),
        };
        let is_covered = |resource| groups.iter().any(|group| group.resources.contains(resource));
        if let Some((resource, _)) =
            set.per_pod.iter().find(|(name, amount)| *amount > 0 && count > 0 && !is_covered(name))
        {
            return Err(Obstacle::Uncovered { pod_set: set.name.clone(), resource: resource.clone() });
        }

        let (mut amounts, mut resumptions) = (Vec::new(), Vec::new());
        for (group_index, group) in groups.iter().enumerate() {
            let wanted: Vec<_> =
                group.resources.iter().filter_map(|resource| Some((resource, total(resource)?))).collect();
            if wanted.is_empty() {
                continue;
            }
            let start = from.get(&(index, group_index)).copied().unwrap_or(0);
            let (choice, resume_at) = (self.scan(set, group, start, &wanted, &placement.usage))
                .map_err(|refusals| Obstacle::NoFlavor { pod_set: set.name.clone(), refusals })?;
            resumptions.extend(resume_at.map(|at| ((index, group_index), at)));
            for (pair, amount, grade) in choice.parts {
                placement.usage.add(&pair, amount);
                placement.borrowing_level = placement.borrowing_level.max(grade.borrowing_level);
                if grade.fit != Fit::Free && !placement.contested.contains(&pair) {
                    placement.contested.push(pair.clone());
                }
                amounts.push((pair, amount));
            }
        }
        next.extend(resumptions);
        placement.assignment.0.push(PlacedSet { name: set.name.clone(), count, amounts });
        Ok(())
    }

    /// Returns the best flavor, and the next one if the scan stopped early.
    fn scan(
        &mut self,
        set: &PodSetRequests,
        group: &Group,
        start: usize,
        wanted: &[(&Name, Amount)],
        taken: &Usage,
    ) -> Result<(Choice, Option<usize>), Vec<Refusal>> {
        let rules = self.queue.spec.flavor_fungibility;
        let (mut best, mut refusals) = (None::<Choice>, Vec::new());
        for (index, (flavor, spec)) in group.flavors.iter().enumerate().skip(start) {
            let judged = nodes::admit(spec, &set.constraints)
                .and(if set.barred.contains(flavor) { Err(nodes::Mismatch::Budget) } else { Ok(()) })
                .map_err(|why| Refusal::Nodes { flavor: flavor.clone(), why })
                .and_then(|()| self.judge_flavor(flavor, wanted, taken));
            match judged {
                Err(refusal) => refusals.push(refusal),
                Ok(choice) if choice.worst.ends_search(rules) => {
                    return Ok((choice, Some(index + 1).filter(|next| *next < group.flavors.len())));
                }
                Ok(choice) if best.as_ref().is_none_or(|best| choice.worst.beats(best.worst, rules)) => {
                    best = Some(choice);
                }
                Ok(_) => {}
            }
        }
        best.map(|best| (best, None)).ok_or(refusals)
    }

    fn judge_flavor(&mut self, flavor: &Name, wanted: &[(&Name, Amount)], taken: &Usage) -> Result<Choice, Refusal> {
        let mut choice = Choice { worst: AssignmentMode::BEST, parts: Vec::with_capacity(wanted.len()) };
        for (resource, amount) in wanted {
            let pair = FlavorResource { flavor: flavor.clone(), resource: (*resource).clone() };
            let together = taken.get(&pair) + amount;
            let Some(grade) = self.judge.grade(&pair, together) else { return Err(Refusal::Quota(pair, together)) };
            if choice.worst.beats(grade, self.queue.spec.flavor_fungibility) {
                choice.worst = grade;
            }
            choice.parts.push((pair, *amount, grade));
        }
        Ok(choice)
    }
}
