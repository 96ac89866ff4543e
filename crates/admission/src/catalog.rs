//! The watched objects that admission reads, other than Workloads and jobs: queues, cohorts, flavors, checks and
//! limits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_api::Name;
use berth_api::cluster::{LIMIT_RANGE, LimitRange, LimitRangeItem, NAMESPACE, RUNTIME_CLASS, RuntimeClass};
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, AdmissionFairSharingStatus, CLUSTER_QUEUE, COHORT, ClusterQueue, ClusterQueueSpec,
    Cohort, CohortSpec, LOCAL_QUEUE, LocalQueue, LocalQueueSpec, PROVISIONING_CONTROLLER, QueueStatus, RESOURCE_FLAVOR,
    ResourceFlavor, ResourceFlavorSpec, TOPOLOGY, Topology, TopologySpec,
};
use berth_api::meta::{Key, Kind, Labels, Metadata, Revision, in_namespace};
use berth_core::conditions::{find_false, is_true};
use berth_core::pending_write::PendingWrite;
use berth_core::requests::parse_list;
use berth_core::truncated;
use berth_devices::DeviceCatalog;
use berth_workload::action::Subject;
use berth_workload::features::Feature;
use berth_workload::limits::Limits;
use berth_workload::requests::{DeviceCounter, RequestDefaults, RuntimeClassRecord};

use crate::backfill_annotation::asks_for_backfill;
use crate::settings::AdmissionSettings;

/// The type of the condition that says whether a queue or an admission check works.
pub(crate) const ACTIVE_CONDITION: &str = "Active";
/// The most bytes of an AdmissionCheck's message that its queues and their Workloads repeat.
const LONGEST_REMARK: usize = 200;
/// The kinds whose status or finalizer berth keeps.
const REPORTED_KINDS: [Kind; 6] = [CLUSTER_QUEUE, LOCAL_QUEUE, COHORT, RESOURCE_FLAVOR, TOPOLOGY, ADMISSION_CHECK];

/// What follows from a change to the catalog.
pub struct CatalogChange {
    pub object: Subject,
    /// What must be worked out again. `None` if only the object's status or metadata has changed.
    pub invalidation: Option<Invalidation>,
    /// When to bring the object's own status up to date. `None` for a kind whose status berth does not write.
    pub report: Option<ReportDue>,
}

/// What must be worked out again.
pub enum Invalidation {
    /// The Workloads and jobs of one namespace.
    Namespace(Name),
    AllWorkloads,
    /// The tree of queues and cohorts, and with it every Workload.
    Layout,
}

/// When to bring an object's status and finalizer up to date.
#[derive(Clone, Copy)]
pub enum ReportDue {
    Now,
    /// After a short delay, in which further changes are gathered.
    Soon,
}

/// An object whose status or finalizer berth writes.
#[derive(Clone)]
pub struct CatalogEntry<S> {
    pub object_state: ObjectState,
    /// Its spec, or why it cannot be read.
    pub spec: Result<Arc<S>, String>,
}

/// The metadata and status of a [`CatalogEntry`], and the write to it that is under way.
#[derive(Clone)]
pub struct ObjectState {
    pub revision: Revision,
    pub generation: i64,
    pub is_deleting: bool,
    pub finalizers: Vec<Name>,
    /// Its status. For a Cohort, only `fair_sharing` is set.
    pub status: QueueStatus,
    pub pending_write: PendingWrite,
}

impl ObjectState {
    /// What a LocalQueue's status says that it has used.
    pub(crate) fn stored_usage(&self) -> Option<&AdmissionFairSharingStatus> {
        self.status.fair_sharing.as_ref()?.admission_fair_sharing_status.as_deref()
    }

