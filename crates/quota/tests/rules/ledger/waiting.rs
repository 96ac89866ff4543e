//! Tests of what waits for the ledger, so that a crash loses no usage without marking it as estimated.

use berth_api::batch::JOB;
use berth_api::kueue::WORKLOAD;
use berth_core::action::ActionResult;
use berth_core::write::Outcome;
use berth_workload::action::Action;
use jiff::SignedDuration;

use super::{estimated_for_all_queues, is_estimated, joined, summary, total, with_finalizer, with_ledger};
use crate::jobs::{job, workload_of};
use crate::world::*;

fn ledger_writes(world: &World) -> usize {
    world.writes.iter().filter(|write| write.kind == USAGE_RECORD).count()
}

/// Lets time pass in steps of `step` seconds, while no write of the ledger is stored.
fn pass_time_with_broken_ledger(world: &mut World, seconds: i64, step: i64) {
    for index in 0..=seconds / step {
        world.now += SignedDuration::from_secs(if index == 0 { 0 } else { step });
        loop {
            world.deliver();
            let Some(Action { request, handle, .. }) = world.next_action() else { break };
            let is_refused = handle.kind == USAGE_RECORD;
            let result = if is_refused { ActionResult::Wrote(Outcome::Refused) } else { world.carry_out(request) };
            world.engine.complete(handle, result, world.now);
        }
    }
}

/// Completes a Job and deletes it with its Workload, as a TTL of 0 and the garbage collector do. The engine is not run.
fn complete_and_delete(world: &mut World, job: &str) {
    let (workload, deleted) = (workload_of(world, job), json!({"metadata": {"deletionTimestamp": world.time(0)}}));
    world.change(JOB, job, json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    world.change(JOB, job, deleted.clone());
    world.change(WORKLOAD, &workload, deleted);
}

#[test]
fn jobs_that_end_and_go_at_once_are_booked_whenever_the_leader_is_killed() {
    // The kills range from before the leader has seen the Jobs end until after their Workloads are gone.
    for killed_after in [None, Some(0), Some(1), Some(5), Some(10)] {
        let mut world = with_ledger(World::new("1000", json!({})));
        let names: Vec<_> = (0..10).map(|index| format!("job-{index}")).collect();
        names.iter().for_each(|name| world.add(job(name, "100")));
        world.pass_time(10);
        names.iter().for_each(|name| complete_and_delete(&mut world, name));
        killed_after.into_iter().for_each(|seconds| world.pass_time(seconds));
        if killed_after == Some(10) {
            assert_eq!((world.all(WORKLOAD).count(), total(&world, "seconds")), (0, 10_000.0));
        }
        world.now += SignedDuration::from_secs(100);
        let mut world = with_ledger(world);
        world.pass_time(200);
        assert_eq!((world.all(WORKLOAD).count(), total(&world, "seconds")), (0, 10_000.0), "{killed_after:?}");
    }
}

#[test]
fn a_finished_workload_keeps_its_finalizer_until_the_usual_round_and_costs_no_write_of_the_ledger() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.add(with_finalizer(workload("a", "1")));
    world.pass_time(10);
    let writes = ledger_writes(&world);
    world.finish("a");
    world.pass_time(49);
    let finalizers = |world: &World| world.get(WORKLOAD, "a")["metadata"]["finalizers"].as_array().unwrap().len();
    assert_eq!((finalizers(&world), ledger_writes(&world)), (1, writes));
    world.pass_time(1);
    assert_eq!((finalizers(&world), total(&world, "seconds")), (0, 10.0));
}

#[test]
fn a_workload_that_is_deleted_while_it_runs_frees_its_quota_at_once_and_is_booked_exactly() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.add(with_finalizer(workload("a", "4")));
    world.add(with_finalizer(workload("next", "1")));
    world.pass_time(10);
    world.delete(WORKLOAD, "a");
    assert_eq!(world.admitted(), ["next"]);
    world.finish("next");
    world.now += SignedDuration::from_secs(100);
    let mut world = with_ledger(world);
    world.pass_time(5);
    assert!(world.get(WORKLOAD, "a").is_null());
    assert_eq!((total(&world, "seconds"), is_estimated(&world, "main")), (40.0, false));
}

#[test]
fn a_stream_of_deleted_workloads_goes_within_seconds_and_shares_its_writes() {
    let mut world = with_ledger(World::new("100", json!({})));
    for second in 0..50 {
        for index in 0..2 {
            world.add(with_finalizer(workload(&format!("w-{second}-{index}"), "1")));
            if second > 0 {
                let name = format!("w-{}-{index}", second - 1);
                world.finish(&name);
                world.delete(WORKLOAD, &name);
            }
        }
        assert!(world.all(WORKLOAD).count() <= 2 + 2 * 6, "at {second} s");
        world.pass_time(1);
    }
    assert!(ledger_writes(&world) <= 1 + 50 / 5, "{}", ledger_writes(&world));
}

