//! Pods that are queued one by one, by their gates. The tests play the webhook, the scheduler and the kubelet.

use berth_api::kueue::pods::MANAGED_FINALIZER;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::action::{ActionResult, Prepared, Request};
use berth_core::write::{Outcome, merged};
use berth_testbed::objects::QUEUE_LABEL;

use crate::faults::intercept;
use crate::world::*;

pub(crate) fn gated_pod(name: &str, cpu: &str) -> Value {
    objects::gated_pod(TEAM, name, cpu, "ready")
}

pub(crate) fn annotated(pod: Value, key: &str, value: &str) -> Value {
    with(pod, json!({"metadata": {"annotations": {key: value}}}))
}

/// The pods that are neither gated, ended nor being deleted.
pub(crate) fn started(world: &World) -> Vec<&str> {
    let runs = |pod: &&Value| {
        pod["spec"]["schedulingGates"].is_null()
            && pod["metadata"]["deletionTimestamp"].is_null()
            && !["Succeeded", "Failed"].contains(&pod["status"]["phase"].as_str().unwrap_or(""))
    };
    world.all(POD).filter(runs).map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect()
}

pub(crate) fn is_deleted(world: &World, pod: &str) -> bool {
    world.get(POD, pod).is_null() || world.get(POD, pod)["metadata"]["deletionTimestamp"].is_string()
}

pub(crate) fn has_finalizer(world: &World, pod: &str) -> bool {
    world.get(POD, pod)["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&json!(MANAGED_FINALIZER)))
}

/// Puts a started pod on a node. A finalizer stands for the kubelet, which keeps a deleted pod until it has ended.
pub(crate) fn bind(world: &mut World, pod: &str) {
    let status = json!({"phase": "Running", "conditions": [world.true_condition("Ready", "")]});
    let metadata = json!({"finalizers": [MANAGED_FINALIZER, "kubelet"]});
    world.edit(POD, pod, json!({"metadata": metadata, "spec": {"nodeName": "node"}, "status": status}));
}

pub(crate) fn end(world: &mut World, pod: &str, phase: &str) {
    let finalizers: Vec<_> = has_finalizer(world, pod).then_some(MANAGED_FINALIZER).into_iter().collect();
    world.edit(POD, pod, json!({"metadata": {"finalizers": finalizers}, "status": {"phase": phase}}));
}

pub(crate) fn only_workload(world: &World) -> String {
    let names: Vec<_> = world.all(WORKLOAD).map(|it| it["metadata"]["name"].as_str().unwrap()).collect();
    assert_eq!(names.len(), 1, "{names:?}");
    names[0].into()
}

pub(crate) fn warnings<'a>(world: &'a World, reason: &str) -> Vec<&'a str> {
    world.events.iter().filter(|event| event.reason == reason).map(|event| &*event.message).collect()
}

pub(crate) fn preempt(world: &mut World) {
    world.add(ranked("urgent", "2", "main", 9));
}

#[test]
fn a_pod_waits_for_quota_and_finishes_its_workload_before_it_loses_its_finalizer() {
    for (phase, finished) in [("Succeeded", "True/Succeeded"), ("Failed", "True/Failed")] {
        let mut world = World::new("1", json!({}));
        world.add(gated_pod("first", "1"));
        let workload = only_workload(&world);
        world.add(gated_pod("next", "1"));
        assert_eq!(started(&world), ["first"]);
        bind(&mut world, "first");
        assert_eq!(world.state(&workload, "PodsReady"), "True/Started");
        world.change(POD, "first", json!({"status": {"phase": phase}}));
        world.restart();
        world.run();
        assert_eq!((world.state(&workload, "Finished"), started(&world)), (finished.into(), vec!["next"]));
        assert!(!has_finalizer(&world, "first"));
        assert_eq!(world.get(WORKLOAD, &workload)["metadata"]["finalizers"], json!([]));
    }
}

#[test]
fn a_deleted_pod_is_charged_until_it_has_ended_or_is_given_up() {
    for is_lost in [false, true] {
        let mut world = World::new("1", json!({}));
        world.add(gated_pod("first", "1"));
        let workload = only_workload(&world);
        world.add(gated_pod("next", "1"));
        bind(&mut world, "first");
        world.delete(POD, "first");
        world.restart();
        world.pass_time(299);
        assert!(started(&world).is_empty() && !has_finalizer(&world, "first"));
        if is_lost {
            world.pass_time(2);
        } else {
            end(&mut world, "first", "Failed");
        }
        assert_eq!((world.state(&workload, "Finished"), started(&world)), ("True/OwnerNotFound".into(), vec!["next"]));
    }
}

