//! Random queues, Workloads, jobs and pods.

use berth_api::kueue::pods::*;
use berth_workload::slice::ELASTIC_ANNOTATION;
use fastrand::Rng;

use crate::world::*;

pub(super) const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
pub(super) const FLAVORS: [&str; 2] = ["default", "spot"];

pub(super) fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

pub(super) fn quotas(rng: &mut Rng, most: u32) -> Value {
    let mut flavor = |name| {
        let mut quota = json!({"name": "cpu", "nominalQuota": rng.u32(..=most)});
        for limit in ["borrowingLimit", "lendingLimit"] {
            if rng.u8(..4) == 0 {
                quota[limit] = json!(rng.u32(..5));
            }
        }
        json!({"name": name, "resources": [quota]})
    };
    json!([{"coveredResources": ["cpu"], "flavors": FLAVORS.map(&mut flavor)}])
}

pub(super) fn queue_spec(rng: &mut Rng) -> Value {
    let reclaim = pick(rng, &["Never", "LowerPriority", "Any"]);
    let search = ["MayStopSearch", "TryNextFlavor"];
    json!({
        "cohortName": pick(rng, &["", "root", "root", "left", "left", "right"]),
        "resourceGroups": quotas(rng, 8),
        "queueingStrategy": pick(rng, &["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "fairSharing": {"weight": rng.u32(..4)},
        "flavorFungibility": {"whenCanBorrow": pick(rng, &search), "whenCanPreempt": pick(rng, &search)},
        "preemption": {
            "withinClusterQueue": pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {"policy": if reclaim != "Never" && rng.bool() { "LowerPriority" } else { "Never" }},
        },
    })
}

/// A Workload that no job owns.
pub(super) fn bare_workload(rng: &mut Rng, name: &str) -> Value {
    let mut workload = ranked(name, &rng.u32(1..4).to_string(), pick(rng, &QUEUES), rng.i32(0..3));
    let first = with(workload["spec"]["podSets"][0].take(), json!({"count": rng.u32(1..4)}));
    workload["spec"]["podSets"] = match rng.u8(..6) {
        0 => json!([with(first, json!({"minCount": 1}))]),
        1 => json!([first, with(first.clone(), json!({"name": "second", "count": 1}))]),
        _ => json!([first]),
    };
    workload
}

/// The WorkloadPriorityClasses. Each one's value is its index.
pub(super) const PRIORITY_CLASSES: [&str; 3] = ["low", "middle", "high"];

fn queue_labels(rng: &mut Rng) -> Value {
    json!({objects::QUEUE_LABEL: pick(rng, &QUEUES), "kueue.x-k8s.io/priority-class": pick(rng, &PRIORITY_CLASSES)})
}

fn queued(rng: &mut Rng, job: Value) -> Value {
    with(job, json!({"metadata": {"labels": queue_labels(rng)}, "spec": {"suspend": true}}))
}

pub(super) fn job(rng: &mut Rng, name: &str) -> Value {
    let (job, parallelism) = (objects::job(TEAM, name, &rng.u32(1..4).to_string(), "ready"), rng.u32(1..4));
    let mut job = with(job, json!({"spec": {"parallelism": parallelism, "completions": parallelism + rng.u32(..2)}}));
    if rng.u8(..3) == 0 {
        job["metadata"]["annotations"] = json!({"kueue.x-k8s.io/job-min-parallelism": "1"});
    }
    queued(rng, job)
}

/// An elastic Job as the webhook stores it. It has completions left when it grows.
pub(super) fn elastic_job(rng: &mut Rng, name: &str) -> Value {
    let job = objects::job(TEAM, name, &rng.u32(1..3).to_string(), "ready");
    let template = json!({"spec": {"schedulingGates": [{"name": ELASTIC_GATE}]}});
    let spec = json!({"parallelism": rng.u32(1..3), "completions": rng.u32(3..9), "template": template});
    queued(rng, with(job, json!({"metadata": {"annotations": {ELASTIC_ANNOTATION: "true"}}, "spec": spec})))
}

pub(super) fn job_set(rng: &mut Rng, name: &str) -> Value {
    let roles = &["workers", "leader"][..rng.usize(1..3)];
    let replicated_job = |role| {
        let (pods, template) = (rng.u32(1..3), objects::pod_template(&rng.u32(1..3).to_string(), "ready"));
        let spec = json!({"parallelism": pods, "completions": pods, "template": template});
        json!({"name": role, "replicas": rng.u32(1..3), "template": {"spec": spec}})
    };
    let spec = json!({"replicatedJobs": roles.iter().map(replicated_job).collect::<Value>()});
    queued(rng, with_spec(objects::JOB_SET, "JobSet", TEAM, name, spec))
}

/// A pod as the webhook stores it, without a name.
pub(super) fn single_pod(rng: &mut Rng) -> Value {
    let pod = objects::gated_pod(TEAM, "", &rng.u32(1..3).to_string(), "ready");
    with(pod, json!({"metadata": {"labels": queue_labels(rng)}, "status": {"phase": "Pending"}}))
}

/// The pods of a group, in one or two roles. Those of one role may differ in size.
pub(super) fn pod_group(rng: &mut Rng, name: &str) -> Vec<Value> {
    let (total, variant) = (rng.u32(2..4), rng.u8(..6));
    let pod = objects::in_group(single_pod(rng), name, total);
    let member = |index: u32| {
        let mut pod = pod.clone();
        let (key, value) = match variant {
            0 => (GROUP_FAST_ADMISSION_ANNOTATION, "true"),
            1 => (RETRIABLE_IN_GROUP_ANNOTATION, "false"),
            2 | 3 if index == 0 => (ROLE_HASH_ANNOTATION, "leader"),
            _ => (ROLE_HASH_ANNOTATION, "worker"),
        };
        pod["metadata"]["annotations"][key] = json!(value);
        if variant > 1 && index > 0 {
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("1");
        }
        pod
    };
    (0..total).map(member).collect()
}

/// A pod of a Deployment, which has no finalizer.
pub(super) fn deployment_pod(rng: &mut Rng) -> Value {
    let metadata = json!({"annotations": {SUSPENDING_PARENT_ANNOTATION: "deployment"}, "finalizers": []});
    with(single_pod(rng), json!({"metadata": metadata}))
}

pub(super) fn stateful_set(rng: &mut Rng, name: &str) -> Value {
    let stamp = json!({"metadata": {"annotations": {SUSPENDING_PARENT_ANNOTATION: "statefulset"}}});
    let spec = json!({"replicas": rng.u8(1..3), "template": with(objects::pod_template("1", "ready"), stamp)});
    with(with_spec("apps/v1", "StatefulSet", TEAM, name, spec), json!({"metadata": {"labels": queue_labels(rng)}}))
}

/// Has the first pod set of a Job, a JobSet or a Workload ask for a rack, or for nothing.
pub(super) fn ask_for_topology(rng: &mut Rng, object: &mut Value) {
    let Some(mode) = pick(rng, &[None, Some("required"), Some("preferred")]) else { return };
    let spec = match object["kind"].as_str() {
        Some("Workload") => return object["spec"]["podSets"][0]["topologyRequest"] = json!({mode: "rack"}),
        Some("JobSet") => &mut object["spec"]["replicatedJobs"][0]["template"]["spec"],
        _ => &mut object["spec"],
    };
    spec["template"]["metadata"]["annotations"][format!("kueue.x-k8s.io/podset-{mode}-topology")] = json!("rack");
}
