//! The hold that a tenant puts on a job or on pods, and that it gains them nothing.

use berth_api::batch::JOB;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_api::meta::Kind;
use berth_quota_rules::hold_warning;
use berth_workload::hold::HOLD_ANNOTATION;

use crate::jobs::{is_running, job, workload_of};
use crate::life::with_checks;
use crate::pod_groups::member;
use crate::single_pods::{annotated, gated_pod, is_deleted, only_workload, started};
use crate::world::*;

fn hold(world: &mut World, kind: Kind, name: &str, is_held: bool) {
    world.edit(kind, name, json!({"metadata": {"annotations": {HOLD_ANNOTATION: is_held.then_some("true")}}}));
}

fn hold_and_release(world: &mut World, name: &str) {
    [true, false].into_iter().for_each(|is_held| hold(world, JOB, name, is_held));
}

fn set_quota(world: &mut World, cpu: &str) {
    let spec = objects::cluster_queue("main", &[("default", cpu)])["spec"].take();
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": spec}));
}

#[test]
fn a_held_job_blocks_nobody_and_returns_to_its_place() {
    let mut world = World::new("1", json!({"queueingStrategy": "StrictFIFO"}));
    ["first", "held", "second", "third"].into_iter().for_each(|name| world.add(job(name, "1")));
    hold(&mut world, JOB, "held", true);
    let why = world.why(&workload_of(&world, "held")).to_owned();
    assert!(why.starts_with("Held") && why.contains(HOLD_ANNOTATION), "{why}");
    set_quota(&mut world, "2");
    assert_eq!(["held", "second"].map(|name| is_running(&world, name)), [false, true]);

    let writes = world.writes.len();
    world.restart();
    world.run();
    assert!(world.writes[writes..].iter().all(|write| write.kind != WORKLOAD));

    hold(&mut world, JOB, "held", false);
    set_quota(&mut world, "3");
    assert_eq!(["held", "third"].map(|name| is_running(&world, name)), [true, false]);
}

#[test]
fn a_job_that_is_created_held_never_gets_quota() {
    let mut world = World::new("1", json!({}));
    world.add(annotated(job("a", "1"), HOLD_ANNOTATION, "yes"));
    assert!(world.events.iter().all(|event| event.reason != "QuotaReserved"));
    world.edit(JOB, "a", json!({"metadata": {"annotations": {HOLD_ANNOTATION: "false"}}}));
    assert!(is_running(&world, "a"));
}

#[test]
fn a_held_job_is_no_long_wait_and_a_hand_back_warns_of_it() {
    let mut world = World::new("0", json!({}));
    world.add(job("a", "1"));
    let workload = workload_of(&world, "a");
    let observe = |world: &mut World| {
        world.pass_time(5);
        let stored = serde_json::from_str(&world.get(WORKLOAD, &workload).to_string()).unwrap();
        (world.admitter().waiting_without_queue_since().is_some(), hold_warning(&stored).is_some())
    };
    world.delete(LOCAL_QUEUE, "main");
    assert_eq!(observe(&mut world), (true, false));
    hold(&mut world, JOB, "a", true);
    assert_eq!(observe(&mut world), (false, true));
    world.edit(WORKLOAD, &workload, json!({"spec": {"active": false}}));
    assert_eq!(observe(&mut world), (false, false));
}

#[test]
fn a_running_job_keeps_its_quota_until_its_pods_end_and_then_goes_to_the_back() {
    let mut world = World::new("1", json!({}));
    ["a", "b", "c"].into_iter().for_each(|name| world.add(job(name, "1")));
    world.edit(JOB, "a", json!({"status": {"active": 1}}));
    world.pass_time(10);
    hold_and_release(&mut world, "a");
    assert_eq!(["a", "b"].map(|name| is_running(&world, name)), [false, false]);
    world.edit(JOB, "a", json!({"status": {"active": 0}}));
    set_quota(&mut world, "2");
    assert_eq!(["a", "b", "c"].map(|name| is_running(&world, name)), [false, true, true]);
    set_quota(&mut world, "3");
    assert!(is_running(&world, "a"));
}

#[test]
fn a_hold_gives_up_a_reservation_that_awaits_its_checks() {
    let mut world = with_checks(json!([{"name": "nodes"}]));
    world.add(job("a", "1"));
    world.add(gated_pod("solo", "1"));
    assert_eq!(world.with_condition("QuotaReserved").len(), 2);
    hold(&mut world, JOB, "a", true);
    hold(&mut world, POD, "solo", true);
    assert_eq!(world.with_condition("QuotaReserved"), [""; 0]);
    assert!(!is_deleted(&world, "solo"));
    hold(&mut world, JOB, "a", false);
    hold(&mut world, POD, "solo", false);
    assert_eq!(world.with_condition("QuotaReserved").len(), 2);
}

#[test]
fn a_release_undoes_no_deactivation_and_resets_no_time_limit() {
    let mut world = World::new("2", json!({}));
    world
        .add(with(job("timed", "1"), json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "100"}}})));
    world.add(job("stopped", "1"));
    world.edit(WORKLOAD, &workload_of(&world, "stopped"), json!({"spec": {"active": false}}));
    world.pass_time(60);
    hold_and_release(&mut world, "timed");
    world.pass_time(39);
    assert!(is_running(&world, "timed"));
    world.pass_time(1);
    for name in ["timed", "stopped"] {
        hold_and_release(&mut world, name);
        assert!(!is_running(&world, name), "{name}");
        assert_eq!(world.get(WORKLOAD, &workload_of(&world, name))["spec"]["active"], false);
    }
}

#[test]
fn a_release_does_not_end_a_backoff() {
    let mut world = World::with_settings(configured("waitForPodsReady: {timeout: 10s}"));
    world.queue("main", "1", json!({}));
    world.add(job("a", "1"));
    world.pass_time(11);
    let backoff = |world: &World| world.get(WORKLOAD, &workload_of(world, "a"))["status"]["requeueState"].clone();
    let before = backoff(&world);
    assert_eq!(before["count"], 1);
    hold_and_release(&mut world, "a");
    assert_eq!((backoff(&world), is_running(&world, "a")), (before, false));
}

#[test]
fn one_held_pod_holds_its_group_and_a_group_that_runs_is_left_alone() {
    let mut world = World::new("2", json!({}));
    world.add(annotated(member("a", 2), HOLD_ANNOTATION, "true"));
    world.add(member("b", 2));
    assert!(world.why(&only_workload(&world)).starts_with("Held"));
    assert!(world.events.iter().all(|event| event.reason != "QuotaReserved"));
    hold(&mut world, POD, "a", false);
    assert_eq!(started(&world), ["a", "b"]);
    hold(&mut world, POD, "a", true);
    assert_eq!((started(&world), world.evicted().len()), (vec!["a", "b"], 0));
}
