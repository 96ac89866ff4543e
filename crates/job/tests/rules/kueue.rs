//! What Kueue's pod webhook adds to a pod, and which of it berth-job removes.

use crate::cluster::Cluster;
use crate::*;

const MANAGED: &str = "kueue.x-k8s.io/managed";

#[test]
fn kueues_gates_and_finalizer_are_removed_only_from_a_pod_that_kueue_leaves_to_berth() {
    let gates =
        json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "a.example/b"}, {"name": "kueue.x-k8s.io/topology"}]);
    let parent = |name: &str| json!({"annotations": {"kueue.x-k8s.io/pod-suspending-parent": name}});
    for (metadata, is_left_to_berth) in [
        (parent("berth-job"), true),
        (parent("deployment"), false),
        (json!({}), false),
        (with(parent("berth-job"), json!({"labels": {MANAGED: "true"}})), false),
    ] {
        let mut cluster = Cluster::created(json!({"tasks": [task("w", 2)]}));
        let metadata = with(metadata, json!({"finalizers": ["berth.dev/job-tracking", MANAGED]}));
        cluster.patch_pod("w-0", json!({"metadata": metadata, "spec": {"schedulingGates": gates}}));
        cluster.wait(1);
        cluster.exit("w-0", &[0]);
        cluster.wait(1);
        let pod = cluster.pod("w-0");
        let expected = if is_left_to_berth { json!([[gates[1]], []]) } else { json!([gates, [MANAGED]]) };
        assert_eq!(json!([pod["spec"]["schedulingGates"], pod["metadata"]["finalizers"]]), expected, "{metadata}");
    }
}

#[test]
fn a_placed_pod_keeps_its_topology_gate_for_kueue_to_remove() {
    let gates = json!([{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]);
    let annotations =
        json!({"kueue.x-k8s.io/pod-suspending-parent": "berth-job", "berth.dev/placed-by-topology": "true"});
    let mut cluster = Cluster::created(json!({"tasks": [task("w", 1)]}));
    cluster.patch_pod("w-0", json!({"metadata": {"annotations": annotations}, "spec": {"schedulingGates": gates}}));
    cluster.wait(1);
    assert_eq!(cluster.pod("w-0")["spec"]["schedulingGates"], json!([gates[1]]));
}

#[test]
fn a_bad_topology_annotation_is_named_in_the_status_and_the_job_gets_no_pods() {
    let template = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-slice-size": "2"}}});
    let spec = json!({"tasks": [task("m", 1), with(task("w", 2), json!({"template": template}))]});
    let queued = with(job(spec), json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}}));
    let made = made_by(engine(Scheduler::Default), &queued);
    let message = made.status["state"]["message"].as_str().unwrap();
    assert!(
        message.contains("in spec.tasks[1].template.metadata.annotations, kueue.x-k8s.io/podset-slice-size"),
        "{message}"
    );
    assert!(made.pods.is_empty());
}
