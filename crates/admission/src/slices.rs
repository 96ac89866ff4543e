//! The quota and the room of a slice that replaces another.
//!
//! The scheduler sees only what the new slice adds, as if that were a Workload of its own. What is stored is the full size.
//! While both slices have quota, the new one counts for what it has beyond the old, so the pods that they share count once.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Admission, PodSetAssignment};
use berth_core::quantity::Quantity;
use berth_workload::conditions::StatusReadings;
use berth_workload::pending_reason::PendingReason;
use berth_workload::record::{Second, WorkloadRecord, held_count};
use berth_workload::requests::{HeldPods, PodSetRequests, TotalRequests};
use berth_workload::resources::{self, Amount, Usage};
use berth_workload::topology::{PlacedPodSet, Placement, Placements};

use crate::scheduler::cluster_queue::ClusterQueue;

/// Leaves out of a slice's requests the pods for which the `old` one has quota.
pub(crate) fn leave_out_held_pods(
    requests: &mut TotalRequests,
    old: &WorkloadRecord,
    queue: &ClusterQueue,
) -> Result<(), PendingReason> {
    let status = old.status();
    let Some(admission) = status.reservation().filter(|admission| admission.cluster_queue == queue.name) else {
        let old = &old.revision.key.name;
        return Err(PendingReason::Invalid(format!("it replaces Workload {old}, which is in another ClusterQueue")));
    };
    for set in &mut requests.pod_sets {
        let declared = old.pod_sets.iter().find(|declared| declared.name == set.name);
        let Some((declared, assignment)) = declared.zip(assignment_of(admission, &set.name)) else { continue };
        let (admitted, held) = (assignment.count.unwrap_or(declared.count), held_count(&status, declared));
        let count = paid_count(set, assignment, (held, admitted), queue).min(set.count);
        (set.count, set.min_count) = (set.count - count, set.count - count);
        let (slice, flavors) = (old.revision.key.clone(), assignment.flavors.clone());
        let placement = held_placement(old, &set.name);
        set.held = Some(Arc::new(HeldPods { slice, count, flavors, placement }));
    }
    Ok(())
}

/// For how many pods an assignment pays at today's charge, which a new LimitRange or setting may have raised.
fn paid_count(
    set: &PodSetRequests,
    assignment: &PodSetAssignment,
    (held, admitted): (u32, u32),
    queue: &ClusterQueue,
) -> u32 {
    let is_covered = |resource: &Name| queue.resource_groups.iter().any(|group| group.resources.contains(resource));
    let paid =
        set.per_pod.iter().filter(|(resource, each)| *each > 0 && is_covered(resource)).map(|(resource, each)| {
            let stated = assignment.resource_usage.get(resource).and_then(|text| Quantity::try_from(text).ok());
            let total = stated.map_or(0, |stated| resources::amount(resource, stated)).max(0);
            u32::try_from(total * Amount::from(held) / Amount::from(admitted.max(1)) / each).unwrap_or(held)
        });
    paid.fold(held, u32::min)
}

/// Adds the held pods to an admission that the scheduler has made for the others.
pub(crate) fn add_held_pods(admission: &mut Admission, requests: &TotalRequests) {
    for (assignment, set) in admission.pod_set_assignments.iter_mut().zip(&requests.pod_sets) {
        let Some(held) = &set.held else { continue };
        let whole = PodSetRequests { count: set.full_count(), ..set.clone() };
        assignment.count = Some(whole.count);
        for (resource, text) in &mut assignment.resource_usage {
            *text = resources::text(resource, whole.total(resource));
        }
        if let Some(kept) = held.placement.as_ref().filter(|_| assignment.delayed_topology_request.is_none()) {
            let placement = match placement_of(assignment) {
                Some(new) if new.levels() == kept.levels() => kept.joined(&new),
                new => new.unwrap_or_else(|| kept.clone()),
            };
            assignment.topology_assignment = Some(placement.encode());
        }
    }
}

/// The quota that a slice has beyond that of the `old` one.
pub(crate) fn usage_beyond(usage: &Usage, old: &WorkloadRecord, queue: &Name) -> Usage {
    let held = old.reservation.as_deref().filter(|held| held.queue == *queue);
    usage.iter().map(|(it, amount)| (it, (amount - held.map_or(0, |held| held.usage.get(it))).max(0))).collect()
}

/// The places that a slice has beyond those of the `old` one.
pub(crate) fn placements_beyond(placements: &Placements, old: &WorkloadRecord) -> Placements {
    let beyond = |set: &PlacedPodSet| match held_placement(old, &set.name) {
        Some(held) => PlacedPodSet { placement: set.placement.beyond(&held), ..set.clone() },
        None => set.clone(),
    };
    placements.iter().map(beyond).collect()
}

/// The places that a slice holds for a pod set. One that has quota for no pods holds none.
pub(crate) fn held_placement(slice: &WorkloadRecord, pod_set: &Name) -> Option<Placement> {
    let status = slice.status();
    slice.pod_sets.iter().find(|set| set.name == *pod_set && held_count(&status, set) > 0)?;
    placement_of(assignment_of(status.reservation()?, pod_set)?)
}

/// How long a slice and those before it have run, if there is a limit on that.
pub(crate) fn execution_seconds(slice: &WorkloadRecord, now: Second) -> Option<i32> {
    i32::try_from(Second::from(slice.max_seconds?) - slice.declared_seconds(now)?).ok()
}

fn assignment_of<'a>(admission: &'a Admission, pod_set: &Name) -> Option<&'a PodSetAssignment> {
    admission.pod_set_assignments.iter().find(|assignment| assignment.name == *pod_set)
}

fn placement_of(assignment: &PodSetAssignment) -> Option<Placement> {
    Placement::decode(assignment.topology_assignment.as_ref()?).ok()
}
