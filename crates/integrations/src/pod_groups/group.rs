//! The members of one pod group, and what they say about the group as a whole.

use std::cmp::Ordering;

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::after;
use berth_core::pending_write::PendingWrite;
use berth_workload::contract::NeededPods;
use berth_workload::pending_reason::PendingReason;
use jiff::Timestamp;

use super::managed_pod::{ManagedPod, PodState};
use crate::pods::TERMINATION_PATIENCE;

/// One version of one pod, with the writes that are under way for it.
#[derive(Clone)]
pub struct Member {
    pub pod: ManagedPod,
    pub(crate) pending_write: PendingWrite,
    /// The attempt to create the group's Workload in this pod's name. It outlasts versions of the pod.
    pub(crate) creation: PendingWrite,
    /// Whether the group's Workload lists the pod as an owner, or needs no pod as one.
    pub(crate) is_owner: bool,
    /// Why the admission of the Workload's present version cannot be added to the pod, once that has been tried.
    pub(crate) conflict: Option<Box<str>>,
}

impl Member {
    pub(crate) fn is(&self, state: PodState) -> bool {
        self.pod.state == state
    }

    /// Whether it shows its gate, but a write that takes the gate off may have landed or may yet.
    pub(crate) fn may_be_starting(&self, now: Timestamp) -> bool {
        let write = self.pending_write;
        self.is(PodState::Gated) && (write.is_in_doubt || (write.blocks_writes(now) && write.retry_at().is_none()))
    }

    /// Until when it counts against quota unless it ends first, or `None` if it does not count now.
    pub(crate) fn charged_until(&self, now: Timestamp) -> Option<Timestamp> {
        match self.pod.state {
            PodState::Started => Some(Timestamp::MAX),
            PodState::Gated => self.may_be_starting(now).then_some(Timestamp::MAX),
            PodState::Terminating => Some(after(self.pod.deleted_at?, TERMINATION_PATIENCE)).filter(|it| now < *it),
            PodState::Succeeded | PodState::Lost => None,
        }
    }
}

/// Some members of a group. Their number is known without a look at each.
pub(crate) trait Members<'a>: ExactSizeIterator<Item = &'a Member> + DoubleEndedIterator + Clone {}

impl<'a, T: ExactSizeIterator<Item = &'a Member> + DoubleEndedIterator + Clone> Members<'a> for T {}

/// The pods that share one Workload.
#[derive(Clone)]
pub struct PodGroup {
    /// In the order of their names.
    members: Vec<Member>,
    /// The positions in `members`, in the order of [`rank`]. Each write to a pod is a step of its own, so a step that
    /// looked at every member would make a large group take quadratic time.
    ranking: Vec<usize>,
    /// Whether every member is known to be an owner.
    are_all_owners: bool,
    /// The members that have succeeded, by role.
    needed_pods: NeededPods,
}

/// The group of a Workload of which the watch shows no pod.
pub(crate) static NO_PODS: PodGroup = PodGroup::EMPTY;

impl PodGroup {
    pub(super) const EMPTY: Self = Self {
        members: Vec::new(),
        ranking: Vec::new(),
        are_all_owners: true,
        needed_pods: NeededPods::AllBut(Vec::new()),
    };

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub(super) fn members_mut(&mut self) -> &mut [Member] {
        &mut self.members
    }

