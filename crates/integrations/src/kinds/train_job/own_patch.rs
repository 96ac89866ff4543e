//! The entry of a TrainJob's `spec.runtimePatches` that holds the additions of its admission. Kueue uses the same one.

use berth_core::json::{append, items, object};
use serde_json::{Map, Value, json};

const MANAGER: &str = "kueue.x-k8s.io/manager";
const JOB_SET_SPEC: [&str; 3] = ["trainingRuntimeSpec", "template", "spec"];

pub(super) fn is_own(patch: &Value) -> bool {
    patch["manager"] == MANAGER
}

pub(super) fn is_filled(patch: &Value) -> bool {
    is_own(patch) && !replicated_jobs(patch).is_empty()
}

/// What any entry changes in each replicated job.
pub(super) fn replicated_jobs(patch: &Value) -> &[Value] {
    items(&patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"])
}

/// Appends the entry, empty, unless the job has it.
pub(super) fn ensure(job: &mut Value) {
    if let Some(spec) = job.get_mut("spec").filter(|spec| !items(&spec["runtimePatches"]).iter().any(is_own)) {
        append(
            spec,
            "runtimePatches",
            [json!({"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {}}}})],
        );
    }
}

/// Adds to the entry a pod template that is to be merged into the one of a replicated job.
pub(crate) fn add(job: &mut Value, replicated_job: &str, template: &Value) {
    ensure(job);
    keep_last_word_on_tolerations(job);
    let Some(spec) = job_set_spec(job) else { return };
    let mut jobs = items(spec.get("replicatedJobs").unwrap_or(&Value::Null)).to_vec();
    jobs.push(json!({"name": replicated_job, "template": {"spec": {"template": template}}}));
    spec.insert("replicatedJobs".into(), jobs.into());
}

/// Empties the entry, which stays.
pub(crate) fn clear(job: &mut Value) {
    if let Some(spec) = job_set_spec(job) {
        spec.remove("replicatedJobs");
    }
}

/// Moves the entry to the end if a later one has tolerations, since those would replace the entry's.
fn keep_last_word_on_tolerations(job: &mut Value) {
    let Some(Value::Array(patches)) = job.pointer_mut("/spec/runtimePatches") else { return };
    let Some(position) = patches.iter().position(is_own) else { return };
    let mut later = patches[position + 1..].iter().flat_map(replicated_jobs);
    if later.any(|job| job.pointer("/template/spec/template/spec/tolerations").is_some()) {
        patches[position..].rotate_left(1);
    }
}

fn job_set_spec(job: &mut Value) -> Option<&mut Map<String, Value>> {
    let patch = job.pointer_mut("/spec/runtimePatches")?.as_array_mut()?.iter_mut().find(|patch| is_own(patch))?;
    Some(object(patch, &JOB_SET_SPEC))
}
