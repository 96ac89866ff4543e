//! Writes that fail, are lost or come late.

use berth_api::batch::JOB;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::write::{Change, Outcome};
use berth_quota_rules::{Action, Ending, Request};

use crate::jobs::{is_running, job, workload_of};
use crate::world::*;

/// Carries out actions up to the one that makes `decision`, and returns that one unsent.
fn intercept(world: &mut World, decision: &str) -> Action {
    loop {
        world.deliver();
        let action = world.next_action().expect("it never decides that");
        if action.news.decisions.contains(&decision) {
            return action;
        }
        let ending = world.carry_out(action.request);
        world.engine.settle(action.receipt, ending, world.now);
    }
}

#[test]
fn quota_stays_booked_while_a_writes_fate_is_unknown() {
    let mut world = World::new("1", json!({}));
    world.put(workload("a", "1"));
    let lost = intercept(&mut world, "reserve");
    world.engine.settle(lost.receipt, Ending::Wrote(Outcome::Unknown), world.now);
    world.add(ranked("urgent", "1", "main", 9));
    assert!(world.admitted().is_empty());

    // A refusal of the second try says nothing of the first.
    world.now += jiff::SignedDuration::from_secs(1);
    let again = intercept(&mut world, "reserve");
    world.engine.settle(again.receipt, Ending::Wrote(Outcome::Refused), world.now);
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
    world.engine.settle(refused.receipt, Ending::Wrote(Outcome::Refused), world.now);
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
        assert_eq!(world.carry_out(late.request), Ending::Wrote(Outcome::Stored));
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
    let Action { request: Request::Prepare(task), receipt, .. } = intercept(&mut world, "start") else {
        panic!("no task")
    };
    let berth_quota_rules::Prepared::Write(start) = task.prepare(Some(world.get(JOB, "a")), None) else {
        panic!("no write")
    };
    world.engine.settle(receipt, Ending::Wrote(Outcome::Unknown), world.now);
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    assert_eq!(world.reserved(), "0");
    assert_eq!(world.carry_out(Request::Write(start)), Ending::Wrote(Outcome::Superseded));
    assert!(!is_running(&world, "a"));
}

#[test]
fn nor_while_a_former_leaders_start_may() {
    let mut world = World::new("1", json!({}));
    world.put(job("a", "1"));
    let Request::Prepare(task) = intercept(&mut world, "start").request else { panic!("no task") };
    let berth_quota_rules::Prepared::Write(start) = task.prepare(Some(world.get(JOB, "a")), None) else {
        panic!("no write")
    };
    world.change(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    world.restart();
    world.run();
    assert_eq!(world.reserved(), "0");
    assert_eq!(world.carry_out(Request::Write(start)), Ending::Wrote(Outcome::Superseded));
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
    world.engine.settle(apply.receipt, Ending::Wrote(Outcome::Unchanged), world.now);
    world.writes.clear();
    world.pass_time(1);
    assert!(
        matches!(&world.writes[0].change, Change::MergeStatus(patch) if patch.get("admission") == Some(&Value::Null))
    );
}
