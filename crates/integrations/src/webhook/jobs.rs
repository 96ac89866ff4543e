//! The rules for the kinds that have a suspend field.

use berth_api::batch::JOB;
use berth_api::frameworks::RAY_CLUSTER;
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_core::write::merged;
use berth_workload::pending_reason::PendingReason;
use berth_workload::slice::is_elastic;
use serde_json::Value;

use super::ancestors::{Ancestor, Ancestors};
use super::context::{Halt, WebhookContext};
use super::wrapped_jobs::add_overlooked_admissions;
use super::{batch_jobs, elastic, metadata, second_cluster};
use crate::additions::POD_SET_LABEL;
use crate::description::JobKind;
use crate::record::{ActiveJob, JobRecord};
use crate::review::{Edits, Review, Version};

/// The rule for a job that no ancestor covers. It is created suspended, and only berth may unsuspend it.
pub(super) fn review(job_kind: &JobKind, review: &Review, edits: &mut Edits) -> Result<(), String> {
    if !review.is_queued() {
        return Ok(());
    }
    let new = read(job_kind, review.new)?;
    if new.is_exempt() {
        return Ok(());
    }
    // If the old version is unreadable, it has no Workload, and the update which repairs it must be possible.
    let old = review.old.map(|old| read(job_kind, old).ok());
    if old.is_none() {
        suspend(job_kind, review, edits)?;
        if !review.is_final {
            (job_kind.webhook_defaults)(&mut edits.object);
            if is_elastic(review.new.metadata()) {
                elastic::gate_templates(job_kind, &mut edits.object);
            }
            edits.object.get_mut("spec").into_iter().for_each(quote_fractional_quantities);
        }
    }
    // A finished job's controller starts nothing. A copy of one is submitted with its status, which the API server drops
    // only after the webhooks.
    let Some(job) = new.active().filter(|_| !review.is_standing_down) else { return Ok(()) };
    if review.is_from_berth && job.has_additions {
        return Ok(());
    }
    let was_exempt = old.iter().flatten().any(JobRecord::is_exempt);
    if !job.is_suspended && (was_exempt || review.old.is_some_and(|old| is_suspended(job_kind, old))) {
        return Err("it is queued, and berth unsuspends it once it is admitted. Its Workload says why it waits".into());
    }
    metadata::check(review)?;
    metadata::check_workload_keys(review, |version| is_suspended(job_kind, version))?;
    if let Some(old) = old.iter().flatten().find_map(JobRecord::active) {
        elastic::check_templates(old, job)?;
    }
    if job_kind.kind == JOB {
        batch_jobs::check(review)?;
    }
    let denial = |job: &Version| (job_kind.webhook_denial)(&job.document);
    if let Some(why) = denial(review.new).filter(|why| review.old.and_then(denial).as_ref() != Some(why)) {
        return Err(why);
    }
    let stored_fault = old.flatten().and_then(|old| fault(old.active()?));
    match fault(job).filter(|fault| stored_fault.as_ref() != Some(fault)) {
        Some(PendingReason::Invalid(spec_error)) => return Err(spec_error),
        Some(unsupported @ PendingReason::Unsupported(_)) => {
            edits.warnings.push(format!("It will not start. {unsupported}"));
        }
        _ if review.old.is_none() && !review.is_final => edits.warnings.extend(job.pod_sets.iter().find_map(|set| {
            Some(format!("It will not start. In pod set {}, {}", set.name, set.topology.as_ref().err()?))
        })),
        _ => {}
    }
    Ok(())
}