    /// The members in one state, by role and then oldest first.
    pub(crate) fn in_state(&self, state: PodState) -> impl Members<'_> {
        self.ranked(move |pod| pod.state.cmp(&state))
    }

    /// The members of one role in one state, oldest first.
    pub(crate) fn in_role<'a>(&'a self, role: &'a Name, state: PodState) -> impl Members<'a> {
        self.ranked(move |pod| (pod.state, &pod.pod_set().name).cmp(&(state, role)))
    }

    /// The stretch of the ranking for which `compare` gives `Equal`.
    fn ranked(&self, compare: impl Fn(&ManagedPod) -> Ordering) -> impl Members<'_> {
        let start = self.ranking.partition_point(|position| compare(&self.members[*position].pod).is_lt());
        let end = self.ranking.partition_point(|position| compare(&self.members[*position].pod).is_le());
        self.ranking[start..end].iter().map(|position| &self.members[*position])
    }

    /// The members that the group's Workload does not list as owners.
    pub(crate) fn non_owners(&self) -> impl Iterator<Item = &Member> {
        let candidates = if self.are_all_owners { &[] } else { self.members() };
        candidates.iter().filter(|member| !member.is_owner)
    }

    /// Takes in a new version of the group's Workload, or its removal.
    pub(super) fn observe_workload(&mut self, is_owner: impl Fn(&ManagedPod) -> bool) {
        for member in &mut self.members {
            (member.is_owner, member.creation, member.conflict) = (is_owner(&member.pod), Default::default(), None);
        }
        self.are_all_owners = self.members.iter().all(|member| member.is_owner);
    }

    pub(crate) fn has(&self, state: PodState) -> bool {
        self.in_state(state).next().is_some()
    }

    pub(crate) fn needed_pods(&self) -> &NeededPods {
        &self.needed_pods
    }

    fn position(&self, pod: &Key) -> Result<usize, usize> {
        self.members.binary_search_by(|member| member.pod.revision.key.name.cmp(&pod.name))
    }

    pub(super) fn member_mut(&mut self, pod: &Key) -> Option<&mut Member> {
        let position = self.position(pod).ok()?;
        self.members.get_mut(position)
    }

    /// Adds a pod, or takes in its new version.
    pub(super) fn store(&mut self, pod: ManagedPod, is_owner: bool) {
        let (pending_write, creation) = Default::default();
        let mut member = Member { pod, pending_write, creation, is_owner, conflict: None };
        let mut changes_successes = member.is(PodState::Succeeded);
        self.are_all_owners &= is_owner;
        if self.members.is_empty() {
            // Most groups are single pods, which must not pay for spare room.
            self.members.reserve_exact(1);
            self.ranking.reserve_exact(1);
        }
        let found = self.position(&member.pod.revision.key);
        let (Ok(position) | Err(position)) = found;
        if found.is_ok() {
            self.ranking.remove(self.place_in_ranking(position));
            let earlier = &mut self.members[position];
            changes_successes |= earlier.is(PodState::Succeeded);
            if earlier.pod.revision.uid == member.pod.revision.uid {
                member.creation = earlier.creation;
            }
            *earlier = member;
        } else {
            self.members.insert(position, member);
            self.ranking.iter_mut().for_each(|other| *other += usize::from(*other >= position));
        }
        self.ranking.insert(self.place_in_ranking(position), position);
        if changes_successes {
            self.count_successes();
        }
    }

    pub(super) fn remove(&mut self, pod: &Key) {
        let Ok(position) = self.position(pod) else { return };
        self.ranking.remove(self.place_in_ranking(position));
        self.ranking.iter_mut().for_each(|other| *other -= usize::from(*other > position));
        if self.members.remove(position).is(PodState::Succeeded) {
            self.count_successes();
        }
    }

    /// Where the member at a position is, or belongs, in the ranking.
    fn place_in_ranking(&self, position: usize) -> usize {
        let own = rank(&self.members[position].pod);
        self.ranking.partition_point(|other| rank(&self.members[*other].pod) < own)
    }

    fn count_successes(&mut self) {
        let (mut by_role, mut counted) = (Vec::new(), 0);
        while let Some(first) = self.in_state(PodState::Succeeded).nth(counted) {
            let role = &first.pod.pod_set().name;
            let count = self.in_role(role, PodState::Succeeded).len();
            by_role.push((role.clone(), u32::try_from(count).unwrap_or(u32::MAX)));
            counted += count;
        }
        self.needed_pods = NeededPods::AllBut(by_role);
    }

    /// Until when its pods count against quota unless they end first, or `None` if none counts now.
    pub(crate) fn charged_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.members.iter().filter_map(|member| member.charged_until(now)).max()
    }

    /// Why one of its gated pods cannot be admitted whatever the quota, if one cannot.
    pub(crate) fn inadmissible_reason(&self) -> Option<&PendingReason> {
        self.in_state(PodState::Gated).find_map(|member| member.pod.inadmissible_reason.as_deref())
    }

    /// What all of its pods that are gated or started have in common. `None` if they disagree, or there are none.
    pub(crate) fn agreed<'a, T: PartialEq>(&'a self, read: impl Fn(&'a ManagedPod) -> T) -> Option<T> {
        let unended = self.members.iter().filter(|it| it.is(PodState::Gated) || it.is(PodState::Started));
        let mut values = unended.map(|member| read(&member.pod));
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }

    /// Whether a pod of it has been let through its gate, and has not been lost since.
    pub(crate) fn has_started(&self) -> bool {
        [PodState::Started, PodState::Terminating, PodState::Succeeded].into_iter().any(|state| self.has(state))
    }

    /// When its last pod ended, if all have ended and say when.
    pub(crate) fn ended_at(&self) -> Option<Timestamp> {
        self.members.iter().try_fold(None, |latest, member| Some(latest.max(Some(member.pod.ended_at?))))?
    }
}

fn rank(pod: &ManagedPod) -> (PodState, &Name, (Timestamp, &str)) {
    (pod.state, &pod.pod_set().name, pod.age_order())
}