#[test]
fn a_run_that_ends_by_eviction_is_stored_at_once_since_its_workload_no_longer_tells_of_it() {
    let mut world = with_ledger(World::new("4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}})));
    world.add(with_finalizer(workload("low", "4")));
    world.pass_time(20);
    world.add(with_finalizer(ranked("high", "4", "main", 9)));
    world.give_up("low");
    world.pass_time(3);
    world.finish("high");
    assert_eq!(world.admitted(), ["low"]);
    let mut world = with_ledger(world);
    world.pass_time(7);
    world.finish("low");
    world.pass_time(200);
    assert_eq!([total(&world, "seconds"), total(&world, "preemptedSeconds")], [4.0 * 30.0, 4.0 * 20.0]);
}

#[test]
fn a_broken_ledger_keeps_a_workload_for_twenty_minutes_and_the_next_leader_marks_the_loss() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.add(with_finalizer(workload("a", "1")));
    world.pass_time(10);
    world.mark("a", world.true_condition("Finished", "Succeeded"));
    world.change(WORKLOAD, "a", json!({"metadata": {"deletionTimestamp": world.time(0)}}));
    pass_time_with_broken_ledger(&mut world, 19 * 60, 60);
    assert!(world.get(WORKLOAD, "a").is_object());
    pass_time_with_broken_ledger(&mut world, 60, 60);
    assert!(world.get(WORKLOAD, "a").is_null());
    let world = with_ledger(world);
    assert_eq!(json!(summary(&world).estimated), json!([{"from": "2026-01-01T11:59:55Z", "to": world.time(0)}]));
}

#[test]
fn a_broken_ledger_puts_off_only_a_workload_without_a_finalizer_and_by_two_seconds() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.put(workload("bare", "1"));
    world.put(with_finalizer(workload("kept", "1")));
    pass_time_with_broken_ledger(&mut world, 1, 1);
    assert_eq!(world.admitted(), ["kept"]);
    pass_time_with_broken_ledger(&mut world, 1, 1);
    assert_eq!(world.admitted(), ["bare", "kept"]);
}

/// Adds a Workload, and runs the engine until its reservation is stored. The engine has not seen that version yet.
fn run_until_reserved(world: &mut World, workload: Value) {
    world.put(workload);
    while world.admitted().is_empty() {
        world.deliver();
        let Action { request, handle, .. } = world.next_action().unwrap();
        let result = world.carry_out(request);
        world.engine.complete(handle, result, world.now);
    }
}

#[test]
fn a_workload_that_nothing_keeps_is_marked_however_soon_after_its_reservation_the_leader_is_killed() {
    let job =
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
    for workload in
        [workload("a", "1"), with_finalizer(with(workload("a", "1"), json!({"metadata": {"ownerReferences": [job]}})))]
    {
        let mut world = with_ledger(World::new("4", json!({})));
        run_until_reserved(&mut world, workload);
        world.now += SignedDuration::from_secs(100);
        world.change(WORKLOAD, "a", json!({"metadata": {"deletionTimestamp": world.time(0), "finalizers": []}}));
        let mut world = with_ledger(world);
        world.pass_time(100);
        assert!(is_estimated(&world, "main"));
    }
}

#[test]
fn a_run_that_is_seen_only_after_the_round_that_should_book_it_has_begun_is_marked_from_its_start() {
    let mut world = with_ledger(World::new("4", json!({})));
    let began = world.time(0);
    run_until_reserved(&mut world, with_finalizer(workload("a", "1")));
    world.now += SignedDuration::from_secs(10);
    world.mark("a", world.true_condition("Finished", "Succeeded"));
    world.now += SignedDuration::from_secs(50);
    world.engine.refresh(world.now);
    world.run();
    assert_eq!((json!(summary(&world).booked_through), total(&world, "seconds")), (json!(world.time(-5)), 0.0));
    let mut world = with_ledger(world);
    world.pass_time(100);
    assert!(joined(&world).iter().any(|spec| spec["estimated"][0]["from"] == began));
}

#[test]
fn nothing_gets_quota_after_a_step_back_of_the_clock_until_that_is_marked() {
    let mut world = with_ledger(World::new("4", json!({})));
    world.deliver();
    world.now -= SignedDuration::from_secs(200);
    run_until_reserved(&mut world, with_finalizer(workload("a", "1")));
    assert_eq!(*estimated_for_all_queues(&world), json!([{"from": world.time(0), "to": world.time(200)}]));
}
