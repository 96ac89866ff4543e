//! What a job's Workload holds besides its pods, and the jobs that can have none.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;

use crate::jobs::{is_running, job, job_set, workload_of};
use crate::world::*;

#[test]
fn pod_sets_name_the_labels_that_number_their_pods() {
    let mut world = World::new("100", json!({}));
    world.add(job("a", "1"));
    world.add(job_set("set"));
    let request = |job| &world.get(WORKLOAD, &workload_of(&world, job))["spec"]["podSets"][0]["topologyRequest"];
    let by_pod = json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    assert_eq!(*request("a"), by_pod);
    let by_job = json!({"subGroupIndexLabel": "jobset.sigs.k8s.io/job-index", "subGroupCount": 3});
    assert_eq!(*request("set"), with(by_pod, by_job));
    assert_eq!(world.admitted().len(), 2);
}

#[test]
fn a_gate_and_provisioning_parameters_are_copied_and_follow_the_job() {
    let (gate, parameter) = ("kueue.x-k8s.io/admission-gated-by", "provreq.kueue.x-k8s.io/maxRunDurationSeconds");
    let annotated = |annotations: &Value| json!({"metadata": {"annotations": annotations}});
    let mut world = World::new("4", json!({}));
    let first = json!({gate: "x.io/a,x.io/b", parameter: "5"});
    world.add(with(job("a", "1"), annotated(&with(first.clone(), json!({"x.io/note": "own"})))));
    let name = workload_of(&world, "a");
    assert_eq!(world.get(WORKLOAD, &name)["metadata"]["annotations"], first);
    world.edit(JOB, "a", annotated(&json!({gate: "x.io/b", parameter: null})));
    assert_eq!(world.get(WORKLOAD, &name)["metadata"]["annotations"], json!({gate: "x.io/b"}));
    assert!(!is_running(&world, "a"));
    world.edit(JOB, "a", annotated(&json!({gate: null})));
    assert!(is_running(&world, "a"));
}

#[test]
fn a_job_whose_pod_sets_no_workload_can_hold_is_stopped_and_says_why() {
    let named = |name: &str| with(job_set("set")["spec"]["replicatedJobs"][0].take(), json!({"name": name}));
    for (roles, expected) in [
        (vec![named("gpu_workers")], "spec.replicatedJobs[].name gives the pod set name \"gpu_workers\""),
        (vec![named("a"), named("A")], "spec.replicatedJobs[].name gives two pod sets the name \"a\""),
        ((0..19).map(|number| named(&format!("a{number}"))).collect(), "it has 19 pod sets"),
        (Vec::new(), "it has 0 pod sets"),
    ] {
        let mut world = World::new("100", json!({}));
        world.add(job_set("set"));
        world.edit(JOB_SET, "set", json!({"spec": {"replicatedJobs": roles}}));
        world.pass_time(5);
        assert_eq!((world.all(WORKLOAD).count(), &world.get(JOB_SET, "set")["spec"]["suspend"]), (0, &json!(true)));
        let event = world.events.iter().find(|event| event.reason == "CannotCreateWorkload").unwrap();
        assert!(event.message.contains(expected), "{}", event.message);
    }
}
