//! The check of a stored reservation that the scheduler may not have counted as it is now.
//!
//! Quota and room can be taken without the scheduler in two ways: by a former leader's late write, and by a job that
//! restarts finished pods.

use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;

use crate::cluster_view::ClusterView;
use crate::reservations::Reservations;
use crate::scheduler::cache::Cache;
use crate::scheduler::workload::ReservingWorkload;

/// What the check of a reservation has found.
pub(crate) enum Verdict {
    Fits,
    /// Its quota fits, and whether its nodes have been given to others too cannot be seen.
    RoomUnknown,
    /// It must be evicted, with this message.
    Exceeds(&'static str),
}

pub(crate) fn verify(
    record: &WorkloadRecord,
    reserving: &ReservingWorkload,
    reservations: &Reservations,
    cluster: ClusterView,
    cache: &mut Cache,
) -> Verdict {
    let (key, growth) = (&record.revision.key, growth(record, cluster));
    let may_lack_quota = growth.is_some() || reservations.is_unverified(key);
    if growth == Some(Growth::BeyondAdmission) || (may_lack_quota && cache.is_overdrawn(reserving)) {
        return Verdict::Exceeds(match growth {
            Some(_) => "Its job is restarting finished pods, and the Workload no longer has quota for them",
            None => "Its quota was reserved by a former leader, and does not fit beside what others hold",
        });
    }
    let may_lack_room =
        (growth.is_some() || reservations.are_placements_unverified(key)) && cache.has_nodes_of(reserving);
    match growth {
        _ if may_lack_room && !cache.are_nodes_listed => Verdict::RoomUnknown,
        _ if !(may_lack_room && cache.is_overcommitted(reserving)) => Verdict::Fits,
        Some(_) => Verdict::Exceeds("Its job is restarting finished pods, and their nodes have been given to others"),
        None => Verdict::Exceeds("Its nodes were chosen by a former leader, and have been given to others too"),
    }
}

/// How far a job has taken back pods that its Workload had stored as reclaimable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Growth {
    WithinAdmission,
    /// It needs more pods than were ever admitted.
    BeyondAdmission,
}

/// How far a Workload's job needs its reclaimable pods again. `None` if it needs none of them.
fn growth(workload: &WorkloadRecord, cluster: ClusterView) -> Option<Growth> {
    let needed_pods = cluster.jobs.managed_job(workload)?.needed_pods;
    let status = workload.status();
    let grown = workload.pod_sets.iter().filter(|set| needed_pods.reclaimable(set) < status.reclaimable(&set.name));
    let growth_of = |set: &PodSet| {
        let assignment = status.admission.iter().flat_map(|it| &it.pod_set_assignments).find(|it| it.name == set.name);
        let needed = set.count - needed_pods.reclaimable(set);
        let is_beyond =
            set.min_count.is_none() && assignment.and_then(|it| it.count).is_some_and(|count| count < needed);
        if is_beyond { Growth::BeyondAdmission } else { Growth::WithinAdmission }
    };
    grown.map(growth_of).max()
}
