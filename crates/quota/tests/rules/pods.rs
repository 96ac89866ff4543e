//! Quota follows the pods. The tests play the garbage collector and the kubelet.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::action::{Basis, Request};

use crate::faults::intercept;
use crate::jobs::{is_running, job, job_set, workload_of};
use crate::world::*;

/// The grace period, and the 5 minutes after it.
const BOUND: i64 = 30 + 300;

/// A pod of a Workload. Its finalizer keeps it once it is deleted, as a kubelet would.
pub(crate) fn pod(name: &str, workload: &str) -> Value {
    let metadata = json!({"annotations": {"kueue.x-k8s.io/workload": workload}, "finalizers": ["kubelet"]});
    with(objects::named("v1", "Pod", TEAM, name), json!({"metadata": metadata, "status": {"phase": "Running"}}))
}

fn terminate(world: &mut World, pod: &str) {
    world.edit(POD, pod, json!({"metadata": {"deletionTimestamp": world.time(30)}}));
}

fn end(world: &mut World, pod: &str) {
    world.edit(POD, pod, json!({"status": {"phase": "Failed"}}));
}

/// The Job `first` runs two pods on all the quota, and `next` waits. Returns the Workload of `first`.
fn full(queue: Value) -> (World, String) {
    let mut world = World::new("2", queue);
    world.add(with(job("first", "1"), json!({"spec": {"parallelism": 2}})));
    let workload = workload_of(&world, "first");
    ["p0", "p1"].into_iter().for_each(|name| world.add(pod(name, &workload)));
    world.edit(JOB, "first", json!({"status": {"active": 2, "ready": 2}}));
    world.add(job("next", "2"));
    (world, workload)
}

