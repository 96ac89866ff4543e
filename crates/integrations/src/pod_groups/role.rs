//! The members of a pod group that have one role, measured against their pod set.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr;

use berth_api::Name;
use berth_api::kueue::{PodSetAssignment, WorkloadStatus};
use berth_core::quantity::Quantity;
use berth_core::requests::Quantities;
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;
use berth_workload::resources::{Amount, amount};
use jiff::Timestamp;

use super::group::{Member, PodGroup};
use super::managed_pod::PodState;

/// One pod set of a group's Workload, and the pods that name it.
pub(crate) struct Role<'a> {
    pub pod_set: &'a PodSet,
    assignment: Option<&'a PodSetAssignment>,
    /// How many of its places a set has given back, as it does when it is scaled down.
    given_back: u32,
    group: &'a PodGroup,
    /// The last shape that was found to fit. Pods that are alike share theirs, so most need no comparison.
    known_to_fit: Cell<Option<&'a PodSet>>,
}

impl<'a> Role<'a> {
    pub(crate) fn new(
        pod_set: &'a PodSet,
        workload: &WorkloadRecord,
        status: &'a WorkloadStatus,
        group: &'a PodGroup,
    ) -> Self {
        let assignments = status.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
        let assignment = assignments.into_iter().find(|assignment| assignment.name == pod_set.name);
        let given_back = workload.set_link.as_ref().map_or(0, |_| status.reclaimable(&pod_set.name));
        Self { pod_set, assignment, given_back, group, known_to_fit: Cell::new(None) }
    }

    /// How many places it has. An admission leaves out the pods that had succeeded by then, which keep their places.
    fn size(&self) -> usize {
        let admitted = self.assignment.and_then(|it| it.count).unwrap_or(self.pod_set.count);
        (admitted as usize + self.in_state(PodState::Succeeded).count())
            .min(self.pod_set.count.saturating_sub(self.given_back) as usize)
    }

    pub(crate) fn in_state(&self, state: PodState) -> impl Iterator<Item = &'a Member> + use<'a> {
        let name = &self.pod_set.name;
        self.group.in_state(state).filter(move |member| member.pod.pod_set().name == *name)
    }

    /// How many of its places are taken by pods that run or have done their work.
    fn taken(&self) -> usize {
        self.in_state(PodState::Started).count() + self.in_state(PodState::Succeeded).count()
    }

    /// How many of its places no pod has taken or waits for.
    pub(crate) fn vacancies(&self) -> usize {
        self.size().saturating_sub(self.taken() + self.in_state(PodState::Gated).count())
    }

    /// Whether it has a ready or succeeded pod in every place.
    pub(crate) fn is_ready(&self) -> bool {
        let ready = self.in_state(PodState::Started).filter(|member| member.pod.is_ready).count();
        ready + self.in_state(PodState::Succeeded).count() >= self.size()
    }

    /// Why a pod is larger than the pods that the pod set was charged for, if it is.
    pub(crate) fn oversize(&self, member: &'a Member) -> Option<String> {
        let own = member.pod.pod_set();
        if self.known_to_fit.get().is_some_and(|known| ptr::eq(known, own)) {
            return None;
        }
        let requests = match &own.shape {
            Ok(shape) => shape.resources.requests(),
            Err(why) => return Some(why.clone()),
        };
        let allowance = allowance(self.pod_set, self.assignment);
        let excess = requests
            .iter()
            .find(|(resource, asked)| amount(resource, **asked) > *allowance.get(*resource).unwrap_or(&0));
        if excess.is_none() {
            self.known_to_fit.set(Some(own));
        }
        let role = &self.pod_set.name;
        excess.map(|(resource, asked)| format!("it requests {asked} {resource}, which is more than pod set {role} has"))
    }

    /// Its gated pods that fit, split into the first `places` and the rest. A pod that may be starting keeps its place.
    fn queue(&self, places: usize, now: Timestamp) -> (Vec<&'a Member>, Vec<&'a Member>) {
        let mut first: Vec<_> = self.in_state(PodState::Gated).filter(|it| self.oversize(it).is_none()).collect();
        if first.len() <= places {
            return (first, Vec::new());
        }
        first.sort_by_key(|member| (!member.may_be_starting(now), member.pod.age_order()));
        let rest = first.split_off(places);
        (first, rest)
    }

    /// The gated pods that may start now. A replacement waits until the pod before it has ended.
    pub(crate) fn startable(&self, now: Timestamp) -> Vec<&'a Member> {
        let leaving = self.in_state(PodState::Terminating).filter(|it| it.charged_until(now).is_some()).count();
        self.queue(self.size().saturating_sub(self.taken() + leaving), now).0
    }

    /// The pods for which it has no place: gated ones, and then the newest of those that have started.
    pub(crate) fn excess(&self, now: Timestamp) -> Vec<&'a Member> {
        let (size, taken) = (self.size(), self.taken());
        if taken + self.in_state(PodState::Gated).count() <= size {
            return Vec::new();
        }
        let mut started: Vec<_> = self.in_state(PodState::Started).collect();
        started.sort_by_key(|member| member.pod.age_order());
        let (_, gated) = self.queue(size.saturating_sub(taken), now);
        gated.into_iter().chain(started.into_iter().rev().take(taken.saturating_sub(size))).collect()
    }

    /// The lost pods for which a replacement exists, oldest first.
    pub(crate) fn replaced(&self) -> Vec<&'a Member> {
        let mut lost: Vec<_> = self.in_state(PodState::Lost).collect();
        lost.sort_by_key(|member| member.pod.age_order());
        lost.truncate(lost.len().saturating_sub(self.vacancies()));
        lost
    }
}

/// The most that one pod of a pod set may request: what the template does, or what the admission has charged. The
/// charge includes the defaults of LimitRanges and RuntimeClasses, which a pod has and a template lacks.
pub(crate) fn allowance(pod_set: &PodSet, assignment: Option<&PodSetAssignment>) -> BTreeMap<Name, Amount> {
    let declared: Quantities = pod_set.shape.as_ref().map(|it| it.resources.requests()).unwrap_or_default();
    let mut allowance: BTreeMap<_, _> =
        declared.iter().map(|(name, each)| (name.clone(), amount(name, *each))).collect();
    let count = Amount::from(assignment.and_then(|it| it.count).unwrap_or(pod_set.count));
    for (resource, total) in assignment.iter().flat_map(|it| &it.resource_usage) {
        let charged = Quantity::try_from(total).ok().and_then(|total| amount(resource, total).checked_div(count));
        let allowed = allowance.entry(resource.clone()).or_default();
        *allowed = charged.unwrap_or(0).max(*allowed);
    }
    allowance
}
