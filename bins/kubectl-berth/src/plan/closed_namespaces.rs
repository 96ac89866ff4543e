//! Puts new pods through the review of a namespace that is closed to pods outside quota.

use berth_api::Verbatim;
use berth_api::cluster::NAMESPACE;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::Key;
use berth_integrations::JobSettings;
use berth_quota_rules::outside::{Closure, PodReview, RequestingPod};
use berth_workload::record::WorkloadRecord;
use berth_workload::salvage::salvaged_record;
use serde_json::Value;

use crate::snapshot::Snapshot;

/// Why the pod's namespace would deny it, if it would. The other pods of a pod set that it names are not counted.
pub(super) fn denial(snapshot: &Snapshot, pod: &Verbatim, settings: &JobSettings) -> Option<String> {
    let namespace = snapshot.get(NAMESPACE, &Key::clusterwide(&pod.metadata.namespace))?;
    let closure = Closure::of(&namespace.metadata, &settings.resources)?;
    let review = PodReview::of(&pod.read::<RequestingPod>().ok()?, None, &closure).ok()??;
    let stored = review.workload_to_read().and_then(|key| snapshot.get(WORKLOAD, &key));
    let workload: Option<WorkloadRecord> =
        stored.map(|it| it.read::<Workload>().map_or_else(salvaged_record, Into::into));
    review.check(workload.as_ref(), 0).err()
}

/// The pod templates in a job's spec, at any depth.
pub(super) fn pod_templates(value: &Value) -> Vec<&Value> {
    match value {
        _ if value["spec"]["containers"].is_array() => vec![value],
        Value::Object(fields) => fields.values().flat_map(pod_templates).collect(),
        Value::Array(items) => items.iter().flat_map(pod_templates).collect(),
        _ => Vec::new(),
    }
}
