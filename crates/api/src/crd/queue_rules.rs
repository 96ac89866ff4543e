//! The validation of queues, cohorts, flavors and admission checks, which Kueue does in its webhooks, as CRD rules.

use serde_json::json;

use super::schema::Schema;
use super::shapes::{self, amount, label_key, label_value, object_name, quantity, unchanged, with_amount};
use crate::kueue::HOSTNAME_LABEL;
use crate::kueue::conversion::Version;

const GROUPS: &str = "spec.resourceGroups";
const QUOTA: &str = "spec.resourceGroups[].flavors[].resources[]";

pub(super) fn cluster_queue(schema: &mut Schema, version: Version) {
    quota_holder(schema, if version == Version::V1beta1 { "cohort" } else { "cohortName" });
    let is_within = format!("!{}.isGreaterThan({})", quantity("limit"), quantity("nominal"));
    let is_within = with_amount("limit", "self.lendingLimit", &with_amount("nominal", "self.nominalQuota", &is_within));
    schema.require(
        QUOTA,
        &format!("!has(self.lendingLimit) || {is_within}"),
        "lendingLimit must not exceed nominalQuota",
    );
    for list in ["flavors", "coveredResources"] {
        let rule = format!("self.map(group, size(group.{list})).sum() <= 256");
        schema.require(GROUPS, &rule, &format!("all groups together may have at most 256 {list}"));
    }
    schema.require(
        "spec.resourceGroups[]",
        "size(self.flavors) * size(self.coveredResources) <= 512",
        "a group may have at most 512 pairs of a flavor and a resource",
    );
    schema.require(
        "spec.preemption",
        "self.reclaimWithinCohort != 'Never' || self.?borrowWithinCohort.?policy.orValue('Never') == 'Never'",
        "borrowWithinCohort needs a reclaimWithinCohort other than Never",
    );
    schema.require(
        "spec.flavorFungibility",
        "!has(self.preference) || (self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor')",
        "preference needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor",
    );

    shapes::selector(schema, "spec.namespaceSelector");

    let on_flavors = "spec.admissionChecksStrategy.admissionChecks[].onFlavors";
    schema.set(on_flavors, json!({"maxItems": 64, "x-kubernetes-list-type": "set"}));
    schema.set(&format!("{on_flavors}[]"), object_name());
    schema.require(
        "spec",
        "!has(self.admissionChecksStrategy) || self.admissionChecksStrategy.admissionChecks.all(check,
            !has(check.onFlavors) || size(check.onFlavors) == (!has(self.resourceGroups) ? 0 :
                self.resourceGroups.map(group, size(group.flavors.filter(flavor, flavor.name in check.onFlavors))).sum()))",
        "onFlavors may name only this queue's flavors",
    );
    if version == Version::V1beta1 {
        schema.require(
            "spec",
            "!has(self.admissionChecksStrategy) || !has(self.admissionChecks) || size(self.admissionChecks) == 0",
            "set either admissionChecks or admissionChecksStrategy",
        );
    }
}

pub(super) fn cohort(schema: &mut Schema, _: Version) {
    quota_holder(schema, "parentName");
}

/// Adds the rules that ClusterQueue and Cohort share. `parent` is the field that names the object's cohort.
fn quota_holder(schema: &mut Schema, parent: &str) {
    schema.set(&format!("spec.{parent}"), object_name());
    schema.set("spec.resourceGroups[].coveredResources[]", label_key());
    schema.set("spec.resourceGroups[].flavors[].name", object_name());
    schema.set(&format!("{QUOTA}.name"), label_key());
    for field in ["nominalQuota", "borrowingLimit", "lendingLimit"] {
        schema.set(&format!("{QUOTA}.{field}"), amount());
    }
    weight(schema);
    schema.require(
        "spec",
        &format!(
            "has(self.{parent}) || !has(self.resourceGroups) || self.resourceGroups.all(group, group.flavors.all(flavor,
                flavor.resources.all(quota, !has(quota.borrowingLimit) && !has(quota.lendingLimit))))"
        ),
        &format!("borrowingLimit and lendingLimit need {parent}"),
    );
    schema.require(
        "spec.resourceGroups[]",
        "self.flavors.all(flavor, flavor.resources.map(quota, quota.name) == self.coveredResources)",
        "each flavor must list the coveredResources, in their order",
    );
    schema.require(
        GROUPS,
        "self.all(group, self.exists_one(other, sets.intersects(group.coveredResources, other.coveredResources)))",
        "a resource may be covered by only one group",
    );
    schema.require(
        GROUPS,
        "self.all(group, self.exists_one(other,
            sets.intersects(group.flavors.map(flavor, flavor.name), other.flavors.map(flavor, flavor.name))))",
        "a flavor may be in only one group",
    );
}

fn weight(schema: &mut Schema) {
    schema.set("spec.fairSharing.weight", amount());
    schema.require(
        "spec.fairSharing.weight",
        &format!("{0}.compareTo(quantity('1n')) != 0", quantity("self")),
        "must be 0, or more than 1n",
    );
}

pub(super) fn local_queue(schema: &mut Schema, _: Version) {
    schema.set("spec.clusterQueue", object_name());
    schema.require("spec", &unchanged("clusterQueue"), "clusterQueue cannot be changed");
    weight(schema);
}

pub(super) fn flavor(schema: &mut Schema, _: Version) {
    shapes::labels(schema, "spec.nodeLabels");
    shapes::tolerations(schema, "spec.tolerations");
    schema.set("spec.nodeTaints[].key", label_key());
    schema.set("spec.nodeTaints[].value", label_value());
    schema.require(
        "spec.nodeTaints",
        "self.all(taint, self.exists_one(other, other.key == taint.key && other.effect == taint.effect))",
        "two taints have the same key and effect",
    );
    schema.set("spec.topologyName", object_name());
    schema.require(
        "spec",
        "!has(self.topologyName) || (has(self.nodeLabels) && size(self.nodeLabels) > 0)",
        "a flavor with a topologyName needs at least one entry in nodeLabels",
    );
    schema.require(
        "spec",
        &format!(
            "!has(oldSelf.topologyName) || ({} && {} && {})",
            unchanged("topologyName"),
            shapes::same_entries("self", "oldSelf", "nodeLabels"),
            shapes::same_entries("self", "oldSelf", "tolerations"),
        ),
        "once topologyName is set, it cannot change, and nor can nodeLabels or tolerations",
    );
}

pub(super) fn topology(schema: &mut Schema, _: Version) {
    schema.set("", json!({"required": ["spec"]}));
    schema.set("spec", json!({"required": ["levels"]}));
    schema.set("spec.levels[].nodeLabel", label_key());
    schema.require("spec.levels", "self == oldSelf", "cannot be changed");
    schema.require(
        "spec.levels",
        "self.all(level, self.exists_one(other, other.nodeLabel == level.nodeLabel))",
        "two levels have the same nodeLabel",
    );
    schema.require(
        "spec.levels",
        &format!(
            "self.all(level, level.nodeLabel != '{HOSTNAME_LABEL}') || self[size(self) - 1].nodeLabel == '{HOSTNAME_LABEL}'"
        ),
        &format!("{HOSTNAME_LABEL} can only be the last level"),
    );
}

pub(super) fn admission_check(schema: &mut Schema, _: Version) {
    schema.set("spec.controllerName", json!({"maxLength": 253}));
    schema.require("spec.controllerName", "self == oldSelf", "cannot be changed");
}
