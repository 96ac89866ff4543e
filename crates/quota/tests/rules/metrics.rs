//! The figures that metrics report of pending Workloads and of the ledger.

use berth_admission::{ObjectMetrics, QueueMetrics};
use berth_api::batch::JOB;
use berth_api::kueue::*;
use berth_api::meta::{Key, Kind};
use berth_core::action::ActionResult;
use berth_core::write::Outcome;
use berth_quota_rules::Settings;
use berth_workload::action::Transition;
use jiff::SignedDuration;

use crate::jobs::{job, workload_of};
use crate::world::*;

/// The queue `main`, with one CPU in each of the flavors `a` and `b`. Both are in use.
fn full_queue() -> World {
    let mut world = World::with_settings(Settings::default());
    for name in ["a", "b"] {
        world.put(objects::flavor(name, json!({"nodeLabels": {"pool": name}})));
    }
    world.put(objects::cluster_queue("main", &[("a", "1"), ("b", "1")]));
    world.put(objects::local_queue(TEAM, "main", "main"));
    ["in-a", "in-b"].into_iter().for_each(|name| world.add(workload(name, "1")));
    world
}

/// What is reported of the ClusterQueue or the LocalQueue `main`, once that has caught up.
fn reported(world: &mut World, kind: Kind) -> &QueueMetrics {
    world.pass_time(2);
    match &world.metrics[&(kind, Key::new(if kind == LOCAL_QUEUE { TEAM } else { "" }, "main"))] {
        ObjectMetrics::ClusterQueue(queue) => queue,
        ObjectMetrics::LocalQueue(local) => &local.queue,
        other => panic!("{other:?}"),
    }
}

/// The pending requests of the ClusterQueue, of the LocalQueue, and of each flavor.
fn pending(world: &mut World) -> String {
    let of_local_queue = reported(world, LOCAL_QUEUE).pending_requests.clone();
    let queue = reported(world, CLUSTER_QUEUE);
    assert_eq!(queue.pending_requests, of_local_queue);
    let totals = queue.pending_requests.iter().map(|(resource, amount)| format!("{resource}={amount}"));
    let flavors = queue.resources.iter().map(|it| format!("{}={}", it.flavor, it.pending_in_cluster_queue));
    totals.chain(flavors).collect::<Vec<_>>().join(" ")
}

fn waiting_since(world: &mut World) -> Option<i64> {
    world.pass_time(2);
    let ObjectMetrics::LocalQueue(local) = &world.metrics[&(LOCAL_QUEUE, Key::new(TEAM, "main"))] else { panic!() };
    local.waiting_since
}

#[test]
fn a_pending_workload_counts_once_in_its_queues_and_under_each_flavor_that_it_could_get() {
    let mut world = full_queue();
    assert_eq!(pending(&mut world), "cpu=0 a=0 b=0");
    world.add(workload("either", "500m"));
    world.add(sized("only-b", "1", json!({"count": 3, "template": {"spec": {"nodeSelector": {"pool": "b"}}}})));
    assert_eq!(pending(&mut world), "cpu=3.5 a=0.5 b=3.5");

    world.edit(RESOURCE_FLAVOR, "a", json!({"spec": {"nodeLabels": {"pool": "b"}}}));
    assert_eq!(pending(&mut world), "cpu=3.5 a=3.5 b=3.5");
    world.restart();
    assert_eq!(pending(&mut world), "cpu=3.5 a=3.5 b=3.5");
    world.finish("in-a");
    assert_eq!(pending(&mut world), "cpu=3 a=3 b=3");
    world.edit(WORKLOAD, "only-b", json!({"spec": {"active": false}}));
    assert_eq!(pending(&mut world), "cpu=0 a=0 b=0");
}

