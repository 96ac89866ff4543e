//! Backfill: who may go ahead of a queue's first Workload.

mod start_times;

use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};

use crate::topology::{add_queue, gang, leaves, racks};
use crate::world::*;

const ANNOTATION: &str = "berth.dev/backfill";

fn turn_on(world: &mut World, queue: &str) {
    world.edit(CLUSTER_QUEUE, queue, json!({"metadata": {"annotations": {ANNOTATION: "true"}}}));
}

fn limited(workload: Value, seconds: i64) -> Value {
    with(workload, json!({"spec": {"maximumExecutionTimeSeconds": seconds}}))
}

/// A backfilling queue of 10 CPUs, of which 6 are held for 100 s, and in which a Workload of 8 waits.
fn with_earmark(spec: Value) -> World {
    let mut world = World::new("10", spec);
    turn_on(&mut world, "main");
    world.add(limited(workload("holder", "6"), 100));
    world.add(ranked("large", "8", "main", 5));
    world
}

#[test]
fn under_either_strategy_only_what_ends_in_time_or_is_spare_goes_ahead() {
    for strategy in ["BestEffortFIFO", "StrictFIFO"] {
        let mut world = with_earmark(json!({"queueingStrategy": strategy}));
        world.add(workload("endless", "3"));
        world.add(limited(workload("late", "3"), 101));
        assert_eq!(world.admitted(), ["holder"]);
        assert!(world.why("late").contains("keeps quota for Workload team/large"), "{}", world.why("late"));
        world.add(limited(workload("in-time", "3"), 100));
        world.add(workload("spare", "1"));
        assert_eq!(world.admitted(), ["holder", "in-time", "spare"]);

        world.finish("in-time");
        world.add(workload("too-much", "2"));
        world.finish("holder");
        assert_eq!(world.admitted(), ["large", "spare"]);
    }
}

