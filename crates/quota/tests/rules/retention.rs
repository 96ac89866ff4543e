//! `afterDeactivatedByKueue`. Each line of `deactivations.jsonl` has some work, what was done to its Workload under Kueue
//! v0.19.2, the reason of its eviction, and how many of its objects were `left` after the time was up. `leftByBerth`
//! is there where berth differs on purpose.

use berth_api::batch::JOB;
use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::action::Prepared;
use berth_testbed::recorded_cases;

use crate::faults::intercept;
use crate::jobs::job;
use crate::life::{answer, with_checks};
use crate::pod_groups::member;
use crate::single_pods::{gated_pod, only_workload, warnings};
use crate::world::*;

fn retaining(mut world: World, time: &str) -> World {
    let policy = format!("objectRetentionPolicies: {{workloads: {{afterDeactivatedByKueue: {time}}}}}");
    world.restart_with(configured(&format!("{policy}\nintegrations: {{frameworks: [batch/job, pod]}}")));
    world
}

fn limited(object: Value) -> Value {
    with(object, json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "2"}}}))
}

/// A world in which a check has just rejected the Job `a`, and the name of its Workload.
fn rejected(time: &str) -> (World, String) {
    let mut world = retaining(with_checks(json!([{"name": "budget"}])), time);
    world.add(job("a", "1"));
    let name = only_workload(&world);
    answer(&mut world, &name, 0, json!({"state": "Rejected"}));
    (world, name)
}

#[test]
fn what_kueue_deletes_is_deleted_but_for_a_users_own_deactivation() {
    let cases = recorded_cases("deactivations").unwrap();
    assert_eq!(cases.len(), 20);
    for case in cases {
        let is_timed = case["steps"][0] == "run out of time";
        let world = if is_timed { World::new("4", json!({})) } else { with_checks(json!([{"name": "budget"}])) };
        let mut world = retaining(world, "15s");
        let (kind, work) = match case["work"].as_str().unwrap() {
            "Job" => (JOB, vec![job("a", "1")]),
            "Pod" => (POD, vec![gated_pod("a", "1")]),
            "PodGroup" => (POD, ["a", "b", "c"].map(|name| member(name, 3)).into()),
            _ => {
                let limit = json!({"spec": {"maximumExecutionTimeSeconds": is_timed.then_some(2)}});
                (WORKLOAD, vec![with(workload("a", "1"), limit)])
            }
        };
        work.into_iter().for_each(|object| world.add(if is_timed { limited(object) } else { object }));
        let name = only_workload(&world);
        for step in case["steps"].as_array().unwrap() {
            match step.as_str().unwrap() {
                "reject" => answer(&mut world, &name, 0, json!({"state": "Rejected"})),
                "deactivate" => world.edit(WORKLOAD, &name, json!({"spec": {"active": false}})),
                "activate" => {
                    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
                    world.edit(WORKLOAD, &name, json!({"spec": {"active": true}}));
                }
                _ => world.pass_time(2),
            }
        }
        assert_eq!(condition(world.get(WORKLOAD, &name), "Evicted")["reason"], case["evicted"], "{case}");
        world.pass_time(35);
        let left = world.all(kind).filter(|it| it["metadata"]["deletionTimestamp"].is_null()).count();
        assert_eq!(json!(left), *case.get("leftByBerth").unwrap_or(&case["left"]), "{case}");
    }
}

#[test]
fn the_time_is_announced_and_survives_a_restart_and_nothing_goes_without_the_setting() {
    let (mut world, _) = rejected("1h");
    assert!(warnings(&world, "DeletionScheduled")[0].contains(&world.time(3600)));
    world.pass_time(1800);
    world.restart();
    world.pass_time(1799);
    assert!(world.get(JOB, "a").is_object());
    world.pass_time(1);
    assert!(world.get(JOB, "a").is_null());

    let (mut world, _) = rejected("1h");
    world.restart_with(configured(""));
    world.pass_time(1_000_000);
    assert!(world.get(JOB, "a").is_object());
}

#[test]
fn a_second_deactivation_gets_its_full_time() {
    let (mut world, name) = rejected("1h");
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
    world.edit(WORKLOAD, &name, json!({"spec": {"active": true}}));
    world.pass_time(7200);
    answer(&mut world, &name, 0, json!({"state": "Rejected"}));
    world.pass_time(3599);
    assert!(world.get(JOB, "a").is_object());
    world.pass_time(1);
    assert!(world.get(JOB, "a").is_null());
}

#[test]
fn an_activation_that_the_watch_has_yet_to_show_saves_the_job() {
    let (mut world, name) = rejected("1m");
    world.now += jiff::SignedDuration::from_mins(1);
    let deletion = intercept(&mut world, "delete");
    world.change(WORKLOAD, &name, json!({"spec": {"active": true}}));
    assert!(matches!(world.prepare(deletion.request), Prepared::Nothing(_)));
}

#[test]
fn even_with_no_delay_its_pods_end_and_its_usage_is_stored_first() {
    let mut world = World::new("4", json!({}));
    world.keeps_ledger = true;
    let mut world = retaining(world, "0s");
    world.add(limited(job("a", "1")));
    world.edit(JOB, "a", json!({"status": {"active": 1}}));
    world.pass_time(100);
    assert_eq!(world.get(JOB, "a")["spec"]["suspend"], true);
    world.edit(JOB, "a", json!({"status": {"active": 0}}));
    world.pass_time(120);
    let deletion = world.writes.iter().rposition(|it| it.kind == JOB).unwrap();
    let release = world.writes[..deletion].iter().rposition(|it| it.kind == WORKLOAD).unwrap();
    assert!(world.get(JOB, "a").is_null());
    assert!(world.writes[release..deletion].iter().any(|it| it.kind == USAGE_RECORD));
}
