//! The writes to single members of a pod group.

use berth_api::Time;
use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::MANAGED_FINALIZER;
use berth_core::action::Basis;
use berth_core::write::{Change, Event, Propagation};
use berth_workload::action::{Effects, Step};
use jiff::Timestamp;
use serde_json::json;

use crate::pod_groups::group::{Member, PodGroup};
use crate::pod_groups::managed_pod::{PodState, TERMINATION_TARGET};
use crate::pod_groups::writes::{PodGroupWrite, START_CANCELLED_ANNOTATION};

/// Kueue's field manager for the condition `TerminationTarget`.
const TERMINATION_MANAGER: &str = "kueue";

/// Why pods are stopped, as the reason and message of their condition.
pub(super) struct StopReason {
    reason: String,
    message: String,
    /// Whether the watch shows the eviction or deletion of their Workload, and not merely the lack of an admission.
    is_seen: bool,
}

impl StopReason {
    pub(super) fn new(reason: &str, message: &str) -> Self {
        Self { reason: reason.into(), message: message.into(), is_seen: false }
    }

    pub(super) fn seen(reason: &str, message: &str) -> Self {
        Self { is_seen: true, ..Self::new(reason, message) }
    }
}

/// One search for a member to write to. It passes over those that cannot be written to now, so that one pod whose writes
/// are refused holds up no other, and remembers when to look again.
pub(super) struct MemberWrites {
    now: Timestamp,
    wake_at: Option<Timestamp>,
}

impl MemberWrites {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { now, wake_at: None }
    }

    /// The first of the members that can be written to now.
    pub(super) fn first<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) -> Option<&'a Member> {
        members.into_iter().find(|member| {
            let is_blocked = member.pending_write.blocks_writes(self.now);
            self.wake_by(member.pending_write.retry_at().filter(|_| is_blocked));
            !is_blocked
        })
    }

    pub(super) fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time.filter(|time| *time < Timestamp::MAX)).min();
    }

    /// A step, with any wait in it cut short for the members that were passed over.
    pub(super) fn conclude(mut self, step: Step) -> Step {
        match step {
            Step::Wait(time) => {
                self.wake_by(time);
                Step::Wait(self.wake_at)
            }
            Step::Warn(event, time) => {
                self.wake_by(time);
                Step::Warn(event, self.wake_at)
            }
            action @ Step::Act(_) => action,
        }
    }

    /// The next write that stops a group. Pods that have started are deleted, and gated ones are spared.
    pub(super) fn stop_started(&mut self, group: &PodGroup, why: &StopReason) -> Option<Step> {
        if let Some(member) = self.first(group.in_state(PodState::Started)) {
            return Some(self.stop(member, why));
        }
        let now = self.now;
        self.cancel_start(group.in_state(PodState::Gated).filter(|member| member.may_be_starting(now)))
    }

    /// The next write that keeps a late start from landing on one of these gated members.
    pub(super) fn cancel_start<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) -> Option<Step> {
        let member = self.first(members)?;
        let annotations = json!({START_CANCELLED_ANNOTATION: member.pod.revision.version});
        Some(write(member, Change::Merge(json!({"metadata": {"annotations": annotations}})), Effects::default()))
    }

    /// The next of the two writes that stop a pod: its condition, and then its deletion.
    pub(super) fn stop(&self, member: &Member, StopReason { reason, message, is_seen }: &StopReason) -> Step {
        let pod = &member.pod;
        let (change, effects) = if pod.is_termination_target {
            let event = Event::normal(pod.reference(), "Stopped", message);
            (Change::Delete(Propagation::Background), Effects::of("stop", event))
        } else {
            let condition = json!({
                "type": TERMINATION_TARGET,
                "status": "True",
                "reason": reason,
                "message": message,
                "lastTransitionTime": Time::from(self.now),
            });
            let status = json!({"conditions": [condition]});
            (Change::ApplyStatus { manager: TERMINATION_MANAGER, status }, Effects::default())
        };
        // A Workload lists all its pods, so reading it for each of them would move a quadratic amount of data.
        if *is_seen {
            return write(member, change, effects).after_confirming(Basis::Only(WORKLOAD));
        }
        PodGroupWrite::Stop { pod: pod.revision.clone(), group: pod.group.clone(), change }.into_step(effects)
    }

    /// The next write that takes the finalizer off one of these members.
    pub(super) fn let_go<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) -> Option<Step> {
        let member = self.first(members.into_iter().filter(|member| member.pod.has_finalizer()))?;
        let others: Vec<_> = member.pod.finalizers.iter().filter(|name| **name != MANAGED_FINALIZER).collect();
        Some(write(member, Change::Merge(json!({"metadata": {"finalizers": others}})), Effects::default()))
    }

    /// The next write that deletes one of these members, for which their group has no place.
    pub(super) fn delete_excess<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) -> Option<Step> {
        let member = self.first(members)?;
        let message = "The Workload of its pod group has no place for another pod of its role";
        let effects = Effects::of("stop", Event::normal(member.pod.reference(), "ExcessPodDeleted", message));
        // One that has started loses its finalizer first, so that a clean exit is not counted as a success. A gated one
        // must keep it, since it may yet get a place.
        self.let_go(member.is(PodState::Started).then_some(member))
            .or_else(|| Some(write(member, Change::Delete(Propagation::Background), effects)))
    }
}

fn write(member: &Member, change: Change, effects: Effects) -> Step {
    Step::write(POD, &member.pod.revision, change, effects)
}