#[test]
fn without_the_annotation_or_with_a_bad_one_small_workloads_overtake() {
    for value in [None, Some("false"), Some("True")] {
        let mut world = with_earmark(json!({}));
        world.add(workload("endless", "3"));
        world.edit(CLUSTER_QUEUE, "main", json!({"metadata": {"annotations": {ANNOTATION: value}}}));
        assert_eq!(world.admitted(), ["endless", "holder"]);
        let active = world.status("main")["conditions"][0].clone();
        let is_reported = active["message"].as_str().unwrap().contains(r#"berth.dev/backfill is "True""#);
        let is_warned = world.events.iter().any(|event| event.reason == "InvalidAnnotation");
        assert_eq!(
            (&active["status"], is_reported, is_warned),
            (&json!("True"), value == Some("True"), value == Some("True"))
        );
    }
}

#[test]
fn others_are_tried_by_priority_and_then_shortest_first() {
    let mut world = with_earmark(json!({}));
    for (name, priority, seconds) in [("long", 0, 90), ("short", 0, 10), ("equal", 0, 10), ("urgent", 1, 95)] {
        world.put(limited(ranked(name, "4", "main", priority), seconds));
    }
    world.run();
    for next in ["urgent", "short", "equal", "long"] {
        assert_eq!(world.admitted().into_iter().filter(|it| *it != "holder").collect::<Vec<_>>(), [next]);
        world.finish(next);
    }
}

#[test]
fn the_earmark_is_the_same_after_a_restart_and_counts_time_that_has_passed() {
    let mut world = with_earmark(json!({}));
    world.pass_time(60);
    world.restart();
    world.add(limited(workload("late", "3"), 41));
    assert_eq!(world.admitted(), ["holder"]);
    let preempted_before = json!({"status": {"accumulatedPastExecutionTimeSeconds": 960}});
    world.add(with(limited(workload("nearly-done", "3"), 1000), preempted_before));
    assert_eq!(world.admitted(), ["holder", "nearly-done"]);
}

#[test]
fn a_workload_that_can_never_fit_gets_no_earmark() {
    let mut world = World::new("10", json!({"queueingStrategy": "StrictFIFO"}));
    turn_on(&mut world, "main");
    world.add(ranked("vast", "11", "main", 9));
    world.add(limited(workload("holder", "6"), 100));
    world.add(workload("large", "8"));
    world.add(workload("endless", "3"));
    assert_eq!(world.admitted(), ["holder"]);
    assert!(world.why("vast").starts_with("Can never fit"));
}

#[test]
fn behind_an_endless_holder_only_work_with_a_limit_goes_ahead() {
    let mut world = World::new("10", json!({}));
    turn_on(&mut world, "main");
    ["holder", "large"].into_iter().for_each(|name| world.add(workload(name, "6")));
    world.add(workload("endless", "1"));
    world.add(limited(workload("a-week", "1"), 604_800));
    assert_eq!(world.admitted(), ["a-week", "holder"]);
}

#[test]
fn work_that_would_delay_the_first_takes_another_flavor() {
    let mut world = World::with_settings(Default::default());
    world.put(objects::flavor("spot", json!({})));
    add_queue(&mut world, "main", &[("default", "10"), ("spot", "4")], json!({}));
    turn_on(&mut world, "main");
    world.add(limited(workload("holder", "6"), 100));
    world.add(workload("large", "10"));
    world.add(workload("endless", "2"));
    world.add(limited(workload("short", "2"), 50));
    assert_eq!(["endless", "short"].map(|name| &world.given(name)["flavors"]["cpu"]), ["spot", "default"]);
}

#[test]
fn work_with_admission_checks_counts_as_endless_until_it_is_admitted() {
    let mut world = with_earmark(json!({}));
    let check = with_spec(KUEUE, "AdmissionCheck", "", "gate", json!({"controllerName": "example.com/gate"}));
    world.add(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Ready")]}})));
    world.edit(
        CLUSTER_QUEUE,
        "main",
        json!({"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": "gate"}]}}}),
    );
    world.add(limited(workload("short", "3"), 10));
    assert_eq!(world.with_condition("QuotaReserved"), ["holder"]);
}

