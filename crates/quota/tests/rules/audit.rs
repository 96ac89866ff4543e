//! Observe mode, on objects that an admitter has written and the test then falsifies.

use std::any::Any;
use std::sync::Arc;

use berth_api::batch::JOB;
use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};
use berth_api::meta::Key;
use berth_quota_rules::{Input, Observer};

use crate::jobs::{job, job_set, report, workload_of};
use crate::ledger::with_ledger;
use crate::pod_groups::member;
use crate::world::*;

fn observer() -> World {
    with_ledger(World::observing())
}

fn observed() -> (World, String) {
    let mut admitter = World::new("8", json!({}));
    admitter.add(with(objects::queued_job(TEAM, "train", "2", "ready"), json!({"spec": {"parallelism": 2}})));
    admitter.add(workload("plain", "1"));
    let name = admitter.admitted()[0].to_owned();
    (observe(admitter), name)
}

pub(crate) fn observe(mut admitter: World) -> World {
    admitter.pass_time(5);
    let mut world = observer();
    (world.objects, world.now) = (admitter.objects, admitter.now);
    with_ledger(world)
}

pub(crate) fn drifts(world: &World) -> Vec<(&str, &str)> {
    world.events.iter().map(|it| (it.reason.as_str(), it.message.as_str())).collect()
}

#[test]
fn each_drift_is_reported_once_and_only_after_the_settling_time() {
    type Plant = fn(&mut World, &str);
    let cases: [(Plant, &str, &str); 6] = [
        (
            |world, _| world.edit(CLUSTER_QUEUE, "main", json!({"status": {"reservingWorkloads": 7}})),
            "QueueStatusDrift",
            "7 reserving Workloads, not 2",
        ),
        (
            |world, _| world.edit(JOB, "train", json!({"spec": {"parallelism": 3}})),
            "ChargeDrift",
            "charged 4 cpu where its pods ask for 6",
        ),
        (
            |world, _| world.edit(JOB, "train", json!({"spec": {"completions": 2}, "status": {"succeeded": 1}})),
            "ChargeDrift",
            "ask for 2",
        ),
        (
            |world, name| world.mark(name, world.true_condition("Evicted", "PodsReadyTimeout")),
            "HeldQuotaDrift",
            "it is evicted",
        ),
        (|world, _| world.delete(JOB, "train"), "HeldQuotaDrift", "is gone"),
        (
            |world, _| {
                world.edit(JOB, "train", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
            },
            "HeldQuotaDrift",
            "has finished",
        ),
    ];
    for (plant, reason, words) in cases {
        let (mut world, name) = observed();
        world.pass_time(600);
        plant(&mut world, &name);
        world.pass_time(59);
        assert_eq!(drifts(&world), []);
        world.pass_time(600);
        assert!(
            matches!(drifts(&world)[..], [(found, message)] if found == reason && message.contains(words)),
            "{:?}",
            drifts(&world)
        );
        assert!(world.writes.iter().all(|write| write.kind == USAGE_RECORD));
    }
}

#[test]
fn a_limits_only_container_that_was_charged_the_default_request_is_found() {
    let (mut world, _) = observed();
    let containers = json!([{"name": "main", "resources": {"limits": {"cpu": "3"}}}]);
    let sets = json!([{"name": "main", "count": 1, "template": {"spec": {"containers": containers}}}]);
    world.put(with_spec(
        "v1",
        "LimitRange",
        TEAM,
        "defaults",
        json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}),
    ));
    world.edit(WORKLOAD, "plain", json!({"spec": {"podSets": sets}}));
    world.pass_time(61);
    assert_eq!(drifts(&world), [("ChargeDrift", "Workload team/plain is charged 1 cpu where its pods ask for 3")]);
}

#[test]
fn a_restarted_job_set_that_is_still_charged_for_one_replica_is_found() {
    let mut admitter = World::new("48", json!({}));
    admitter.add(job_set("set"));
    report(&mut admitter, 1, 2);
    let mut world = observe(admitter);
    world.pass_time(600);
    assert_eq!(drifts(&world), []);
    report(&mut world, 3, 0);
    world.pass_time(61);
    let name = workload_of(&world, "set");
    let message = format!("Workload team/{name} of JobSet set is charged 16 cpu where its pods ask for 48");
    assert_eq!(drifts(&world), [("ChargeDrift", &*message)]);
}

