//! Stopping, deactivation, timeouts, checks and retention.

use berth_api::batch::JOB;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD};
use berth_quota_rules::Settings;

use crate::jobs::{is_running, job, workload_of};
use crate::world::*;

fn world_with(yaml: &str) -> World {
    let mut world = World::with_settings(configured(yaml));
    world.queue("main", "4", json!({}));
    world
}

pub(crate) fn with_checks(rules: Value) -> World {
    let mut world = World::with_settings(Settings::default());
    for name in ["budget", "nodes"] {
        let check = with_spec(KUEUE, "AdmissionCheck", "", name, json!({"controllerName": "x.io/check"}));
        world.put(with(check, json!({"status": {"conditions": [world.true_condition("Active", "Active")]}})));
    }
    world.queue("main", "4", json!({"admissionChecksStrategy": {"admissionChecks": rules}}));
    world
}

pub(crate) fn answer(world: &mut World, workload: &str, index: usize, answer: Value) {
    let mut checks = world.get(WORKLOAD, workload)["status"]["admissionChecks"].clone();
    checks[index] = with(checks[index].take(), with(answer, json!({"lastTransitionTime": world.time(0)})));
    world.edit(WORKLOAD, workload, json!({"status": {"admissionChecks": checks}}));
}

#[test]
fn deactivation_frees_the_quota_and_reactivation_requeues() {
    let mut world = World::new("1", json!({}));
    ["a", "b"].into_iter().for_each(|name| world.add(workload(name, "1")));
    world.edit(WORKLOAD, "a", json!({"spec": {"active": false}}));
    assert_eq!(world.admitted(), ["b"]);
    let states = ["Evicted", "Requeued", "Admitted"].map(|name| world.state("a", name));
    assert_eq!(states, ["True/Deactivated", "False/Deactivated", "False/NoReservation"]);
    assert_eq!(world.status("main")["pendingWorkloads"], 0);

    world.edit(WORKLOAD, "a", json!({"spec": {"active": true}}));
    assert_eq!((world.admitted(), world.state("a", "Requeued")), (vec!["b"], "True/Reactivated".into()));
    world.delete(WORKLOAD, "b");
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn reactivating_another_controllers_workload_does_not_take_its_quota_back() {
    let mut world = World::new("1", json!({}));
    let owner = json!({"apiVersion": "x.io/v1", "kind": "Run", "name": "a", "uid": "run", "controller": true});
    world.add(with(workload("a", "1"), json!({"metadata": {"ownerReferences": [owner]}})));
    world.add(workload("b", "1"));
    [false, true].into_iter().for_each(|active| world.edit(WORKLOAD, "a", json!({"spec": {"active": active}})));
    assert_eq!(world.state("b", "Admitted"), "True/Admitted");
    assert_eq!(world.reserved(), "1");
}

#[test]
fn hold_keeps_what_runs_and_drain_evicts_it() {
    for kind in [CLUSTER_QUEUE, LOCAL_QUEUE] {
        let mut world = World::new("4", json!({}));
        world.add(job("a", "1"));
        let name = workload_of(&world, "a");
        world.edit(kind, "main", json!({"spec": {"stopPolicy": "Hold"}}));
        world.add(job("b", "1"));
        assert!(is_running(&world, "a") && !is_running(&world, "b"));

        world.edit(kind, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
        assert_eq!(world.state(&name, "Requeued"), format!("False/{}Stopped", kind.name));
        assert_eq!(world.reserved(), "0");
        world.edit(kind, "main", json!({"spec": {"stopPolicy": "None"}}));
        assert_eq!(world.state(&name, "Requeued"), format!("True/{}Restarted", kind.name));
        assert!(is_running(&world, "a") && is_running(&world, "b"));
    }
}

#[test]
fn pods_that_never_get_ready_back_off_and_are_given_up_on() {
    let mut world = world_with("waitForPodsReady: {timeout: 100s, requeuingStrategy: {backoffLimitCount: 2}}");
    world.add(job("a", "1"));
    let name = workload_of(&world, "a");
    for backoff in [60, 120] {
        world.pass_time(99);
        assert!(is_running(&world, "a"));
        world.pass_time(1);
        assert_eq!(world.state(&name, "Requeued"), "False/PodsReadyTimeout");
        assert_eq!(world.why(&name), format!("Backing off: it returns to the queue at {}", world.time(backoff)));
        world.pass_time(backoff - 1);
        assert!(!is_running(&world, "a"));
        world.pass_time(1);
        assert_eq!(world.state(&name, "Requeued"), "True/BackoffFinished");
    }
    world.pass_time(100);
    let stored = world.get(WORKLOAD, &name);
    assert_eq!(state(stored, "Evicted"), "True/DeactivatedDueToRequeuingLimitExceeded");
    assert!(stored["spec"]["active"] == false && stored["status"]["requeueState"].is_null());
    assert!(condition(stored, "DeactivationTarget").is_null() && !is_running(&world, "a"));
    world.edit(WORKLOAD, &name, json!({"spec": {"active": true}}));
    assert!(is_running(&world, "a"));
}

#[test]
fn a_timed_out_workload_requeues_by_the_configured_timestamp() {
    for (timestamp, next) in [("Eviction", "waiting"), ("Creation", "slow")] {
        let strategy = format!("{{timestamp: {timestamp}, backoffBaseSeconds: 1}}");
        let mut world = world_with(&format!("waitForPodsReady: {{timeout: 10s, requeuingStrategy: {strategy}}}"));
        for name in ["slow", "between", "waiting"] {
            world.add(job(name, "4"));
            world.pass_time(1);
        }
        world.pass_time(10);
        world.edit(JOB, "between", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
        assert!(is_running(&world, next), "{timestamp}");
    }
}

#[test]
fn pods_that_fail_get_the_recovery_timeout() {
    let mut world = world_with("waitForPodsReady: {timeout: 10s, recoveryTimeout: 50s}");
    world.add(job("a", "1"));
    let name = workload_of(&world, "a");
    for (ready, expected) in [
        (0, "False/WaitForStart"),
        (1, "True/Started"),
        (0, "False/WaitForRecovery"),
        (1, "True/Recovered"),
        (0, "False/WaitForRecovery"),
    ] {
        world.edit(JOB, "a", json!({"status": {"ready": ready}}));
        assert_eq!(world.state(&name, "PodsReady"), expected);
    }
    world.pass_time(49);
    assert!(is_running(&world, "a"));
    world.pass_time(1);
    assert_eq!(
        world.get(WORKLOAD, &name)["status"]["schedulingStats"]["evictions"][0]["underlyingCause"],
        "WaitForRecovery"
    );
}

#[test]
fn block_admission_starts_one_at_a_time() {
    let mut world = world_with("waitForPodsReady: {blockAdmission: true}");
    world.queue("other", "4", json!({}));
    world.put(workload("a", "1"));
    world.add(ranked("b", "1", "other", 0));
    assert_eq!((world.admitted(), world.state("b", "QuotaReserved")), (vec!["a"], "False/Waiting".into()));
    world.mark("a", world.true_condition("PodsReady", "Started"));
    world.run();
    assert_eq!(world.admitted(), ["a", "b"]);
}

#[test]
fn execution_time_is_summed_over_admissions() {
    let mut world = World::new("4", json!({}));
    world.add(with(job("a", "1"), json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "100"}}})));
    let name = workload_of(&world, "a");
    for (seconds, policy) in [(60, "HoldAndDrain"), (500, "None")] {
        world.pass_time(seconds);
        world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": policy}}));
    }
    world.pass_time(39);
    assert!(is_running(&world, "a"));
    world.pass_time(1);
    assert_eq!(world.state(&name, "Evicted"), "True/DeactivatedDueToMaximumExecutionTimeExceeded");
    world.edit(WORKLOAD, &name, json!({"spec": {"active": true}}));
    world.pass_time(99);
    assert!(is_running(&world, "a"), "the sum starts again");
}

