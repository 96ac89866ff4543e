//! What the watches deliver.

use std::sync::Arc;

use berth_api::cluster::{
    LIMIT_RANGE, LimitRange, NAMESPACE, PRIORITY_CLASS, PriorityClass, RUNTIME_CLASS, RuntimeClass,
};
use berth_api::devices::DEVICE_KINDS;
use berth_api::frameworks::{DEPLOYMENT, POD, TRAINING_RUNTIMES};
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, CLUSTER_QUEUE, COHORT, ClusterQueue, Cohort, LOCAL_QUEUE, LocalQueue,
    RESOURCE_FLAVOR, ResourceFlavor, TOPOLOGY, Topology, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload,
    WorkloadPriorityClass,
};
use berth_api::ledger::{BUDGET, Budget, USAGE_RECORD, UsageRecord};
use berth_api::meta::{Key, Kind, Metadata, MetadataOnly, Undecodable};
use berth_api::node::{NODE, PodOnNode};
use berth_api::{Document, Verbatim};
use berth_devices::DeviceRecord;
use berth_integrations::{
    JobKind, JobRecord, ManagedPod, PodRecord, RuntimeRecord, SET_KINDS, SetPod, SetRecord, UngatedDeployment, Ungater,
    registry,
};
use berth_topology::{BoundPod, NodeRecord};
use berth_workload::record::WorkloadRecord;

/// One stored state of one object, or its removal.
#[derive(Clone, Debug)]
pub enum Input {
    Workload(Box<WorkloadRecord>),
    Job(Box<JobRecord>),
    Pod(PodRecord),
    /// A pod that is queued by its gate. It comes from a watch of its own, and is removed apart from [`Self::Pod`].
    /// If it is a set's, it has a second record.
    ManagedPod(Box<ManagedPod>, Option<Box<SetPod>>),
    ManagedPodRemoved(Key),
    /// A queued StatefulSet or LeaderWorkerSet.
    Set(Box<SetRecord>),
    UngatedDeployment(UngatedDeployment),
    /// A set's gated pod that is not labelled as managed yet. It too comes from a watch of its own.
    UnplacedPod(Box<SetPod>),
    UnplacedPodRemoved(Key),
    TrainingRuntime(Box<RuntimeRecord>),
    ClusterQueue(Box<ClusterQueue>),
    LocalQueue(Box<LocalQueue>),
    Cohort(Box<Cohort>),
    Flavor(Box<ResourceFlavor>),
    Topology(Box<Topology>),
    Node(Box<NodeRecord>),
    /// A pod that takes room on a node. It comes from a watch of its own, and is removed apart from [`Self::Pod`].
    BoundPod(BoundPod),
    BoundPodRemoved(Key),
    Check(Box<AdmissionCheck>),
    WorkloadPriorityClass(Box<WorkloadPriorityClass>),
    PriorityClass(Box<PriorityClass>),
    RuntimeClass(Box<RuntimeClass>),
    LimitRange(Box<LimitRange>),
    Devices(Box<DeviceRecord>),
    Namespace(Box<MetadataOnly>),
    UsageRecord(Box<UsageRecord>),
    Budget(Box<Budget>),
    Unreadable(Kind, Undecodable),
    Removed(Kind, Key),
}

impl Input {
    /// The kinds that [`Self::read`] takes, with the kinds of job last. Nodes and [`DEVICE_KINDS`] are left out, since
    /// most clusters need none.
    pub fn kinds() -> impl Iterator<Item = Kind> + Clone {
        let others = [
            CLUSTER_QUEUE,
            LOCAL_QUEUE,
            COHORT,
            RESOURCE_FLAVOR,
            TOPOLOGY,
            ADMISSION_CHECK,
            WORKLOAD_PRIORITY_CLASS,
            PRIORITY_CLASS,
            RUNTIME_CLASS,
            LIMIT_RANGE,
            NAMESPACE,
            USAGE_RECORD,
            BUDGET,
            WORKLOAD,
        ];
        others.into_iter().chain(TRAINING_RUNTIMES).chain(registry::suspendable_kinds())
    }

