//! Tests of the ways in which deletion after a TTL of 60 s can go wrong.

use berth_api::batch::JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_core::write::Outcome;
use berth_ttl_rules::{Action, Clock};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::world::*;

fn finished(r#type: &str) -> Value {
    with(ended(r#type, 0), json!({"spec": {"ttlSecondsAfterFinished": 60}}))
}

fn job_set(patch: Value) -> (Option<i64>, Vec<String>) {
    World::new().run_with_object(JOB_SET, with(finished("Completed"), patch))
}

fn job(patch: Value) -> (Option<i64>, Vec<String>) {
    World::new().run_with_object(JOB, with(finished("Complete"), patch))
}

#[test]
fn one_clock_reading_either_deletes_or_sets_a_timer() {
    let mut world = World::new();
    world.put(JOB, "it", finished("Complete"));
    let mut step = |now| world.engine.step(Clock { now, skew: Some(SignedDuration::ZERO) }, &|_| true);
    let deletes = |actions: &[Action]| actions.iter().any(|action| matches!(action, Action::Delete(_)));
    let (actions, next) = step(at(60) - SignedDuration::from_nanos(1));
    assert_eq!((deletes(&actions), next), (false, Some(at(60))));
    assert!(deletes(&step(at(60)).0));
}

#[test]
fn a_terminal_state_needs_its_condition() {
    for (status, reason) in [
        (json!({"terminalState": "Completed", "conditions": []}), "FinishTimeUnknown"),
        (json!({"terminalState": "Failed"}), "FinishTimeUnknown"),
        (json!({"terminalState": "Cancelled"}), "UnknownState"),
    ] {
        assert_eq!(job_set(json!({"status": status})), stays(&[reason]), "{status}");
    }
}

#[test]
fn failure_gives_the_time_in_either_order() {
    let (completed, failed) = (condition("Completed", 0), condition("Failed", 20));
    for conditions in [json!([completed, failed]), json!([failed, completed])] {
        assert_eq!(job_set(json!({"status": {"conditions": conditions}})), goes_at(80));
    }
}

#[test]
fn the_last_entry_of_a_type_wins() {
    let conditions = json!([condition("Completed", 0), {"type": "Completed", "status": "False"}]);
    assert_eq!(job_set(json!({"status": {"conditions": conditions}})), stays(&[]));
}

#[test]
fn creation_never_stands_in_for_the_finish() {
    for finish in [json!(null), json!("0001-01-01T00:00:00Z"), json!("soon")] {
        let conditions = [with(condition("Completed", 0), json!({"lastTransitionTime": finish}))];
        let patch = json!({"metadata": {"creationTimestamp": time(-1000)}, "status": {"conditions": conditions}});
        assert_eq!(job_set(patch), stays(&["FinishTimeUnknown"]));
    }
}

#[test]
fn what_is_unfinished_or_has_no_ttl_needs_nothing() {
    assert_eq!(job_set(json!({"status": {"conditions": []}})), stays(&[]));
    assert_eq!(job_set(json!({"spec": {"ttlSecondsAfterFinished": null}})), stays(&[]));
    for r#type in ["SuccessCriteriaMet", "FailureTarget", "Suspended"] {
        assert_eq!(
            job(with(ended(r#type, 0), json!({"status": {"succeeded": 1, "completionTime": time(0)}}))),
            stays(&[])
        );
    }
}

#[test]
fn a_finished_job_waits_for_its_pods_and_a_job_set_does_not_wait_for_its_jobs() {
    assert_eq!(job(json!({"status": {"terminating": 1}})), stays(&["PodsRemain"]));
    assert_eq!(job(json!({"status": {"active": 1}})), stays(&["PodsRemain"]));
    assert_eq!(job_set(json!({"status": {"replicatedJobsStatus": [{"name": "a", "active": 1}]}})), goes_at(60));
}

#[test]
fn skew_in_either_direction_holds_deletion_while_it_lasts() {
    for (seconds, held) in [(Some(30), false), (Some(-30), false), (Some(31), true), (Some(-300), true), (None, true)] {
        let mut world = World::new();
        world.skew = seconds.map(SignedDuration::from_secs);
        world.put(JOB, "it", finished("Complete"));
        world.run_until(500).skew = Some(SignedDuration::ZERO);
        assert_eq!(world.run_until(600).deleted(), [("it", if held { 500 } else { 60 })]);
        assert_eq!(world.event_reasons(), held.then_some(("it", "ClockSkew")).as_slice());
    }
}

#[test]
fn a_finish_in_the_future_waits_with_a_reason() {
    assert_eq!(job_set(ended("Completed", 3600)), (Some(3660), vec!["FinishedInFuture".into()]));
}

#[test]
fn the_managers_copy_goes_and_the_workers_stays() {
    assert_eq!(job_set(json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}})), goes_at(60));
    let worker = labelled(json!({}), json!({"kueue.x-k8s.io/multikueue-origin": "m"}));
    assert_eq!(job_set(worker), stays(&["AwaitingCollection"]));
}

#[test]
fn only_a_cron_jobs_job_goes_despite_its_controller_and_never_by_policy() {
    let by = |api_version, kind| controlled(json!({}), api_version, kind);
    assert_eq!(job(by("batch/v1", "CronJob")), goes_at(60));
    assert_eq!(job(annotated(by("batch/v1", "CronJob"), "1m")).0, Some(60));
    assert_eq!(job(by("example.com/v1", "CronJob")), stays(&["HasController"]));
    assert_eq!(job(by("jobset.x-k8s.io/v1alpha2", "JobSet")), stays(&["HasController"]));
    assert_eq!(job_set(by("batch/v1", "CronJob")), stays(&["HasController"]));
    assert_eq!(job_set(by("trainer.kubeflow.org/v1alpha1", "TrainJob")), stays(&["HasController"]));
    let policy = || World::under(json!({"afterSucceeded": "0", "afterFailed": "0"}));
    assert_eq!(policy().run_with_object(JOB, controlled(ended("Complete", 0), "batch/v1", "CronJob")), stays(&[]));
    let shared =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a"}]}});
    assert_eq!(policy().run_with_object(WORKLOAD, with(ended("Finished", 0), shared)), stays(&[]));
}

#[test]
fn extreme_and_unreadable_ttls_keep_the_object() {
    let with_ttl = |ttl: Value| job_set(json!({"spec": {"ttlSecondsAfterFinished": ttl}}));
    assert_eq!(with_ttl(json!(-1)), stays(&["InvalidTTL"]));
    assert_eq!(with_ttl(json!(i64::MAX)), stays(&[]));
    assert_eq!(with_ttl(json!("soon")), stays(&["Undecodable"]));
}

#[test]
fn a_delete_that_hangs_is_sent_once_reported_and_counted_only_when_it_ends() {
    let mut world = World::under(json!({"afterSucceeded": "1m"}));
    world.put(JOB, "it", with(ended("Complete", 0), json!({"metadata": {"finalizers": ["example.com/keep"]}})));
    assert_eq!(world.run_until(359).status("main")["deleting"], 1);
    assert_eq!(world.event_reasons(), []);
    assert_eq!(world.run_until(DAY).status("main")["holds"], json!([{"reason": "DeletionStuck", "count": 1}]));
    assert!(world.events[0].message.contains("the finalizer example.com/keep"));
    assert_eq!((world.deleted(), world.gone.len(), &world.status("main")["deleted"]), (vec![("it", 60)], 0, &json!(0)));
    world.remove(JOB, "it");
    assert_eq!((&world.run_until(2 * DAY).status("main")["deleted"].clone(), world.gone.len()), (&json!(1), 1));
}

#[test]
fn a_delete_that_a_restore_has_undone_is_sent_again() {
    let mut world = World::new();
    let job = with(finished("Complete"), json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    world.put(JOB, "it", job.clone());
    world.run_until(100).put(JOB, "it", job);
    world.engine.begin_term();
    assert_eq!(world.run_until(200).deleted(), [("it", 60), ("it", 100)]);
}

#[test]
fn a_refused_delete_is_reported_and_tried_ever_more_rarely() {
    let mut world = World::new();
    world.answers.insert("it", Outcome::Refused);
    world.put(JOB, "it", finished("Complete"));
    assert!((90..110).contains(&world.run_until(DAY).deletes.len()), "{}", world.deletes.len());
    assert_eq!(world.event_reasons(), [("it", "DeletionRefused")]);
    world.answers.clear();
    assert_eq!(world.run_until(DAY + 1000).gone.len(), 1);
}

#[test]
fn queued_work_waits_for_the_ledger_to_pass_its_finish_for_at_most_an_hour() {
    let plain = annotated(ended("Complete", 0), "10s");
    let queued = labelled(plain.clone(), json!({"kueue.x-k8s.io/queue-name": "main"}));
    for (booked_later, goes_at) in [(Some(at(0)), 100), (None, 100), (Some(at(-1)), 3610)] {
        let mut world = World::new();
        world.engine.set_ledger(Some(at(-5)));
        world.put(JOB, "plain", plain.clone());
        world.put(JOB, "queued", queued.clone());
        world.run_until(100).engine.set_ledger(booked_later);
        assert_eq!(world.run_until(9000).deleted(), [("plain", 10), ("queued", goes_at)]);
    }
}
