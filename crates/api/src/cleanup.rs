//! The CleanupPolicy kind of `berth.dev/v1alpha1`.
//!
//! An unknown field in the spec makes a policy unreadable, because a field from a later release might narrow what it
//! deletes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::meta::{Condition, Kind, KindInfo, LabelSelector, Metadata, objects};

pub const CLEANUP_POLICY: Kind = &KindInfo::cluster_scoped("berth.dev/v1alpha1", "CleanupPolicy", "cleanuppolicies");

/// A policy that says when finished batch work is deleted.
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
    /// The kinds that the policy covers. If left out, every kind that berth knows except Pod.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-map-keys" = ["group", "kind"]))]
    pub kinds: Option<Vec<PolicyKind>>,
    /// The namespaces that the policy covers. If left out, all except kube-system. An empty selector includes
    /// kube-system.
    pub namespace_selector: Option<LabelSelector>,
    /// The labels that an object must have. If left out, every object is selected.
    pub selector: LabelSelector,
    /// How long to keep an object after it has succeeded, such as 90m, 7d or 2w. If left out, there is no time limit.
    pub after_succeeded: Option<String>,
    /// How long to keep an object after it has failed, such as 90m, 7d or 2w. If left out, there is no time limit.
    pub after_failed: Option<String>,
    pub history_limit: Option<HistoryLimit>,
    /// The policy's rank. Of the policies that select an object, the highest priority wins, and in a tie the one that
    /// keeps the object longest.
    pub priority: i32,
    /// Whether to also delete objects that a GitOps tool such as Argo CD or Flux tracks. The tool may then run them
    /// again.
    pub include_git_ops_managed: bool,
    /// Whether to only report what would be deleted.
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyKind {
    /// The kind's API group, which is empty for Pod.
    #[serde(default)]
    pub group: Name,
    pub kind: Name,
    /// How to tell that an object has finished, for a kind that berth does not know.
    pub lifecycle: Option<CustomLifecycle>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomLifecycle {
    /// The API version to read. If left out, the one that the server prefers.
    pub version: Option<Name>,
    /// The signs of success. Any one of them is enough.
    #[schemars(length(max = 16))]
    pub succeeded: Vec<OutcomeMatcher>,
    /// The signs of failure. Any one of them is enough, and failure outranks success.
    #[schemars(length(max = 16))]
    pub failed: Vec<OutcomeMatcher>,
    /// The path of the field with the finish time, such as .status.endTime. If left out, the matching condition's
    /// lastTransitionTime.
    pub finished_at: Option<String>,
}

/// A test of either a condition or a field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutcomeMatcher {
    /// The type of a condition in .status.conditions.
    pub condition: Option<String>,
    /// The status that the condition must have. If left out, True.
    pub status: Option<String>,
    /// The path of a field, such as .status.phase.
    pub field: Option<String>,
    /// The values of the field that match.
    #[schemars(length(max = 16))]
    pub values: Vec<String>,
}

/// The most finished objects to keep, for each namespace and kind. The oldest are deleted first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HistoryLimit {
    pub succeeded: Option<u32>,
    pub failed: Option<u32>,
    /// Label keys to group by. The limit applies separately to each combination of their values.
    #[schemars(length(max = 8))]
    pub group_by: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanupPolicyStatus {
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The number of finished objects to which this policy applies.
    pub matched: u32,
    /// The number of matched objects that are not due yet.
    pub waiting: u32,
    /// The number of matched objects that are about to be deleted or, in a dry run, would be.
    pub due: u32,
    /// The number of matched objects whose deletion has started but not ended.
    pub deleting: u32,
    /// The number of matched objects that are kept for one of the reasons in holds.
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
    /// Whether berth can watch the kind: Watched, Missing, Forbidden, Failing, Ignored, Unknown or Conflicting.
    pub state: Name,
}
