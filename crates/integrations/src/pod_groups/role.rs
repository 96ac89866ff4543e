//! The members of a pod group that have one role, measured against their pod set.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr;

use berth_api::Name;
use berth_api::kueue::{PodSetAssignment, WorkloadStatus};
use berth_core::quantity::Quantity;
use berth_core::requests::is_claim;
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::{RequestDefaults, amounts};
use berth_workload::resources::{Amount, amount};
use jiff::Timestamp;

use super::group::{Member, Members, PodGroup};
use super::managed_pod::PodState;

/// One pod set of a group's Workload, and the pods that name it.
pub(crate) struct Role<'a> {
    pub pod_set: &'a PodSet,
    workload: &'a WorkloadRecord,
    assignment: Option<&'a PodSetAssignment>,
    /// How many of its places a set has given back, as it does when it is scaled down.
    given_back: u32,
    group: &'a PodGroup,
    defaults: &'a RequestDefaults<'a>,
    /// The last shape that was found to fit. Pods that are alike share theirs, so most need no comparison.
    known_to_fit: Cell<Option<&'a PodSet>>,
}

impl<'a> Role<'a> {
    pub(crate) fn new(
        pod_set: &'a PodSet,
        workload: &'a WorkloadRecord,
        status: &'a WorkloadStatus,
        group: &'a PodGroup,
        defaults: &'a RequestDefaults<'a>,
    ) -> Self {
        let assignments = status.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
        let assignment = assignments.into_iter().find(|assignment| assignment.name == pod_set.name);
        let given_back = workload.set_link.as_ref().map_or(0, |_| status.reclaimable(&pod_set.name));
        Self { pod_set, workload, assignment, given_back, group, defaults, known_to_fit: Cell::new(None) }
    }

    /// How many places it has. An admission leaves out the pods that had succeeded by then, which keep their places.
    fn size(&self) -> usize {
        let admitted = self.assignment.and_then(|it| it.count).unwrap_or(self.pod_set.count);
        (admitted as usize + self.in_state(PodState::Succeeded).len())
            .min(self.pod_set.count.saturating_sub(self.given_back) as usize)
    }

    /// Its members in one state, oldest first.
    pub(crate) fn in_state(&self, state: PodState) -> impl Members<'a> + use<'a> {
        self.group.in_role(&self.pod_set.name, state)
    }

    /// How many of its places are taken by pods that run or have done their work.
    fn taken(&self) -> usize {
        self.in_state(PodState::Started).len() + self.in_state(PodState::Succeeded).len()
    }

    /// How many of its places no pod has taken or waits for.
    pub(crate) fn vacancies(&self) -> usize {
        let has_role = |member: &&Member| member.pod.pod_set().name == self.pod_set.name;
        let strangers = self.group.non_owners().filter(has_role).filter(|it| is_stranger(it, self.workload)).count();
        self.size().saturating_sub(self.taken() + self.in_state(PodState::Gated).len() - strangers)
    }

    /// Whether it has a ready or succeeded pod in every place.
    pub(crate) fn is_ready(&self) -> bool {
        let ready = || self.in_state(PodState::Started).filter(|member| member.pod.is_ready).count();
        self.taken() >= self.size() && ready() + self.in_state(PodState::Succeeded).len() >= self.size()
    }

    /// Why a gated pod can have none of its places, however many are free. `None` if it can have one.
    pub(crate) fn misfit(&self, member: &'a Member) -> Option<String> {
        let own = member.pod.pod_set();
        why_stranger(member, self.workload).or_else(|| {
            if self.known_to_fit.get().is_some_and(|known| ptr::eq(known, own)) {
                return None;
            }
            let why = oversize(own, self.pod_set, self.assignment, self.defaults);
            if why.is_none() {
                self.known_to_fit.set(Some(own));
            }
            why
        })
    }

