//! The state annotation is a stored format: these samples must keep their meaning.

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
    let settled = FORMAT_1.replace(r#","handled":["TaskFailed"]"#, "");
    let made = with_state(&settled);
    let [pod] = &made.pods[..] else { unreachable!("{:?}", made.pods) };
    assert_eq!([&pod["metadata"]["name"], &pod["metadata"]["annotations"]["volcano.sh/job-version"]], ["run-w-3", "2"]);
    assert_eq!(["succeeded", "failed", "retryCount"].map(|field| &made.status[field]), [2, 1, 1]);
    assert_eq!(with_state(FORMAT_1).memory, serde_json::from_str::<Value>(&settled.replace("bBA", "2")).unwrap());
}

#[test]
fn a_later_format_or_a_garbled_one_stops_everything_and_a_copys_is_ignored() {
    for (text, words) in [(r#"{"format":2,"uid":"u1"}"#, "of a later berth"), ("{", "cannot be read")] {
        let made = with_state(text);
        assert!(made.pods.is_empty() && made.status.is_null() && made.warnings[0].contains(words));
    }
    assert_eq!(with_state(&FORMAT_1.replace("u1", "u0")).pods.len(), 4);
}
