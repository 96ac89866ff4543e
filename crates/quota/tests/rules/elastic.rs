//! Elastic jobs. This file makes them, and plays their controllers.

mod growing;
mod ray;
mod recorded;
mod webhook;

use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::ELASTIC_GATE;
use berth_api::meta::Kind;
use berth_core::json::items;
use berth_testbed::objects::QUEUE_LABEL;
use berth_workload::slice::{ELASTIC_ANNOTATION, REPLACEMENT_ANNOTATION};

use crate::ancestors::under;
use crate::world::*;

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A job as the webhook stores it, with so many pods or Ray workers of one CPU each. Ray's kinds are autoscaled.
fn sized_job(kind: Kind, name: &str, pods: u64, is_elastic: bool) -> Value {
    let (mut template, mut metadata) = (objects::pod_template("1", "ready"), json!({"labels": {QUEUE_LABEL: "main"}}));
    if is_elastic {
        template["spec"]["schedulingGates"] = json!([{"name": ELASTIC_GATE}]);
        metadata["annotations"] = json!({ELASTIC_ANNOTATION: "true"});
    }
    let cluster = json!({
        "enableInTreeAutoscaling": true,
        "autoscalerOptions": {"resources": {"requests": {"cpu": "0"}}},
        "headGroupSpec": {"template": template},
        "workerGroupSpecs": [{"groupName": "workers", "replicas": pods, "template": template}],
    });
    let suspended = json!({"suspend": true});
    let spec = match kind {
        JOB => with(json!({"parallelism": pods, "template": template}), suspended),
        RAY_CLUSTER => with(cluster, suspended),
        RAY_JOB => with(
            json!({"shutdownAfterJobFinishes": true, "submissionMode": "HTTPMode", "rayClusterSpec": cluster}),
            suspended,
        ),
        _ => json!({"rayClusterConfig": with(cluster, suspended)}),
    };
    with(with_spec(kind.api_version, kind.name, TEAM, name, spec), json!({"metadata": metadata}))
}

/// The elastic Job `a`.
fn elastic_job(pods: u64) -> Value {
    sized_job(JOB, "a", pods, true)
}

fn is_suspended(job: &Value) -> bool {
    job["spec"].get("rayClusterConfig").unwrap_or(&job["spec"])["suspend"] == true
}

/// Changes the size of a Job, or the first worker group of a RayCluster. The engine does not run.
fn set_size(world: &mut World, job: &str, pods: u64) {
    if world.get(JOB, job).is_object() {
        return world.change(JOB, job, json!({"spec": {"parallelism": pods}}));
    }
    let cluster = if world.get(RAY_CLUSTER, job).is_object() { job.to_owned() } else { format!("{job}-cluster") };
    let mut groups = world.get(RAY_CLUSTER, &cluster)["spec"]["workerGroupSpecs"].clone();
    groups[0]["replicas"] = json!(pods);
    world.change(RAY_CLUSTER, &cluster, json!({"spec": {"workerGroupSpecs": groups}}));
}

fn submit(world: &mut World, job: Value) {
    world.put(job);
    play(world);
}

fn resize(world: &mut World, job: &str, pods: u64) {
    set_size(world, job, pods);
    play(world);
}

fn complete(world: &mut World, job: &str) {
    world.change(JOB, job, json!({"status": {"active": 0, "conditions": [world.true_condition("Complete", "Done")]}}));
    play(world);
}

/// Runs the engine and the jobs' controllers in turn, until none has anything to do.
fn play(world: &mut World) {
    loop {
        world.run();
        act_as_controllers(world);
        if world.unseen.is_empty() {
            return;
        }
    }
}

