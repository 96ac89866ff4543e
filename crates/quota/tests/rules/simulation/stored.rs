//! Shorthand for reading stored objects.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::meta::Kind;

use crate::world::*;

pub(super) fn number(value: &Value) -> i64 {
    optional_number(value).unwrap_or(0)
}

pub(super) fn optional_number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(super) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

pub(super) fn owner_uid(object: &Value) -> Option<&str> {
    object["metadata"]["ownerReferences"][0]["uid"].as_str()
}

pub(super) fn dependents<'a>(world: &'a World, kind: Kind, owner: &'a Value) -> impl Iterator<Item = &'a Value> {
    let owner = Some(uid(owner));
    world.all(kind).filter(move |it| owner_uid(it) == owner)
}

pub(super) fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub(super) fn is_suspended(job: &Value) -> bool {
    job["spec"]["suspend"] == true
}

/// Whether a Job or JobSet has neither finished nor been deleted.
pub(super) fn is_live(job: &Value) -> bool {
    !is_deleted(job) && !["Complete", "Completed", "Failed"].iter().any(|r#type| is_true(job, r#type))
}

/// The live Jobs and JobSets that have a queue's label. Child Jobs have none.
pub(super) fn queued_jobs(world: &World) -> impl Iterator<Item = (Kind, &Value)> {
    let jobs = [JOB, JOB_SET].into_iter().flat_map(|kind| world.all(kind).map(move |job| (kind, job)));
    jobs.filter(|(_, job)| job["metadata"]["labels"][objects::QUEUE_LABEL].is_string() && is_live(job))
}

/// Whether a pod is pending, running or terminating.
pub(super) fn has_not_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Pending" || pod["status"]["phase"] == "Running"
}

pub(super) fn holds_quota(workload: &Value) -> bool {
    is_true(workload, "QuotaReserved") && !is_true(workload, "Finished")
}

/// Whether a Workload was made by a user, and not for a job.
pub(super) fn is_bare(workload: &Value) -> bool {
    name(workload).starts_with("bare")
}