#[test]
fn the_first_preempts_as_ever_and_the_others_only_if_that_delays_nothing() {
    let mut world = World::new("10", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    turn_on(&mut world, "main");
    world.add(limited(ranked("holder", "6", "main", 9), 100));
    world.add(limited(ranked("filler", "4", "main", 0), 100));
    world.add(ranked("large", "8", "main", 5));
    world.add(ranked("endless", "4", "main", 3));
    assert_eq!(world.evicted(), [""; 0]);
    world.add(limited(ranked("short", "4", "main", 3), 50));
    assert_eq!(world.evicted(), ["filler"]);
    world.give_up("filler");
    world.finish("holder");
    assert_eq!(world.evicted(), ["filler", "short"]);
}

/// The backfilling queue `main` and the plain queue `other`, with 6 and 4 CPUs in one cohort.
fn cohort(settings: berth_quota_rules::Settings) -> World {
    let mut world = World::with_settings(settings);
    world.queue("main", "6", json!({"cohortName": "all"}));
    world.queue("other", "4", json!({"cohortName": "all"}));
    turn_on(&mut world, "main");
    world
}

#[test]
fn an_earmark_within_nominal_quota_binds_borrowers_of_any_priority() {
    let mut world = cohort(Default::default());
    world.add(ranked("own", "4", "other", 0));
    world.add(limited(workload("holder", "3"), 100));
    world.add(workload("large", "6"));
    world.add(ranked("endless", "2", "other", 9));
    world.add(limited(ranked("short", "2", "other", 0), 100));
    assert_eq!(world.admitted(), ["holder", "own", "short"]);
}

#[test]
fn an_earmark_that_borrows_yields_to_the_lender_and_to_a_higher_priority() {
    let mut world = cohort(Default::default());
    world.queue("third", "0", json!({"cohortName": "all"}));
    world.add(limited(workload("holder", "4"), 100));
    world.add(ranked("large", "10", "main", 5));
    world.add(ranked("later", "1", "third", 5));
    assert!(world.why("later").contains("is kept for Workload team/large"), "{}", world.why("later"));
    world.add(ranked("higher", "1", "third", 6));
    world.add(ranked("lender", "4", "other", 0));
    assert_eq!(world.admitted(), ["higher", "holder", "lender"]);
}

#[test]
fn under_fair_sharing_an_earmark_that_borrows_binds_only_queues_with_a_higher_share() {
    let mut world = cohort(berth_quota_rules::Settings::default().with_fair_sharing());
    ["idle", "busy"].into_iter().for_each(|name| world.queue(name, "0", json!({"cohortName": "all"})));
    world.add(limited(workload("holder", "7"), 100));
    world.add(limited(ranked("early", "2", "busy", 0), 100));
    world.add(workload("large", "10"));
    world.add(ranked("of-busy", "1", "busy", 9));
    assert_eq!(world.admitted(), ["early", "holder"]);
    world.add(ranked("of-idle", "1", "idle", -9));
    assert_eq!(world.admitted(), ["early", "holder", "of-idle"]);
}

#[test]
fn two_earmarks_on_the_same_quota_take_turns_and_short_work_goes_on_meanwhile() {
    let mut world = cohort(Default::default());
    turn_on(&mut world, "other");
    world.add(limited(workload("holder", "3"), 100));
    world.add(ranked("first", "10", "main", 5));
    world.add(ranked("second", "7", "other", 4));
    world.add(limited(ranked("short", "2", "other", 0), 100));
    assert_eq!(world.admitted(), ["holder", "short"]);
    ["short", "holder"].into_iter().for_each(|name| world.finish(name));
    assert_eq!(world.admitted(), ["first"]);
    world.finish("first");
    assert_eq!(world.admitted(), ["second"]);
}

/// Two racks of two nodes. One node of `r1` is free in 100 s and one of `r2` in 500 s, and a gang waits for a whole rack.
fn draining_rack() -> World {
    let mut world = racks(&[("a1", "r1"), ("a2", "r1"), ("a3", "r2"), ("a4", "r2")]);
    turn_on(&mut world, "main");
    for (name, seconds) in [("soon", 100), ("gap", 1), ("later", 500)] {
        world.add(limited(gang(name, 1, 0), seconds));
    }
    world.finish("gap");
    assert_eq!(["soon", "later"].map(|name| leaves(&world, name)), ["a1", "a3"]);
    world.add(gang("large", 2, 0));
    world
}

#[test]
fn a_rack_drains_for_a_gang_while_short_work_fills_it() {
    let mut world = draining_rack();
    world.add(gang("endless", 1, 0));
    world.add(limited(gang("late", 1, 0), 101));
    world.add(limited(gang("short", 1, 0), 100));
    assert_eq!(["endless", "late", "short"].map(|name| leaves(&world, name)), ["a4", "", "a2"]);
    ["short", "soon"].into_iter().for_each(|name| world.finish(name));
    assert_eq!(leaves(&world, "large"), "a1 a2");
}

#[test]
fn an_earmarked_rack_binds_other_queues_on_the_same_nodes_until_the_earmark_goes() {
    let mut world = draining_rack();
    add_queue(&mut world, "other", &[("a", "100")], json!({}));
    for name in ["one", "two"] {
        world.add(with(gang(name, 1, 0), json!({"spec": {"queueName": "other"}})));
    }
    assert_eq!(["one", "two"].map(|name| leaves(&world, name)), ["a4", ""]);
    assert!(world.why("two").contains("is kept for Workload team/large"), "{}", world.why("two"));
    world.delete(WORKLOAD, "large");
    assert_eq!(leaves(&world, "two"), "a2");
}
