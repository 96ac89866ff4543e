//! The other programs of a cluster: the Job, JobSet and StatefulSet controllers, the kubelets and the garbage
//! collector.
//!
//! Each looks at one object at a time, and lags because the simulation chooses when.

use berth_api::batch::JOB;
use berth_api::frameworks::STATEFUL_SET;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{ADMISSION_GATE, ROLE_HASH_ANNOTATION, TERMINATED_BY_KUEUE, TOPOLOGY_GATE};
use berth_api::meta::Kind;

use super::stored::*;
use crate::world::*;

const GRACE_SECONDS: i64 = 30;

/// The kinds that [`reconcile`] acts on.
pub(super) const KINDS: [Kind; 5] = [JOB_SET, JOB, STATEFUL_SET, POD, WORKLOAD];

/// Takes the next step for one object. It ends no pod that has not been told to stop.
pub(super) fn reconcile(world: &mut World, kind: Kind, name: &str) {
    let object = world.get(kind, name);
    let owners = items(&object["metadata"]["ownerReferences"]);
    let exists = |owner: &Value| {
        KINDS.into_iter().any(|kind| owner["kind"] == kind.name && world.all(kind).any(|it| owner["uid"] == uid(it)))
    };
    match kind {
        _ if object.is_null() => {}
        POD if is_deleted(object) && finalizers(object).any(|it| it == KUBELET) => terminate(world, &object.clone()),
        POD if is_deleted(object) => {}
        JOB | JOB_SET if is_deleted(object) => finish_deletion(world, kind, &object.clone()),
        _ if !is_deleted(object) && !owners.is_empty() && !owners.iter().any(exists) => delete(world, kind, name),
        POD if has_any_gate(object) || object["status"]["phase"] != "Pending" => {}
        POD if chosen_node(object).is_some_and(|node| !is_true(world.get(NODE, node), "Ready")) => {}
        POD if is_queued_by_gate(object) || chosen_node(object).or(chain(object)).is_some() => {
            bind(world, &object.clone());
        }
        POD => set_phase(world, name, "Running"),
        STATEFUL_SET => reconcile_stateful_set(world, &object.clone()),
        JOB if is_live(object) => reconcile_job(world, &object.clone()),
        JOB_SET if is_live(object) => reconcile_job_set(world, &object.clone()),
        _ => {}
    }
}

/// A pod that runs is also ready.
pub(super) fn set_phase(world: &mut World, pod: &str, phase: &str) {
    world.change(POD, pod, json!({"status": {"phase": phase}}));
}

pub(super) fn delete(world: &mut World, kind: Kind, name: &str) {
    let time = world.time(if kind == POD { GRACE_SECONDS } else { 0 });
    world.change(kind, name, json!({"metadata": {"deletionTimestamp": time}}));
}

/// Orphans or deletes one dependent of a job, as its finalizer asks, and lets the job go when none is left.
fn finish_deletion(world: &mut World, kind: Kind, job: &Value) {
    let orphans = job["metadata"]["finalizers"][0] == "orphan";
    let all = || KINDS.into_iter().flat_map(|kind| dependents(world, kind, job).map(move |it| (kind, it)));
    let next = all().find(|(_, it)| orphans || !is_deleted(it)).map(|(kind, it)| (kind, name(it).to_owned()));
    let is_any_left = all().next().is_some();
    match next {
        Some((kind, name)) if orphans => world.change(kind, &name, json!({"metadata": {"ownerReferences": null}})),
        Some((kind, name)) => delete(world, kind, &name),
        None if is_any_left => {}
        None => world.change(kind, name(job), json!({"metadata": {"finalizers": null}})),
    }
}

fn owned_by(owner: &Value) -> Value {
    let (api_version, kind) = (&owner["apiVersion"], &owner["kind"]);
    json!([{"apiVersion": api_version, "kind": kind, "name": name(owner), "uid": uid(owner), "controller": true}])
}

