//! `berth.dev/v1alpha1` CleanupPolicy.
//!
//! An unknown field in the spec makes a policy unreadable: one from a later release might have narrowed it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::meta::{Condition, Kind, KindInfo, LabelSelector, Metadata, objects};

pub const CLEANUP_POLICY: Kind = &KindInfo::cluster_scoped("berth.dev/v1alpha1", "CleanupPolicy", "cleanuppolicies");

/// Says when finished batch work is deleted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CleanupPolicy {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: CleanupPolicySpec,
    pub status: CleanupPolicyStatus,
}
objects!(CleanupPolicy);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CleanupPolicySpec {
    /// If left out, every kind that berth knows but Pod.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-map-keys" = ["group", "kind"]))]
    pub kinds: Option<Vec<PolicyKind>>,
    /// If left out, every namespace but kube-system. An empty selector selects that too.
    pub namespace_selector: Option<LabelSelector>,
    /// Selects objects by their labels.
    pub selector: LabelSelector,
    /// How long to keep what has succeeded, such as 90m, 7d or 2w. If left out, it is kept.
    pub after_succeeded: Option<String>,
    /// The same for what has failed.
    pub after_failed: Option<String>,
    pub history_limit: Option<HistoryLimit>,
    /// Of the policies that select an object, the highest wins; in a tie, the one that keeps it longest.
    pub priority: i32,
    /// Also deletes what a GitOps tool such as Argo CD or Flux tracks, which it may then run again.
    pub include_git_ops_managed: bool,
    /// Only reports what it would delete.
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyKind {
    /// Empty for Pod.
    #[serde(default)]
    pub group: Name,
    pub kind: Name,
    /// How to read a kind that berth does not know.
    pub lifecycle: Option<CustomLifecycle>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomLifecycle {
    /// The API version to read. If left out, the one that the server prefers.
    pub version: Option<Name>,
    /// Any of these means success.
    #[schemars(length(max = 16))]
    pub succeeded: Vec<OutcomeMatcher>,
    /// Any of these means failure, which outranks success.
    #[schemars(length(max = 16))]
    pub failed: Vec<OutcomeMatcher>,
    /// The field with the finish time, such as .status.endTime. If left out, the condition's lastTransitionTime.
    pub finished_at: Option<String>,
}

/// Either a condition or a field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutcomeMatcher {
    /// A type in .status.conditions.
    pub condition: Option<String>,
    /// The status that it must have. If left out, True.
    pub status: Option<String>,
    /// A path such as .status.phase.
    pub field: Option<String>,
    /// The field must have one of these.
    #[schemars(length(max = 16))]
    pub values: Vec<String>,
}

/// The most finished objects to keep in each namespace, of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HistoryLimit {
    pub succeeded: Option<u32>,
    pub failed: Option<u32>,
    /// Label keys. Each combination of their values is counted apart.
    #[schemars(length(max = 8))]
    pub group_by: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanupPolicyStatus {
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Finished objects for which this policy wins.
    pub matched: u32,
    /// Of those, the ones whose time is not up.
    pub waiting: u32,
    /// The ones that are about to be deleted. In a dry run, the ones that would be.
    pub due: u32,
    /// The ones that have been told to go, and have not yet.
    pub deleting: u32,
    /// The ones that are kept for one of the reasons in holds.
    pub held: u32,
    pub holds: Vec<HoldCount>,
    /// How many objects this policy has deleted.
    pub deleted: i64,
    pub kinds: Vec<KindStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HoldCount {
    pub reason: Name,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KindStatus {
    pub group: Name,
    pub kind: Name,
    /// Watched, Missing, Forbidden, Failing, Ignored, Unknown or Conflicting.
    pub state: Name,
}
