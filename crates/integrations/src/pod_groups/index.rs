//! Every pod that is queued by scheduling gate, by its group.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Revision};
use berth_core::action::WriteHandle;
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;
use berth_workload::action::Subject;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use foldhash::HashMap;

use super::group::{Member, NO_PODS, PodGroup};
use super::managed_pod::{GroupKey, ManagedPod, PodState};

/// The pod groups that have at least one member.
#[derive(Clone, Default)]
pub struct PodGroupIndex {
    groups: BTreeMap<GroupKey, PodGroup>,
    by_pod: HashMap<Key, GroupKey>,
}

impl PodGroupIndex {
    /// The group that a pod is in.
    pub fn of_pod(&self, pod: &Key) -> Option<(&GroupKey, &PodGroup)> {
        self.groups.get_key_value(self.by_pod.get(pod)?)
    }

    /// The group whose own Workload this is. It is empty if the watch shows none of its pods.
    pub(crate) fn of_workload(&self, workload: &WorkloadRecord) -> &PodGroup {
        self.naming(&workload.revision.key).find(|(key, _)| key.owns(workload)).map_or(&NO_PODS, |(_, group)| group)
    }

    /// The groups that want a Workload of this name. There is more than one only if their users' names collide.
    fn naming(&self, workload: &Key) -> impl Iterator<Item = (&GroupKey, &PodGroup)> {
        let first = GroupKey { workload: workload.clone(), single_pod: None };
        self.groups.range(first..).take_while(move |(key, _)| key.workload == *workload)
    }

    /// What to reconcile when a group has changed: its Workload, or its first pod while it has no Workload.
    pub(crate) fn subject(&self, key: &GroupKey, workloads: &WorkloadStore) -> Option<Subject> {
        match own_workload(key, workloads) {
            Some(workload) => Some((WORKLOAD, workload.revision.key.clone())),
            None => first_pod(self.groups.get(key)?),
        }
    }

    /// The first pod of each group in one namespace, or in all namespaces.
    pub(crate) fn subjects(&self, namespace: Option<&Name>) -> impl Iterator<Item = Subject> {
        let first = Key { namespace: namespace.cloned().unwrap_or_default(), name: Default::default() };
        let groups = self.groups.range(GroupKey { workload: first, single_pod: None }..);
        let groups = groups.take_while(move |(key, _)| namespace.is_none_or(|it| key.workload.namespace == *it));
        groups.filter_map(|(_, group)| first_pod(group))
    }

    /// Stores a version of a pod. Returns the other group that it has thereby left, if any.
    pub(crate) fn store(&mut self, mut pod: ManagedPod, workloads: &WorkloadStore) -> Option<GroupKey> {
        let is_moving = self.by_pod.get(&pod.revision.key).is_some_and(|earlier| *earlier != pod.group);
        let left = is_moving.then(|| self.remove(&pod.revision.key)).flatten();
        let is_owner = own_workload(&pod.group, workloads).is_some_and(|it| is_owner(&pod.revision, it));
        let group = self.groups.entry(pod.group.clone());
        // The pods of one group share the text of its name.
        pod.group = group.key().clone();
        self.by_pod.entry(pod.revision.key.clone()).or_insert_with(|| pod.group.clone());
        group.or_insert(PodGroup::EMPTY).store(pod, is_owner);
        left
    }

    /// Removes a pod. Returns the group that it was in.
    pub(crate) fn remove(&mut self, pod: &Key) -> Option<GroupKey> {
        let key = self.by_pod.remove(pod)?;
        shrink_if_sparse(&mut self.by_pod);
        let group = self.groups.get_mut(&key)?;
        group.remove(pod);
        if group.members().is_empty() {
            self.groups.remove(&key);
        }
        Some(key)
    }

    /// Takes in that the Workload of a name has changed or gone. Returns what to reconcile for the groups that it
    /// concerns.
    pub(crate) fn observe_workload(&mut self, workload: &Key, workloads: &WorkloadStore) -> Vec<Subject> {
        let keys: Vec<GroupKey> = self.naming(workload).map(|(key, _)| key.clone()).collect();
        for key in &keys {
            let own = own_workload(key, workloads);
            if let Some(group) = self.groups.get_mut(key) {
                group.observe_workload(|pod| own.is_some_and(|it| is_owner(&pod.revision, it)));
            }
        }
        keys.iter().filter_map(|key| self.subject(key, workloads)).collect()
    }

    /// The pending write that a handle stands for. `None` if the pod has changed or gone since.
    pub(crate) fn pending_write_mut(&mut self, handle: &WriteHandle) -> Option<&mut PendingWrite> {
        let (target, group) = (&handle.target, self.by_pod.get(&handle.target.key)?);
        let member = self.groups.get_mut(group)?.member_mut(&target.key)?;
        match handle.is_creation {
            true => (member.pod.revision.uid == target.uid).then_some(&mut member.creation),
            false => (member.pod.revision == *target).then_some(&mut member.pending_write),
        }
    }

    /// Notes why a version of a pod cannot take its admission.
    pub(crate) fn note_conflict(&mut self, pod: &Revision, conflict: String) {
        let member = self.by_pod.get(&pod.key).and_then(|group| self.groups.get_mut(group)?.member_mut(&pod.key));
        if let Some(member) = member.filter(|member| member.pod.revision == *pod) {
            member.conflict = Some(conflict.into());
        }
    }

    pub(crate) fn forget_pending_writes(&mut self) {
        for member in self.groups.values_mut().flat_map(PodGroup::members_mut) {
            (member.pending_write, member.creation) = Default::default();
        }
    }

    /// Notes that a former leader's write may yet take the gate off any pod of an admitted Workload. Returns the
    /// Workloads that have such pods.
    pub(crate) fn doubt_gated_pods(
        &mut self,
        workloads: &WorkloadStore,
        is_admitted: impl Fn(&WorkloadRecord) -> bool,
    ) -> Vec<Revision> {
        let mut doubted = Vec::new();
        for (key, group) in self.groups.iter_mut().filter(|(_, group)| group.has(PodState::Gated)) {
            let Some(workload) = own_workload(key, workloads).filter(|it| is_admitted(it)) else { continue };
            let gated = group.members_mut().iter_mut().filter(|it| it.is(PodState::Gated));
            gated.for_each(|it: &mut Member| it.pending_write.is_in_doubt = true);
            doubted.push(workload.revision.clone());
        }
        doubted
    }
}

/// A group's own Workload, if it has one.
pub(crate) fn own_workload<'a>(key: &GroupKey, workloads: &'a WorkloadStore) -> Option<&'a WorkloadRecord> {
    workloads.record(&key.workload).filter(|workload| key.owns(workload))
}

fn first_pod(group: &PodGroup) -> Option<Subject> {
    Some((POD, group.members().first()?.pod.revision.key.clone()))
}

fn is_owner(pod: &Revision, workload: &WorkloadRecord) -> bool {
    workload.group_owners.as_deref().is_none_or(|owners| owners.has_parent() || owners.contains(&pod.uid))
}