#[test]
fn quota_is_held_until_every_applicable_check_is_ready() {
    let mut world = with_checks(json!([{"name": "nodes", "onFlavors": ["other"]}, {"name": "budget"}]));
    world.add(job("a", "3"));
    let name = workload_of(&world, "a");
    let status = world.status("main");
    assert_eq!([&status["reservingWorkloads"], &status["admittedWorkloads"]], [1, 0]);
    assert_eq!(status["flavorsUsage"][0]["resources"][0]["total"], "0");
    assert!(!is_running(&world, "a"));
    answer(
        &mut world,
        &name,
        0,
        json!({"state": "Ready", "podSetUpdates": [{"name": "main", "nodeSelector": {"rack": "7"}}]}),
    );
    assert_eq!(world.get(JOB, "a")["spec"]["template"]["spec"]["nodeSelector"], json!({"rack": "7"}));
}

#[test]
fn a_check_can_ask_for_a_retry_or_reject() {
    let mut world = with_checks(json!([{"name": "nodes", "onFlavors": ["default"]}, {"name": "budget"}]));
    world.add(job("a", "3"));
    let name = workload_of(&world, "a");
    [0, 1].into_iter().for_each(|index| answer(&mut world, &name, index, json!({"state": "Ready"})));
    answer(&mut world, &name, 1, json!({"state": "Retry", "requeueAfterSeconds": 30}));
    assert_eq!(
        ["Evicted", "Admitted"].map(|it| world.state(&name, it)),
        ["True/AdmissionCheck", "False/NoReservationUnsatisfiedChecks"]
    );
    let checks = &world.get(WORKLOAD, &name)["status"]["admissionChecks"];
    assert_eq!(
        [&checks[0]["state"], &checks[1]["state"], &checks[1]["retryCount"]],
        [&json!("Pending"), &json!("Pending"), &json!(1)]
    );
    world.pass_time(29);
    assert_eq!(world.state(&name, "QuotaReserved"), "False/Pending");
    world.pass_time(1);
    assert_eq!(
        ["QuotaReserved", "Admitted"].map(|it| world.state(&name, it)),
        ["True/QuotaReserved", "False/UnsatisfiedChecks"]
    );

    answer(&mut world, &name, 0, json!({"state": "Rejected", "message": "over budget"}));
    assert_eq!(world.state(&name, "Evicted"), "True/DeactivatedDueToAdmissionCheck");
    assert_eq!(world.reserved(), "0");
}

