//! The state annotation is a stored format: these samples must keep their meaning.

use crate::cluster::{Cluster, merge};
use crate::*;

const FORMAT_1: &str = r#"{"format":1,"uid":"u1","course":"Run","version":2,"retries":1,"reason":"PodFailed","message":"why",
    "tasks":{"w":{"succeeded":"0-1","failed":"bBA","handled":["TaskFailed"]}},"command":"c1","releases":1,"backoffUntil":"2020-01-01T00:00:00Z",
    "timers":[{"event":"PodEvicted","action":"AbortJob","due":"2099-01-01T00:00:00Z","task":"w","pods":"3"}]}"#;

fn with_state(text: &str) -> Made {
    let job = with(
        job(json!({"tasks": [task("w", 4)]})),
        json!({"metadata": {"annotations": {"berth.dev/job-state": text}}}),
    );
    made_by(engine(Scheduler::Default), &job)
}

#[test]
fn format_1_is_read_and_written_back_whole() {
    let pruned = FORMAT_1.replace(r#","handled":["TaskFailed"]"#, "");
    let made = with_state(&pruned);
    let [pod] = &made.pods[..] else { unreachable!("{:?}", made.pods) };
    assert_eq!([&pod["metadata"]["name"], &pod["metadata"]["annotations"]["volcano.sh/job-version"]], ["run-w-3", "2"]);
    assert_eq!(["succeeded", "failed", "retryCount"].map(|field| &made.status[field]), [2, 1, 1]);
    assert_eq!(with_state(FORMAT_1).stored_state, serde_json::from_str::<Value>(&pruned.replace("bBA", "2")).unwrap());
}

#[test]
fn a_later_format_or_a_garbled_one_stops_everything_and_a_copys_is_ignored() {
    for (text, words) in [(r#"{"format":2,"uid":"u1"}"#, "only a newer version of berth"), ("{", "cannot be read")] {
        let made = with_state(text);
        assert!(made.pods.is_empty() && made.status.is_null() && made.warnings[0].contains(words));
    }
    assert_eq!(with_state(&FORMAT_1.replace("u1", "u0")).pods.len(), 4);
}

/// The stored state without its `message`, which is prose.
fn stored_fields(cluster: &Cluster) -> Value {
    merge(cluster.stored_state(), json!({"message": null}))
}

#[test]
fn format_1_names_each_target_phase_so() {
    type Step = fn(&mut Cluster);
    let commanded =
        |target_phase| json!({"course": target_phase, "version": 1, "reason": "CommandIssued", "command": "c1"});
    let cases: [(Step, Value); 8] = [
        (|it| it.exit("w-0", &[0]), json!({"course": "Run", "tasks": {"w": {"succeeded": "0"}}})),
        (|it| it.command("RestartJob"), with(commanded("Restart"), json!({"retries": 1}))),
        (
            |it| it.exit("w-1", &[42]),
            json!({"course": "RestartPart", "retries": 1, "reason": "PodFailed", "tasks": {"w": {"restarting": "1"}}}),
        ),
        (|it| it.command("AbortJob"), commanded("Abort")),
        (|it| it.command("TerminateJob"), commanded("Terminate")),
        (|it| it.command("CompleteJob"), commanded("Complete")),
        (
            |it| ["w-0", "w-1"].into_iter().for_each(|name| it.exit(name, &[0])),
            json!({"course": "Succeed", "version": 1, "reason": "PodsSucceeded", "tasks": {"w": {"succeeded": "0-1"}}}),
        ),
        (
            |it| ["w-0", "w-1"].into_iter().for_each(|name| it.exit(name, &[1])),
            json!({"course": "Fail", "version": 1, "reason": "PodsFailed", "tasks": {"w": {"failed": "0-1"}}}),
        ),
    ];
    for (step, expected) in cases {
        let policies = json!([{"exitCode": 42, "action": "RestartPod"}]);
        let mut cluster = Cluster::running(json!({"tasks": [task("w", 2)], "policies": policies}));
        step(&mut cluster);
        cluster.wait(1);
        assert_eq!(stored_fields(&cluster), with(json!({"format": 1, "uid": "u1"}), expected));
    }
}

#[test]
fn format_1_names_timers_handled_events_and_seen_pods_so() {
    let timed = |event, action| json!({"event": event, "action": action, "timeout": "1h"});
    let policies =
        [timed("TaskCompleted", "RestartTask"), timed("Unknown", "AbortJob"), timed("PodEvicted", "RestartPod")];
    let mut cluster = Cluster::running(json!({"tasks": [task("m", 1), task("w", 2)], "policies": policies}));
    cluster.exit("m-0", &[0]);
    cluster.set_pod_group_phase("Unknown");
    cluster.wait(1);
    let due = "2027-01-15T09:00:02Z";
    let expected = json!({
        "format": 1, "uid": "u1", "course": "Run", "unknownHandled": true,
        "tasks": {"m": {"succeeded": "0", "handled": ["TaskCompleted"]}, "w": {"seen": "0-1"}},
        "timers": [
            {"event": "TaskCompleted", "action": "RestartTask", "due": due, "task": "m", "pods": "0"},
            {"event": "Unknown", "action": "AbortJob", "due": due, "task": "", "pods": ""},
        ],
    });
    assert_eq!(cluster.stored_state(), expected);
}

#[test]
fn format_1_names_the_restore_and_the_gangs_backoff_so() {
    let settings = Settings { scheduler: Scheduler::Default, gang_timeout: Some(jiff::SignedDuration::from_secs(2)) };
    let marks =
        json!({"metadata": {"labels": {"velero.io/backup-name": "nightly", "velero.io/restore-name": "monday"}}});
    let mut cluster = Cluster::pending(settings, with(job(json!({"tasks": [task("w", 2)]})), marks));
    cluster.start_all_but(&["w-1"]);
    // The pods are released at 08:00:02, for the shortest backoff, which is a second.
    let expected = json!({
        "format": 1, "uid": "u1", "restore": "nightly/monday", "course": "Run", "version": 1, "reason": "PartlyPlaced",
        "releases": 1, "backoffUntil": "2027-01-15T08:00:03Z",
    });
    assert_eq!(stored_fields(&cluster), expected);
}
