//! A restored Job has a new UID, no status, and its original's annotations.

use crate::*;

const STATE: &str = "berth.dev/job-state";

fn velero(restore: &str) -> Value {
    json!({"labels": {"velero.io/backup-name": "nightly", "velero.io/restore-name": restore}})
}

fn state(target_phase: &str, task: &Value) -> Value {
    json!({"format": 1, "uid": "u0", "course": target_phase, "version": 1, "reason": "Earlier", "tasks": {"w": task}})
}

fn bearing(marks: &Value, uid: &str, state: &Value) -> Value {
    let spec = json!({"tasks": [task("w", 2)], "policies": [{"event": "PodEvicted", "action": "TerminateJob"}]});
    let metadata = with(json!({"uid": uid, "annotations": {STATE: state.to_string()}}), marks.clone());
    with(job(spec), json!({"metadata": metadata}))
}

/// The state that the first reconcile stores, the pods that it creates, and the status that follows from that state.
fn restored(marks: &Value, state: &Value) -> Made {
    let first = made_by(engine(Scheduler::Default), &bearing(marks, "u1", state));
    assert_eq!(first.stored_state["uid"], "u1");
    Made { status: made_by(engine(Scheduler::Default), &bearing(marks, "u1", &first.stored_state)).status, ..first }
}

#[test]
fn a_restored_job_that_had_stopped_stays_as_it_was() {
    for marks in [velero("monday"), json!({"annotations": {"berth.dev/restore-name": "monday"}})] {
        for (target_phase, phase) in [
            ("Succeed", "Completed"),
            ("Complete", "Completed"),
            ("Abort", "Aborted"),
            ("Terminate", "Terminated"),
            ("Fail", "Failed"),
        ] {
            let made = restored(&marks, &state(target_phase, &json!({"succeeded": "0"})));
            assert_eq!([&made.status["state"]["phase"], &made.status["state"]["reason"]], [phase, "Earlier"]);
            assert_eq!((made.pods.len(), &made.status["succeeded"]), (0, &json!(1)), "{target_phase}");
        }
    }
}

#[test]
fn a_restored_job_that_was_running_runs_only_what_is_left() {
    let made = restored(&velero("monday"), &state("Run", &json!({"succeeded": "0", "seen": "1"})));
    assert_eq!(made.pods.iter().map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(), ["run-w-1"]);
    assert_eq!(made.stored_state["course"], "Run");
}

#[test]
fn a_plain_copy_runs_anew_even_if_its_original_was_restored() {
    let pods =
        |marks: &Value, state: &Value| made_by(engine(Scheduler::Default), &bearing(marks, "u2", state)).pods.len();
    let done = state("Succeed", &json!({"succeeded": "0-1"}));
    assert_eq!(pods(&json!({}), &done), 2);
    let done = restored(&velero("monday"), &done).stored_state;
    assert_eq!(pods(&velero("monday"), &done), 2);
    assert_eq!(pods(&velero("tuesday"), &done), 0, "it has been restored once more");
}

#[test]
fn a_restored_job_of_a_later_format_is_left_alone() {
    let made =
        made_by(engine(Scheduler::Default), &bearing(&velero("monday"), "u1", &json!({"format": 2, "uid": "u0"})));
    assert!(made.pods.is_empty() && made.warnings[0].contains("only a newer version of berth"));
}
