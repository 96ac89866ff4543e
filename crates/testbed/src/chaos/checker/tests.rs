//! Tests of the checker. Each promise is tried on the shortest history that keeps it, and on one that breaks it.

use super::*;
use crate::chaos::load::racks::RACK_TEAM;
use crate::chaos::load::{CANCELLED, STEADY_TEAM, TRAP_TEAM, TTL};
use crate::objects::{self, named, with};
use crate::racks::{self, HOSTNAME};

const START: i64 = 1_800_000_000;

fn time(second: i64) -> String {
    jiff::Timestamp::from_second(START + second).unwrap().to_string()
}

fn with_condition(object: Value, r#type: &str) -> Value {
    with(object, json!({"status": {"conditions": [{"type": r#type, "status": "True", "lastTransitionTime": time(0)}]}}))
}

fn owned(object: Value, owner: &str) -> Value {
    with(object, json!({"metadata": {"ownerReferences": [{"uid": owner}]}}))
}

fn holder(team: &str, name: &str, cpu: &str) -> Value {
    let admission = json!({"clusterQueue": team, "podSetAssignments": [{"resourceUsage": {"cpu": cpu}}]});
    with_condition(
        with(objects::workload(team, name, cpu), json!({"status": {"admission": admission}})),
        "QuotaReserved",
    )
}

fn deleted(object: Value, second: i64) -> Value {
    with(object, json!({"metadata": {"deletionTimestamp": time(second)}}))
}

/// Asserts which violations a history gives. An object's UID is its name, and the one named `late` is written by a
/// former leader.
#[track_caller]
fn assert_finds(history: &[&Value], expected: &[&str]) {
    let mut checker = Checker::default();
    checker.expect(Attempt { target: format!("{TRAP_TEAM}/late"), writer: "former".into(), was_held: false });
    for (revision, object) in (1..).zip(history) {
        let object = with((*object).clone(), json!({"metadata": {"uid": object["metadata"]["name"]}}));
        checker.see(Change { key: name(&object), revision, object: Some(object), seen_at: START + 10 });
    }
    let found: Vec<_> = checker.violations().iter().filter_map(|it| it.split(':').next()).collect();
    assert_eq!(found, expected);
}

#[test]
fn quota() {
    let (first, late) = (holder(TRAP_TEAM, "first", "2"), owned(holder(TRAP_TEAM, "late", "1"), "job"));
    let running = with(objects::queued_job(TRAP_TEAM, "job", "1", "ready"), json!({"spec": {"suspend": false}}));
    assert_finds(&[&first, &holder(TRAP_TEAM, "second", "1")], &["Over-admission"]);
    assert_finds(&[&first, &late], &[]);
    assert_finds(&[&late, &running], &[]);
    assert_finds(&[&first, &late, &running], &["Over-admission"]);
    assert_finds(&[&running], &["Running without quota"]);
    assert_finds(&[&late, &running, &with(late.clone(), json!({"status": null}))], &["Running without quota"]);
}

#[test]
fn pods_count_until_they_have_ended() {
    let (first, second) = (owned(holder(TRAP_TEAM, "first", "2"), "job"), holder(TRAP_TEAM, "second", "1"));
    let running = with(objects::queued_job(TRAP_TEAM, "job", "2", "ready"), json!({"spec": {"suspend": false}}));
    let pod = |name| owned(with(objects::pod_template("2", "ready"), named("v1", "Pod", TRAP_TEAM, name)), "job");
    let cancelled = with(running.clone(), json!({"metadata": {"annotations": {CANCELLED: "true"}}}));
    let (running, gone, released) =
        (cancelled.clone(), deleted(cancelled, 1), with_condition(first.clone(), "Finished"));
    let ended = with(pod("a"), json!({"status": {"phase": "Failed"}}));
    assert_finds(&[&first, &running, &pod("a"), &gone, &released, &ended, &second], &[]);
    assert_finds(&[&first, &running, &pod("a"), &gone, &released, &second], &["Over-admission"]);
    assert_finds(&[&first, &running, &pod("a"), &pod("b")], &["Over-admission"]);
}

#[test]
fn gates() {
    let admitted = |name: &str| {
        let mut workload = holder(TRAP_TEAM, name, "1");
        let conditions = ["QuotaReserved", "Admitted"].map(|r#type| objects::true_condition(r#type, "", 0));
        workload["status"]["conditions"] = json!(conditions);
        workload
    };
    let gated = |name| objects::in_group(objects::gated_pod(TRAP_TEAM, name, "1", "ready"), "late", 1);
    let started = |name| {
        let mut pod = with(gated(name), json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": "late"}}}));
        pod["spec"]["schedulingGates"].take();
        with(pod, json!({"spec": {"nodeName": "node"}}))
    };
    let (workload, first, stopped) = (admitted("late"), holder(TRAP_TEAM, "first", "2"), deleted(started("a"), 1));
    let after_start = |more: &[&Value], expected: &[&str]| {
        assert_finds(&[&[&workload, &gated("a"), &started("a")], more].concat(), expected);
    };
    let mut evicted = workload.clone();
    evicted["status"]["conditions"][1]["type"] = json!("Evicted");
    let released = with_condition(workload.clone(), "Finished");
    after_start(&[&evicted, &stopped, &released], &[]);
    after_start(&[&stopped], &["Admitted pod stopped"]);
    after_start(&[&released], &["Running without quota"]);
    after_start(&[&gated("b"), &started("b")], &["Ungated without room"]);
    after_start(&[&evicted, &stopped, &released, &first], &["Over-admission"]);
    assert_finds(&[&gated("a"), &started("a")], &["Running without quota"]);
    assert_finds(&[&first, &workload, &gated("a"), &started("a")], &["Over-admission"]);
}

#[test]
fn room() {
    let placed = |name: &str, host: &str, count: u32| {
        let slice =
            json!({"domainCount": 1, "valuesPerLevel": [{"universal": host}], "podCounts": {"universal": count}});
        let given = json!({"count": count, "resourceUsage": {"cpu": count.to_string()}, "topologyAssignment": {"slices": [slice]}});
        let conditions = ["QuotaReserved", "Admitted"].map(|r#type| objects::true_condition(r#type, "", 0));
        let status =
            json!({"admission": {"clusterQueue": RACK_TEAM, "podSetAssignments": [given]}, "conditions": conditions});
        with(objects::workload(TRAP_TEAM, name, "1"), json!({"status": status}))
    };
    let of =
        |workload: &str, pod| with(pod, json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": workload}}}));
    let gated = of("late", objects::gated_pod(TRAP_TEAM, "pod", "1", "ready"));
    let sent =
        |host: &str| with(gated.clone(), json!({"spec": {"schedulingGates": null, "nodeSelector": {HOSTNAME: host}}}));
    let (first, second, late) = (placed("first", "a", 2), placed("second", "a", 1), placed("late", "a", 1));
    let running = of("first", racks::bound_pod(TRAP_TEAM, "running", "2", "a"));
    let (finished, twice) = (with_condition(first.clone(), "Finished"), ["Room promised twice"]);
    assert_finds(&[&first, &placed("second", "b", 2)], &[]);
    assert_finds(&[&first, &second], &twice);
    assert_finds(&[&first, &placed("second", "b", 1), &second], &twice);
    assert_finds(&[&racks::bound_pod(TRAP_TEAM, "other", "1", "a"), &first], &twice);
    assert_finds(&[&first, &finished, &second], &[]);
    assert_finds(&[&first, &running, &finished, &second], &twice);
    assert_finds(&[&first, &late], &[]);
    assert_finds(&[&late, &gated, &sent("a")], &[]);
    assert_finds(&[&first, &late, &gated, &sent("a")], &twice);
    assert_finds(&[&late, &gated, &sent("b")], &["Sent astray"]);
}

#[test]
fn deletion() {
    let job = with(objects::job(TRAP_TEAM, "job", "1", "ready"), json!({"metadata": {"annotations": {TTL: "5s"}}}));
    let done = with(with_condition(job.clone(), "Complete"), json!({"status": {"completionTime": time(-1)}}));
    assert_finds(&[&done, &deleted(done.clone(), 5)], &[]);
    assert_finds(&[&done, &deleted(done.clone(), 4)], &["Deleted too soon"]);
    assert_finds(&[&job, &deleted(job.clone(), 9)], &["Unfinished work deleted"]);
}

#[test]
fn eviction() {
    let binding = |tasks| with(objects::binding(TRAP_TEAM, "web", tasks), json!({"metadata": {"generation": 2}}));
    let task = |fields| binding(json!([with(json!({"fromCluster": "old", "creationTimestamp": time(0)}), fields)]));
    let healthy = |binding: Value| with(binding.clone(), json!({"status": objects::scheduled(&binding, "Healthy")}));
    let (waiting, empty) = (task(json!({"gracePeriodSeconds": 11})), binding(json!([])));
    assert_finds(&[&healthy(waiting.clone()), &empty, &task(json!({"gracePeriodSeconds": 10})), &empty], &[]);
    assert_finds(&[&waiting, &empty], &["Eviction task lost"]);
    let only_copy = json!({"status": {"aggregatedStatus": [{"clusterName": "old", "health": "Healthy"}]}});
    assert_finds(&[&with(task(json!({"gracePeriodSeconds": 10})), only_copy), &empty], &["Eviction task lost"]);
    assert_finds(&[&healthy(task(json!({"suppressDeletion": true}))), &empty], &["Eviction task lost"]);
    assert_finds(&[&task(json!({})), &task(json!({"creationTimestamp": time(1)}))], &["Eviction task changed"]);
}

#[test]
fn restarts() {
    let job =
        |retries| with(objects::volcano_job(TRAP_TEAM, "gang", json!({})), json!({"status": {"retryCount": retries}}));
    let failed =
        |name| with(owned(named("v1", "Pod", TRAP_TEAM, name), "gang"), json!({"status": {"phase": "Failed"}}));
    assert_finds(&[&failed("a"), &failed("b"), &job(1)], &[]);
    assert_finds(&[&failed("a"), &failed("b"), &job(1), &job(2)], &["Restart miscounted"]);
}

#[test]
fn usage() {
    let record = |through, seconds| {
        let spec =
            json!({"clusterQueue": STEADY_TEAM, "bookedThrough": time(through), "usage": [{"seconds": seconds}]});
        objects::with_spec("berth.dev/v1alpha1", "UsageRecord", "", "record", spec)
    };
    let held = holder(STEADY_TEAM, "holder", "3");
    assert_finds(&[&held, &record(1, "3"), &record(3, "9")], &[]);
    assert_finds(&[&held, &record(1, "3"), &record(3, "12")], &["Usage misbooked"]);
    assert_finds(&[&held, &record(3, "9"), &record(1, "3")], &["Usage unbooked"]);
}
