//! Every watched object other than Workloads and jobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_api::Name;
use berth_api::cluster::LimitRangeItem;
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, ClusterQueueSpec, CohortSpec, LOCAL_QUEUE, LocalQueueSpec,
    PriorityClassRef, QueueStatus, RESOURCE_FLAVOR, ResourceFlavorSpec,
};
use berth_api::meta::{Key, Kind, Labels, Metadata, Revision, in_namespace};
use berth_core::pending_write::PendingWrite;

use crate::features::Feature;
use crate::priority::{ClassRecord, Priority};
use crate::workload::{Limits, RuntimeClassRecord};

/// An object that berth writes to. The error is why it cannot be read.
pub(crate) struct Stored<S> {
    pub header: Header,
    pub spec: Result<Arc<S>, String>,
}

pub(crate) struct Header {
    pub revision: Revision,
    pub generation: i64,
    pub is_deleting: bool,
    pub finalizers: Vec<Name>,
    /// Of a Cohort, only the share.
    pub status: QueueStatus,
    pub pending_write: PendingWrite,
}

impl Header {
    pub(crate) fn new(metadata: &Metadata, status: QueueStatus) -> Self {
        Self {
            revision: metadata.revision(),
            generation: metadata.generation,
            is_deleting: metadata.is_deleting(),
            finalizers: metadata.finalizers.clone(),
            status,
            pending_write: PendingWrite::default(),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Check {
    pub is_active: bool,
    pub unsupported: Option<Feature>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub cluster_queues: BTreeMap<Key, Stored<ClusterQueueSpec>>,
    pub local_queues: BTreeMap<Key, Stored<LocalQueueSpec>>,
    pub cohorts: BTreeMap<Key, Stored<CohortSpec>>,
    pub flavors: BTreeMap<Key, Stored<ResourceFlavorSpec>>,
    pub checks: BTreeMap<Key, Stored<Check>>,
    pub workload_priorities: BTreeMap<Name, ClassRecord>,
    /// Each with whether it is the global default.
    pub pod_priorities: BTreeMap<Name, (i32, bool)>,
    pub runtime_classes: BTreeMap<Name, RuntimeClassRecord>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub limit_ranges: BTreeMap<Key, Vec<LimitRangeItem>>,
    limits: HashMap<Name, Limits>,
    no_limits: Limits,
}

impl Catalog {
    pub(crate) fn check(is_active: bool, controller: &str) -> Check {
        Check { is_active, unsupported: Feature::of_controller(controller) }
    }

    pub(crate) fn header(&self, kind: Kind, key: &Key) -> Option<&Header> {
        match kind {
            CLUSTER_QUEUE => self.cluster_queues.get(key).map(|it| &it.header),
            LOCAL_QUEUE => self.local_queues.get(key).map(|it| &it.header),
            COHORT => self.cohorts.get(key).map(|it| &it.header),
            RESOURCE_FLAVOR => self.flavors.get(key).map(|it| &it.header),
            ADMISSION_CHECK => self.checks.get(key).map(|it| &it.header),
            _ => None,
        }
    }

    pub(crate) fn header_mut(&mut self, kind: Kind, key: &Key) -> Option<&mut Header> {
        match kind {
            CLUSTER_QUEUE => self.cluster_queues.get_mut(key).map(|it| &mut it.header),
            LOCAL_QUEUE => self.local_queues.get_mut(key).map(|it| &mut it.header),
            COHORT => self.cohorts.get_mut(key).map(|it| &mut it.header),
            RESOURCE_FLAVOR => self.flavors.get_mut(key).map(|it| &mut it.header),
            ADMISSION_CHECK => self.checks.get_mut(key).map(|it| &mut it.header),
            _ => None,
        }
    }

    /// Every object that has a [`Header`].
    pub(crate) fn subjects(&self) -> Vec<(Kind, Key)> {
        fn of<S>(kind: Kind, all: &BTreeMap<Key, S>) -> impl Iterator<Item = (Kind, Key)> {
            all.keys().map(move |key| (kind, key.clone()))
        }
        let queues = of(CLUSTER_QUEUE, &self.cluster_queues).chain(of(LOCAL_QUEUE, &self.local_queues));
        let others = of(COHORT, &self.cohorts).chain(of(RESOURCE_FLAVOR, &self.flavors));
        queues.chain(others).chain(of(ADMISSION_CHECK, &self.checks)).collect()
    }

    /// The ClusterQueue that a LocalQueue points at, whether or not that exists.
    pub(crate) fn route(&self, local_queue: &Key) -> Option<&Name> {
        Some(&self.local_queues.get(local_queue)?.spec.as_ref().ok()?.cluster_queue)
    }

    pub(crate) fn limits(&self, namespace: &Name) -> &Limits {
        self.limits.get(namespace).unwrap_or(&self.no_limits)
    }

    /// To be called when `limit_ranges` has changed in `namespace`.
    pub(crate) fn gather_limits(&mut self, namespace: &Name) {
        let mut items = in_namespace(&self.limit_ranges, namespace).flat_map(|(_, items)| items).peekable();
        match items.peek() {
            Some(_) => self.limits.insert(namespace.clone(), Limits::of(items)),
            None => self.limits.remove(namespace),
        };
    }

    /// A job's priority, by its WorkloadPriorityClass, else its pods' class, else the global default.
    pub(crate) fn priority(&self, own: Option<&Name>, of_pods: Option<&Name>) -> Result<Priority, String> {
        let defaults = self.pod_priorities.iter().filter(|(_, (_, is_default))| *is_default);
        let of_pods = of_pods.or_else(|| defaults.min_by_key(|(_, (value, _))| *value).map(|(name, _)| name));
        let (group, kind, name, value) = match (own, of_pods) {
            (Some(name), _) => {
                ("kueue.x-k8s.io", "WorkloadPriorityClass", name, self.workload_priorities.get(name).map(|it| it.value))
            }
            (None, Some(name)) => {
                ("scheduling.k8s.io", "PriorityClass", name, self.pod_priorities.get(name).map(|it| it.0))
            }
            (None, None) => return Ok(Priority { value: 0, class: None }),
        };
        let value = value.ok_or_else(|| format!("{kind} {name} does not exist"))?;
        Ok(Priority {
            value,
            class: Some(PriorityClassRef { group: group.into(), kind: kind.into(), name: name.clone() }),
        })
    }
}