    fn new(metadata: &Metadata, status: QueueStatus) -> Self {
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

/// The parts of an AdmissionCheck that decide whether a ClusterQueue can use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AdmissionCheckRecord {
    pub is_active: bool,
    /// What its controller says of why it is not active, in brackets. Empty if it says nothing.
    pub remark: String,
    /// Whether it asks the autoscaler for nodes, so that pods can be placed only once it has passed.
    pub provides_nodes: bool,
    pub unsupported: Option<Feature>,
}

/// The latest version of each of those objects. Each method that changes one returns what follows from the change.
#[derive(Clone, Default)]
pub struct Catalog {
    pub cluster_queues: BTreeMap<Key, CatalogEntry<ClusterQueueSpec>>,
    /// Whether each ClusterQueue asks for backfill, or what is wrong with its annotation.
    pub(crate) backfill: BTreeMap<Key, Result<bool, String>>,
    pub local_queues: BTreeMap<Key, CatalogEntry<LocalQueueSpec>>,
    pub devices: DeviceCatalog,
    pub(crate) cohorts: BTreeMap<Key, CatalogEntry<CohortSpec>>,
    pub flavors: BTreeMap<Key, CatalogEntry<ResourceFlavorSpec>>,
    pub(crate) topologies: BTreeMap<Key, CatalogEntry<TopologySpec>>,
    pub(crate) checks: BTreeMap<Key, CatalogEntry<AdmissionCheckRecord>>,
    pub(crate) runtime_classes: BTreeMap<Name, RuntimeClassRecord>,
    pub(crate) namespaces: BTreeMap<Name, Labels>,
    limit_ranges: BTreeMap<Key, Vec<LimitRangeItem>>,
    limits: HashMap<Name, Limits>,
    no_limits: Limits,
}

impl Catalog {
    pub fn store_cluster_queue(&mut self, ClusterQueue { metadata, spec, status }: ClusterQueue) -> CatalogChange {
        let has_changed = store(&mut self.cluster_queues, &metadata, Ok(spec), status)
            | set(&mut self.backfill, metadata.key(), asks_for_backfill(&metadata));
        self.change(CLUSTER_QUEUE, metadata.key(), has_changed)
    }

    pub fn store_local_queue(&mut self, LocalQueue { metadata, spec, status }: LocalQueue) -> CatalogChange {
        let has_changed = store(&mut self.local_queues, &metadata, Ok(spec), status);
        self.change(LOCAL_QUEUE, metadata.key(), has_changed)
    }

    pub fn store_cohort(&mut self, Cohort { metadata, spec, status }: Cohort) -> CatalogChange {
        let status = QueueStatus { fair_sharing: status.fair_sharing, ..QueueStatus::default() };
        let has_changed = store(&mut self.cohorts, &metadata, Ok(spec), status);
        self.change(COHORT, metadata.key(), has_changed)
    }

    pub fn store_flavor(&mut self, ResourceFlavor { metadata, spec }: ResourceFlavor) -> CatalogChange {
        let has_changed = store(&mut self.flavors, &metadata, Ok(spec), QueueStatus::default());
        self.change(RESOURCE_FLAVOR, metadata.key(), has_changed)
    }

    pub fn store_topology(&mut self, Topology { metadata, spec }: Topology) -> CatalogChange {
        let has_changed = store(&mut self.topologies, &metadata, Ok(spec), QueueStatus::default());
        self.change(TOPOLOGY, metadata.key(), has_changed)
    }

    pub fn store_check(&mut self, AdmissionCheck { metadata, spec, status }: AdmissionCheck) -> CatalogChange {
        let unsupported = Feature::of_controller(&spec.controller_name);
        let (is_active, provides_nodes) =
            (is_true(&status.conditions, ACTIVE_CONDITION), spec.controller_name == PROVISIONING_CONTROLLER);
        let inactive = find_false(&status.conditions, ACTIVE_CONDITION).filter(|it| !it.message.is_empty());
        let remark = inactive.map(|it| format!(" ({})", truncated(&it.message, LONGEST_REMARK))).unwrap_or_default();
        let check = AdmissionCheckRecord { is_active, remark, provides_nodes, unsupported };
        let has_changed = store(&mut self.checks, &metadata, Ok(check), QueueStatus::default());
        self.change(ADMISSION_CHECK, metadata.key(), has_changed)
    }

    pub fn store_runtime_class(&mut self, class: RuntimeClass) -> CatalogChange {
        let overhead = parse_list(&class.overhead.pod_fixed).unwrap_or_default();
        let record = RuntimeClassRecord { overhead, scheduling: class.scheduling };
        let has_changed = set(&mut self.runtime_classes, Name::from(&*class.metadata.name), record);
        self.change(RUNTIME_CLASS, class.metadata.key(), has_changed)
    }

    pub fn store_limit_range(&mut self, LimitRange { metadata, spec }: LimitRange) -> CatalogChange {
        let has_changed = set(&mut self.limit_ranges, metadata.key(), spec.limits);
        self.gather_limits(&metadata.namespace);
        self.change(LIMIT_RANGE, metadata.key(), has_changed)
    }

