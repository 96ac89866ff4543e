//! The resources of `tenant.berth.dev`, by which berth-quota answers those who may read only their own namespace.

use crate::meta::{Kind, KindInfo};

pub const GROUP: &str = "tenant.berth.dev";
pub const VERSION: &str = "v1alpha1";
const API_VERSION: &str = "tenant.berth.dev/v1alpha1";

/// What there is to say of a namespace on one topic. Its name is the topic's.
pub const NAMESPACE_REPORT: Kind = &KindInfo::namespaced(API_VERSION, "NamespaceReport", "namespacereports");
/// Why the Workload of the same name waits, and by when it starts.
pub const WORKLOAD_EXPLANATION: Kind =
    &KindInfo::namespaced(API_VERSION, "WorkloadExplanation", "workloadexplanations");
/// What would become of some Workloads if they were submitted. Creating one stores nothing.
pub const ADMISSION_PLAN: Kind = &KindInfo::namespaced(API_VERSION, "AdmissionPlan", "admissionplans");

/// The report of each pending Workload's place, reason and start time.
pub const WAITS: &str = "waits";
/// The report of the namespace's queues, their headroom and their Budgets.
pub const QUOTA: &str = "quota";
/// The report of the namespace's UsageRecords.
pub const USAGE: &str = "usage";
/// The report of the rules by which the namespace's finished work is deleted.
pub const CLEAN_UP: &str = "clean-up";
/// The report of what decides which Workload a new job gets.
pub const SUBMISSION: &str = "submission";