#[test]
fn hold_cancels_a_reservation_that_awaits_its_checks_and_dropping_the_check_admits() {
    let mut world = with_checks(json!([{"name": "budget"}]));
    world.add(workload("a", "1"));
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
    assert_eq!(world.state("a", "QuotaReserved"), "False/Inadmissible");
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "None"}}));
    assert!(world.admitted().is_empty());
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"admissionChecksStrategy": null}}));
    assert_eq!(world.admitted(), ["a"]);
}

#[test]
fn a_finished_workload_is_kept_for_the_retention_and_not_made_again() {
    let mut world = world_with("objectRetentionPolicies: {workloads: {afterFinished: 1m}}");
    world.add(job("a", "1"));
    world.add(workload("unfinished", "1"));
    world.edit(JOB, "a", json!({"status": {"conditions": [world.true_condition("Complete", "Done")]}}));
    world.pass_time(59);
    assert_eq!(world.all(WORKLOAD).count(), 2);
    world.pass_time(1);
    world.restart();
    world.pass_time(60);
    assert_eq!(world.all(WORKLOAD).map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(), ["unfinished"]);
    assert_eq!(world.events.iter().filter(|event| event.reason == "Deleted").count(), 1);
}

#[test]
fn no_timeout_fires_before_the_job_has_been_looked_at() {
    let stale = |reason| Some(json!({"status": "False", "reason": reason}));
    for (stored, ready) in [(None, 1), (None, 0), (stale("WaitForStart"), 1), (stale("WaitForRecovery"), 1)] {
        let mut world = world_with("featureGates: {DisableWaitForPodsReady: true}");
        world.add(job("a", "1"));
        world.add(workload("bare", "1"));
        let name = workload_of(&world, "a");
        if let Some(stored) = stored {
            world.mark(&name, with(world.true_condition("PodsReady", ""), stored));
        }
        world.change(JOB, "a", json!({"status": {"active": 1, "ready": ready}}));
        world.now += jiff::SignedDuration::from_hours(2);
        world.restart_with(Settings::default());
        world.pass_time(30 * 60 - 1);
        assert!(is_running(&world, "a") && world.evicted().is_empty());
        world.pass_time(1);
        assert_eq!(world.evicted(), if ready == 0 { vec![name] } else { vec![] });
    }
}

