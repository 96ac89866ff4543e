//! How the labels of a pod give its rank in its pod set.

use berth_api::Name;
use berth_api::kueue::{Admission, PodSetAssignment};
use berth_workload::record::WorkloadRecord;

use super::pod::TopologyPod;

/// The rule for the pods of one pod set.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ranking {
    pod_index_label: Name,
    sub_groups: Option<SubGroups>,
    /// The number of pods of the group's leader, if these are its workers. Their indexes start after the leader's.
    leaders: u32,
}

/// The equal parts of a pod set in each of which the indexes start again, as they do in the Jobs of a JobSet.
#[derive(Debug, PartialEq, Eq)]
struct SubGroups {
    index_label: Name,
    count: u32,
    size: u32,
}

impl Ranking {
    /// The rule for an assigned pod set. `None` if its Workload does not say how its pods are numbered.
    pub(super) fn of(workload: &WorkloadRecord, admission: &Admission, own: &PodSetAssignment) -> Option<Self> {
        let declared = |assignment: &PodSetAssignment| workload.pod_sets.iter().find(|it| it.name == assignment.name);
        let count = |assignment: &PodSetAssignment| assignment.count.or(declared(assignment).map(|it| it.count));
        let group = |assignment| declared(assignment)?.topology.as_ref().ok()?.as_ref()?.group.as_ref();
        let (_, request) = workload.placed_requests.iter().find(|(name, _)| *name == own.name)?;
        let sub_groups = match &request.sub_group_index_label {
            Some(label) => {
                let parts = u32::try_from(request.sub_group_count?).ok()?;
                Some(SubGroups { index_label: label.clone(), count: parts, size: count(own)?.checked_div(parts)? })
            }
            None => None,
        };
        let members = admission.pod_set_assignments.iter().filter(|it| group(own).is_some() && group(it) == group(own));
        let leader = members.min_by_key(|it| count(it)).filter(|leader| leader.name != own.name);
        let leaders = leader.and_then(count).unwrap_or(0);
        Some(Self { pod_index_label: request.pod_index_label.clone()?, sub_groups, leaders })
    }

    /// A pod's rank. `None` if a label is missing or out of range.
    pub(super) fn rank(&self, pod: &TopologyPod) -> Option<u64> {
        let index = pod.number(&self.pod_index_label)?;
        let before = match &self.sub_groups {
            Some(SubGroups { index_label, count, size }) => {
                u64::from(pod.number(index_label).filter(|part| part < count && index < *size)?) * u64::from(*size)
            }
            None => 0,
        };
        (before + u64::from(index)).checked_add_signed(-i64::from(pod.index_offset?) - i64::from(self.leaders))
    }
}
