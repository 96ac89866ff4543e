//! Deployments, StatefulSets and LeaderWorkerSets, which are queued by gating their pods.
//!
//! The webhook stamps their pod templates, which is all that a Deployment needs. For the other two, [`ServingSets`]
//! keeps a Workload for each group of pods, and gives each gated pod to a Workload. From there on, a pod is started and
//! stopped like any other queued pod.

mod deferred_write;
mod index;
mod layout;
mod pod;
mod pod_steps;
mod reconciler;
mod record;
mod ungated_deployments;
mod view;
pub(crate) mod webhook;
mod workload_steps;

use berth_api::Name;
use berth_api::frameworks::{LEADER_WORKER_SET, POD, STATEFUL_SET};
use berth_api::meta::{Key, Kind};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::delay_queue::DelayQueue;
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::Event;
use berth_workload::action::{Action, HasRoom, Step};
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::RequestDefaults;
use jiff::Timestamp;

use self::deferred_write::group_of_creation;
pub use self::index::PodWatch;
use self::index::SetIndex;
use self::layout::GroupId;
pub use self::pod::SetPod;
use self::reconciler::GroupReconciler;
pub use self::record::SetRecord;
pub(crate) use self::record::pod_sets_of_group;
pub use self::ungated_deployments::UngatedDeployment;
use self::ungated_deployments::UngatedDeployments;
use crate::reconciler::view::JobView;

/// The kinds whose Workloads [`ServingSets`] keeps.
pub const SET_KINDS: [Kind; 2] = [STATEFUL_SET, LEADER_WORKER_SET];

/// The queued StatefulSets and LeaderWorkerSets, and which of their groups must be reconciled again.
#[derive(Default)]
pub struct ServingSets {
    index: SetIndex,
    ungated_deployments: UngatedDeployments,
    dirty: FairWorkQueue<GroupId>,
    timers: DelayQueue<GroupId>,
    is_everything_dirty: bool,
}

impl ServingSets {
    pub fn store_set(&mut self, record: SetRecord) {
        let groups = self.index.store_set(record);
        self.mark(groups);
    }

    pub fn remove_set(&mut self, kind: Kind, key: &Key) {
        let groups = self.index.remove_set(kind, key);
        self.mark(groups);
    }

    pub fn store_ungated_deployment(&mut self, record: UngatedDeployment) {
        self.ungated_deployments.store(record);
    }

    pub fn remove_ungated_deployment(&mut self, key: &Key) {
        self.ungated_deployments.remove(key);
    }

    pub fn store_pod(&mut self, record: SetPod) {
        let groups = self.index.store_pod(record);
        self.mark(groups);
    }

    pub fn remove_pod(&mut self, key: &Key, watch: PodWatch) {
        let group = self.index.remove_pod(key, watch);
        self.mark(group);
    }

    /// Takes in a version of any Workload.
    pub fn store_workload(&mut self, record: &WorkloadRecord) {
        let key = &record.revision.key;
        let former = self.index.unlink_workload(key);
        let group = record.set_link.as_ref().map(|link| GroupId {
            kind: link.kind,
            set: Key { namespace: key.namespace.clone(), name: link.name.clone() },
            index: link.group_index,
        });
        group.iter().for_each(|group| self.index.link_workload(key, group));
        self.mark(former.into_iter().chain(group));
    }

    pub fn remove_workload(&mut self, key: &Key) {
        let group = self.index.unlink_workload(key);
        self.mark(group);
    }

    /// Marks the group of a Workload that is to be reconciled again, as it is when a write to it has failed.
    pub fn mark_workload(&mut self, key: &Key) {
        self.mark(self.index.group_of_workload(key).cloned());
    }

    /// Marks every group, for a change that may concern one without a Workload.
    pub fn mark_everything(&mut self) {
        self.is_everything_dirty = true;
    }

    fn mark(&mut self, groups: impl IntoIterator<Item = GroupId>) {
        for id in groups {
            if self.index.drop_if_unused(&id) {
                self.dirty.remove(&id);
                self.timers.cancel(&id);
            } else {
                self.dirty.push(id);
            }
        }
    }

    /// Forgets the writes of an earlier term as leader, and marks everything.
    pub fn begin_term(&mut self) {
        self.index.forget_pending_writes();
        self.mark_everything();
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }

    /// The next write. If it is to a Workload, the caller notes it there. `defaults` gives those of a namespace.
    pub fn next_action<'a>(
        &mut self,
        jobs: JobView,
        defaults: impl Fn(&Name) -> RequestDefaults<'a>,
        warnings: &mut Vec<Event>,
        now: Timestamp,
        has_room: HasRoom,
    ) -> Option<Action> {
        if std::mem::take(&mut self.is_everything_dirty) {
            self.index.group_ids().for_each(|id| self.dirty.push(id.clone()));
            self.ungated_deployments.mark_everything();
        }
        warnings.extend(self.ungated_deployments.take_warnings(jobs));
        std::iter::from_fn(|| self.timers.pop_due(now)).for_each(|id| self.dirty.push(id));
        // A pod that cannot be seen would be taken to have ended.
        if !jobs.is_listed(POD) {
            return None;
        }
        loop {
            let id = self.dirty.pop(has_room)?;
            let Some(group) = self.index.group(&id) else { continue };
            let (set, defaults) = (self.index.set_of(&id), &defaults(&id.set.namespace));
            match (GroupReconciler { jobs, id: &id, group, set, defaults, now }).step(warnings) {
                Step::Act(action) => {
                    if let Some((_, pending_write)) = self.pending_write_mut(&action.handle) {
                        pending_write.mark_sent();
                    }
                    self.dirty.push(id);
                    return Some(*action);
                }
                Step::Wait(Some(time)) | Step::Warn(_, Some(time)) => self.timers.schedule(id, time),
                Step::Wait(None) | Step::Warn(_, None) => {}
            }
        }
    }

    /// Takes in the result of any write. Returns whether it was the creation or the write to a pod that is awaited here.
    pub fn complete_write(&mut self, handle: &WriteHandle, result: &ActionResult, now: Timestamp) -> bool {
        let ActionResult::Wrote(outcome) = result else { return false };
        let Some((id, pending_write)) = self.pending_write_mut(handle).filter(|(_, it)| it.is_in_flight()) else {
            return SET_KINDS.contains(&handle.kind);
        };
        let retry_at = pending_write.complete(*outcome, now);
        self.timers.schedule(id, retry_at);
        true
    }

    /// The pending write that a handle stands for, and its group.
    fn pending_write_mut(&mut self, handle: &WriteHandle) -> Option<(GroupId, &mut PendingWrite)> {
        if handle.kind == POD {
            let pod = self.index.pod_mut(&handle.target).filter(|_| !handle.is_creation)?;
            return Some((pod.record.group.clone(), &mut pod.pending_write));
        }
        let id = group_of_creation(handle)?;
        let group = self.index.group_mut(&id)?;
        Some((id, &mut group.creation))
    }
}
