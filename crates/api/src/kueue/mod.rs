//! `kueue.x-k8s.io/v1beta2`, and its conversion from and to v1beta1.

mod classes;
pub mod conversion;
mod multikueue;
pub mod pods;
mod provisioning;
mod queues;
mod topology;
pub mod visibility;
mod workload;

pub use classes::*;
pub use multikueue::*;
pub use provisioning::*;
pub use queues::*;
pub use topology::*;
pub use workload::*;

use crate::meta::{Kind, KindInfo, objects};

const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";
pub const ADMISSION_CHECK: Kind = &KindInfo::cluster_scoped(API_VERSION, "AdmissionCheck", "admissionchecks");
pub const CLUSTER_QUEUE: Kind = &KindInfo::cluster_scoped(API_VERSION, "ClusterQueue", "clusterqueues");
pub const COHORT: Kind = &KindInfo::cluster_scoped(API_VERSION, "Cohort", "cohorts");
pub const LOCAL_QUEUE: Kind = &KindInfo::namespaced(API_VERSION, "LocalQueue", "localqueues");
pub const MULTIKUEUE_CLUSTER: Kind = &KindInfo::cluster_scoped(API_VERSION, "MultiKueueCluster", "multikueueclusters");
pub const MULTIKUEUE_CONFIG: Kind = &KindInfo::cluster_scoped(API_VERSION, "MultiKueueConfig", "multikueueconfigs");
pub const RESOURCE_FLAVOR: Kind = &KindInfo::cluster_scoped(API_VERSION, "ResourceFlavor", "resourceflavors");
pub const TOPOLOGY: Kind = &KindInfo::cluster_scoped(API_VERSION, "Topology", "topologies");
pub const WORKLOAD: Kind = &KindInfo::namespaced(API_VERSION, "Workload", "workloads");
pub const WORKLOAD_PRIORITY_CLASS: Kind =
    &KindInfo::cluster_scoped(API_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses");

/// Keeps an object while quota depends on it.
pub const IN_USE_FINALIZER: &str = "kueue.x-k8s.io/resource-in-use";
pub const QUEUE_NAME_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// The name of the LocalQueue that takes the work of its namespace which names none.
pub const DEFAULT_QUEUE: &str = "default";
/// Marks the copy of a job or a Workload that a MultiKueue manager made on a worker cluster.
pub const MULTIKUEUE_ORIGIN_LABEL: &str = "kueue.x-k8s.io/multikueue-origin";
/// The label of a Workload that names its job.
pub const JOB_UID_LABEL: &str = "kueue.x-k8s.io/job-uid";
/// The name of the Lease that Kueue's leader holds.
pub const KUEUE_LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";

objects!(AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology, Workload, WorkloadPriorityClass);
