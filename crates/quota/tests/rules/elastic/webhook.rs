//! The webhook's rules for elastic jobs and their pods.

use berth_core::write::merged;
use berth_workload::slice::SLICE_NAME_ANNOTATION;

use super::*;
use crate::webhook::{Surroundings, assert_denied};

fn with_group(cluster: &Value, patch: Value) -> Value {
    let group = merged(cluster["spec"]["workerGroupSpecs"][0].clone(), &patch);
    merged(cluster.clone(), &json!({"spec": {"workerGroupSpecs": [group]}}))
}

#[test]
fn a_new_job_of_each_kind_gets_the_gate_and_may_be_autoscaled() {
    let around = Surroundings::default();
    for kind in [JOB, RAY_CLUSTER, RAY_JOB, RAY_SERVICE] {
        let plain = sized_job(kind, "a", 2, false);
        let marked = with(plain.clone(), json!({"metadata": {"annotations": {ELASTIC_ANNOTATION: "true"}}}));
        assert_eq!(around.create(&marked).unwrap(), sized_job(kind, "a", 2, true));
        if kind != JOB {
            assert_denied(around.create(&plain), "unless the job has the annotation kueue.x-k8s.io/elastic-job");
        }
    }
}

#[test]
fn partial_admission_and_a_level_of_topology_are_denied() {
    let around = Surroundings::default();
    let annotated =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}});
    let placed = |key, value| with(elastic_job(2), json!({"spec": {"template": annotated(key, value)}}));
    assert_denied(around.create(&with(elastic_job(2), annotated("job-min-parallelism", "1"))), "partial admission");
    for key in ["podset-required-topology", "podset-preferred-topology"] {
        assert_denied(around.create(&placed(key, "rack")), "required or preferred topology of pod set main");
    }
    around.create(&placed("podset-unconstrained-topology", "true")).unwrap();
}

#[test]
fn a_tenant_may_resize_a_cluster_but_not_drop_its_gate_or_its_marks() {
    for (kind, cluster) in [(RAY_CLUSTER, "a"), (RAY_JOB, "a-cluster"), (RAY_SERVICE, "a-cluster")] {
        let mut world = World::new("9", json!({}));
        submit(&mut world, sized_job(kind, "a", 1, true));
        let around = Surroundings { objects: vec![world.get(kind, "a").clone()], ..Surroundings::default() };
        let old = world.get(RAY_CLUSTER, cluster);
        let change = |patch| around.admit(old, &with_group(old, patch));
        change(json!({"replicas": 5})).unwrap();
        assert_denied(
            change(json!({"template": {"spec": {"schedulingGates": null}}})),
            "must have the scheduling gate",
        );
        let other_chain = json!({"template": {"metadata": {"annotations": {SLICE_NAME_ANNOTATION: "other"}}}});
        assert_denied(change(other_chain), "must keep");
        if kind != RAY_CLUSTER {
            let larger = json!({"template": {"spec": {"overhead": {"cpu": "9"}}}});
            assert_denied(change(larger), "without being charged");
        }
    }
}

#[test]
fn the_cluster_of_an_elastic_job_is_gated_even_if_the_job_is_not() {
    let marked = json!({"metadata": {"uid": "1", "annotations": {ELASTIC_ANNOTATION: "true"}}});
    let parent = with(sized_job(RAY_JOB, "a", 1, false), marked);
    let cluster = under(&parent, sized_job(RAY_CLUSTER, "c", 1, false));
    let around = Surroundings { objects: vec![parent.clone()], is_from_controller: true, ..Surroundings::default() };
    assert_eq!(around.create(&cluster).unwrap(), under(&parent, sized_job(RAY_CLUSTER, "c", 1, true)));
}

#[test]
fn only_berth_ungates_a_pod_or_moves_it_out_of_its_slice() {
    let mut world = World::new("1", json!({}));
    submit(&mut world, elastic_job(1));
    resize(&mut world, "a", 2);
    let pod = world.get(POD, "a-main-1");
    for (patch, why) in [
        (json!({"spec": {"schedulingGates": null}}), "berth removes the gate"),
        (json!({"metadata": {"annotations": {SLICE_NAME_ANNOTATION: null}}}), "cannot be changed or removed"),
        (json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "other"}}}), "cannot be changed or removed"),
    ] {
        let changed = merged(pod.clone(), &patch);
        assert_denied(Surroundings::default().admit(pod, &changed), why);
        Surroundings { is_from_berth: true, ..Surroundings::default() }.admit(pod, &changed).unwrap();
    }
}
