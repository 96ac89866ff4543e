//! Explains a pod group that lacks pods, and the pods that it keeps meanwhile.

use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::MANAGED_FINALIZER;
use berth_core::conditions::is_true;

use super::subject::Subject;
use crate::workload_index::{Standing, group_name};

/// Why a pod that has failed or is being deleted is still there, if its group's finalizer is what keeps it.
pub(super) fn kept_member(subject: &Subject) -> Option<String> {
    let (kind, pod) = subject.object;
    let group = group_name(pod).filter(|_| kind == POD)?;
    subject.workload().filter(|it| Standing::of(it) != Standing::Finished && !it.metadata.is_deleting())?;
    pod.metadata.finalizers.iter().find(|name| **name == MANAGED_FINALIZER)?;
    let state = match pod.metadata.is_deleting() {
        true => "It is being deleted",
        false if subject.progress.has_failed() => "It failed",
        false => return None,
    };
    Some(format!(
        "{state}. The finalizer {MANAGED_FINALIZER} keeps it until pod group {group} has a replacement for it, or ends"
    ))
}

/// The words for the admitted Workload of a group that lacks pods.
pub(super) fn missing_members(subject: &Subject) -> Option<String> {
    let workload = subject.workload().filter(|_| subject.object.0 == WORKLOAD)?;
    is_true(&workload.status.conditions, "WaitingForReplacementPods")
        .then(|| "Some of its pods have failed or are missing. It keeps its quota for their replacements".into())
}
