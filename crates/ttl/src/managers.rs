//! Detection of GitOps tools and multi-cluster managers, which would recreate an object that berth deletes.

use berth_api::meta::Metadata;

/// The annotation or label with which each GitOps tool tracks the objects that it has applied.
const GIT_OPS_MARKS: [(&str, &str); 6] = [
    ("argocd.argoproj.io/tracking-id", ARGO_CD),
    ("argocd.argoproj.io/instance", ARGO_CD),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("configsync.gke.io/resource-id", "Config Sync"),
    ("objectset.rio.cattle.io/id", "Rancher Fleet"),
];
const ARGO_CD: &str = "Argo CD";
/// A label that Argo CD may use for tracking, but that Helm charts and others also set.
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// The label that each multi-cluster manager sets to `true` on a member cluster's copy.
const PROPAGATION_LABELS: [(&str, &str); 2] = [("karmada.io/managed", "Karmada"), ("kubefed.io/managed", "KubeFed")];
/// The kind through which each multi-cluster manager owns a member cluster's copy, without being its controller.
const PROPAGATION_OWNERS: [(&str, &str); 2] =
    [("AppliedManifestWork", "Open Cluster Management"), ("AppliedWork", "KubeFleet")];

/// The name of the GitOps tool that tracks an object, if any does.
pub(crate) fn git_ops_tool(metadata: &Metadata) -> Option<&'static str> {
    let is_marked = |key: &str| metadata.annotations.contains_key(key) || metadata.labels.contains_key(key);
    let marked = GIT_OPS_MARKS.into_iter().find(|(key, _)| is_marked(key)).map(|(_, tool)| tool);
    marked.or_else(|| is_applied_by_argo_cd(metadata).then_some(ARGO_CD))
}

/// Whether Argo CD tracks the object by a label. The field managers tell that apart from other uses of the same label.
fn is_applied_by_argo_cd(metadata: &Metadata) -> bool {
    let mut managers = metadata.managed_fields.iter().map(|entry| entry.manager.as_str());
    if !metadata.labels.contains_key(INSTANCE_LABEL) {
        // Argo CD can be configured to track by any label.
        return managers.any(|manager| ["argocd-controller", "argocd-application-controller"].contains(&manager));
    }
    // If the field managers have been cleared, Argo CD cannot be ruled out.
    metadata.managed_fields.is_empty() || managers.any(|manager| manager.starts_with("argocd"))
}

/// The name of the multi-cluster manager that made this copy, if any did.
pub(crate) fn propagator(metadata: &Metadata) -> Option<&'static str> {
    let is_labelled = |key: &str| metadata.labels.get(key).is_some_and(|value| value == "true");
    let is_owned_by = |kind: &str| metadata.owner_references.iter().any(|owner| owner.kind == kind);
    let labelled = PROPAGATION_LABELS.into_iter().find(|(key, _)| is_labelled(key));
    labelled.or_else(|| PROPAGATION_OWNERS.into_iter().find(|(kind, _)| is_owned_by(kind))).map(|(_, manager)| manager)
}