    pub fn store_namespace(&mut self, metadata: Metadata) -> CatalogChange {
        let key = metadata.key();
        let has_changed = set(&mut self.namespaces, Name::from(&*key.name), metadata.labels);
        self.change(NAMESPACE, key, has_changed)
    }

    /// Takes in an object that does not fit its wire type. Returns `None` if it was unreadable in the same way before:
    /// its stored status is unknown, so writing one for each new version would never end.
    pub fn store_unreadable(&mut self, kind: Kind, metadata: &Metadata, error: String) -> Option<CatalogChange> {
        let status = self
            .object_state(kind, &metadata.key())
            .map(|object_state| object_state.status.clone())
            .unwrap_or_default();
        let has_changed = match kind {
            CLUSTER_QUEUE => store(&mut self.cluster_queues, metadata, Err(error), status),
            LOCAL_QUEUE => store(&mut self.local_queues, metadata, Err(error), status),
            COHORT => store(&mut self.cohorts, metadata, Err(error), status),
            RESOURCE_FLAVOR => store(&mut self.flavors, metadata, Err(error), status),
            TOPOLOGY => store(&mut self.topologies, metadata, Err(error), status),
            ADMISSION_CHECK => store(&mut self.checks, metadata, Err(error), status),
            _ => false,
        };
        has_changed.then(|| self.change(kind, metadata.key(), has_changed))
    }

    /// Takes in the removal of an object. `None` for a kind that the catalog does not hold.
    pub fn remove(&mut self, kind: Kind, key: Key) -> Option<CatalogChange> {
        match kind {
            CLUSTER_QUEUE => _ = (self.cluster_queues.remove(&key), self.backfill.remove(&key)),
            LOCAL_QUEUE => _ = self.local_queues.remove(&key),
            COHORT => _ = self.cohorts.remove(&key),
            RESOURCE_FLAVOR => _ = self.flavors.remove(&key),
            TOPOLOGY => _ = self.topologies.remove(&key),
            ADMISSION_CHECK => _ = self.checks.remove(&key),
            RUNTIME_CLASS => _ = self.runtime_classes.remove(&*key.name),
            NAMESPACE => _ = self.namespaces.remove(&*key.name),
            LIMIT_RANGE => {
                self.limit_ranges.remove(&key);
                self.gather_limits(&key.namespace);
            }
            _ => return None,
        }
        Some(self.change(kind, key, true))
    }

    /// What follows from a new version of an object. `has_changed` says whether it differs in more than its status.
    fn change(&self, kind: Kind, key: Key, has_changed: bool) -> CatalogChange {
        let invalidation = has_changed.then(|| match kind {
            LOCAL_QUEUE | LIMIT_RANGE => Invalidation::Namespace(key.namespace.clone()),
            NAMESPACE => Invalidation::Namespace(Name::from(&*key.name)),
            RUNTIME_CLASS => Invalidation::AllWorkloads,
            _ => Invalidation::Layout,
        });
        // A version that differs only in its status is usually berth's own write. The next write is delayed, so that a
        // busy queue is not written to without pause.
        let is_echo = |object_state: &ObjectState| {
            !has_changed && !object_state.status.conditions.is_empty() && !object_state.is_deleting
        };
        let due = if self.object_state(kind, &key).is_some_and(is_echo) { ReportDue::Soon } else { ReportDue::Now };
        CatalogChange { object: (kind, key), invalidation, report: REPORTED_KINDS.contains(&kind).then_some(due) }
    }

    /// Forgets the writes of an earlier term as leader, whose results will never be reported.
    pub fn forget_pending_writes(&mut self) {
        for (kind, key) in self.subjects() {
            if let Some(object_state) = self.object_state_mut(kind, &key) {
                object_state.pending_write = PendingWrite::default();
            }
        }
    }

    pub fn object_state(&self, kind: Kind, key: &Key) -> Option<&ObjectState> {
        match kind {
            CLUSTER_QUEUE => self.cluster_queues.get(key).map(|it| &it.object_state),
            LOCAL_QUEUE => self.local_queues.get(key).map(|it| &it.object_state),
            COHORT => self.cohorts.get(key).map(|it| &it.object_state),
            RESOURCE_FLAVOR => self.flavors.get(key).map(|it| &it.object_state),
            TOPOLOGY => self.topologies.get(key).map(|it| &it.object_state),
            ADMISSION_CHECK => self.checks.get(key).map(|it| &it.object_state),
            _ => None,
        }
    }