fn orphan(world: &mut World, workload: &str) {
    world.change(JOB, "first", json!({"metadata": {"deletionTimestamp": world.time(0), "finalizers": ["orphan"]}}));
    world.edit(WORKLOAD, workload, json!({"metadata": {"ownerReferences": null}}));
    world.edit(JOB, "first", json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_deleted_job_is_charged_until_its_last_pod_has_ended_also_across_a_restart() {
    let (mut world, workload) = full(json!({}));
    world.delete(JOB, "first");
    world.delete(WORKLOAD, &workload);
    ["p0", "p1"].into_iter().for_each(|name| terminate(&mut world, name));
    end(&mut world, "p0");
    world.restart();
    world.pass_time(20);
    assert!(!is_running(&world, "next"));
    end(&mut world, "p1");
    assert!(is_running(&world, "next") && world.get(WORKLOAD, &workload).is_null());
}

#[test]
fn the_pods_of_a_lost_node_are_given_up_on() {
    let (mut world, _) = full(json!({}));
    world.delete(JOB, "first");
    terminate(&mut world, "p0");
    world.pass_time(100);
    terminate(&mut world, "p1");
    world.pass_time(BOUND - 1);
    assert!(!is_running(&world, "next"));
    world.pass_time(1);
    assert!(is_running(&world, "next"));
}

#[test]
fn orphaned_pods_are_charged_for_as_long_as_they_run_and_are_no_victims() {
    let (mut world, workload) = full(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    orphan(&mut world, &workload);
    assert!(world.events.iter().any(|event| event.reason == "OrphanedPods"));
    world.add(ranked("urgent", "2", "main", 9));
    world.restart();
    world.pass_time(86_400);
    assert_eq!((world.admitted(), world.evicted()), (vec![&*workload], vec![]));
    assert!(world.why("urgent").starts_with("Short of quota"), "{}", world.why("urgent"));
    ["p0", "p1"].into_iter().for_each(|name| end(&mut world, name));
    assert_eq!((world.admitted(), world.state(&workload, "Finished")), (vec!["urgent"], "True/OwnerNotFound".into()));
}

#[test]
fn a_preemptor_stops_waiting_for_a_victim_whose_pods_are_orphaned() {
    let (mut world, workload) = full(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.add(ranked("urgent", "2", "main", 9));
    assert!(world.why("urgent").starts_with("Waiting for preemption"), "{}", world.why("urgent"));
    orphan(&mut world, &workload);
    world.pass_time(60);
    assert!(world.why("urgent").starts_with("Short of quota"), "{}", world.why("urgent"));
}

#[test]
fn an_evicted_job_is_charged_for_pods_that_its_status_does_not_show() {
    let (mut world, _) = full(json!({}));
    world.edit(JOB, "first", json!({"status": {"active": 0, "ready": 0}}));
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    end(&mut world, "p0");
    world.pass_time(BOUND - 10);
    assert_eq!(world.reserved(), "2");
    // Nobody stops this one, so it is not the job's, and must not hold a preemptor up for ever.
    world.pass_time(10);
    assert_eq!(world.reserved(), "0");
}

/// Before Kubernetes 1.31, a Job gets its final condition without waiting for its pods.
#[test]
fn a_job_that_fails_while_its_pods_terminate_is_charged_until_they_have_ended() {
    let (mut world, workload) = full(json!({}));
    ["p0", "p1"].into_iter().for_each(|name| terminate(&mut world, name));
    let conditions = [world.true_condition("Failed", "DeadlineExceeded")];
    world.edit(JOB, "first", json!({"status": {"active": 0, "terminating": 2, "conditions": conditions}}));
    world.pass_time(30);
    end(&mut world, "p0");
    assert!(!is_running(&world, "next"));
    end(&mut world, "p1");
    assert!(is_running(&world, "next"));
    assert_eq!(world.state(&workload, "Finished"), "True/Failed");
}

#[test]
fn a_job_set_that_fails_is_charged_until_its_other_pods_have_ended() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    let workload = workload_of(&world, "set");
    world.add(pod("p0", &workload));
    world.add(crate::jobs::child_of(&world, "child"));
    world.edit(JOB_SET, "set", json!({"status": {"conditions": [world.true_condition("Failed", "FailedJobs")]}}));
    world.pass_time(30);
    assert!(!is_running(&world, "child"));
    assert_eq!(world.reserved(), "48");
    end(&mut world, "p0");
    assert_eq!(world.state(&workload, "Finished"), "True/Failed");
}

#[test]
fn a_workload_that_somebody_else_finishes_is_charged_until_its_job_has_stopped() {
    let (mut world, workload) = full(json!({}));
    world.finish(&workload);
    ["p0", "p1"].into_iter().for_each(|name| terminate(&mut world, name));
    world.restart();
    world.run();
    assert_eq!(["first", "next"].map(|name| is_running(&world, name)), [false, false]);
    ["p0", "p1"].into_iter().for_each(|name| end(&mut world, name));
    assert!(is_running(&world, "next"));
}

#[test]
fn a_deactivated_volcano_job_is_charged_until_its_controller_gives_the_quota_up() {
    let mut world = World::new("1", json!({}));
    let owner =
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "a", "uid": "a", "controller": true});
    world.add(with(workload("a", "1"), json!({"metadata": {"ownerReferences": [owner]}})));
    world.add(workload("b", "1"));
    world.edit(WORKLOAD, "a", json!({"spec": {"active": false}}));
    assert_eq!(world.admitted(), ["a"]);
    world.give_up("a");
    world.run();
    assert_eq!(world.admitted(), ["b"]);
}

#[test]
fn a_deleted_jobs_quota_is_freed_only_on_a_view_of_the_pods_that_is_current() {
    let mut world = World::new("1", json!({}));
    world.add(job("first", "1"));
    world.admitter().set_unlisted_kinds(vec![POD]);
    world.delete(JOB, "first");
    assert_eq!(world.reserved(), "1");
    world.pass_time(60);
    world.admitter().set_unlisted_kinds(Vec::new());
    assert!(matches!(intercept(&mut world, "finish").request, Request::ConfirmedWrite(_, Basis::Only(POD))));
}

#[test]
fn a_pod_that_is_seen_only_after_its_job_has_gone_is_charged() {
    let mut world = World::new("1", json!({}));
    ["first", "next"].into_iter().for_each(|name| world.add(job(name, "1")));
    let workload = workload_of(&world, "first");
    world.delete(JOB, "first");
    world.pass_time(2);
    world.add(pod("late", &workload));
    world.pass_time(60);
    assert!(!is_running(&world, "next"));
    end(&mut world, "late");
    assert!(is_running(&world, "next"));
}

#[test]
fn a_job_set_that_is_deleted_in_the_foreground_is_charged_by_its_pods_and_not_its_last_status() {
    let mut world = World::new("48", json!({}));
    world.add(job_set("set"));
    let workload = workload_of(&world, "set");
    world.add(pod("p0", &workload));
    crate::jobs::report(&mut world, 3, 0);
    let deletion = json!({"deletionTimestamp": world.time(0), "finalizers": ["foregroundDeletion"]});
    world.edit(JOB_SET, "set", json!({"metadata": deletion}));
    world.delete(WORKLOAD, &workload);
    terminate(&mut world, "p0");
    world.pass_time(10);
    assert_eq!(world.reserved(), "48");
    end(&mut world, "p0");
    assert!(world.get(WORKLOAD, &workload).is_null());
}

#[test]
fn a_job_whose_admission_somebody_clears_is_charged_until_its_pods_have_ended_or_are_overdue() {
    for do_end in [true, false] {
        let (mut world, workload) = full(json!({}));
        world.edit(WORKLOAD, &workload, json!({"status": {"admission": null, "conditions": null}}));
        ["p0", "p1"].into_iter().for_each(|name| terminate(&mut world, name));
        world.edit(JOB, "first", json!({"status": {"active": 0, "ready": 0}}));
        world.pass_time(BOUND - 1);
        assert!(world.admitted().is_empty() && !is_running(&world, "first"));
        match do_end {
            true => ["p0", "p1"].into_iter().for_each(|name| end(&mut world, name)),
            false => world.pass_time(1),
        }
        assert_eq!(world.admitted(), [workload]);
    }
}

#[test]
fn a_job_that_its_owner_suspends_starts_again_only_once_its_pods_have_ended() {
    let (mut world, _) = full(json!({}));
    world.edit(JOB, "first", json!({"spec": {"suspend": true}}));
    assert!(!is_running(&world, "first"));
    ["p0", "p1"].into_iter().for_each(|name| terminate(&mut world, name));
    world.edit(JOB, "first", json!({"status": {"active": 0, "ready": 0}}));
    assert!(!is_running(&world, "first"));
    ["p0", "p1"].into_iter().for_each(|name| end(&mut world, name));
    assert!(is_running(&world, "first"));
}
