//! One group of a queued set as its steps see it: which pods belong in its Workload, and how many that must have room
//! for.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::STATEFUL_SET;
use berth_api::kueue::WorkloadStatus;
use berth_api::meta::{Key, Revision};
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::requests::RequestDefaults;
use berth_workload::store::StoredWorkload;
use jiff::Timestamp;

use super::index::{Group, StoredPod};
use super::layout::{GroupId, MOST_GROUPS, Role};
use super::pod::{GatedPod, Placement, SetPod};
use super::record::{Scale, SetRecord, SetSpec};
use crate::pod_groups::role::allowance;
use crate::reconciler::view::JobView;
use crate::workload_object::workload_name;

/// All that the steps of one group read.
pub(super) struct GroupView<'a> {
    pub jobs: JobView<'a>,
    pub id: &'a GroupId,
    pub group: &'a Group,
    pub set: &'a SetRecord,
    pub spec: &'a SetSpec,
    /// The name of its LocalQueue.
    pub queue: Name,
    pub workload_name: Arc<str>,
    pub workload: Option<&'a StoredWorkload>,
    /// The status of its Workload, which is empty if it has none.
    pub status: WorkloadStatus,
    pub defaults: &'a RequestDefaults<'a>,
    pub now: Timestamp,
}

/// The pods of one pod set of a group.
pub(super) struct Census<'a> {
    pub pod_set: &'a PodSet,
    /// How many pods the Workload must have room for.
    pub needed: u32,
    /// How many pods are in the Workload, fit there and are not being deleted.
    pub members: u32,
    /// The gated pods that fit the pod set and are not in the Workload yet, lowest ordinal first.
    pub candidates: Vec<&'a StoredPod>,
    /// The gated pods that request more than the pod set, and have no Workload of their own yet.
    pub too_large: Vec<&'a StoredPod>,
    /// How many pods of the set run or wait under another Workload, or are about to.
    pub elsewhere: u32,
}

/// The name that Kueue gives the Workload of a set's group.
pub(super) fn name_of_workload(id: &GroupId, set: &SetRecord) -> Arc<str> {
    let name = match id.kind {
        STATEFUL_SET => id.set.name.to_string(),
        _ => format!("{}-{}", id.set.name, id.index),
    };
    let owner = Revision { key: Key::new(&id.set.namespace, &name), ..set.revision.clone() };
    workload_name(id.kind, &owner, None, 0).into()
}

/// How many pods of a pod set a Workload has room for.
pub(super) fn capacity(pod_set: &PodSet, status: &WorkloadStatus) -> u32 {
    pod_set.count.saturating_sub(status.reclaimable(&pod_set.name))
}

/// The pod set that a pod belongs to.
pub(super) fn pod_set_of<'a>(pod: &SetPod, pod_sets: &'a [PodSet]) -> Option<&'a PodSet> {
    let role = if pod.is_worker { Role::Worker } else { Role::Leader };
    pod_sets.iter().find(|pod_set| pod_set.name == role.name() || pod_set.name == Role::Main.name())
}

/// How many pods of a pod set count against a Workload's quota. Those that are being deleted do until they have ended.
pub(super) fn charged_pods(group: &Group, workload: &StoredWorkload, pod_set: &PodSet, now: Timestamp) -> u32 {
    let is_charged = |pod: &SetPod| {
        pod.is_in(&workload.key().name)
            && pod.given_up_at.is_none_or(|time| now < time)
            && pod_set_of(pod, &workload.record.pod_sets).is_some_and(|own| own.name == pod_set.name)
    };
    group.pods().map(|pod| u32::from(is_charged(&pod.record))).sum()
}

impl<'a> GroupView<'a> {
    /// Whether the set is to have this group. A surge group is kept for as long as its controller keeps its pods.
    pub(super) fn is_wanted(&self) -> bool {
        let Scale::Groups { replicas, with_surge, is_updating } = self.spec.scale else { return true };
        let index = self.id.index;
        let is_surge = index < with_surge && (is_updating || self.group.pods().next().is_some());
        index < MOST_GROUPS && (index < replicas || is_surge)
    }