#[test]
fn a_stage_of_a_job_set_is_waited_for_only_once_it_can_start() {
    let stage = |name: &str, after: Value| json!({"name": name, "dependsOn": after, "template": {"spec": {"template": objects::pod_template("1", "ready")}}});
    let stages = [
        stage("load", Value::Null),
        stage("train", json!([{"name": "load", "status": "Complete"}])),
        stage("watch", json!([{"name": "train", "status": "Ready"}])),
    ];
    let mut world = World::new("4", json!({}));
    world.add(with(crate::jobs::job_set("set"), json!({"spec": {"replicatedJobs": stages}})));
    let name = workload_of(&world, "set");
    assert_eq!(world.state(&name, "PodsReady"), "False/WaitForStart");
    let report = |world: &mut World, status: Value| {
        world.edit(berth_api::jobset::JOB_SET, "set", json!({"status": {"replicatedJobsStatus": status}}));
    };
    report(&mut world, json!([{"name": "load", "ready": 1}]));
    world.pass_time(86_400);
    assert!(world.evicted().is_empty());
    report(&mut world, json!([{"name": "load", "succeeded": 1}, {"name": "train", "ready": 1}]));
    assert_eq!(world.state(&name, "PodsReady"), "False/WaitForRecovery");
}

#[test]
fn the_highest_priority_starts_first_when_its_hold_ends_with_the_queues() {
    for (kind, also_deactivated) in [(CLUSTER_QUEUE, false), (LOCAL_QUEUE, false), (LOCAL_QUEUE, true)] {
        let mut world = World::new("1", json!({}));
        ["high", "low"].into_iter().for_each(|name| world.add(job(name, "1")));
        let [high, low] = ["high", "low"].map(|name| workload_of(&world, name));
        world.edit(WORKLOAD, &high, json!({"spec": {"priority": 1000}}));
        world.edit(WORKLOAD, &low, json!({"spec": {"priority": 10}}));
        world.edit(kind, "main", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
        world.edit(WORKLOAD, &high, json!({"spec": {"active": !also_deactivated}}));
        world.change(WORKLOAD, &high, json!({"spec": {"active": true}}));
        world.edit(kind, "main", json!({"spec": {"stopPolicy": "None"}}));
        assert_eq!(["high", "low"].map(|name| is_running(&world, name)), [true, false]);
        assert!(is_true(world.get(WORKLOAD, &high), "Requeued"));
    }
}

#[test]
fn a_pending_workload_waits_while_a_check_says_retry() {
    for delay in [Value::Null, json!(30)] {
        let mut world = with_checks(json!([{"name": "budget"}]));
        ["first", "a"].into_iter().for_each(|name| world.add(workload(name, "4")));
        answer(&mut world, "a", 0, json!({"state": "Retry", "message": "not now", "requeueAfterSeconds": delay}));
        world.finish("first");
        world.pass_time(29);
        assert_eq!(world.state("a", "QuotaReserved"), "False/Pending");
        if delay.is_null() {
            world.pass_time(3600);
            assert_eq!(world.why("a"), "Held: AdmissionCheck budget says Retry (not now)");
            answer(&mut world, "a", 0, json!({"state": "Pending"}));
        }
        world.pass_time(1);
        assert_eq!(world.state("a", "QuotaReserved"), "True/QuotaReserved");
    }
}

#[test]
fn a_check_that_says_retry_holds_a_workload_only_while_its_queue_asks_for_that_check() {
    let mut world = with_checks(json!([{"name": "budget"}]));
    ["first", "a"].into_iter().for_each(|name| world.add(workload(name, "4")));
    answer(&mut world, "a", 0, json!({"state": "Retry"}));
    world.finish("first");
    let ask_for = |world: &mut World, checks: Value| {
        world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"admissionChecksStrategy": {"admissionChecks": checks}}}));
        let listed = world.get(WORKLOAD, "a")["status"]["admissionChecks"].as_array().unwrap().iter();
        json!(listed.map(|check| [&check["name"], &check["state"]]).collect::<Vec<_>>())
    };
    let both = json!([{"name": "budget"}, {"name": "nodes"}]);
    assert_eq!(ask_for(&mut world, both), json!([["budget", "Retry"], ["nodes", "Pending"]]));
    assert_eq!(world.state("a", "QuotaReserved"), "False/Pending");
    assert_eq!(ask_for(&mut world, json!([{"name": "nodes"}])), json!([["nodes", "Pending"]]));
    assert_eq!(world.state("a", "QuotaReserved"), "True/QuotaReserved");
}