#[test]
fn a_preempted_pod_is_told_why_and_deleted_and_not_queued_again() {
    let mut world = World::new("2", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.add(gated_pod("victim", "2"));
    let workload = only_workload(&world);
    bind(&mut world, "victim");
    preempt(&mut world);
    let pod = world.get(POD, "victim");
    assert_eq!(
        (state(pod, "TerminationTarget"), state(pod, "Ready")),
        ("True/WorkloadEvictedDueToPreempted".into(), "True/".into())
    );
    assert!(is_deleted(&world, "victim") && !world.admitted().contains(&"urgent"));
    // It exits cleanly on SIGTERM, which is no success.
    end(&mut world, "victim", "Succeeded");
    assert_eq!((world.admitted(), world.state(&workload, "Finished")), (vec!["urgent"], "True/OwnerNotFound".into()));
}

#[test]
fn a_pod_that_is_evicted_before_it_starts_is_spared_and_a_late_start_cannot_land() {
    for has_new_leader in [false, true] {
        let mut world = World::new("1", json!({}));
        world.put(gated_pod("solo", "1"));
        let start = intercept(&mut world, "start");
        let late = world.prepare(start.request);
        match has_new_leader {
            true => world.restart(),
            false => world.engine.complete(start.handle, ActionResult::Wrote(Outcome::Unknown), world.now),
        }
        world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
        world.pass_time(5);
        assert!(world.admitted().is_empty() && !is_deleted(&world, "solo"));
        let Prepared::Write(late) = late else { panic!("{late:?} is no write") };
        let result = world.carry_out(Request::Write(late));
        assert_eq!(result, ActionResult::Wrote(Outcome::Superseded));
        world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "None"}}));
        assert_eq!(started(&world), ["solo"]);
        assert!(world.get(POD, "solo")["metadata"]["annotations"]["berth.dev/start-cancelled"].is_null());
    }
}

#[test]
fn a_pod_that_loses_its_gate_without_an_admission_is_deleted() {
    let mut world = World::new("1", json!({}));
    world.add(gated_pod("large", "2"));
    world.edit(POD, "large", json!({"spec": {"schedulingGates": null}}));
    assert!(is_deleted(&world, "large"));
}

#[test]
fn a_pod_in_a_namespace_that_is_not_managed_is_left_alone() {
    let mut world = World::new("1", json!({}));
    world.put(with(
        objects::namespace("kube-system"),
        json!({"metadata": {"labels": {"kubernetes.io/metadata.name": "kube-system"}}}),
    ));
    world.add(merged(
        objects::gated_pod("kube-system", "own", "1", "ready"),
        &json!({"spec": {"schedulingGates": null}}),
    ));
    assert_eq!((started(&world), world.all(WORKLOAD).count()), (vec!["own"], 0));
}

#[test]
fn a_pod_that_changes_between_its_reservation_and_its_start_gives_its_reservation_back() {
    let mut world = World::new("1", json!({}));
    world.queue("other", "1", json!({}));
    world.put(gated_pod("solo", "1"));
    let reserve = intercept(&mut world, "reserve");
    let result = world.carry_out(reserve.request);
    world.engine.complete(reserve.handle, result, world.now);
    world.edit(POD, "solo", json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
    assert_eq!(world.get(POD, "solo")["metadata"]["labels"]["kueue.x-k8s.io/cluster-queue-name"], "other");
}

#[test]
fn a_pod_that_moves_away_and_back_does_not_start_on_a_reservation_that_a_late_write_may_remove() {
    for has_new_leader in [false, true] {
        let mut world = World::new("1", json!({}));
        world.put(gated_pod("solo", "1"));
        let reserve = intercept(&mut world, "reserve");
        let result = world.carry_out(reserve.request);
        world.engine.complete(reserve.handle, result, world.now);
        world.change(POD, "solo", json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
        let late = intercept(&mut world, "release");
        world.change(POD, "solo", json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}}));
        match has_new_leader {
            true => world.restart(),
            false => world.engine.complete(late.handle, ActionResult::Wrote(Outcome::Unknown), world.now),
        }
        world.pass_time(5);
        assert_eq!(started(&world), ["solo"]);
        assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Superseded));
        world.pass_time(5);
        assert_eq!(started(&world), ["solo"]);
    }
}

#[test]
fn an_admission_gate_holds_a_pod_until_it_is_taken_off() {
    let (mut world, key) = (World::new("1", json!({})), "kueue.x-k8s.io/admission-gated-by");
    world.add(annotated(gated_pod("solo", "1"), key, "example.com/approval"));
    assert!(world.why(&only_workload(&world)).starts_with("Admission gated: by example.com/approval"));
    world.edit(POD, "solo", json!({"metadata": {"annotations": {key: null}}}));
    assert_eq!(started(&world), ["solo"]);
}

#[test]
fn a_pod_that_is_deleted_before_it_gets_a_node_gives_its_quota_back_at_once() {
    let mut world = World::new("1", json!({}));
    ["first", "next"].into_iter().for_each(|name| world.add(gated_pod(name, "1")));
    world.delete(POD, "first");
    assert_eq!((started(&world), world.all(POD).count()), (vec!["next"], 1));
}