/// Stores these fields of a job's status and its one true condition, if any has changed.
fn report(world: &mut World, kind: Kind, job: &Value, mut status: Value, true_condition: Option<&str>) {
    let keep_or_make = |r#type| match is_true(job, r#type) {
        true => condition(job, r#type).clone(),
        false => world.true_condition(r#type, r#type),
    };
    status["conditions"] = true_condition.map(keep_or_make).into_iter().collect();
    if status.as_object().unwrap().iter().any(|(field, value)| job["status"][field] != *value) {
        world.change(kind, name(job), json!({"status": status}));
    }
}

fn reconcile_job(world: &mut World, job: &Value) {
    let pods = |is_wanted: &dyn Fn(&Value) -> bool| -> Vec<String> {
        dependents(world, POD, job).filter(|pod| is_wanted(pod)).map(|pod| name(pod).into()).collect()
    };
    // A pod that was failed for its node is made again, as under a backoffLimit or a podFailurePolicy.
    let counts = |pod: &Value| !is_deleted(pod) && !is_true(pod, TERMINATED_BY_KUEUE);
    let in_phase = |phase: &str| pods(&|pod| pod["status"]["phase"] == phase && counts(pod)).len();
    let active = pods(&|pod| has_not_ended(pod) && !is_deleted(pod));
    let terminating = pods(&|pod| has_not_ended(pod) && is_deleted(pod)).len();
    let (ready, succeeded, has_failed) = (in_phase("Running"), in_phase("Succeeded"), in_phase("Failed") > 0);
    let [parallelism, completions] =
        ["parallelism", "completions"].map(|field| usize::try_from(number(&job["spec"][field])).unwrap());
    let ends = [(has_failed, "Failed"), (succeeded >= completions, "Complete"), (is_suspended(job), "Suspended")];
    let stopped_as = ends.into_iter().find(|(holds, _)| *holds).map(|(_, r#type)| r#type);
    let wanted = if stopped_as.is_some() { 0 } else { parallelism.min(completions - succeeded) };

    active.iter().skip(wanted).for_each(|pod| delete(world, POD, pod));
    for index in active.len()..wanted {
        let version = job["metadata"]["resourceVersion"].as_str().unwrap();
        let pod = objects::named("v1", "Pod", TEAM, &format!("{}-{version}-{index}-{succeeded}", name(job)));
        let metadata = json!({"ownerReferences": owned_by(job), "finalizers": [KUBELET]});
        let pod = with(pod, job["spec"]["template"].clone());
        world.put(with(pod, json!({"metadata": metadata, "status": {"phase": "Pending"}})));
    }
    let terminating = terminating + active.len().saturating_sub(wanted);
    let mut status =
        json!({"active": wanted, "ready": ready.min(wanted), "succeeded": succeeded, "terminating": terminating});
    if !is_suspended(job) && job["status"]["startTime"].is_null() {
        status["startTime"] = json!(world.time(0));
    }
    report(world, JOB, job, status, stopped_as);
}

fn reconcile_job_set(world: &mut World, job_set: &Value) {
    let (mut statuses, mut is_complete) = (Vec::new(), true);
    for replicated_job in items(&job_set["spec"]["replicatedJobs"]) {
        let role = replicated_job["name"].as_str().unwrap();
        let children: Vec<_> =
            (0..number(&replicated_job["replicas"])).map(|index| format!("{}-{role}-{index}", name(job_set))).collect();
        let count = |holds: fn(&Value) -> bool| children.iter().filter(|child| holds(world.get(JOB, child))).count();
        let succeeded = count(|job| is_true(job, "Complete"));
        let active = count(|job| number(&job["status"]["active"]) > 0);
        let ready = count(|job| {
            let pods = number(&job["status"]["ready"]) + number(&job["status"]["succeeded"]);
            !job.is_null() && is_live(job) && pods >= number(&job["spec"]["parallelism"])
        });
        statuses.push(json!({"name": role, "active": active, "ready": ready, "succeeded": succeeded}));
        is_complete &= succeeded == children.len();
        children.iter().for_each(|child| reconcile_child(world, job_set, &replicated_job["template"]["spec"], child));
    }
    let stopped_as = if is_complete { Some("Completed") } else { is_suspended(job_set).then_some("Suspended") };
    report(world, JOB_SET, job_set, json!({"replicatedJobsStatus": statuses}), stopped_as);
}

/// Creates, suspends or resumes one Job of a JobSet. One that resumes gets the JobSet's present pod template.
fn reconcile_child(world: &mut World, job_set: &Value, spec: &Value, child: &str) {
    let (job, suspend) = (world.get(JOB, child), is_suspended(job_set));
    let spec = with(spec.clone(), json!({"suspend": suspend}));
    if job.is_null() {
        let job = with_spec("batch/v1", "Job", TEAM, child, spec);
        world.put(with(job, json!({"metadata": {"ownerReferences": owned_by(job_set)}})));
    } else if is_live(job) && is_suspended(job) != suspend {
        world.change(JOB, child, json!({"spec": if suspend { json!({"suspend": true}) } else { spec }}));
    }
}

/// Makes and deletes the pods of a StatefulSet, all at once.
fn reconcile_stateful_set(world: &mut World, set: &Value) {
    let wanted: Vec<_> = (0..number(&set["spec"]["replicas"])).map(|index| format!("{}-{index}", name(set))).collect();
    let is_unwanted = |pod: &&Value| !has_not_ended(pod) || wanted.iter().all(|it| it != name(pod));
    let unwanted = dependents(world, POD, set).filter(|pod| !is_deleted(pod)).filter(is_unwanted);
    unwanted.map(|pod| name(pod).to_owned()).collect::<Vec<_>>().iter().for_each(|pod| delete(world, POD, pod));
    for pod in &wanted {
        if world.get(POD, pod).is_null() {
            let metadata = json!({"ownerReferences": owned_by(set), "annotations": {ROLE_HASH_ANNOTATION: "role"}});
            let spec = json!({"schedulingGates": [{"name": ADMISSION_GATE}, {"name": TOPOLOGY_GATE}]});
            let pod = with(objects::named("v1", "Pod", TEAM, pod), set["spec"]["template"].clone());
            world.put(with(pod, json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}})));
        }
    }
}

/// Puts a pod that has lost its gate on a node, where it becomes ready.
fn bind(world: &mut World, pod: &Value) {
    let metadata =
        json!({"finalizers": finalizers(pod).filter(|it| *it != KUBELET).chain([KUBELET]).collect::<Vec<_>>()});
    let mut conditions = items(&pod["status"]["conditions"]).to_vec();
    conditions.push(world.true_condition("Ready", ""));
    let status = json!({"phase": "Running", "conditions": conditions});
    world.change(
        POD,
        name(pod),
        json!({"metadata": metadata, "spec": {"nodeName": chosen_node(pod).unwrap_or("node")}, "status": status}),
    );
}

/// Ends a deleted pod on its node. Some programs exit cleanly when they are told to stop.
fn terminate(world: &mut World, pod: &Value) {
    let mut patch =
        json!({"metadata": {"finalizers": finalizers(pod).filter(|it| *it != KUBELET).collect::<Vec<_>>()}});
    if has_not_ended(pod) {
        patch["status"]["phase"] = json!(if uid(pod).ends_with(['0', '1', '2']) { "Succeeded" } else { "Failed" });
    }
    world.change(POD, name(pod), patch);
}
