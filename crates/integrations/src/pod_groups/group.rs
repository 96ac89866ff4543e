//! The members of one pod group, and what they say about the group as a whole.

use std::collections::BTreeMap;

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
pub struct Member {
    pub pod: ManagedPod,
    pub(crate) pending_write: PendingWrite,
    /// The attempt to create the group's Workload in this pod's name. It outlasts versions of the pod.
    pub(crate) creation: PendingWrite,
    /// Whether the group's Workload lists the pod as an owner, or needs no pod as one.
    pub(crate) is_owner: bool,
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

/// The pods that share one Workload.
pub struct PodGroup {
    /// In the order of their names.
    members: Vec<Member>,
    /// The members that have succeeded, by role.
    needed_pods: NeededPods,
}

/// The group of a Workload of which the watch shows no pod.
pub(crate) static NO_PODS: PodGroup = PodGroup::EMPTY;

impl PodGroup {
    pub(super) const EMPTY: Self = Self { members: Vec::new(), needed_pods: NeededPods::AllBut(Vec::new()) };

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub(super) fn members_mut(&mut self) -> &mut [Member] {
        &mut self.members
    }

    pub(crate) fn in_state(&self, state: PodState) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(move |member| member.is(state))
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
        let mut member = Member { pod, pending_write: Default::default(), creation: Default::default(), is_owner };
        let mut changes_successes = member.is(PodState::Succeeded);
        match self.position(&member.pod.revision.key) {
            Ok(position) => {
                let earlier = &mut self.members[position];
                changes_successes |= earlier.is(PodState::Succeeded);
                if earlier.pod.revision.uid == member.pod.revision.uid {
                    member.creation = earlier.creation;
                }
                *earlier = member;
            }
            // Most groups are single pods, which must not pay for spare room.
            Err(_) if self.members.is_empty() => self.members = vec![member],
            Err(position) => self.members.insert(position, member),
        }
        if changes_successes {
            self.count_successes();
        }
    }

    pub(super) fn remove(&mut self, pod: &Key) {
        if self.position(pod).is_ok_and(|position| self.members.remove(position).is(PodState::Succeeded)) {
            self.count_successes();
        }
    }

    fn count_successes(&mut self) {
        let mut by_role = BTreeMap::<&Name, u32>::new();
        self.in_state(PodState::Succeeded).for_each(|it| *by_role.entry(&it.pod.pod_set().name).or_default() += 1);
        self.needed_pods = NeededPods::AllBut(by_role.into_iter().map(|(role, count)| (role.clone(), count)).collect());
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
        self.members.iter().any(|member| !member.is(PodState::Gated) && !member.is(PodState::Lost))
    }

    /// When its last pod ended, if all have ended and say when.
    pub(crate) fn ended_at(&self) -> Option<Timestamp> {
        self.members.iter().try_fold(None, |latest, member| Some(latest.max(Some(member.pod.ended_at?))))?
    }
}