/// Makes the clusters of RayJobs and RayServices, and the pods of Jobs and clusters.
fn act_as_controllers(world: &mut World) {
    for (kind, field) in [(RAY_JOB, "rayClusterSpec"), (RAY_SERVICE, "rayClusterConfig")] {
        for parent in world.all(kind).cloned().collect::<Vec<_>>() {
            let cluster = format!("{}-cluster", name(&parent));
            match (is_suspended(&parent), world.get(RAY_CLUSTER, &cluster).is_object()) {
                (false, false) => {
                    let spec = parent["spec"][field].clone();
                    let metadata =
                        json!({"annotations": {ELASTIC_ANNOTATION: "true"}, "labels": {QUEUE_LABEL: "main"}});
                    let cluster = with_spec(RAY_CLUSTER.api_version, RAY_CLUSTER.name, TEAM, &cluster, spec);
                    world.put(under(&parent, with(cluster, json!({"metadata": metadata}))));
                }
                (true, true) => {
                    make_pods(world, &cluster, &[]);
                    world.change(RAY_CLUSTER, &cluster, json!({"metadata": {"deletionTimestamp": world.time(0)}}));
                }
                _ => {}
            }
        }
    }
    for job in world.all(JOB).cloned().collect::<Vec<_>>() {
        let is_stopped = is_suspended(&job) || is_true(&job, "Complete");
        let count = if is_stopped { 0 } else { job["spec"]["parallelism"].as_u64().unwrap() };
        make_pods(world, name(&job), &[("main", &job["spec"]["template"], count)]);
        if job["status"]["active"].as_u64().unwrap_or(0) != count {
            world.change(JOB, name(&job), json!({"status": {"active": count}}));
        }
    }
    for cluster in world.all(RAY_CLUSTER).cloned().collect::<Vec<_>>() {
        let groups = items(&cluster["spec"]["workerGroupSpecs"]).iter();
        let groups =
            groups.map(|it| (it["groupName"].as_str().unwrap(), &it["template"], it["replicas"].as_u64().unwrap()));
        let pod_sets = groups.chain([("head", &cluster["spec"]["headGroupSpec"]["template"], 1)]);
        make_pods(world, name(&cluster), &pod_sets.filter(|_| !is_suspended(&cluster)).collect::<Vec<_>>());
    }
}

/// Makes the pods `<job>-<pod set>-<index>`, and deletes the job's others.
fn make_pods(world: &mut World, job: &str, pod_sets: &[(&str, &Value, u64)]) {
    let mut wanted = Vec::new();
    for (pod_set, template, count) in pod_sets {
        wanted.extend((0..*count).map(|index| (format!("{job}-{pod_set}-{index}"), *template)));
    }
    let is_unwanted = |pod: &&Value| {
        pod["metadata"]["labels"]["job"] == job
            && pod["metadata"]["deletionTimestamp"].is_null()
            && wanted.iter().all(|(wanted, _)| wanted != name(pod))
    };
    for pod in world.all(POD).filter(is_unwanted).map(|pod| name(pod).to_owned()).collect::<Vec<_>>() {
        world.change(POD, &pod, json!({"metadata": {"deletionTimestamp": world.time(30)}}));
    }
    for (pod, template) in wanted {
        if world.get(POD, &pod).is_null() {
            let own = json!({"metadata": {"labels": {"job": job}}, "status": {"phase": "Pending"}});
            world.put(with(with(template.clone(), objects::named("v1", "Pod", TEAM, &pod)), own));
        }
    }
}

/// Puts a pod on a node, where it stays after its deletion until [`end_pod`].
fn bind(world: &mut World, pod: &str) {
    world.change(POD, pod, json!({"metadata": {"finalizers": ["kubelet"]}, "spec": {"nodeName": "node"}}));
}

fn end_pod(world: &mut World, pod: &str) {
    world.change(POD, pod, json!({"metadata": {"finalizers": null}}));
    play(world);
}

/// The names of the pods that have no gate.
fn ungated(world: &World) -> Vec<&str> {
    world.all(POD).filter(|pod| items(&pod["spec"]["schedulingGates"]).is_empty()).map(name).collect()
}

fn counts(pod_sets: &Value) -> Value {
    items(pod_sets).iter().map(|set| set["count"].clone()).collect()
}

/// Why a Workload has finished, or else whether it is admitted.
fn standing(workload: &Value) -> &str {
    match is_true(workload, "Admitted") {
        _ if is_true(workload, "Finished") => condition(workload, "Finished")["reason"].as_str().unwrap(),
        true => "Admitted",
        false => "Pending",
    }
}

/// The Workloads of a job, oldest first.
fn slices<'a>(world: &'a World, job: &str) -> Vec<&'a Value> {
    let mut slices: Vec<_> =
        world.all(WORKLOAD).filter(|it| it["metadata"]["ownerReferences"][0]["name"] == job).collect();
    slices.sort_by_key(|slice| slice["metadata"]["uid"].as_str());
    slices
}

/// The counts and the standing of a job's Workloads, as in `[2] WorkloadSliceReplaced, [4] Admitted`.
fn history(world: &World, job: &str) -> String {
    let describe = |slice: &Value| format!("{} {}", counts(&slice["spec"]["podSets"]), standing(slice));
    slices(world, job).into_iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn slice_name(world: &World, job: &str, position: usize) -> String {
    name(slices(world, job)[position]).into()
}

fn replaces(slice: &Value) -> Option<&str> {
    Some(slice["metadata"]["annotations"][REPLACEMENT_ANNOTATION].as_str()?.split_once('/')?.1)
}

fn was_stopped(world: &World) -> bool {
    world.events.iter().any(|event| event.reason == "Stopped")
}
