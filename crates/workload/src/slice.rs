//! What makes a Workload a *slice*: one size of an elastic job.
//!
//! A job that grows gets a new slice of its full size, which replaces the old one. The slices that follow one another in
//! this way are a *chain*.

use std::sync::Arc;

use berth_api::kueue::WorkloadStatus;
use berth_api::meta::Metadata;

use crate::conditions::{ConditionType, FinishReason, StatusReadings};

/// Set to `true`, it makes a job elastic, and marks its Workloads as slices.
pub const ELASTIC_ANNOTATION: &str = "kueue.x-k8s.io/elastic-job";
/// The annotation of slices and their pods that names their chain. It is the name of the first slice.
pub const SLICE_NAME_ANNOTATION: &str = "kueue.x-k8s.io/workload-slice-name";
/// The annotation that names the slice to be replaced, as `<namespace>/<name>`.
pub const REPLACEMENT_ANNOTATION: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

/// Whether a job or a Workload is marked as elastic.
pub fn is_elastic(metadata: &Metadata) -> bool {
    metadata.annotations.get(ELASTIC_ANNOTATION).is_some_and(|value| value == "true")
}

/// A slice's place in its chain, as its annotations claim it.
#[derive(Clone, Debug)]
pub struct SliceLink {
    pub chain: Arc<str>,
    /// The name of the Workload of its own namespace that it is to replace, or has replaced.
    pub replaces: Option<Arc<str>>,
    /// Whether it has finished only because another slice stands for its job.
    pub is_superseded: bool,
}

impl SliceLink {
    pub(crate) fn of(workload: &Metadata, status: &WorkloadStatus) -> Option<Self> {
        if !is_elastic(workload) {
            return None;
        }
        let annotation = |key: &str| workload.annotations.get(key).filter(|value| !value.is_empty());
        let replaced = annotation(REPLACEMENT_ANNOTATION).and_then(|value| value.split_once('/'));
        let replaced =
            replaced.filter(|(namespace, name)| workload.namespace == *namespace && **name != *workload.name);
        let reason = status.true_condition(ConditionType::Finished).and_then(|it| FinishReason::parse(&it.reason));
        Some(Self {
            chain: annotation(SLICE_NAME_ANNOTATION).map_or_else(|| workload.name.clone(), |it| it.as_str().into()),
            replaces: replaced.map(|(_, name)| name.into()),
            is_superseded: matches!(reason, Some(FinishReason::WorkloadSliceReplaced | FinishReason::OutOfSync)),
        })
    }
}
