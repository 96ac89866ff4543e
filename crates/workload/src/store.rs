//! Every Workload that the watch shows, each with the write that is under way on it.

use std::sync::Arc;

use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Revision};
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;
use berth_core::write::Change;
use foldhash::HashMap;

use crate::action::{Effects, Step};
use crate::draft::Draft;
use crate::interner::Interner;
use crate::pod_sets::PodSet;
use crate::record::WorkloadRecord;

/// The latest version of a Workload, with the state of any write that was decided on that version.
#[derive(Clone)]
pub struct StoredWorkload {
    pub record: WorkloadRecord,
    pub pending_write: PendingWrite,
}

impl StoredWorkload {
    pub fn key(&self) -> &Key {
        &self.record.revision.key
    }

    /// The write that stores a draft of its status.
    pub fn write_status(&self, draft: Draft) -> Step {
        let (change, effects) = draft.into_change(self.pending_write.had_no_effect);
        self.write_with(change, effects)
    }

    pub fn write(&self, change: Change) -> Step {
        self.write_with(change, Effects::default())
    }

    pub fn write_with(&self, change: Change, effects: Effects) -> Step {
        Step::write(WORKLOAD, &self.record.revision, change, effects)
    }
}

/// The Workloads by name. Those that are alike share their pod sets and the text of their status.
#[derive(Clone, Default)]
pub struct WorkloadStore {
    by_key: HashMap<Key, Box<StoredWorkload>>,
    pod_sets: Interner<[PodSet]>,
    statuses: Interner<str>,
}

impl WorkloadStore {
    pub fn get(&self, key: &Key) -> Option<&StoredWorkload> {
        self.by_key.get(key).map(|workload| &**workload)
    }

    pub fn record(&self, key: &Key) -> Option<&WorkloadRecord> {
        self.get(key).map(|workload| &workload.record)
    }

    pub fn records(&self) -> impl Iterator<Item = &WorkloadRecord> {
        self.by_key.values().map(|workload| &workload.record)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_key.keys()
    }

    /// Stores a version of a Workload. Returns its key, and whatever had that name before.
    pub fn store(&mut self, mut record: WorkloadRecord) -> (Key, Option<WorkloadRecord>) {
        self.pod_sets.share(&mut record.pod_sets);
        self.statuses.share(record.status_text_mut());
        let earlier = self.by_key.remove(&record.revision.key).map(|earlier| earlier.record);
        // The name and UID keep their first allocation, which the watch and queued Events also hold.
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.is_same_object(&record)) {
            record.revision = Revision { version: record.revision.version, ..earlier.revision.clone() };
        }
        let key = record.revision.key.clone();
        self.by_key.insert(key.clone(), Box::new(StoredWorkload { record, pending_write: PendingWrite::default() }));
        (key, earlier)
    }

    pub fn remove(&mut self, key: &Key) -> Option<WorkloadRecord> {
        let removed = self.by_key.remove(key)?;
        shrink_if_sparse(&mut self.by_key);
        self.note_removal();
        Some(removed.record)
    }

    /// Lets a job share its pod sets with the Workloads and jobs that are like it.
    pub fn share_pod_sets(&mut self, pod_sets: &mut Arc<[PodSet]>) {
        self.pod_sets.share(pod_sets);
    }

    /// Notes that a job or a Workload has gone, so that shared values which nobody uses are dropped in time.
    pub fn note_removal(&mut self) {
        self.pod_sets.note_change();
        self.statuses.note_change();
    }

    /// The pending write of exactly this version. `None` if the Workload has changed or gone since.
    pub fn pending_write_mut(&mut self, version: &Revision) -> Option<&mut PendingWrite> {
        let workload = self.by_key.get_mut(&version.key).filter(|it| it.record.revision == *version)?;
        Some(&mut workload.pending_write)
    }

    /// Forgets the writes of an earlier term as leader, whose results will never be reported.
    pub fn forget_pending_writes(&mut self) {
        self.by_key.values_mut().for_each(|workload| workload.pending_write = PendingWrite::default());
    }
}
