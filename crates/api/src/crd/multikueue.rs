//! The CRDs of MultiKueue's kinds.

use super::schema::Schema;
use crate::kueue::conversion::Version;

/// A version of MultiKueueConfig that berth's CRD serves beside the other two, and Kueue's does not. Where the chart can
/// see only which APIs are served, it tells by this whose CRDs a cluster has.
pub(super) const MARK_OF_OWN_CRDS: &str = "v1alpha1";

pub(super) fn config_rules(schema: &mut Schema, _: Version) {
    let rule = "self.all(name, self.exists_one(other, other == name))";
    schema.require("spec.clusters", rule, "a cluster may be named only once");
}

pub(super) fn cluster_rules(schema: &mut Schema, version: Version) {
    let source = if version == Version::V1beta1 { "spec" } else { "spec.clusterSource" };
    if version == Version::V1beta1 {
        *schema.at("spec") = schema.remove("spec", "clusterSource");
    }
    let rule = "has(self.kubeConfig) != has(self.clusterProfileRef)";
    schema.require(source, rule, "set either kubeConfig or clusterProfileRef");
}