#[test]
fn a_partly_admitted_job_that_is_charged_for_too_few_pods_is_found() {
    let mut admitter = World::new("4", json!({}));
    let metadata = json!({"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}});
    admitter.add(with(job("a", "1"), json!({"metadata": metadata, "spec": {"parallelism": 10, "completions": 20}})));
    let mut world = observe(admitter);
    world.pass_time(600);
    assert_eq!(drifts(&world), []);
    let name = workload_of(&world, "a");
    world.edit(WORKLOAD, &name, json!({"status": {"reclaimablePods": [{"name": "main", "count": 9}]}}));
    world.pass_time(61);
    let message = format!("Workload team/{name} of Job a is charged 1 cpu where its pods ask for 4");
    assert!(drifts(&world).contains(&("ChargeDrift", &*message)), "{:?}", drifts(&world));
}

#[test]
fn a_healthy_queue_whose_status_never_catches_up_with_its_traffic_raises_nothing() {
    let (mut admitter, mut world, mut mismatches) = (World::new("8", json!({})), observer(), 0);
    for second in 0..300 {
        admitter.put(workload(&format!("w{second}"), &format!("{}m", second + 1)));
        if second >= 3 {
            admitter.finish(&format!("w{}", second - 3));
        }
        admitter.run();
        for (subject, object) in &admitter.objects {
            world.adopt(subject, object);
        }
        let said = &admitter.get(CLUSTER_QUEUE, "main")["status"]["flavorsReservation"][0]["resources"][0]["total"];
        mismatches += usize::from(*said != format!("{}m", 3 * second));
        admitter.pass_time(1);
        world.pass_time(1);
    }
    assert!(mismatches > 250, "{mismatches}");
    assert_eq!(drifts(&world), []);
}

#[test]
fn a_standby_keeps_nothing_of_a_deleted_workload() {
    let mut standby = World::observing();
    let key = Key::new(TEAM, "a");
    standby.put(workload("a", "1"));
    standby.deliver();
    standby.engine.receive(Input::Removed(WORKLOAD, key.clone()));
    assert_eq!(Arc::strong_count(&key.name), 1);
}

#[test]
fn the_pods_of_a_group_are_compared_with_its_workload() {
    type Plant = fn(&mut World);
    let cases: [(Plant, Option<(&str, &str)>); 5] = [
        (|_| {}, None),
        // The group keeps its quota for a replacement.
        (|world| world.edit(POD, "a", json!({"status": {"phase": "Failed"}})), None),
        (
            |world| world.edit(POD, "a", json!({"spec": objects::pod_template("8", "ready")["spec"]})),
            Some(("ChargeDrift", "charged 2 cpu where its pods ask for 9")),
        ),
        (|world| ["a", "b"].iter().for_each(|pod| world.delete(POD, pod)), Some(("HeldQuotaDrift", "been deleted"))),
        (
            |world| {
                let gone = json!({"metadata": {"finalizers": null, "deletionTimestamp": world.time(0)}});
                ["a", "b"].iter().for_each(|pod| world.edit(POD, pod, gone.clone()));
            },
            Some(("HeldQuotaDrift", "its pods are gone")),
        ),
    ];
    for (plant, expected) in cases {
        let mut admitter = World::new("8", json!({}));
        ["a", "b"].iter().for_each(|name| admitter.add(member(name, 2)));
        let mut world = observe(admitter);
        plant(&mut world);
        world.pass_time(61);
        match (&drifts(&world)[..], expected) {
            ([], None) => {}
            ([(reason, message)], Some((expected, words))) if *reason == expected && message.contains(words) => {}
            (found, _) => panic!("expected {expected:?}, found {found:?}"),
        }
    }
}

#[test]
fn a_job_of_a_kind_that_cannot_be_listed_is_not_reported_as_gone() {
    let (mut world, _) = observed();
    let set_unlisted = |world: &mut World, kinds| {
        (&mut *world.engine as &mut dyn Any).downcast_mut::<Observer>().unwrap().set_unlisted_kinds(kinds);
        world.pass_time(61);
    };
    world.delete(JOB, "train");
    set_unlisted(&mut world, vec![JOB]);
    assert_eq!(drifts(&world), []);
    set_unlisted(&mut world, Vec::new());
    assert_eq!(drifts(&world)[0].0, "HeldQuotaDrift");
}