    /// Whether a pod is one that the set is to have. Its controller deletes any other.
    pub(super) fn wants(&self, pod: &SetPod) -> bool {
        match &self.spec.scale {
            Scale::Pods { ordinals, .. } => ordinals.contains(&pod.ordinal),
            Scale::Groups { .. } => self.is_wanted(),
        }
    }

    /// Whether a pod may be given a Workload or deleted for this set. A pod that another set has left must first be
    /// adopted.
    pub(super) fn controls(&self, pod: &SetPod) -> bool {
        pod.controller.as_ref().is_some_and(|uid| self.id.kind != STATEFUL_SET || *uid == self.set.revision.uid)
    }

    /// The Workload, if it holds quota. Its pod sets cannot change then.
    pub(super) fn reserved_workload(&self) -> Option<&'a StoredWorkload> {
        self.workload.filter(|workload| workload.record.is_reserved)
    }

    /// The pod sets that the group's pods must fit: those that hold quota, or else those that will ask for it.
    pub(super) fn pod_sets(&self) -> &'a [PodSet] {
        self.reserved_workload().map_or(&self.spec.pod_sets, |workload| &workload.record.pod_sets)
    }

    pub(super) fn census(&self) -> Vec<Census<'a>> {
        self.pod_sets().iter().map(|pod_set| self.census_of(pod_set)).collect()
    }

    fn census_of(&self, pod_set: &'a PodSet) -> Census<'a> {
        let mut census =
            Census { pod_set, needed: 0, members: 0, candidates: Vec::new(), too_large: Vec::new(), elsewhere: 0 };
        let is_too_large = self.size_check(pod_set);
        for stored in self.group.pods().filter(|pod| !pod.record.is_terminating()) {
            let pod = &stored.record;
            if pod_set_of(pod, self.pod_sets()).is_none_or(|own| own.name != pod_set.name) {
                continue;
            }
            let (is_member, is_ours) = (pod.is_in(&self.workload_name), self.wants(pod) && self.controls(pod));
            match &pod.gated {
                Some(gated) if is_ours && pod.placement != Placement::Alone => {
                    if is_too_large(gated) {
                        census.too_large.push(stored);
                        census.elsewhere += 1;
                    } else if is_member {
                        census.members += 1;
                    } else {
                        census.candidates.push(stored);
                    }
                }
                _ if is_member => census.members += 1,
                _ => census.elsewhere += u32::from(self.wants(pod) && !pod.is_unplaced()),
            }
        }
        census.candidates.sort_by_key(|pod| pod.record.ordinal);
        let asked = self.spec.pod_sets.iter().find(|own| own.name == pod_set.name).map_or(0, |own| own.count);
        let charged = self.reserved_workload().map(|workload| charged_pods(self.group, workload, pod_set, self.now));
        census.needed = asked.saturating_sub(census.elsewhere).max(charged.unwrap_or(0));
        census
    }

    /// Whether a pod requests more than one pod of a pod set has been charged, or will be.
    fn size_check(&self, pod_set: &PodSet) -> impl Fn(&GatedPod) -> bool {
        let assignments = self.status.reservation().into_iter().flat_map(|it| &it.pod_set_assignments);
        let assignment = assignments.into_iter().find(|assignment| assignment.name == pod_set.name);
        let allowance = pod_set.shape.is_ok().then(|| allowance(pod_set, assignment, self.defaults));
        // The Workload of an invalid template says what is wrong, so its pods stay with it.
        move |pod| {
            allowance
                .as_ref()
                .is_some_and(|it| pod.requests.iter().any(|(name, asked)| asked > it.get(name).unwrap_or(&0)))
        }
    }
}