    /// Reads an object from its text. `None` for a kind that has no bearing on quota.
    pub fn read(kind: Kind, object: &Verbatim) -> Option<Self> {
        let input = match kind {
            CLUSTER_QUEUE => object.read().map(Self::ClusterQueue),
            LOCAL_QUEUE => object.read().map(Self::LocalQueue),
            COHORT => object.read().map(Self::Cohort),
            RESOURCE_FLAVOR => object.read().map(Self::Flavor),
            TOPOLOGY => object.read().map(Self::Topology),
            NODE => object.read().map(|node| Self::Node(Box::new(NodeRecord::of(&node)))),
            ADMISSION_CHECK => object.read().map(Self::Check),
            WORKLOAD_PRIORITY_CLASS => object.read().map(Self::WorkloadPriorityClass),
            PRIORITY_CLASS => object.read().map(Self::PriorityClass),
            RUNTIME_CLASS => object.read().map(Self::RuntimeClass),
            LIMIT_RANGE => object.read().map(Self::LimitRange),
            NAMESPACE => object.read().map(Self::Namespace),
            USAGE_RECORD => object.read().map(Self::UsageRecord),
            BUDGET => object.read().map(Self::Budget),
            WORKLOAD => object.read().map(|it: Workload| Self::Workload(Box::new(it.into()))),
            DEPLOYMENT => object.read().map(|deployment| Self::of_deployment(&deployment)),
            _ if DEVICE_KINDS.contains(&kind) => DeviceRecord::read(kind, object)?.map(Box::new).map(Self::Devices),
            _ if SET_KINDS.contains(&kind) => object.read().map(|set| Self::of_set(kind, &set)),
            _ if TRAINING_RUNTIMES.contains(&kind) => object.read().map(|it| Self::of_training_runtime(kind, &it)),
            _ => {
                let job_kind = registry::job_kind(kind)?;
                object.read().map(|job| Self::of_job(job_kind, job))
            }
        };
        Some(input.unwrap_or_else(|bad| Self::Unreadable(kind, bad)))
    }

    /// The input for a pod's room on its node. One that takes none counts as removed.
    pub fn of_bound_pod(pod: &PodOnNode) -> Self {
        BoundPod::of(pod).map_or_else(|| Self::BoundPodRemoved(pod.metadata.key()), Self::BoundPod)
    }

    pub fn of_managed_pod(pod: &Document) -> Self {
        let removed = || Self::ManagedPodRemoved(pod.metadata.key());
        ManagedPod::of(pod)
            .map_or_else(removed, |record| Self::ManagedPod(Box::new(record), SetPod::read(pod).map(Box::new)))
    }

    pub fn of_unplaced_pod(pod: &Document) -> Self {
        let record = SetPod::read(pod).filter(SetPod::is_unplaced);
        record
            .map_or_else(|| Self::UnplacedPodRemoved(pod.metadata.key()), |record| Self::UnplacedPod(Box::new(record)))
    }

    /// The input for a StatefulSet or LeaderWorkerSet. One that is not queued counts as removed.
    pub fn of_set(kind: Kind, set: &Document) -> Self {
        SetRecord::read(kind, set)
            .map_or_else(|| Self::Removed(kind, set.metadata.key()), |record| Self::Set(Box::new(record)))
    }

    /// The input for a Deployment. One that needs no warning counts as removed.
    fn of_deployment(deployment: &Document) -> Self {
        let removed = || Self::Removed(DEPLOYMENT, deployment.metadata.key());
        UngatedDeployment::read(deployment).map_or_else(removed, Self::UngatedDeployment)
    }

    pub fn of_training_runtime(kind: Kind, runtime: &Document) -> Self {
        Self::TrainingRuntime(Box::new(RuntimeRecord::read(kind, runtime)))
    }

    pub fn of_job(job_kind: &JobKind, job: Document) -> Self {
        match JobRecord::read(job_kind, &job) {
            Ok(record) => Self::Job(Box::new(record)),
            Err(error) => Self::unreadable(job_kind.kind, job.metadata, error),
        }
    }

    /// Tells the ungater what the input changes for it.
    pub(crate) fn share_with(&mut self, ungater: &mut Ungater) {
        match self {
            Self::Pod(record) => record.hand_to(ungater),
            Self::Removed(POD, key) => ungater.remove_pod(key),
            Self::Workload(record) => ungater.observe_workload(&record.revision.key, Some(record)),
            Self::Removed(WORKLOAD, key) => ungater.observe_workload(key, None),
            Self::Unreadable(WORKLOAD, object) => ungater.hold(&object.metadata.key()),
            _ => {}
        }
    }

    /// An object of which nothing but the metadata is of use.
    pub(crate) fn unreadable(kind: Kind, metadata: Metadata, error: String) -> Self {
        Self::Unreadable(kind, Undecodable { metadata: Box::new(metadata), error, text: Arc::default() })
    }
}
