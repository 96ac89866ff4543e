//! ClusterQueue, LocalQueue and Cohort: the kinds that hold quota or point at it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::{Condition, LabelSelector, Metadata};
use crate::pod::ResourceList;
use crate::{Name, QuantityText, Time, UnknownFields};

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
    /// The policy for concurrent admission, which berth does not support and refuses.
    pub concurrent_admission_policy: Option<UnknownFields>,
}

/// Resources that one pod set always gets from the same flavor.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<Name>,
    /// The flavors of this group, in the order in which they are tried.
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
    /// The quota that this queue or cohort owns.
    pub nominal_quota: QuantityText,
    /// The most that may be borrowed beyond the nominal quota. If left out, there is no limit.
    pub borrowing_limit: Option<QuantityText>,
    /// The most of the nominal quota that others may borrow. If left out, there is no limit.
    pub lending_limit: Option<QuantityText>,
}

/// The order of admission. Under StrictFIFO a Workload that does not fit blocks those behind it, and under
/// BestEffortFIFO they may pass it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    StrictFIFO,
    #[default]
    BestEffortFIFO,
}

/// Whether the queue is stopped. Hold stops admission, and HoldAndDrain also evicts admitted Workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

/// Whether to accept a flavor that needs borrowing or preemption, or to try the next flavor.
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

/// Which Workloads a pending Workload may preempt when it does not fit.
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

/// Whether a Workload that itself needs to borrow may preempt Workloads of other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: BorrowPolicy,
    /// The highest priority that may be preempted in this way.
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
    /// The flavors whose Workloads need this check. If empty, all Workloads do.
    #[serde(default)]
    pub on_flavors: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct FairSharing {
    /// The weight in fair sharing. A higher weight earns a larger part of the quota that is shared. If left out, 1.
    pub weight: Option<QuantityText>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    /// With UsageBasedAdmissionFairSharing, the Workloads of the LocalQueue that has used the least go first. That needs
    /// admissionFairSharing in the configuration.
    #[schemars(extend("enum" = ["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]))]
    pub admission_mode: String,
}

impl ClusterQueueSpec {
    pub fn asks_for_admission_fair_sharing(&self) -> bool {
        self.admission_scope.as_ref().is_some_and(|scope| scope.admission_mode == "UsageBasedAdmissionFairSharing")
    }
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
    /// The usage of all Workloads that have reserved quota.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The usage of the admitted Workloads, which is part of flavorsReservation.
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
    /// The part of the total that is above the nominal quota. LocalQueues leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<QuantityText>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct FairSharingStatus {
    /// The dominant resource share: the largest fraction of any lendable resource that is borrowed, in thousandths,
    /// divided by the weight.
    pub weighted_share: i64,
    /// What a LocalQueue has used, under admission fair sharing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub admission_fair_sharing_status: Option<Box<AdmissionFairSharingStatus>>,
}

/// The average of a LocalQueue's usage, in which older usage counts for less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionFairSharingStatus {
    #[serde(deserialize_with = "crate::scalar::null_as_default")]
    pub consumed_resources: ResourceList,
    pub last_update: Option<Time>,
}

/// A queue in a namespace, through which Workloads are submitted to a ClusterQueue.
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
    /// The weight in admission fair sharing, by which this queue's usage is divided.
    pub fair_sharing: Option<FairSharing>,
}

/// A group of ClusterQueues and Cohorts that lend quota to each other. A cohort exists as soon as a queue names it,
/// even without this object.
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
