//! Stopping a job takes out exactly what starting it put in.

use berth_api::batch::JOB;
use berth_api::kueue::{LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD};

use crate::jobs::{is_running, job, workload_of};
use crate::world::*;

const RECORD: &str = "berth.dev/added-at-start";

/// With 4 cpu of a flavor that adds a selector and a toleration.
fn spot_world() -> World {
    let mut world = World::new("4", json!({}));
    let tolerations = [json!({"key": "spot", "operator": "Equal", "value": "yes", "effect": "NoSchedule"})];
    world.edit(
        RESOURCE_FLAVOR,
        "default",
        json!({"spec": {"nodeLabels": {"pool": "spot"}, "tolerations": tolerations}}),
    );
    world
}

fn set_stop_policy(world: &mut World, policy: &str) {
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": policy}}));
}

fn template(patch: Value) -> Value {
    json!({"spec": {"template": patch}})
}

/// An Indexed Job that may shrink to 2 pods.
fn shrinkable(parallelism: u32, completions: u32) -> Value {
    let annotations =
        json!({"kueue.x-k8s.io/job-min-parallelism": "2", "kueue.x-k8s.io/job-completions-equal-parallelism": "true"});
    let spec = json!({"completionMode": "Indexed", "parallelism": parallelism, "completions": completions});
    with(job("a", "1"), json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

fn size(world: &World) -> [&Value; 2] {
    ["parallelism", "completions"].map(|field| &world.get(JOB, "a")["spec"][field])
}

/// Makes a started Job look as Kueue, or a berth that kept no record, left it.
fn forget_record(world: &mut World) {
    world.edit(JOB, "a", template(json!({"metadata": {"annotations": {RECORD: null}}})));
}

/// Reports as a Job's controller does once it has acted on a suspension.
fn report_suspended(world: &mut World, status: Value) {
    let conditions = [world.true_condition("Suspended", "JobSuspended")];
    world.edit(JOB, "a", json!({"status": with(json!({"conditions": conditions}), status)}));
}

#[test]
fn a_job_is_restored_only_once_its_controller_has_stopped_its_pods() {
    // From Kubernetes 1.36 on, the controller clears the start time.
    for (active, clears_start_time) in [(0, false), (0, true), (2, false), (2, true)] {
        let mut world = spot_world();
        let original = job("a", "1");
        world.add(original.clone());
        world.edit(JOB, "a", json!({"status": {"startTime": world.time(0), "active": active}}));
        let started = world.get(JOB, "a")["spec"]["template"].clone();
        let is_only_suspended = |world: &mut World| {
            !is_running(world, "a") && world.get(JOB, "a")["spec"]["template"] == started && world.reserved() == "1"
        };
        set_stop_policy(&mut world, "HoldAndDrain");
        assert!(is_only_suspended(&mut world));
        world.restart();
        assert!(is_only_suspended(&mut world));

        let start_time = if clears_start_time { json!({"startTime": null}) } else { json!({}) };
        // The controller counts a pod that it has failed to delete as active.
        report_suspended(&mut world, with(start_time, json!({"active": active / 2})));
        assert_eq!(is_only_suspended(&mut world), active > 0);
        report_suspended(&mut world, json!({"active": 0}));
        assert_eq!(world.get(JOB, "a")["spec"], original["spec"]);
        assert_eq!(world.reserved(), "0");

        set_stop_policy(&mut world, "None");
        assert!(is_running(&world, "a"));
        assert_eq!(world.get(JOB, "a")["spec"]["template"], started);
    }
}

#[test]
fn a_job_that_ran_outside_quota_is_started_only_once_its_controller_has_stopped_its_pods() {
    for is_suspended in [true, false] {
        let mut world = spot_world();
        let status = json!({"startTime": world.time(0), "active": 1});
        world.add(with(job("a", "1"), json!({"spec": {"suspend": is_suspended}, "status": status})));
        assert!(!is_running(&world, "a"));
        report_suspended(&mut world, json!({"active": 0}));
        assert!(is_running(&world, "a"));
        assert_eq!(world.get(JOB, "a")["spec"]["template"]["spec"]["nodeSelector"]["pool"], "spot");
    }
}

#[test]
fn a_job_that_is_admitted_again_keeps_the_indexes_that_are_left() {
    let mut world = spot_world();
    world.add(shrinkable(4, 4));
    world.edit(JOB, "a", json!({"status": {"succeeded": 2}}));
    ["HoldAndDrain", "None"].into_iter().for_each(|policy| set_stop_policy(&mut world, policy));
    assert!(is_running(&world, "a"));
    assert_eq!(size(&world), [2, 4]);
    assert_eq!(world.reserved(), "2");
}

#[test]
fn completions_shrink_only_where_no_work_is_dropped_unasked_and_the_size_comes_back() {
    let not_indexed = with(shrinkable(6, 6), json!({"spec": {"completionMode": "NonIndexed"}}));
    for (job, started) in
        [(shrinkable(6, 6), [4, 4]), (shrinkable(6, 20), [4, 20]), (shrinkable(9, 3), [9, 3]), (not_indexed, [4, 6])]
    {
        let mut world = spot_world();
        world.add(job.clone());
        assert!(is_running(&world, "a"));
        assert_eq!(size(&world), started);
        set_stop_policy(&mut world, "HoldAndDrain");
        assert_eq!(world.get(JOB, "a")["spec"], job["spec"]);
    }
}

#[test]
fn a_job_whose_admission_somebody_clears_gets_its_own_spec_back() {
    for has_record in [true, false] {
        let mut world = spot_world();
        world.add(shrinkable(6, 6));
        let name = workload_of(&world, "a");
        let declared = world.get(WORKLOAD, &name)["spec"].clone();
        if !has_record {
            forget_record(&mut world);
        }
        set_stop_policy(&mut world, "Hold");
        world.edit(WORKLOAD, &name, json!({"status": {"admission": null, "conditions": null}}));
        assert_eq!(world.get(JOB, "a")["spec"], shrinkable(6, 6)["spec"]);
        assert_eq!(world.get(WORKLOAD, &name)["spec"], declared);
    }
}

#[test]
fn a_job_whose_admission_somebody_clears_does_not_run_on_under_another_flavor() {
    let mut world = World::new("4", json!({}));
    world.add(job("a", "1"));
    world.change(RESOURCE_FLAVOR, "default", json!({"spec": {"nodeLabels": {"pool": "other"}}}));
    world.edit(WORKLOAD, &workload_of(&world, "a"), json!({"status": {"admission": null, "conditions": null}}));
    assert!(is_running(&world, "a"));
    assert_eq!(world.get(JOB, "a")["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "other"}));
}

#[test]
fn what_was_edited_while_it_waited_survives_an_eviction() {
    for has_record in [true, false] {
        let mut world = spot_world();
        set_stop_policy(&mut world, "Hold");
        world.add(with(job("a", "1"), template(json!({"spec": {"schedulingGates": [{"name": "x.io/gate"}]}}))));
        world.edit(
            JOB,
            "a",
            template(json!({"metadata": {"labels": {"late": "yes"}}, "spec": {"schedulingGates": null}})),
        );
        let own = world.get(JOB, "a")["spec"].clone();
        set_stop_policy(&mut world, "None");
        assert!(is_running(&world, "a"));
        if !has_record {
            forget_record(&mut world);
        }
        set_stop_policy(&mut world, "HoldAndDrain");
        assert_eq!(world.get(JOB, "a")["spec"], own);
    }
}

#[test]
fn a_running_job_that_comes_back_from_a_backup_loses_its_old_flavor() {
    let mut backed_up = spot_world();
    backed_up.add(shrinkable(6, 6));
    let mut world = World::new("6", json!({}));
    world.edit(RESOURCE_FLAVOR, "default", json!({"spec": {"nodeLabels": {"pool": "reserved"}}}));
    world.add(with(backed_up.get(JOB, "a").clone(), json!({"spec": {"suspend": true}})));
    assert!(is_running(&world, "a"));
    assert_eq!(size(&world), [6, 6]);
    let pods = &world.get(JOB, "a")["spec"]["template"]["spec"];
    assert_eq!([&pods["nodeSelector"], &pods["tolerations"]], [&json!({"pool": "reserved"}), &Value::Null]);
}

#[test]
fn what_a_job_has_in_effect_is_neither_added_nor_taken_out() {
    for (own, count) in [
        (json!({"key": "spot", "value": "yes", "effect": "NoSchedule"}), 1),
        (json!({"key": "spot", "operator": "Exists"}), 1),
        (json!({"operator": "Exists"}), 1),
        (json!({"key": "spot", "value": "no"}), 2),
        (json!({"key": "spot", "operator": "Exists", "effect": "NoExecute"}), 2),
    ] {
        let mut world = spot_world();
        let job =
            with(job("a", "1"), template(json!({"spec": {"nodeSelector": {"pool": "spot"}, "tolerations": [own]}})));
        world.add(job.clone());
        let started = &world.get(JOB, "a")["spec"]["template"]["spec"]["tolerations"];
        assert_eq!(started.as_array().unwrap().len(), count, "{own}");
        set_stop_policy(&mut world, "HoldAndDrain");
        assert_eq!(world.get(JOB, "a")["spec"], job["spec"]);
    }
}

#[test]
fn a_job_that_its_owner_suspends_keeps_the_record_of_its_start() {
    let mut world = spot_world();
    world.add(shrinkable(6, 6));
    world.edit(JOB, "a", json!({"spec": {"suspend": true}}));
    assert!(is_running(&world, "a"));
    set_stop_policy(&mut world, "HoldAndDrain");
    assert_eq!(world.get(JOB, "a")["spec"], shrinkable(6, 6)["spec"]);
}

#[test]
fn repeated_entries_stay_in_the_job_and_are_left_out_of_its_workload() {
    let mut job = job("a", "1");
    let pods = &mut job["spec"]["template"]["spec"];
    let variable = |name, value| json!({"name": name, "value": value});
    pods["containers"][0]["env"] = json!([variable("A", "1"), variable("B", "2"), variable("A", "3")]);
    pods["containers"][0]["ports"] = json!([{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}, {"containerPort": 80, "protocol": "UDP"}]);
    pods["imagePullSecrets"] = json!([{"name": "key"}, {"name": "key"}]);
    let mut world = spot_world();
    world.add(job.clone());
    assert!(is_running(&world, "a"));
    let held = &world.get(WORKLOAD, &workload_of(&world, "a"))["spec"]["podSets"][0]["template"]["spec"];
    assert_eq!(held["containers"][0]["env"], json!([variable("A", "3"), variable("B", "2")]));
    assert_eq!(
        [&held["containers"][0]["ports"], &held["imagePullSecrets"]].map(|it| it.as_array().unwrap().len()),
        [2, 1]
    );
    set_stop_policy(&mut world, "HoldAndDrain");
    assert_eq!(world.get(JOB, "a")["spec"], job["spec"]);
}
