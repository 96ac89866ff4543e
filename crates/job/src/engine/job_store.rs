//! The cache of Jobs, pods and PodGroups, grouped by Job. Volcano's counterpart is its job cache.

use std::collections::{BTreeMap, HashMap};

use berth_api::Name;
use berth_api::meta::Key;
use berth_api::volcano::{PodGroup, VOLCANO_JOB};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;

use super::job_entry::{JobEntry, PodGroupRecord};
use super::job_id::{JobId, job_id};
use super::reconcile_queue::ReconcileQueue;
use crate::job_record::JobRecord;
use crate::pod_record::PodRecord;

/// The Job that owns each object of one kind, by the object's namespace and name.
pub(super) type Owners = HashMap<Key, JobId>;

/// The entries of all Jobs. Each method that changes an entry also queues its Job for a reconcile.
#[derive(Default)]
pub(super) struct JobStore {
    entries: HashMap<JobId, Box<JobEntry>>,
    /// The identity of the Job that has each namespace and name.
    job_ids: HashMap<Key, JobId>,
    pod_owners: Owners,
    pod_group_owners: Owners,
    phase_counts: BTreeMap<Name, u32>,
}

impl JobStore {
    pub(super) fn get_mut(&mut self, id: &JobId) -> Option<&mut JobEntry> {
        self.entries.get_mut(id).map(Box::as_mut)
    }

    pub(super) fn get_mut_with_pod_owners(&mut self, id: &JobId) -> Option<(&mut JobEntry, &Owners)> {
        Some((self.entries.get_mut(id)?, &self.pod_owners))
    }

    pub(super) fn phase_counts(&self) -> &BTreeMap<Name, u32> {
        &self.phase_counts
    }

    /// Whether the store holds a Job with this one's name and another UID, which must be removed first.
    pub(super) fn has_other_job_named_like(&self, JobRecord { revision, .. }: &JobRecord) -> bool {
        self.job_ids.get(&revision.key).is_some_and(|id| *id != job_id(&revision.key.namespace, &revision.uid))
    }

    pub(super) fn insert_job(&mut self, record: JobRecord, queue: &mut ReconcileQueue) {
        let id = job_id(&record.revision.key.namespace, &record.revision.uid);
        self.job_ids.insert(record.revision.key.clone(), id.clone());
        self.count_phase(&record, 1);
        let earlier = self.edit_urgently(&id, queue, |entry| {
            (entry.requests.job_write, entry.requests.is_decision_pending) = Default::default();
            entry.job.replace(record)
        });
        if let Some(earlier) = earlier {
            self.count_phase(&earlier, -1);
        }
    }

    pub(super) fn remove_job(&mut self, key: &Key, queue: &mut ReconcileQueue) -> Option<JobRecord> {
        let id = self.job_ids.remove(key)?;
        shrink_if_sparse(&mut self.job_ids);
        let record = self.edit_urgently(&id, queue, |entry| {
            entry.sync_state = None;
            entry.job.take()
        })?;
        self.count_phase(&record, -1);
        Some(record)
    }

    /// Whether the store holds a pod with this one's name under another Job, from which it must be removed first.
    pub(super) fn has_other_owner_for(&self, pod: &PodRecord) -> bool {
        let key = &pod.revision.key;
        self.pod_owners.get(key).is_some_and(|id| *id != job_id(&key.namespace, &pod.owner))
    }

    pub(super) fn insert_pod(&mut self, mut pod: Box<PodRecord>, queue: &mut ReconcileQueue) {
        let key = pod.revision.key.clone();
        let id = job_id(&key.namespace, &pod.owner);
        self.pod_owners.insert(key.clone(), id.clone());
        self.edit(&id, queue, |entry| {
            if let Some(earlier) = entry.pods.get(&key.name) {
                pod.carry_over_from(earlier);
            }
            if let Some(sync_state) = &mut entry.sync_state {
                sync_state.expected.remove(&(pod.task.clone(), pod.index));
            }
            entry.pods.insert(key.name, pod);
        });
    }

