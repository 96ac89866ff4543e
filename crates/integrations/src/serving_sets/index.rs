//! The queued sets, with the pods and Workloads of each of their groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::meta::{Key, Kind, Revision};
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;
use foldhash::HashMap;

use super::layout::GroupId;
use super::pod::SetPod;
use super::record::SetRecord;

/// Which of two watches shows a pod. It moves from one to the other when it is placed, and either may be ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodWatch {
    Unplaced,
    Managed,
}

/// The latest version of a pod, with the state of any write that was decided on that version.
pub(super) struct StoredPod {
    pub record: SetPod,
    pub pending_write: PendingWrite,
}

/// The objects of one group. Those of an earlier set of the same name are among them.
#[derive(Default)]
pub(super) struct Group {
    pods: BTreeMap<(Arc<str>, PodWatch), StoredPod>,
    pub workloads: BTreeSet<Key>,
    /// The write that creates its Workload.
    pub creation: PendingWrite,
}

impl Group {
    /// Its pods, each name once. Of two pods with one name, the managed one is the later version or the earlier pod.
    pub(super) fn pods(&self) -> impl Iterator<Item = &StoredPod> {
        let uid = |name: &Arc<str>, watch| self.pods.get(&(name.clone(), watch)).map(|pod| &pod.record.revision.uid);
        self.pods.iter().filter_map(move |((name, watch), pod)| {
            let own = &pod.record.revision.uid;
            let is_outdated = match watch {
                PodWatch::Unplaced => uid(name, PodWatch::Managed) == Some(own),
                PodWatch::Managed => uid(name, PodWatch::Unplaced).is_some_and(|later| later != own),
            };
            (!is_outdated).then_some(pod)
        })
    }
}

/// Sets and groups. A group has an entry while its set may have it, or while it has a pod or a Workload.
#[derive(Default)]
pub(super) struct SetIndex {
    sets: BTreeMap<(Kind, Key), SetRecord>,
    groups: BTreeMap<GroupId, Group>,
    by_pod: HashMap<(Key, PodWatch), GroupId>,
    by_workload: HashMap<Key, GroupId>,
}

impl SetIndex {
    pub(super) fn set_of(&self, id: &GroupId) -> Option<&SetRecord> {
        self.sets.get(&(id.kind, id.set.clone()))
    }

    pub(super) fn group(&self, id: &GroupId) -> Option<&Group> {
        self.groups.get(id)
    }

    pub(super) fn group_mut(&mut self, id: &GroupId) -> Option<&mut Group> {
        self.groups.get_mut(id)
    }

    pub(super) fn group_ids(&self) -> impl Iterator<Item = &GroupId> {
        self.groups.keys()
    }

    pub(super) fn group_of_workload(&self, workload: &Key) -> Option<&GroupId> {
        self.by_workload.get(workload)
    }

    /// Stores a set. Returns the groups that the change concerns.
    pub(super) fn store_set(&mut self, record: SetRecord) -> Vec<GroupId> {
        let (kind, set, groups) = (record.kind, record.revision.key.clone(), record.most_groups());
        let stored = self.sets.get(&(kind, set.clone()));
        if stored.is_some_and(|it| (&it.revision.uid, &it.spec) == (&record.revision.uid, &record.spec)) {
            return Vec::new();
        }
        self.sets.insert((kind, set.clone()), record);
        for index in 0..groups {
            self.groups.entry(GroupId { kind, set: set.clone(), index }).or_default();
        }
        self.groups_of(kind, &set)
    }

    /// Removes a set. Returns its groups.
    pub(super) fn remove_set(&mut self, kind: Kind, set: &Key) -> Vec<GroupId> {
        self.sets.remove(&(kind, set.clone())).map(|_| self.groups_of(kind, set)).unwrap_or_default()
    }

    fn groups_of(&self, kind: Kind, set: &Key) -> Vec<GroupId> {
        let id = |index| GroupId { kind, set: set.clone(), index };
        self.groups.range(id(0)..=id(u32::MAX)).map(|(id, _)| id.clone()).collect()
    }

    /// Stores a pod. Returns its group, and the one that it was in before.
    pub(super) fn store_pod(&mut self, record: SetPod) -> Vec<GroupId> {
        let watch = if record.is_unplaced() { PodWatch::Unplaced } else { PodWatch::Managed };
        let (key, id) = (record.revision.key.clone(), record.group.clone());
        let former = self.remove_pod(&key, watch);
        let pod = StoredPod { record, pending_write: PendingWrite::default() };
        self.groups.entry(id.clone()).or_default().pods.insert((key.name.clone(), watch), pod);
        self.by_pod.insert((key, watch), id.clone());
        former.into_iter().chain([id]).collect()
    }

    /// Removes a pod. Returns its group.
    pub(super) fn remove_pod(&mut self, pod: &Key, watch: PodWatch) -> Option<GroupId> {
        let id = self.by_pod.remove(&(pod.clone(), watch))?;
        shrink_if_sparse(&mut self.by_pod);
        self.groups.get_mut(&id)?.pods.remove(&(pod.name.clone(), watch));
        Some(id)
    }

    /// Exactly this version of a pod. `None` if it has changed or gone since.
    pub(super) fn pod_mut(&mut self, version: &Revision) -> Option<&mut StoredPod> {
        let (id, entry) = [PodWatch::Unplaced, PodWatch::Managed].into_iter().find_map(|watch| {
            let (id, entry) = (self.by_pod.get(&(version.key.clone(), watch))?, (version.key.name.clone(), watch));
            (self.groups.get(id)?.pods.get(&entry)?.record.revision == *version).then_some((id, entry))
        })?;
        self.groups.get_mut(id)?.pods.get_mut(&entry)
    }

    pub(super) fn link_workload(&mut self, workload: &Key, id: &GroupId) {
        let group = self.groups.entry(id.clone()).or_default();
        group.workloads.insert(workload.clone());
        group.creation = PendingWrite::default();
        self.by_workload.insert(workload.clone(), id.clone());
    }

    /// Removes a Workload from its group. Returns that group.
    pub(super) fn unlink_workload(&mut self, workload: &Key) -> Option<GroupId> {
        let id = self.by_workload.remove(workload)?;
        shrink_if_sparse(&mut self.by_workload);
        self.groups.get_mut(&id)?.workloads.remove(workload);
        Some(id)
    }

    /// Drops the entry of a group if nothing needs it. Returns whether it has none now.
    pub(super) fn drop_if_unused(&mut self, id: &GroupId) -> bool {
        let is_unused = self.set_of(id).is_none_or(|set| set.most_groups() <= id.index)
            && self.groups.get(id).is_none_or(|group| group.pods.is_empty() && group.workloads.is_empty());
        if is_unused {
            self.groups.remove(id);
        }
        is_unused
    }

    /// Forgets the writes of an earlier term as leader, whose results will never be reported.
    pub(super) fn forget_pending_writes(&mut self) {
        for group in self.groups.values_mut() {
            group.creation = PendingWrite::default();
            group.pods.values_mut().for_each(|pod| pod.pending_write = PendingWrite::default());
        }
    }
}
