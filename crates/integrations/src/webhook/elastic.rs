//! The rules for elastic jobs and their pods. Only the scheduling gate keeps such a job to its quota.

use berth_api::kueue::pods::ELASTIC_GATE;
use berth_core::json::object;
use berth_workload::pod_sets::PodSet;
use berth_workload::slice::{ELASTIC_ANNOTATION, SLICE_NAME_ANNOTATION};
use serde_json::{Value, json};

use crate::additions::{POD_SET_LABEL, WORKLOAD_ANNOTATION};
use crate::description::JobKind;
use crate::elastic::job::{add_gates, has_gate};
use crate::record::ActiveJob;
use crate::review::Version;

/// Gives the pod templates of a new elastic job, or of the RayCluster of one, the gate.
pub(super) fn gate_templates(job_kind: &JobKind, job: &mut Value) {
    if let Some(description) = job_kind.describe_value(job).ok().filter(|it| it.resizing.is_some()) {
        object(job, &["metadata", "annotations"]).insert(ELASTIC_ANNOTATION.into(), json!("true"));
        add_gates(job, &description);
    }
}

/// Checks that a change to a job leaves its new pods gated, and counted under its slices.
pub(super) fn check_templates(old: &ActiveJob, new: &ActiveJob) -> Result<(), String> {
    let Some(before) = &old.elastic else { return Ok(()) };
    let Some(after) = &new.elastic else { return Err(format!("{ELASTIC_ANNOTATION} cannot be changed")) };
    if before.is_gated && !after.is_gated {
        return Err(format!(
            "it is elastic, so each of its pod templates must have the scheduling gate {ELASTIC_GATE}"
        ));
    }
    let has_same_pod_sets = old.pod_sets.iter().map(|set| &set.name).eq(new.pod_sets.iter().map(|set| &set.name));
    let runs = !old.is_suspended && !new.is_suspended;
    if runs && has_same_pod_sets && before.chain.is_some() && before.chain != after.chain {
        return Err(format!(
            "it is elastic and runs, so its pod templates must keep {POD_SET_LABEL} and {SLICE_NAME_ANNOTATION}. To \
             resize it, patch only the number of pods"
        ));
    }
    Ok(())
}

/// Whether a change puts a job's new pods in another chain.
pub(super) fn changes_chain(old: &ActiveJob, new: &ActiveJob) -> bool {
    old.elastic.as_ref().map(|elastic| &elastic.chain) != new.elastic.as_ref().map(|elastic| &elastic.chain)
}

/// Whether a change to a cluster is one that Ray's autoscaler makes, which has only a tenant's rights.
pub(super) fn is_autoscaling(old: &ActiveJob, new: &ActiveJob) -> bool {
    let apart_from_count = |set: &PodSet| PodSet { count: 0, ..set.clone() };
    let is_autoscaled = old.elastic.as_ref().is_some_and(|elastic| elastic.is_autoscaled && elastic.is_gated);
    is_autoscaled && old.pod_sets.iter().map(apart_from_count).eq(new.pod_sets.iter().map(apart_from_count))
}

/// Checks a change to a pod that is not made by berth. What ties it to its slice is fixed until it has ended.
pub(super) fn check_pod(old: &Version, new: &Version) -> Result<(), String> {
    let has_ended = matches!(old.object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if has_ended || old.annotation(SLICE_NAME_ANNOTATION).is_none() {
        return Ok(());
    }
    if has_gate(&old.object) && !has_gate(&new.object) {
        return Err(format!("its job is elastic, and berth removes the gate {ELASTIC_GATE} once it has quota"));
    }
    let changes = [
        (POD_SET_LABEL, old.label(POD_SET_LABEL) != new.label(POD_SET_LABEL)),
        (SLICE_NAME_ANNOTATION, old.annotation(SLICE_NAME_ANNOTATION) != new.annotation(SLICE_NAME_ANNOTATION)),
        (WORKLOAD_ANNOTATION, old.annotation(WORKLOAD_ANNOTATION) != new.annotation(WORKLOAD_ANNOTATION)),
    ];
    match changes.into_iter().find(|(_, has_changed)| *has_changed) {
        Some((key, _)) => Err(format!("{key} cannot be changed or removed until the pod has ended")),
        None => Ok(()),
    }
}