#[test]
fn pods_ready_follows_a_reservation_that_another_program_clears_or_gives() {
    let mut world = World::new("4", json!({}));
    world.add(job("a", "1"));
    let name = workload_of(&world, "a");
    world.edit(JOB, "a", json!({"status": {"active": 1, "ready": 1}}));
    assert_eq!(world.state(&name, "PodsReady"), "True/Started");
    let mut admitted = world.get(WORKLOAD, &name)["status"].clone();
    world.edit(CLUSTER_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
    world.change(WORKLOAD, &name, json!({"status": {"admission": null}}));
    for r#type in ["QuotaReserved", "Admitted"] {
        world.mark(&name, with(world.true_condition(r#type, "ByHand"), json!({"status": "False"})));
    }
    world.run();
    world.edit(JOB, "a", json!({"status": {"active": 0, "ready": 0}}));
    assert_eq!(world.state(&name, "PodsReady"), "False/WaitForStart");

    // The job cannot start in a flavor that does not exist, and must not keep the reservation for ever.
    admitted["conditions"].as_array_mut().unwrap().retain(|condition| condition["type"] != "PodsReady");
    admitted["admission"]["podSetAssignments"][0]["flavors"]["cpu"] = json!("absent");
    world.edit(WORKLOAD, &name, json!({"status": admitted}));
    world.pass_time(30 * 60 - 1);
    assert!(!is_running(&world, "a") && world.evicted().is_empty());
    world.pass_time(1);
    assert_eq!(world.state(&name, "Evicted"), "True/PodsReadyTimeout");
}

#[test]
fn a_job_keeps_its_own_workload_over_another_of_the_same_second() {
    let mut world = World::new("1", json!({}));
    world.add(job("a", "2"));
    let name = workload_of(&world, "a");
    let owners = &world.get(WORKLOAD, &name)["metadata"]["ownerReferences"];
    let second = with(workload("first-by-name", "3"), json!({"metadata": {"ownerReferences": owners}}));
    world.add(second);
    assert_eq!(world.all(WORKLOAD).map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(), [&json!(name)]);
    assert!(world.events.iter().any(|event| event.reason == "DeletedWorkload" && &*event.about.name == "a"));
}
