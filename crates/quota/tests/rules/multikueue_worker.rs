//! Work from a MultiKueue manager. `multikueue.jsonl` has the objects that Kueue v0.19.2 created on a worker, in order, as
//! berth's webhook let them in: a Job, a JobSet, a pod, a pod group, a StatefulSet and a LeaderWorkerSet of two groups.

use berth_api::batch::JOB;
use berth_api::frameworks::STATEFUL_SET;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::pods::ADMISSION_GATE;
use berth_api::kueue::{IN_USE_FINALIZER, LOCAL_QUEUE, WORKLOAD};
use berth_testbed::recorded_cases;

use crate::single_pods::{bind, started};
use crate::world::*;

const WORKER_POD_LABEL: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";

/// The Workloads that the manager sent, and the work that it sent once they were admitted.
fn sent() -> (Vec<Value>, Vec<Value>) {
    recorded_cases("multikueue").unwrap().into_iter().partition(|it| it["kind"] == WORKLOAD.name)
}

fn running() -> World {
    let ((workloads, work), mut world) = (sent(), World::new("13", json!({})));
    workloads.into_iter().for_each(|workload| world.add(workload));
    assert_eq!(world.admitted().len(), 7);
    world.restart();
    world.pass_time(600);
    work.into_iter().for_each(|object| world.add(object));
    let set = world.get(STATEFUL_SET, "db").clone();
    for name in ["db-0", "db-1"] {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": set["metadata"]["uid"], "controller": true});
        let gated =
            json!({"metadata": {"ownerReferences": [owner]}, "spec": {"schedulingGates": [{"name": ADMISSION_GATE}]}});
        world.add(with(with(objects::named("v1", "Pod", TEAM, name), set["spec"]["template"].clone()), gated));
    }
    world
}

#[test]
fn each_copy_starts_under_the_workload_that_was_sent_for_it() {
    let mut world = running();
    assert_eq!((world.admitted().len(), world.all(WORKLOAD).count()), (7, 7));
    for workload in world.all(WORKLOAD) {
        let metadata = &workload["metadata"];
        assert!(
            metadata["ownerReferences"].is_array() && metadata["finalizers"] == json!([IN_USE_FINALIZER]),
            "{metadata}"
        );
    }
    assert_eq!(started(&world), ["db-0", "db-1", "gang-a", "gang-b", "solo"]);
    let (job, job_set) = (&world.get(JOB, "job")["spec"], &world.get(JOB_SET, "set")["spec"]);
    assert_eq!([&job["suspend"], &job_set["suspend"]], [false, false]);
    let templates = [&job["template"], &job_set["replicatedJobs"][0]["template"]["spec"]["template"]];
    assert!(world.all(POD).chain(templates).all(|pod| pod["metadata"]["labels"][WORKER_POD_LABEL] == "true"));
    assert_eq!(world.reserved(), "13");

    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    let stopped = &world.get(JOB, "job")["spec"];
    assert!(stopped["suspend"] == true && stopped["template"]["metadata"]["labels"][WORKER_POD_LABEL].is_null());
}

#[test]
fn a_copy_that_the_manager_deletes_is_charged_until_its_pods_have_ended() {
    let mut world = running();
    ["gang-a", "gang-b"].into_iter().for_each(|name| bind(&mut world, name));
    world.delete(WORKLOAD, "gang");
    assert_eq!(started(&world), ["db-0", "db-1", "solo"]);
    assert_eq!(world.reserved(), "13");
}

#[test]
fn a_copy_gets_no_workload_but_the_managers() {
    let mut world = World::new("13", json!({}));
    sent().1.into_iter().for_each(|object| world.add(object));
    world.pass_time(600);
    assert!(world.all(WORKLOAD).next().is_none() && started(&world).is_empty());
}