    pub(crate) fn object_state_mut(&mut self, kind: Kind, key: &Key) -> Option<&mut ObjectState> {
        match kind {
            CLUSTER_QUEUE => self.cluster_queues.get_mut(key).map(|it| &mut it.object_state),
            LOCAL_QUEUE => self.local_queues.get_mut(key).map(|it| &mut it.object_state),
            COHORT => self.cohorts.get_mut(key).map(|it| &mut it.object_state),
            RESOURCE_FLAVOR => self.flavors.get_mut(key).map(|it| &mut it.object_state),
            TOPOLOGY => self.topologies.get_mut(key).map(|it| &mut it.object_state),
            ADMISSION_CHECK => self.checks.get_mut(key).map(|it| &mut it.object_state),
            _ => None,
        }
    }

    /// Every object that has a [`ObjectState`].
    pub(crate) fn subjects(&self) -> Vec<(Kind, Key)> {
        fn of<S>(kind: Kind, all: &BTreeMap<Key, S>) -> impl Iterator<Item = (Kind, Key)> {
            all.keys().map(move |key| (kind, key.clone()))
        }
        let queues = of(CLUSTER_QUEUE, &self.cluster_queues).chain(of(LOCAL_QUEUE, &self.local_queues));
        let others = of(COHORT, &self.cohorts).chain(of(RESOURCE_FLAVOR, &self.flavors));
        queues.chain(others).chain(of(TOPOLOGY, &self.topologies)).chain(of(ADMISSION_CHECK, &self.checks)).collect()
    }

    /// The name of the Topology that a flavor names, whether or not that exists.
    pub(crate) fn topology_of(&self, flavor: &Name) -> Option<&Name> {
        self.flavors.get(&Key::clusterwide(flavor))?.spec.as_ref().ok()?.topology_name.as_ref()
    }

    /// What is wrong with a ClusterQueue's backfill annotation, if anything.
    pub fn backfill_problem(&self, queue: &Key) -> Option<&str> {
        self.backfill.get(queue)?.as_ref().err().map(String::as_str)
    }

    /// The ClusterQueue that a LocalQueue points at, whether or not that exists.
    pub fn cluster_queue_of(&self, local_queue: &Key) -> Option<&Name> {
        Some(&self.local_queues.get(local_queue)?.spec.as_ref().ok()?.cluster_queue)
    }

    /// What the API server adds to the pods of a namespace, and how quota charges them.
    pub fn request_defaults<'a>(&'a self, namespace: &Name, settings: &'a AdmissionSettings) -> RequestDefaults<'a> {
        RequestDefaults {
            limits: self.limits.get(namespace).unwrap_or(&self.no_limits),
            runtime_classes: &self.runtime_classes,
            rules: &settings.resources,
            devices: settings
                .resources
                .maps_devices()
                .then(|| (&self.devices as &dyn DeviceCounter, namespace.clone())),
        }
    }

    /// Combines the LimitRanges of a namespace again, after one of them has changed.
    fn gather_limits(&mut self, namespace: &Name) {
        let mut items = in_namespace(&self.limit_ranges, namespace).flat_map(|(_, items)| items).peekable();
        match items.peek() {
            Some(_) => self.limits.insert(namespace.clone(), Limits::of(items)),
            None => self.limits.remove(namespace),
        };
    }
}

/// Stores a version of an object that berth writes to. Returns whether it differs in more than its status.
fn store<S: PartialEq>(
    all: &mut BTreeMap<Key, CatalogEntry<S>>,
    metadata: &Metadata,
    spec: Result<S, String>,
    status: QueueStatus,
) -> bool {
    let (object_state, spec) = (ObjectState::new(metadata, status), spec.map(Arc::new));
    let same = all
        .remove(&metadata.key())
        .filter(|it| it.spec == spec && it.object_state.is_deleting == object_state.is_deleting);
    let has_changed = same.is_none();
    all.insert(metadata.key(), CatalogEntry { object_state, spec: same.map_or(spec, |same| same.spec) });
    has_changed
}

/// Stores a value. Returns whether it is new or different.
fn set<K: Ord, V: PartialEq>(all: &mut BTreeMap<K, V>, key: K, value: V) -> bool {
    let has_changed = all.get(&key) != Some(&value);
    all.insert(key, value);
    has_changed
}