/// The rule for a job that an ancestor's Workload covers. It may run only while that ancestor does, and only as its
/// controller has made it.
pub(super) fn review_child(
    job_kind: &JobKind,
    review: &Review,
    (ancestors, covering): (Ancestors, Ancestor),
    context: &WebhookContext,
    edits: &mut Edits,
) -> Result<(), Halt> {
    let runs = !is_suspended(job_kind, review.new);
    let is_second_cluster = second_cluster::is_beside_serving_cluster(review, ancestors);
    let is_elastic_cluster = job_kind.kind == RAY_CLUSTER && is_elastic(&covering.object.metadata);
    let Some(old) = review.old else {
        if covering.is_suspended() || is_second_cluster {
            suspend(job_kind, review, edits)?;
        }
        if let Some(parent) = ancestors.parent.filter(|_| !review.is_final) {
            add_overlooked_admissions(job_kind, parent, &mut edits.object);
        }
        if is_elastic_cluster && !review.is_final {
            elastic::gate_templates(job_kind, &mut edits.object);
        }
        return Ok(());
    };
    let starts = runs && is_suspended(job_kind, old);
    if starts && covering.is_suspended() && !review.is_standing_down {
        return Err(format!("its owner, {covering}, is queued and has not been started").into());
    }
    if starts && is_second_cluster && !review.is_from_berth && second_cluster::has_own_workload(review, context)? {
        let why = "it is its service's second cluster, and berth unsuspends it once its own Workload is admitted";
        return Err(why.to_owned().into());
    }
    let [before, after] = [old, review.new].map(|version| read(job_kind, version).ok());
    let versions = before.as_ref().and_then(JobRecord::active).zip(after.as_ref().and_then(JobRecord::active));
    let of_elastic = versions.filter(|_| is_elastic_cluster);
    if let Some((old, new)) = of_elastic.filter(|_| !review.is_standing_down && !review.is_from_berth) {
        elastic::check_templates(old, new)?;
    }
    let is_autoscaling = of_elastic.is_some_and(|(old, new)| elastic::is_autoscaling(old, new));
    let is_resized = !is_autoscaling && versions.is_some_and(|(old, new)| old.pod_sets != new.pod_sets);
    // The API server goes by these labels to tell which changes of an unlabelled child to send here.
    let is_relabelled = pod_set_labels(job_kind, old) != pod_set_labels(job_kind, review.new)
        || of_elastic.is_some_and(|(old, new)| elastic::changes_chain(old, new));
    if starts || is_resized || is_relabelled {
        ancestors.require_controller(Some(job_kind.kind), context)?;
    }
    Ok(())
}

/// The pod sets that a job's templates are labelled with.
fn pod_set_labels(job_kind: &JobKind, job: &Version) -> Vec<Value> {
    let pod_sets = (job_kind.describe)(&job.document).map(|(_, it)| it.pod_sets).unwrap_or_default();
    pod_sets.iter().map(|set| set.template_value()["metadata"]["labels"][POD_SET_LABEL].clone()).collect()
}

fn read(job_kind: &JobKind, job: &Version) -> Result<JobRecord, String> {
    JobRecord::read(job_kind, &job.document).map_err(|error| format!("the object cannot be read: {error}"))
}

fn is_suspended(job_kind: &JobKind, job: &Version) -> bool {
    job_kind.suspend_field.is_set_in(&job.document) == Ok(true)
}

fn suspend(job_kind: &JobKind, review: &Review, edits: &mut Edits) -> Result<(), String> {
    if review.is_final && !is_suspended(job_kind, review.new) {
        return Err(format!(
            "it is queued, but not suspended, so it would run outside quota. If a webhook adds the label {}, that \
             webhook must also set {} to true",
            QUEUE_NAME_LABEL, job_kind.suspend_field
        ));
    }
    edits.object = merged(edits.object.take(), &job_kind.suspend_field.merge_patch(true));
    Ok(())
}

/// Why a job cannot be admitted whatever the quota, if it cannot.
fn fault(job: &ActiveJob) -> Option<PendingReason> {
    let in_pods =
        || job.pod_sets.iter().find_map(|set| set.shape.as_ref().ok()?.unsupported).map(PendingReason::Unsupported);
    job.inadmissible_reason.as_deref().cloned().or_else(in_pods)
}

/// Turns requests and limits such as `cpu: 0.5` into strings. CRDs take only integers and strings there, but Kueue's
/// webhook rewrites every quantity, so manifests that were written for Kueue have such numbers.
fn quote_fractional_quantities(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(quote_fractional_quantities),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field.as_object_mut().filter(|_| name == "requests" || name == "limits") {
                    Some(list) => list.values_mut().filter(|it| it.is_f64()).for_each(|it| *it = it.to_string().into()),
                    None => quote_fractional_quantities(field),
                }
            }
        }
        _ => {}
    }
}