    /// Its gated pods that fit, oldest first. The order must not depend on writes that are under way, or two pods could
    /// each be taken for the one that is too many.
    fn queue(&self) -> impl Iterator<Item = &'a Member> {
        self.in_state(PodState::Gated).filter(|member| self.misfit(member).is_none())
    }

    /// How many gated pods it has room to start. A replacement waits until the pod before it has ended.
    fn room(&self, now: Timestamp) -> usize {
        let leaving = self.in_state(PodState::Terminating).filter(|it| it.charged_until(now).is_some()).count();
        self.size().saturating_sub(self.taken() + leaving)
    }

    /// The gated pods that may be starting, although the room that there is belongs to older ones.
    pub(crate) fn starting_out_of_turn(&self, now: Timestamp) -> Vec<&'a Member> {
        let room = self.room(now);
        if room == 0 || self.in_state(PodState::Gated).len() <= room {
            return Vec::new();
        }
        self.queue().skip(room).filter(|member| member.may_be_starting(now)).collect()
    }

    /// The gated pods that may start now.
    pub(crate) fn startable(&self, now: Timestamp) -> impl Iterator<Item = &'a Member> {
        self.queue().take(self.room(now).saturating_sub(self.starting_out_of_turn(now).len()))
    }

    /// The pods for which it has no place: gated ones, and then the newest of those that have started.
    pub(crate) fn excess(&self) -> Vec<&'a Member> {
        let (size, taken) = (self.size(), self.taken());
        if taken + self.in_state(PodState::Gated).len() <= size {
            return Vec::new();
        }
        let started = self.in_state(PodState::Started).rev().take(taken.saturating_sub(size));
        self.queue().skip(size.saturating_sub(taken)).chain(started).collect()
    }

    /// The lost pods for which a replacement exists, oldest first.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = &'a Member> + use<'a> {
        let lost = self.in_state(PodState::Lost);
        let count = lost.len().saturating_sub(self.vacancies());
        lost.take(count)
    }
}

/// Whether a gated pod has the name of a Workload's group, but is not one of the pods that the Workload is for. It keeps
/// the Workload neither queued nor unfinished, and gets the next Workload of that name.
pub(crate) fn is_stranger(member: &Member, workload: &WorkloadRecord) -> bool {
    why_stranger(member, workload).is_some()
}

fn why_stranger(member: &Member, workload: &WorkloadRecord) -> Option<String> {
    if member.is_owner || !member.is(PodState::Gated) {
        return None;
    }
    let (own, own_total) = (member.pod.pod_set(), member.pod.group_settings.total);
    let Some(pod_set) = workload.pod_sets.iter().find(|pod_set| pod_set.name == own.name) else {
        return Some(format!("it has no pod set {}", own.name));
    };
    match total(workload) {
        // Only its admission says how large the pods of a prebuilt Workload may be.
        _ if member.pod.is_prebuilt => None,
        total if total != own_total as usize => Some(format!("it is for a group of {total} pods, not {own_total}")),
        _ => oversize(own, pod_set, None, RequestDefaults::bare()),
    }
}

/// How many pods a Workload asks for.
pub(crate) fn total(workload: &WorkloadRecord) -> usize {
    workload.pod_sets.iter().map(|pod_set| pod_set.count as usize).sum()
}

/// Why a pod is larger than the pods that a pod set is charged for, if it is.
fn oversize(
    own: &PodSet,
    pod_set: &PodSet,
    assignment: Option<&PodSetAssignment>,
    defaults: &RequestDefaults,
) -> Option<String> {
    let requests = match (&own.shape, &pod_set.shape) {
        (Ok(own), Ok(declared)) if own.resources == declared.resources => return None,
        (Ok(own), _) => own.resources.requests_and_claims(),
        (Err(why), _) => return Some(why.clone()),
    };
    let allowance = allowance(pod_set, assignment, defaults);
    let (resource, asked) = requests
        .iter()
        .find(|(resource, asked)| amount(resource, **asked) > *allowance.get(*resource).unwrap_or(&0))?;
    Some(format!("it requests {asked} {resource}, which is more than pod set {} has", pod_set.name))
}

/// The most that one pod of a pod set may request: what the template does, or what the admission has charged. The
/// charge includes the defaults of LimitRanges and RuntimeClasses, which a pod has and a template lacks. Where it does
/// not show a resource as it is requested, today's defaults stand in.
pub(crate) fn allowance(
    pod_set: &PodSet,
    assignment: Option<&PodSetAssignment>,
    defaults: &RequestDefaults,
) -> BTreeMap<Name, Amount> {
    let (rules, shape) = (defaults.rules, pod_set.shape.iter());
    let count = Amount::from(assignment.and_then(|it| it.count).unwrap_or(pod_set.count));
    let charged =
        assignment.iter().flat_map(|it| &it.resource_usage).filter(|(it, _)| !rules.is_derived(it) && !is_claim(it));
    let charged = charged.filter_map(|(resource, total)| {
        Some((resource.clone(), amount(resource, Quantity::try_from(total).ok()?).checked_div(count)?))
    });
    let is_hidden = |resource: &Name| {
        rules.is_derived(resource)
            || assignment.is_none_or(|it| !it.resource_usage.contains_key(resource) && rules.may_leave_out(resource))
    };
    let defaulted = shape
        .clone()
        .flat_map(|it| amounts(defaults.complete(it).requests_and_claims()))
        .filter(|(it, _)| is_hidden(it));
    let mut allowance = BTreeMap::new();
    for (resource, each) in
        shape.flat_map(|it| amounts(it.resources.requests_and_claims())).chain(charged).chain(defaulted)
    {
        let allowed = allowance.entry(resource).or_default();
        *allowed = each.max(*allowed);
    }
    allowance
}
