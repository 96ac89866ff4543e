//! The kinds that hold quota or point at it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::{Condition, LabelSelector, Metadata};
use crate::{Name, QuantityText, UnknownFields};

/// A pool of quota and the rules for handing it out.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterQueue {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: ClusterQueueSpec,
    pub status: QueueStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// The cohort within which this queue lends and borrows.
    pub cohort_name: Name,
    pub queueing_strategy: QueueingStrategy,
    /// The namespaces that may use this queue: none if left out, all if empty.
    pub namespace_selector: Option<LabelSelector>,
    pub flavor_fungibility: FlavorFungibility,
    pub preemption: Preemption,
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    pub stop_policy: StopPolicy,
    pub fair_sharing: Option<FairSharing>,
    pub admission_scope: Option<AdmissionScope>,
    /// Asks for concurrent admission, which berth refuses.
    pub concurrent_admission_policy: Option<UnknownFields>,
}

/// Resources that one pod set always gets from the same flavor.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<Name>,
    /// Tried in this order.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct FlavorQuotas {
    pub name: Name,
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub resources: Vec<ResourceQuota>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: Name,
    /// What is owned here.
    pub nominal_quota: QuantityText,
    /// The most that may be borrowed; no limit if left out.
    pub borrowing_limit: Option<QuantityText>,
    /// The most that others may borrow; no limit if left out.
    pub lending_limit: Option<QuantityText>,
}

/// Under StrictFIFO a Workload that does not fit blocks those behind it; under BestEffortFIFO they may pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    StrictFIFO,
    #[default]
    BestEffortFIFO,
}

/// Hold stops admission; HoldAndDrain also evicts what is admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

/// Whether to settle for a flavor that needs borrowing or preemption, or to look at the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorFungibility {
    pub when_can_borrow: FlavorSearch,
    pub when_can_preempt: FlavorSearch,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preference: Option<FlavorPreference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self {
            when_can_borrow: FlavorSearch::MayStopSearch,
            when_can_preempt: FlavorSearch::TryNextFlavor,
            preference: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorSearch {
    MayStopSearch,
    TryNextFlavor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorPreference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

/// Whom a Workload that does not fit may evict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    pub within_cluster_queue: WithinQueuePolicy,
    pub reclaim_within_cohort: ReclaimPolicy,
    pub borrow_within_cohort: BorrowWithinCohort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinQueuePolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimPolicy {
    #[default]
    Never,
    LowerPriority,
    Any,
}

/// Whether a Workload that itself needs to borrow may evict from other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: BorrowPolicy,
    /// The highest priority that may be evicted this way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority_threshold: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowPolicy {
    #[default]
    Never,
    LowerPriority,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    pub name: Name,
    /// Applies only to Workloads that were given one of these flavors; to all if empty.
    #[serde(default)]
    pub on_flavors: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct FairSharing {
    /// A higher weight earns a larger part of what the cohort has to spare; 1 if left out.
    pub weight: Option<QuantityText>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    /// berth refuses UsageBasedAdmissionFairSharing.
    #[schemars(extend("enum" = ["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]))]
    pub admission_mode: String,
}

/// The status of a ClusterQueue or LocalQueue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus {
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    pub pending_workloads: u32,
    pub reserving_workloads: u32,
    pub admitted_workloads: u32,
    /// What all Workloads that hold quota are charged.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The part of that which admitted Workloads are charged.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub flavors_usage: Vec<FlavorUsage>,
    pub fair_sharing: Option<FairSharingStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorUsage {
    pub name: Name,
    #[schemars(extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub resources: Vec<ResourceUsage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceUsage {
    pub name: Name,
    pub total: Option<QuantityText>,
    /// The part above the nominal quota. LocalQueues leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<QuantityText>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct FairSharingStatus {
    /// Thousandths of the most-borrowed resource, divided by the weight.
    pub weighted_share: i64,
}

/// A namespace's way into a ClusterQueue.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LocalQueue {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: LocalQueueSpec,
    pub status: QueueStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueueSpec {
    pub cluster_queue: Name,
    pub stop_policy: StopPolicy,
    /// Belongs to admission fair sharing, which berth refuses.
    pub fair_sharing: Option<FairSharing>,
}

/// A group of ClusterQueues and Cohorts that lend to each other. Naming a cohort is enough to make it exist.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cohort {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: CohortSpec,
    pub status: CohortStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortSpec {
    pub parent_name: Name,
    /// Quota that the cohort has besides that of its members.
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    pub fair_sharing: Option<FairSharing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortStatus {
    pub fair_sharing: Option<FairSharingStatus>,
}