#[test]
fn the_workloads_of_a_stopped_queue_count_as_pending_but_only_in_resources_that_it_covers() {
    let mut world = full_queue();
    let mut odd = workload("odd", "2");
    odd["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"example.com/odd": 1});
    world.add(odd);
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
    assert_eq!(pending(&mut world), "cpu=2 a=2 b=2");
    world.delete(WORKLOAD, "odd");
    assert_eq!(pending(&mut world), "cpu=0 a=0 b=0");
}

#[test]
fn the_longest_wait_follows_the_oldest_pending_workload_and_begins_anew_after_an_eviction() {
    let mut world = World::new("1", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.add(workload("running", "1"));
    assert_eq!(waiting_since(&mut world), None);
    let mut created_at = Vec::new();
    for name in ["first", "second"] {
        created_at.push(world.now.as_second());
        world.add(workload(name, "1"));
        assert_eq!(waiting_since(&mut world), Some(created_at[0]));
    }
    world.finish("running");
    world.restart();
    assert_eq!(waiting_since(&mut world), Some(created_at[1]));

    world.delete(WORKLOAD, "second");
    for urgent in ["urgent", "urgent-again"] {
        world.pass_time(3600);
        let evicted_at = world.now.as_second();
        world.add(ranked(urgent, "1", "main", 5));
        world.give_up("first");
        assert_eq!(waiting_since(&mut world), Some(evicted_at));
        world.finish(urgent);
        assert_eq!(waiting_since(&mut world), None);
    }
}

#[test]
fn the_wait_of_a_workload_moves_to_its_local_queue_when_that_is_created() {
    let mut world = World::with_settings(Settings::default());
    let created_at = world.now.as_second();
    world.add(workload("early", "2"));
    assert_eq!(world.admitter().waiting_without_queue_since(), Some(created_at));
    world.queue("main", "1", json!({}));
    assert_eq!(world.admitter().waiting_without_queue_since(), None);
    assert_eq!(waiting_since(&mut world), Some(created_at));
}

#[test]
fn each_stage_of_a_preempted_job_is_timed_and_its_preemptor_is_told() {
    let mut world = World::new("1", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.restart();
    world.put(job("victim", "1"));
    world.now += SignedDuration::from_secs(2);
    world.pass_time(3);
    world.edit(JOB, "victim", json!({"status": {"active": 1, "ready": 1}}));
    world.pass_time(5);
    world.add(ranked("urgent", "1", "main", 9));
    world.pass_time(7);
    let suspended = [world.true_condition("Suspended", "JobSuspended")];
    world.edit(JOB, "victim", json!({"status": {"active": 0, "ready": 0, "conditions": suspended}}));
    let times = world.transitions.iter().filter_map(|transition| match transition {
        Transition::Created { job_kind, waited } => Some((job_kind.name, waited.as_secs())),
        Transition::Ready { since_admitted, .. } => Some(("ready", since_admitted.as_secs())),
        Transition::Evicted { since_ready, .. } => Some(("evicted", (*since_ready)?.as_secs())),
        Transition::Released { reason, since_evicted } => Some((reason, since_evicted.as_secs())),
        _ => None,
    });
    assert_eq!(times.collect::<Vec<_>>(), [("Job", 2), ("ready", 3), ("evicted", 5), ("Preempted", 7)]);
    let told: Vec<_> = world.events.iter().filter(|event| event.reason == "PreemptedWorkload").collect();
    assert_eq!(told.iter().map(|event| &*event.about.name).collect::<Vec<_>>(), ["urgent"]);
    assert!(told[0].message.contains(&workload_of(&world, "victim")), "{}", told[0].message);
}

/// For how many seconds a round of the ledger has been due, or `None` if it has nothing to book.
fn overdue(world: &World) -> Option<i64> {
    world.engine.ledger_due_at().map(|due_at| (world.now.as_second() - due_at).max(0))
}

/// Lets a minute pass, at the end of which the API server refuses every write of the ledger.
fn refuse_a_round(world: &mut World) {
    world.now += SignedDuration::from_mins(1);
    world.deliver();
    while let Some(action) = world.engine.next_action(Rank::Ledger, world.now, ALWAYS_ROOM) {
        world.engine.complete(action.handle, ActionResult::Wrote(Outcome::Refused), world.now);
    }
}

#[test]
fn the_ledger_is_overdue_only_while_its_rounds_are_not_stored_whoever_leads() {
    let mut world = World::new("1", json!({}));
    world.keeps_ledger = true;
    world.restart();
    world.pass_time(86_400);
    assert_eq!(overdue(&world), None);
    world.add(workload("running", "1"));
    for _ in 0..20 {
        assert_eq!(overdue(&world), Some(0));
        world.pass_time(30);
    }

    (0..15).for_each(|_| refuse_a_round(&mut world));
    assert!(matches!(overdue(&world), Some(840..=910)), "{:?}", overdue(&world));
    world.restart();
    refuse_a_round(&mut world);
    assert!(matches!(overdue(&world), Some(900..=1030)), "{:?}", overdue(&world));

    world.pass_time(600);
    assert_eq!(overdue(&world), Some(0));
    world.finish("running");
    world.pass_time(180);
    assert_eq!(overdue(&world), None);
}

#[test]
fn a_cycle_without_a_pending_workload_is_no_admission_attempt() {
    let mut world = full_queue();
    let mut observe = |object| {
        world.put(object);
        world.deliver();
        world.engine.refresh(world.now);
        let observations = world.engine.take_observations();
        (observations.scheduling_cycles > 0, observations.has_tried_workloads)
    };
    assert_eq!(observe(objects::cluster_queue("other", &[("a", "1")])), (true, false));
    assert_eq!(observe(workload("waiting", "1")), (true, true));
}

#[test]
fn a_finish_or_a_release_counts_once_whoever_writes_it() {
    let mut world = World::new("4", json!({}));
    world.restart();
    world.add(job("own", "1"));
    ["finishes", "stops"].into_iter().for_each(|name| world.add(workload(name, "1")));
    world.edit(JOB, "own", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    world.finish("finishes");
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    world.pass_time(7);
    world.change(WORKLOAD, "stops", json!({"status": {"admission": null}}));
    world.mark("stops", with(world.true_condition("QuotaReserved", "Pending"), json!({"status": "False"})));
    world.run();
    world.restart();
    let released =
        Transition::Released { reason: "ClusterQueueStopped".into(), since_evicted: SignedDuration::from_secs(7) };
    let counted =
        world.transitions.iter().filter(|it| matches!(it, Transition::Finished | Transition::Released { .. }));
    assert_eq!(counted.collect::<Vec<_>>(), [&Transition::Finished, &Transition::Finished, &released]);
}

#[test]
fn a_workload_that_finishes_while_it_waits_counts_in_the_queues_in_which_it_waited() {
    let mut world = full_queue();
    world.restart();
    world.add(workload("waiting", "1"));
    world.mark("waiting", world.true_condition("Finished", "Failed"));
    world.deliver();
    let samples = world.engine.take_observations().samples;
    let counted: Vec<_> =
        samples.iter().map(|it| (&*it.cluster_queue, &*it.local_queue.name, &it.transition)).collect();
    assert_eq!(counted, [("main", "main", &Transition::Finished)]);
}

#[test]
fn pending_requests_are_reported_while_a_flavor_is_missing() {
    let mut world = full_queue();
    let queue = objects::cluster_queue("main", &[("a", "1"), ("absent", "1")]);
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": queue["spec"]}));
    world.add(workload("waiting", "3"));
    assert_eq!(pending(&mut world), "cpu=3 a=0 absent=0");
}
