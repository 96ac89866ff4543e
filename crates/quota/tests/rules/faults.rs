//! Writes that fail, are lost or come late.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::action::{ActionResult, Basis, Request};
use berth_core::write::{Change, Outcome};
use berth_workload::action::Action;

use crate::jobs::{is_running, job, job_set, workload_of};
use crate::world::*;

/// Carries out actions up to the one that makes `decision`, and returns that one unsent.
pub(crate) fn intercept(world: &mut World, decision: &str) -> Action {
    loop {
        world.deliver();
        let action = world.next_action().expect("it never decides that");
        if action.effects.decisions.contains(&decision) {
            return action;
        }
        let result = world.carry_out(action.request);
        world.engine.complete(action.handle, result, world.now);
    }
}

#[test]
fn quota_stays_assumed_while_a_writes_outcome_is_unknown() {
    let mut world = World::new("1", json!({}));
    world.put(workload("a", "1"));
    let lost = intercept(&mut world, "reserve");
    world.engine.complete(lost.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
    world.add(ranked("urgent", "1", "main", 9));
    assert!(world.admitted().is_empty());

    // A refusal of the second try says nothing of the first.
    world.now += jiff::SignedDuration::from_secs(1);
    let again = intercept(&mut world, "reserve");
    world.engine.complete(again.handle, ActionResult::Wrote(Outcome::Refused), world.now);
    world.run();
    assert!(world.admitted().is_empty());
    world.carry_out(lost.request);
    world.pass_time(60);
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn a_refused_reservation_lets_the_next_go_and_is_tried_again_later() {
    let mut world = World::new("1", json!({"queueingStrategy": "StrictFIFO"}));
    ["a", "b"].into_iter().for_each(|name| world.put(workload(name, "1")));
    let refused = intercept(&mut world, "reserve");
    world.engine.complete(refused.handle, ActionResult::Wrote(Outcome::Refused), world.now);
    world.run();
    assert_eq!(world.admitted(), ["b"]);
    world.finish("b");
    world.pass_time(1);
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn a_former_leaders_late_reservation_is_evicted_before_its_job_starts_unless_it_fits() {
    for (quota, starts) in [("1", false), ("2", true)] {
        let mut world = World::new(quota, json!({}));
        world.put(job("late", "1"));
        let late = intercept(&mut world, "reserve");
        world.put(ranked("urgent", "1", "main", 9));
        world.restart();
        let urgent = intercept(&mut world, "reserve");
        world.carry_out(urgent.request);
        assert_eq!(world.carry_out(late.request), ActionResult::Wrote(Outcome::Stored));
        world.run();
        assert_eq!(world.writes.iter().any(|write| write.kind == JOB), starts);
        assert_eq!(
            world.state(&workload_of(&world, "late"), "Evicted"),
            if starts { "/" } else { "True/QuotaExceeded" }
        );
        assert_eq!(world.reserved(), quota);
    }
}

#[test]
fn quota_is_not_released_while_a_start_may_still_land() {
    let mut world = World::new("1", json!({}));
    world.put(job("a", "1"));
    let Action { request: Request::Deferred(task), handle, .. } = intercept(&mut world, "start") else {
        panic!("no task")
    };
    let berth_core::action::Prepared::Write(start) = task.prepare(&[Some(world.get(JOB, "a").clone())]) else {
        panic!("no write")
    };
    world.engine.complete(handle, ActionResult::Wrote(Outcome::Unknown), world.now);
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    assert_eq!(world.reserved(), "0");
    assert_eq!(world.carry_out(Request::Write(start)), ActionResult::Wrote(Outcome::Superseded));
    assert!(!is_running(&world, "a"));
}

#[test]
fn nor_while_a_former_leaders_start_may() {
    let mut world = World::new("1", json!({}));
    world.put(job("a", "1"));
    let Request::Deferred(task) = intercept(&mut world, "start").request else { panic!("no task") };
    let berth_core::action::Prepared::Write(start) = task.prepare(&[Some(world.get(JOB, "a").clone())]) else {
        panic!("no write")
    };
    world.change(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    world.restart();
    world.run();
    assert_eq!(world.reserved(), "0");
    assert_eq!(world.carry_out(Request::Write(start)), ActionResult::Wrote(Outcome::Superseded));
}

#[test]
fn a_late_reservation_does_not_start_under_a_third_leader_either() {
    let mut world = World::new("1", json!({}));
    world.put(job("late", "1"));
    let late = intercept(&mut world, "reserve");
    world.put(ranked("urgent", "1", "main", 9));
    world.restart();
    let urgent = intercept(&mut world, "reserve");
    [urgent, late].into_iter().for_each(|action| drop(world.carry_out(action.request)));
    world.restart();
    world.run();
    assert!(!is_running(&world, "late"));
    assert_eq!(world.admitted(), ["urgent"]);
}

#[test]
fn an_apply_that_had_no_effect_is_followed_by_a_merge_patch() {
    let mut world = World::new("1", json!({}));
    world.add(workload("a", "1"));
    world.change(WORKLOAD, "a", json!({"spec": {"active": false}}));
    let apply = intercept(&mut world, "release");
    world.engine.complete(apply.handle, ActionResult::Wrote(Outcome::Unchanged), world.now);
    world.writes.clear();
    world.pass_time(1);
    assert!(
        matches!(&world.writes[0].change, Change::MergeStatus(patch) if patch.get("admission") == Some(&Value::Null))
    );
}

#[test]
fn a_late_reservation_admits_no_job_that_another_controller_starts() {
    let owner =
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "a", "uid": "a", "controller": true});
    for (quota, has_third_leader, admitted) in
        [("8", false, vec!["urgent"]), ("8", true, vec!["urgent"]), ("16", true, vec!["late", "urgent"])]
    {
        let mut world = World::new(quota, json!({}));
        world.put(with(workload("late", "8"), json!({"metadata": {"ownerReferences": [owner]}})));
        let late = intercept(&mut world, "reserve");
        world.put(ranked("urgent", "8", "main", 9));
        world.restart();
        let urgent = intercept(&mut world, "reserve");
        [urgent, late].into_iter().for_each(|action| drop(world.carry_out(action.request)));
        assert_eq!((world.with_condition("QuotaReserved").len(), world.admitted()), (2, vec!["urgent"]));
        if has_third_leader {
            world.restart();
        }
        world.run();
        assert_eq!(world.admitted(), admitted);
    }
}

#[test]
fn a_reservation_that_is_in_doubt_is_not_shown_as_admitted() {
    let mut world = World::new("1", json!({}));
    world.put(workload("a", "1"));
    let _under_way = intercept(&mut world, "reserve");
    let status = world.status("main");
    assert_eq!(["pendingWorkloads", "reservingWorkloads", "admittedWorkloads"].map(|count| &status[count]), [1, 0, 0]);
    assert_eq!(["flavorsReservation", "flavorsUsage"].map(|it| &status[it][0]["resources"][0]["total"]), ["1", "0"]);
}

#[test]
fn a_timeout_stops_a_job_only_on_a_view_that_is_current_and_is_checked_again() {
    let mut world = World::new("1", json!({}));
    world.add(job("a", "1"));
    world.now += jiff::SignedDuration::from_mins(30);
    let eviction = intercept(&mut world, "evict");
    assert!(matches!(eviction.request, Request::ConfirmedWrite(_, Basis::All)));
    world.engine.complete(eviction.handle, ActionResult::Wrote(Outcome::Refused), world.now);
    world.edit(JOB, "a", json!({"status": {"ready": 1}}));
    world.pass_time(60);
    assert!(is_running(&world, "a") && world.evicted().is_empty());
}

#[test]
fn a_kind_that_cannot_be_listed_holds_up_only_its_own_workloads() {
    let mut world = World::new("50", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    ["running", "waiting"].into_iter().for_each(|name| world.add(job_set(name)));
    let [running, waiting] = ["running", "waiting"].map(|name| workload_of(&world, name));
    world.admitter().set_unlisted_kinds(vec![JOB_SET]);
    world.add(job("small", "2"));
    world.edit(JOB, "small", json!({"status": {"ready": 1}}));
    world.add(ranked("urgent", "40", "main", 9));
    world.pass_time(3600);
    assert!(is_running(&world, "small") && world.evicted().is_empty());
    assert!(world.why(&waiting).starts_with("Job not visible: berth-quota cannot list jobsets.jobset.x-k8s.io"));
    world.admitter().set_unlisted_kinds(Vec::new());
    world.run();
    assert_eq!(
        [world.state(&running, "Evicted"), world.state("urgent", "Admitted")],
        ["True/Preempted", "True/Admitted"]
    );
}

#[test]
fn a_job_whose_workloads_name_is_taken_gets_another() {
    let mut world = World::new("2", json!({}));
    world.put(job("a", "1"));
    let Action { request: Request::Deferred(task), handle, .. } = intercept(&mut world, "create") else {
        panic!("no task")
    };
    let berth_core::action::Prepared::Create(_, object) = task.prepare(&[Some(world.get(JOB, "a").clone())]) else {
        panic!("no creation")
    };
    let name = object["metadata"]["name"].as_str().unwrap();
    world.put(workload(name, "1"));
    world.engine.complete(handle, ActionResult::Wrote(Outcome::Superseded), world.now);
    world.pass_time(1);
    assert!(is_running(&world, "a") && workload_of(&world, "a") != name);
}

#[test]
fn a_flood_of_reservations_does_not_keep_a_job_from_being_queued_or_a_reason_from_being_given() {
    let mut world = World::new("1000", json!({}));
    (0..100).for_each(|index| world.put(ranked(&format!("flood-{index}"), "1", "main", -1)));
    world.put(workload("too-large", "2000"));
    world.put(job("a", "1"));
    world.deliver();
    let creation = intercept(&mut world, "create");
    assert!(world.admitted().len() <= 3, "{:?}", world.admitted());
    world.carry_out(creation.request);
    (0..9).for_each(|_| drop(world.engine.next_action(Rank::Decision, world.now, ALWAYS_ROOM)));
    let explanation = world.engine.next_action(Rank::Explanation, world.now, ALWAYS_ROOM).unwrap();
    assert_eq!(&*explanation.handle.target.key.name, "too-large");
}

#[test]
fn a_namespace_without_room_in_the_writer_holds_up_no_other() {
    let mut world = World::new("9", json!({}));
    world.put(objects::namespace("stuck"));
    world.add(objects::local_queue("stuck", "main", "main"));
    (0..5).for_each(|index| world.put(objects::workload("stuck", &format!("w{index}"), "1")));
    world.put(workload("last", "1"));
    world.deliver();
    let mut written = |has_room| {
        let actions = std::iter::from_fn(|| world.engine.next_action(Rank::Decision, world.now, has_room));
        actions.map(|action| action.handle.target.key.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(written(&|namespace| *namespace != "stuck"), ["team/last"]);
    assert_eq!(written(ALWAYS_ROOM).len(), 5);
}

#[test]
fn a_failed_write_is_tried_again_though_an_earlier_timer_came_first() {
    let mut world = World::new("4", json!({}));
    world.add(with(workload("a", "1"), json!({"spec": {"maximumExecutionTimeSeconds": 10}})));
    world.pass_time(9);
    world.now += jiff::SignedDuration::from_millis(900);
    world.change(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    let eviction = intercept(&mut world, "evict");
    world.engine.complete(eviction.handle, ActionResult::Wrote(Outcome::Unknown), world.now);
    world.pass_time(60);
    assert_eq!(world.evicted(), ["a"]);
}

#[test]
fn a_deleted_job_that_a_restore_of_etcd_brings_back_still_starts() {
    let mut world = World::new("1", json!({}));
    world.add(workload("holder", "1"));
    world.add(job("a", "1"));
    let backup = [(JOB, "a".into()), (WORKLOAD, workload_of(&world, "a"))]
        .map(|(kind, name)| ((kind, berth_api::meta::Key::new(TEAM, &name)), world.get(kind, &name).clone()));
    world.delete(JOB, "a");
    world.run();

    world.engine.end_term();
    backup.iter().for_each(|(subject, object)| world.adopt(subject, object));
    world.deliver();
    world.engine.begin_term();
    world.finish("holder");
    world.run();
    assert!(is_running(&world, "a"));
}
