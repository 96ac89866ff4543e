//! Shorthand for reading stored objects.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::pods::{ADMISSION_GATE, GROUP_NAME_KEY, MANAGED_FINALIZER, ROLE_HASH_ANNOTATION};
use berth_api::kueue::{HOSTNAME_LABEL, WORKLOAD};
use berth_api::meta::Kind;
use berth_workload::slice::{ELASTIC_ANNOTATION, REPLACEMENT_ANNOTATION, SLICE_NAME_ANNOTATION};

use crate::world::*;

/// The finalizer that stands for a pod's node, which keeps a deleted pod until it has ended.
pub(super) const KUBELET: &str = "kubelet";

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

pub(super) fn is_elastic(object: &Value) -> bool {
    object["metadata"]["annotations"][ELASTIC_ANNOTATION] == "true"
}

/// The name of the chain that a slice or a pod of an elastic job is in.
pub(super) fn chain(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][SLICE_NAME_ANNOTATION].as_str()
}

/// The slice that a Workload is to replace, while that has quota.
pub(super) fn replaced_slice<'a>(world: &'a World, workload: &Value) -> Option<&'a Value> {
    let (_, old) = workload["metadata"]["annotations"][REPLACEMENT_ANNOTATION].as_str()?.split_once('/')?;
    Some(world.get(WORKLOAD, old)).filter(|old| holds_quota(old))
}

/// The Workload that a started pod runs under, or null. For that of an elastic job it is the current slice.
pub(super) fn paying_workload<'a>(world: &'a World, pod: &Value) -> &'a Value {
    let is_current = |it: &&Value| chain(it) == chain(pod) && holds_quota(it) && replaced_slice(world, it).is_none();
    match (chain(pod), pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"].as_str()) {
        (None, Some(workload)) => world.get(WORKLOAD, workload),
        _ => chain(pod).and_then(|_| world.all(WORKLOAD).find(is_current)).unwrap_or(&Value::Null),
    }
}

/// Whether a Workload was made by a user, and not for a job.
pub(super) fn is_bare(workload: &Value) -> bool {
    name(workload).starts_with("bare")
}

/// Whether a Workload is that of a single pod, a pod group or a StatefulSet.
pub(super) fn is_for_pods(workload: &Value) -> bool {
    ["Pod", "StatefulSet"].iter().any(|kind| workload["metadata"]["ownerReferences"][0]["kind"] == *kind)
}

/// Whether the reason of a pending Workload is a lack of quota, or of room on nodes.
pub(super) fn is_for_quota(why: &str) -> bool {
    ["Short of quota", "Behind", "Can never fit", "Short of room", "Cannot be placed"]
        .iter()
        .any(|kind| why.starts_with(kind))
}

/// The CPUs that a pod or a pod template requests.
pub(super) fn cpus(pod: &Value) -> i64 {
    number(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

/// Whether the webhook has gated a pod, whether or not it is still gated.
pub(super) fn is_queued_by_gate(pod: &Value) -> bool {
    !role(pod).is_empty()
}

pub(super) fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == ADMISSION_GATE)
}

/// Whether a pod waits for its admission or for its place in a topology.
pub(super) fn has_any_gate(pod: &Value) -> bool {
    !items(&pod["spec"]["schedulingGates"]).is_empty()
}

/// The node that a pod's place in a topology has sent it to.
pub(super) fn chosen_node(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeSelector"][HOSTNAME_LABEL].as_str()
}

/// Whether a pod runs, or nothing keeps it from starting.
pub(super) fn may_run(pod: &Value) -> bool {
    let is_on_node =
        finalizers(pod).any(|it| it == KUBELET) && (chain(pod).is_none() || pod["spec"]["nodeName"].is_string());
    has_not_ended(pod) && !has_any_gate(pod) && (!is_deleted(pod) || is_on_node)
}

pub(super) fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["metadata"]["finalizers"]).iter().filter_map(Value::as_str)
}

/// Whether a pod has the engine's finalizer.
pub(super) fn has_finalizer(pod: &Value) -> bool {
    finalizers(pod).any(|it| it == MANAGED_FINALIZER)
}

pub(super) fn role(pod: &Value) -> &str {
    pod["metadata"]["annotations"][ROLE_HASH_ANNOTATION].as_str().unwrap_or("")
}

pub(super) fn group(pod: &Value) -> Option<&str> {
    let metadata = &pod["metadata"];
    metadata["labels"][GROUP_NAME_KEY].as_str().or_else(|| metadata["annotations"][GROUP_NAME_KEY].as_str())
}

pub(super) fn members<'a>(world: &'a World, wanted: &'a str) -> impl Iterator<Item = &'a Value> {
    world.all(POD).filter(move |pod| name(pod).starts_with(wanted) && group(pod) == Some(wanted))
}

/// Whether a member of the present run of its group waits, runs or has done its work.
pub(super) fn has_place(pod: &Value) -> bool {
    let has_succeeded = pod["status"]["phase"] == "Succeeded" && !is_true(pod, "TerminationTarget");
    has_finalizer(pod) && (has_succeeded || (has_not_ended(pod) && !is_deleted(pod)))
}

/// The unfinished Workload of a pod that is queued by its gate.
pub(super) fn workload_of<'a>(world: &'a World, pod: &Value) -> Option<&'a Value> {
    let (group, owner) = (group(pod), Some(uid(pod)));
    let is_its = |workload: &&Value| group.map_or_else(|| owner_uid(workload) == owner, |it| name(workload) == it);
    world.all(WORKLOAD).find(is_its).filter(|workload| !is_true(workload, "Finished"))
}
