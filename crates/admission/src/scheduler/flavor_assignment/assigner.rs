//! The search for a Workload's flavors and pod counts, over as many passes as it takes.

use berth_api::kueue::{FlavorPreference, FlavorSearch};
use berth_workload::requests::{PodSetRequests, TotalRequests};

use super::assignment::{AssignmentFailure, FlavorAssignment};
use super::chooser::{Chooser, Scan, Sequel};
use super::oracle::PreemptionOracle;
use crate::scheduler::cluster_queue::ClusterQueue;

/// The most combinations of flavors that are tried for a Workload with several pod sets or resource groups.
const MAX_ATTEMPTS: usize = 256;

/// Assigns flavors to all pod sets of a Workload, with fewer pods if it allows that and does not fit whole.
///
/// Flavor fungibility may settle for a flavor with which the Workload as a whole then fails. The next attempt starts
/// after that flavor. Flavors are chosen on quota alone, so where they have a Topology those that were passed over get
/// an attempt too, at the end. Kueue leaves those out, and waits for ever on a flavor that has quota and no nodes.
pub(in crate::scheduler) fn assign_flavors(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    oracle: &mut impl PreemptionOracle,
) -> Result<FlavorAssignment, AssignmentFailure> {
    let mut assigner = FlavorAssigner { requests, queue, oracle };
    let (mut scan, mut sequel) = (Scan::default(), Sequel::default());
    let mut failure = match assigner.attempt(&scan, &mut sequel) {
        Ok(assignment) => return Ok(assignment),
        Err(failure) => failure,
    };
    let (mut tried, mut runners_up) = (Vec::new(), Vec::new());
    loop {
        runners_up.extend(sequel.runners_up());
        let next = std::mem::take(&mut sequel).next;
        let is_new = |other: &Scan| *other != scan && !tried.contains(other);
        let next = [next].into_iter().chain(runners_up.iter().cloned()).find(is_new);
        let Some(next) = next.filter(|_| tried.len() + 1 < MAX_ATTEMPTS) else { return Err(failure) };
        tried.push(std::mem::replace(&mut scan, next));
        match assigner.attempt(&scan, &mut sequel) {
            Ok(assignment) => return Ok(assignment),
            Err(later) => failure = failure.followed_by(later),
        }
    }
}

/// The inputs of one Workload's flavor assignment.
struct FlavorAssigner<'a, Oracle> {
    requests: &'a TotalRequests,
    queue: &'a ClusterQueue,
    oracle: &'a mut Oracle,
}

impl<Oracle: PreemptionOracle> FlavorAssigner<'_, Oracle> {
    /// Tries the flavors of one scan with all pods, and then with fewer.
    fn attempt(&mut self, scan: &Scan, sequel: &mut Sequel) -> Result<FlavorAssignment, AssignmentFailure> {
        let whole = self.choose(|set| set.count, scan, sequel).and_then(|assignment| {
            if self.fits_as_it_is(&assignment) {
                return Ok(assignment);
            }
            self.room_in_later_flavors(&assignment, scan, &sequel.next)
                .map_or_else(|| self.with_targets(assignment), Ok)
        });
        whole.or_else(|failure| self.attempt_partial(scan, sequel).ok_or(failure))
    }

    fn choose(
        &mut self,
        count: impl Fn(&PodSetRequests) -> u32,
        scan: &Scan,
        sequel: &mut Sequel,
    ) -> Result<FlavorAssignment, AssignmentFailure> {
        Chooser { requests: self.requests, queue: self.queue, oracle: self.oracle, scan, sequel }.choose(count)
    }

    /// Whether an assignment has its quota and its room on nodes with no preemption.
    fn fits_as_it_is(&self, assignment: &FlavorAssignment) -> bool {
        assignment.needing_preemption.is_empty() && self.oracle.has_room(&assignment.pod_sets.to_place(self.requests))
    }

    /// Looks for later flavors that take all pods with no preemption, if `crowded` has quota and lacks only room. That
    /// is what `whenCanPreempt: TryNextFlavor` asks for, although Kueue applies it to quota only.
    fn room_in_later_flavors(
        &mut self,
        crowded: &FlavorAssignment,
        scan: &Scan,
        next: &Scan,
    ) -> Option<FlavorAssignment> {
        let fungibility = self.queue.spec.flavor_fungibility;
        if !crowded.needing_preemption.is_empty() || fungibility.when_can_preempt != FlavorSearch::TryNextFlavor {
            return None;
        }
        let prefers_preemption = fungibility.preference == Some(FlavorPreference::PreemptionOverBorrowing);
        let (mut tried, mut next) = (vec![Scan::default(), scan.clone()], next.clone());
        while !tried.contains(&next) && tried.len() < MAX_ATTEMPTS {
            let mut sequel = Sequel::default();
            let assignment = self.choose(|set| set.count, &next, &mut sequel).ok()?;
            let borrows_more = assignment.borrowing_level > crowded.borrowing_level;
            if !(prefers_preemption && borrows_more) && self.fits_as_it_is(&assignment) {
                return Some(assignment);
            }
            tried.push(std::mem::replace(&mut next, sequel.next));
        }
        None
    }

    /// Finds the preemption targets for an assignment that does not fit as it is.
    fn with_targets(&mut self, mut assignment: FlavorAssignment) -> Result<FlavorAssignment, AssignmentFailure> {
        assignment.contest_placed_pod_sets();
        let pods = assignment.pod_sets.to_place(self.requests);
        if !pods.is_empty() && !self.oracle.could_make_room(&pods) {
            return Err(AssignmentFailure::NoRoom(vec![assignment.pod_sets]));
        }
        assignment.targets = self.oracle.find_targets(&assignment.usage, &pods, &assignment.needing_preemption);
        if assignment.targets.is_empty() { Err(AssignmentFailure::NoTargets(assignment)) } else { Ok(assignment) }
    }

    /// Finds, by bisection, the most pods with which a partial admission succeeds. Each pod set gives up the same
    /// fraction of the pods above its `minCount`, in whole slices. Kueue's counterpart is `PodSetReducer`.
    fn attempt_partial(&mut self, scan: &Scan, sequel: &mut Sequel) -> Option<FlavorAssignment> {
        let optional_pods = |set: &PodSetRequests| u64::from(set.count - set.min_count);
        let all_optional: u64 = self.requests.pod_sets.iter().map(optional_pods).sum();
        let (mut low, mut high, mut best) = (0, all_optional + u64::from(all_optional > 0), None);
        while low < high {
            let dropped = low.midpoint(high);
            let dropped_from =
                |set: &PodSetRequests| u128::from(optional_pods(set)) * u128::from(dropped) / u128::from(all_optional);
            let count = |set: &PodSetRequests| {
                let slice_size = set.topology.as_ref().map_or(1, |request| request.slice_size());
                set.count - u32::try_from(dropped_from(set)).unwrap_or(0) / slice_size * slice_size
            };
            let mut own_sequel = Sequel::default();
            let assignment = self.choose(count, scan, &mut own_sequel);
            if dropped == all_optional {
                sequel.note_fewest_pods(own_sequel);
            }
            match assignment.and_then(|it| if self.fits_as_it_is(&it) { Ok(it) } else { self.with_targets(it) }) {
                Ok(assignment) => (high, best) = (dropped, Some(assignment)),
                Err(_) => low = dropped + 1,
            }
        }
        best
    }
}
