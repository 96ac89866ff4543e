//! The labels and annotations with which a job or a pod says how it is to be queued.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_api::meta::Metadata;
use berth_workload::features::{Feature, GATE_ANNOTATION};
use berth_workload::hold::is_held;
use berth_workload::pending_reason::PendingReason;

pub const PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub(crate) const MAX_SECONDS_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
pub const PREBUILT_KEY: &str = "kueue.x-k8s.io/prebuilt-workload-name";

/// Reads them from an object's metadata. An empty value counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct QueueingKeys<'a>(pub &'a Metadata);

impl<'a> QueueingKeys<'a> {
    pub(crate) fn label(self, key: &str) -> Option<&'a str> {
        self.0.labels.get(key).filter(|value| !value.is_empty()).map(String::as_str)
    }

    pub(crate) fn annotation(self, key: &str) -> Option<&'a str> {
        self.0.annotations.get(key).filter(|value| !value.is_empty()).map(String::as_str)
    }

    /// A name that may be too long for a label, and so may be given in an annotation instead.
    pub(crate) fn annotation_or_label(self, key: &str) -> Option<&'a str> {
        self.annotation(key).or(self.label(key))
    }

    pub(crate) fn queue(self) -> Option<Name> {
        self.label(QUEUE_NAME_LABEL).map(Name::from)
    }

    /// The name of its WorkloadPriorityClass.
    pub(crate) fn priority_class(self) -> Option<Name> {
        self.label(PRIORITY_CLASS_LABEL).map(Name::from)
    }

    /// The name of the Workload that its user made for it.
    pub(crate) fn prebuilt(self) -> Option<Arc<str>> {
        self.annotation_or_label(PREBUILT_KEY).map(Arc::from)
    }

    pub(crate) fn max_seconds(self) -> Result<Option<i32>, String> {
        let parse = |text: &str| {
            let seconds = text.parse().ok().filter(|seconds| *seconds > 0);
            seconds.ok_or_else(|| format!("{MAX_SECONDS_LABEL} is {text:?}, not a positive number below 2^31"))
        };
        self.label(MAX_SECONDS_LABEL).map(parse).transpose()
    }

    /// Why the object cannot be admitted whatever the quota, given what its spec has been found to ask for and to lack.
    pub(crate) fn inadmissible_reason(
        self,
        unsupported: Option<Feature>,
        spec_error: Option<String>,
    ) -> Option<Box<PendingReason>> {
        (Feature::in_metadata(self.0).or(unsupported).map(PendingReason::Unsupported))
            .or(spec_error.or(self.max_seconds().err()).map(PendingReason::Invalid))
            .or(self.annotation(GATE_ANNOTATION).map(|by| PendingReason::Gated(by.into())))
            .or(is_held(self.0).then_some(PendingReason::HeldByOwner))
            .map(Box::new)
    }
}
