//! The Jobs that need a reconcile, now or once what they wait for has come.

use std::collections::HashMap;

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::delay_queue::DelayQueue;
use berth_core::work_queue::{FairWorkQueue, WorkQueue};
use jiff::Timestamp;

use super::job_id::JobId;

#[derive(Default)]
pub(super) struct ReconcileQueue {
    dirty: WorkQueue<JobId>,
    timers: DelayQueue<JobId>,
    /// The Jobs that had more to send than the limit on requests in flight allowed.
    waiting_for_room: FairWorkQueue<JobId>,
    /// For each pod, the other Jobs that need its name for a pod of their own.
    waiting_for_pod_name: HashMap<Key, Vec<JobId>>,
}

impl ReconcileQueue {
    pub(super) fn mark_dirty(&mut self, id: JobId) {
        self.dirty.push(id);
    }

    /// Marks the Jobs dirty whose timers have run out.
    pub(super) fn mark_due_dirty(&mut self, now: Timestamp) {
        while let Some(id) = self.timers.pop_due(now) {
            self.dirty.push(id);
        }
    }

    pub(super) fn pop_dirty(&mut self) -> Option<JobId> {
        self.dirty.pop()
    }

    /// Replaces a Job's timer, or cancels it.
    pub(super) fn set_timer(&mut self, id: &JobId, time: Option<Timestamp>) {
        self.timers.cancel(id);
        if let Some(time) = time {
            self.timers.schedule(id.clone(), time);
        }
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }

    pub(super) fn wait_for_room(&mut self, id: JobId) {
        self.waiting_for_room.push(id);
    }

    pub(super) fn pop_waiting_for_room(&mut self, has_room: impl Fn(&Name) -> bool) -> Option<JobId> {
        self.waiting_for_room.pop(has_room)
    }

    pub(super) fn wait_for_pod_name(&mut self, id: &JobId, pod: Key) {
        let waiting = self.waiting_for_pod_name.entry(pod).or_default();
        if !waiting.contains(id) {
            waiting.push(id.clone());
        }
    }

    /// Marks the Jobs dirty that wait for the name of a pod which has gone.
    pub(super) fn pod_name_freed(&mut self, pod: &Key) {
        self.waiting_for_pod_name.remove(pod).into_iter().flatten().for_each(|id| self.dirty.push(id));
    }

    pub(super) fn forget(&mut self, id: &JobId) {
        self.dirty.remove(id);
        self.timers.cancel(id);
    }
}