    pub(super) fn remove_pod(&mut self, key: &Key, queue: &mut ReconcileQueue) -> Option<Box<PodRecord>> {
        let id = self.pod_owners.remove(key)?;
        shrink_if_sparse(&mut self.pod_owners);
        self.edit(&id, queue, |entry| entry.pods.remove(&key.name))
    }

    /// Stores a PodGroup under the Volcano Job that controls it. Any other PodGroup is ignored.
    pub(super) fn insert_pod_group(
        &mut self,
        PodGroup { metadata, spec, status }: PodGroup,
        queue: &mut ReconcileQueue,
    ) {
        let owner = ControllerRef::of(&metadata).filter(|controller| controller.is_a(VOLCANO_JOB));
        let id = owner.map(|owner| job_id(&metadata.namespace, owner.uid()));
        if self.pod_group_owners.get(&metadata.key()) != id.as_ref() {
            self.remove_pod_group(&metadata.key(), queue);
        }
        let Some(id) = id else { return };
        self.pod_group_owners.insert(metadata.key(), id.clone());
        let record = PodGroupRecord {
            revision: metadata.revision(),
            phase: status.phase,
            spec,
            is_deleting: metadata.is_deleting(),
            pending_write: PendingWrite::default(),
        };
        self.edit_urgently(&id, queue, |entry| {
            if let Some(sync_state) = &mut entry.sync_state {
                sync_state.pod_group_creation = PendingWrite::default();
            }
            entry.pod_group = Some(Box::new(record));
        });
    }

    pub(super) fn remove_pod_group(&mut self, key: &Key, queue: &mut ReconcileQueue) {
        if let Some(id) = self.pod_group_owners.remove(key) {
            shrink_if_sparse(&mut self.pod_group_owners);
            self.edit_urgently(&id, queue, |entry| entry.pod_group.take_if(|record| record.revision.key == *key));
        }
    }

    /// Queues the Job of this name and ends its cooldown, for a change that must not wait.
    pub(super) fn mark_urgent(&mut self, job: &Key, queue: &mut ReconcileQueue) {
        if let Some(id) = self.job_ids.get(job).cloned() {
            self.edit_urgently(&id, queue, |_| {});
        }
    }

    /// Queues every Job and ends its cooldown. The order is the same on every run.
    pub(super) fn mark_all_urgent(&mut self, queue: &mut ReconcileQueue) {
        self.entries.values_mut().for_each(|entry| entry.cooldown = None);
        let mut ids: Vec<_> = self.entries.keys().cloned().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| queue.mark_dirty(id));
    }

    pub(super) fn forget_requests(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.forget_requests());
    }

    /// Like [`Self::edit`], and ends the Job's cooldown.
    fn edit_urgently<T>(&mut self, id: &JobId, queue: &mut ReconcileQueue, edit: impl FnOnce(&mut JobEntry) -> T) -> T {
        self.edit(id, queue, |entry| {
            entry.cooldown = None;
            edit(entry)
        })
    }

    /// Changes an entry and queues its Job. The entry is created if it is missing, and dropped if it ends up empty.
    fn edit<T>(&mut self, id: &JobId, queue: &mut ReconcileQueue, edit: impl FnOnce(&mut JobEntry) -> T) -> T {
        let entry = self.entries.entry(id.clone()).or_default();
        let result = edit(entry);
        if entry.is_empty() {
            self.entries.remove(id);
            shrink_if_sparse(&mut self.entries);
            queue.forget(id);
        } else {
            queue.mark_dirty(id.clone());
        }
        result
    }

    fn count_phase(&mut self, job: &JobRecord, change: i32) {
        let count = self.phase_counts.entry(job.phase.clone()).or_default();
        *count = count.saturating_add_signed(change);
    }
}
