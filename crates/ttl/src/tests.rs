//! Unless a test says otherwise, work finishes at second 0 and has a TTL of 60 s.

use berth_core::lifecycle::Untimed;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn clock(second: i64) -> Clock {
    Clock { now: at(second), skew: Some(SignedDuration::ZERO) }
}

fn condition(r#type: &str, second: i64) -> Value {
    json!({"type": r#type, "status": "True", "lastTransitionTime": at(second).to_string()})
}

fn finished(r#type: &str, edit: impl FnOnce(&mut Value)) -> Value {
    let mut object = json!({"spec": {"ttlSecondsAfterFinished": 60}, "status": {"conditions": [condition(r#type, 0)]}});
    edit(&mut object);
    object
}

fn job_set(edit: impl FnOnce(&mut Value)) -> Option<Candidate> {
    Candidate::from_job_set(&serde_json::from_value(finished("Completed", edit)).unwrap())
}

fn job(edit: impl FnOnce(&mut Value)) -> Option<Candidate> {
    Candidate::from_job(&serde_json::from_value(finished("Complete", edit)).unwrap())
}

fn long_after(candidate: Option<Candidate>) -> Verdict {
    candidate.unwrap().verdict(clock(1_000_000))
}

fn controlled_by(api_version: &str, kind: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "u", "controller": true}])
}

#[test]
fn one_clock_reading_either_deletes_or_sets_a_timer() {
    let candidate = job_set(|_| {}).unwrap();
    let just_before = Clock { now: at(60) - SignedDuration::from_nanos(1), ..clock(0) };
    assert_eq!(candidate.verdict(just_before), Verdict::Wait { until: at(60), why: None });
    assert_eq!(candidate.verdict(clock(60)), Verdict::Delete { due_at: at(60) });
}

#[test]
fn a_terminal_state_without_its_condition_has_no_time() {
    let bare = job_set(|object| object["status"] = json!({"terminalState": "Completed"}));
    assert_eq!(long_after(bare), Verdict::Keep(Hold::Untimed(Untimed::NoCondition)));
    let contradicted = job_set(|object| object["status"]["terminalState"] = json!("Failed"));
    assert_eq!(long_after(contradicted), Verdict::Keep(Hold::Untimed(Untimed::Conflict)));
}

#[test]
fn an_unknown_terminal_state_is_never_deleted() {
    let cancelled = job_set(|object| object["status"]["terminalState"] = json!("Cancelled"));
    assert_eq!(long_after(cancelled), Verdict::Keep(Hold::UnrecognizedState));
}

#[test]
fn failure_gives_the_time_in_either_order() {
    let (completed, failed) = (condition("Completed", 0), condition("Failed", 50));
    for conditions in [json!([completed, failed]), json!([failed, completed])] {
        let candidate = job_set(|object| object["status"]["conditions"] = conditions).unwrap();
        assert_eq!(candidate.verdict(clock(60)), Verdict::Wait { until: at(110), why: None });
    }
}

#[test]
fn the_last_entry_of_a_type_wins() {
    let conditions = json!([condition("Completed", 0), {"type": "Completed", "status": "False"}]);
    assert_eq!(job_set(|object| object["status"]["conditions"] = conditions), None);
}

#[test]
fn creation_never_stands_in_for_the_finish() {
    for time in [json!(null), json!("0001-01-01T00:00:00Z"), json!("soon")] {
        let candidate = job_set(|object| {
            object["metadata"]["creationTimestamp"] = json!(at(-1000).to_string());
            object["status"]["conditions"][0]["lastTransitionTime"] = time;
        });
        assert_eq!(long_after(candidate), Verdict::Keep(Hold::Untimed(Untimed::NoTransitionTime)));
    }
}

#[test]
fn deleting_unfinished_and_untimed_objects_need_nothing() {
    assert_eq!(job_set(|object| object["metadata"]["deletionTimestamp"] = json!(at(90).to_string())), None);
    assert_eq!(job_set(|object| object["status"] = json!({})), None);
    assert_eq!(job_set(|object| object["spec"] = json!({})), None);
    for r#type in ["SuccessCriteriaMet", "FailureTarget", "Suspended"] {
        assert_eq!(job(|object| object["status"]["conditions"][0]["type"] = json!(r#type)), None);
    }
}

#[test]
fn skew_in_either_direction_holds_deletion() {
    let candidate = job(|_| {}).unwrap();
    for (seconds, held) in [(Some(30), false), (Some(-30), false), (Some(31), true), (Some(-300), true), (None, true)] {
        let skew = seconds.map(SignedDuration::from_secs);
        let expected = if held { Verdict::Keep(Hold::ClockSkew(skew)) } else { Verdict::Delete { due_at: at(60) } };
        assert_eq!(candidate.verdict(Clock { skew, ..clock(300) }), expected);
    }
}

#[test]
fn a_finish_in_the_future_waits_with_a_reason() {
    let candidate = job_set(|object| object["spec"]["ttlSecondsAfterFinished"] = json!(0)).unwrap();
    let why = Some(Hold::FinishedInFuture(SignedDuration::from_hours(1)));
    assert_eq!(candidate.verdict(clock(-3600)), Verdict::Wait { until: at(0), why });
}

#[test]
fn the_managers_copy_goes_and_the_workers_stays() {
    let manager = job_set(|object| object["spec"]["managedBy"] = json!("kueue.x-k8s.io/multikueue"));
    assert_eq!(long_after(manager), Verdict::Delete { due_at: at(60) });
    let worker = job_set(|object| object["metadata"]["labels"] = json!({"kueue.x-k8s.io/multikueue-origin": "m"}));
    assert_eq!(long_after(worker), Verdict::Keep(Hold::WorkerCopy));
}

#[test]
fn children_that_still_run_do_not_delay_expiry() {
    let candidate = job_set(|object| object["status"]["replicatedJobsStatus"] = json!([{"name": "a", "active": 1}]));
    assert_eq!(long_after(candidate), Verdict::Delete { due_at: at(60) });
}

#[test]
fn only_a_cron_jobs_job_goes_despite_its_controller() {
    let owned = |api_version, kind| {
        move |object: &mut Value| {
            object["metadata"]["ownerReferences"] = controlled_by(api_version, kind);
        }
    };
    let kept = |kind| Verdict::Keep(Hold::Controlled(format!("{kind} owner")));
    assert_eq!(long_after(job(owned("batch/v1", "CronJob"))), Verdict::Delete { due_at: at(60) });
    assert_eq!(long_after(job(owned("example.com/v1", "CronJob"))), kept("CronJob"));
    assert_eq!(long_after(job(owned("jobset.x-k8s.io/v1alpha2", "JobSet"))), kept("JobSet"));
    assert_eq!(long_after(job_set(owned("batch/v1", "CronJob"))), kept("CronJob"));
    assert_eq!(long_after(job_set(owned("trainer.kubeflow.org/v1alpha1", "TrainJob"))), kept("TrainJob"));
}

#[test]
fn extreme_ttls_keep_the_object() {
    let with_ttl = |ttl: i64| long_after(job_set(|object| object["spec"]["ttlSecondsAfterFinished"] = json!(ttl)));
    assert_eq!(with_ttl(-1), Verdict::Keep(Hold::NegativeTtl(-1)));
    assert_eq!(with_ttl(i64::MAX), Verdict::Wait { until: Timestamp::MAX, why: None });
}
