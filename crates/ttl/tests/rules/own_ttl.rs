//! Tests of precedence: the annotation, then the framework's TTL field, then policy.

use berth_api::batch::JOB;
use berth_api::frameworks::*;
use berth_api::meta::Kind;
use serde_json::{Value, json};

use crate::world::*;

const HOUR: i64 = 3600;

fn run_under_policy(kind: Kind, object: Value, spec: Value) -> (Option<i64>, Vec<String>) {
    let mut world = World::with(settings(), [kind]);
    world.policy("main", json!({"afterSucceeded": "1h", "afterFailed": "1h"}));
    world.run_with_object(kind, with(object, json!({"spec": spec})))
}

#[test]
fn the_annotation_outranks_the_field_with_a_warning_and_the_field_outranks_policy() {
    let (job, field) = (|| ended("Complete", 0), || json!({"ttlSecondsAfterFinished": 2 * HOUR}));
    assert_eq!(run_under_policy(JOB, job(), json!({})), goes_at(HOUR));
    assert_eq!(run_under_policy(JOB, job(), field()), goes_at(2 * HOUR));
    assert_eq!(run_under_policy(JOB, annotated(job(), "1w2d\n"), json!({})), goes_at(9 * DAY));
    assert_eq!(run_under_policy(JOB, annotated(job(), "0"), json!({})), goes_at(0));
    assert_eq!(run_under_policy(JOB, annotated(job(), "never"), json!({})), stays(&[]));
    assert_eq!(run_under_policy(JOB, annotated(job(), "3h"), field()), (Some(3 * HOUR), vec!["ConflictingTTL".into()]));
    assert_eq!(
        run_under_policy(JOB, annotated(json!({}), "never"), field()),
        stays(&["ConflictingTTL"]),
        "told while it runs"
    );
}

#[test]
fn a_bad_annotation_keeps_the_object_and_shows_the_forms_once() {
    for bad in ["1.5d", "1y6d", "1M", "1mo", "-1h", "60", "", "forever", "2030-01-01"] {
        let mut world = World::under(json!({"afterSucceeded": "0"}));
        world.put(JOB, "it", annotated(json!({}), bad));
        assert_eq!(world.run_until(10).event_reasons(), [("it", "InvalidTTL")], "{bad}");
        world.put(JOB, "it", annotated(ended("Complete", 10), bad));
        assert_eq!((world.run_until(LONG_AFTER).deletes.len(), world.events.len()), (0, 1));
        assert!(world.events[0].message.ends_with("never, or a duration such as 90m, 1h30m, 7d or 2w"));
    }
}

#[test]
fn volcanos_and_sparks_fields_count_and_an_aborted_job_is_kept() {
    let volcano = |phase| json!({"status": {"state": {"phase": phase, "lastTransitionTime": time(0)}}});
    assert_eq!(
        run_under_policy(VOLCANO_JOB, volcano("Terminated"), json!({"ttlSecondsAfterFinished": 60})),
        goes_at(60)
    );
    assert_eq!(run_under_policy(VOLCANO_JOB, volcano("Aborted"), json!({"ttlSecondsAfterFinished": 60})), stays(&[]));
    assert_eq!(run_under_policy(VOLCANO_JOB, volcano("Aborted"), json!({})), stays(&[]));
    let spark = json!({"status": {"applicationState": {"state": "COMPLETED"}, "terminationTime": time(0)}});
    assert_eq!(run_under_policy(SPARK_APPLICATION, spark, json!({"timeToLiveSeconds": 60})), goes_at(60));
}

#[test]
fn an_mpi_jobs_field_counts_only_under_the_operator_that_deletes_the_job() {
    let job = || with(ended("Succeeded", 0), json!({"status": {"completionTime": time(0)}}));
    let policy = |suspend| json!({"runPolicy": {"ttlSecondsAfterFinished": 60, "suspend": suspend}});
    assert_eq!(run_under_policy(MPI_JOB_V2, job(), policy(false)), goes_at(HOUR));
    for kind in KUBEFLOW_JOBS {
        assert_eq!(run_under_policy(kind, job(), policy(false)), goes_at(60));
        assert_eq!(run_under_policy(kind, job(), policy(true)), stays(&["Suspended"]));
    }
}

#[test]
fn a_ray_jobs_field_counts_only_where_it_deletes_the_job() {
    let job = |status| json!({"status": {"jobDeploymentStatus": "Complete", "jobStatus": status, "endTime": time(0)}});
    let rule = |policy, status, ttl| json!({"policy": policy, "condition": {"jobStatus": status, "ttlSeconds": ttl}});
    let rules = [rule("DeleteCluster", "SUCCEEDED", 5), rule("DeleteSelf", "SUCCEEDED", 90)];
    let by_rules = json!({"deletionStrategy": {"deletionRules": rules}});
    let by_outcome =
        json!({"ttlSecondsAfterFinished": 60, "deletionStrategy": {"onFailure": {"policy": "DeleteSelf"}}});
    for (status, spec, expected) in [
        ("SUCCEEDED", json!({"ttlSecondsAfterFinished": 60, "shutdownAfterJobFinishes": true}), HOUR),
        ("SUCCEEDED", by_rules.clone(), 90),
        ("FAILED", by_rules.clone(), HOUR),
        ("SUCCEEDED", with(by_rules, json!({"clusterSelector": {"ray.io/cluster": "shared"}})), HOUR),
        ("FAILED", by_outcome.clone(), 60),
        ("STOPPED", by_outcome, HOUR),
    ] {
        assert_eq!(run_under_policy(RAY_JOB, job(status), spec.clone()), goes_at(expected), "{status} {spec}");
    }
}

fn workflow(phase: &str, second: i64) -> Value {
    let status = json!({"status": {"phase": phase, "finishedAt": time(second)}});
    labelled(status, json!({"workflows.argoproj.io/completed": "true"}))
}

#[test]
fn a_workflows_strategy_goes_by_phase_and_waits_for_the_archive() {
    let on_failure = || json!({"ttlStrategy": {"secondsAfterFailure": 60}});
    assert_eq!(run_under_policy(WORKFLOW, workflow("Failed", 0), on_failure()), goes_at(60));
    assert_eq!(run_under_policy(WORKFLOW, workflow("Error", 0), on_failure()), goes_at(HOUR));
    let on_any = with(on_failure(), json!({"ttlStrategy": {"secondsAfterCompletion": 90}}));
    assert_eq!(run_under_policy(WORKFLOW, workflow("Error", 0), on_any), goes_at(90));
    let from_template = with(workflow("Failed", 0), json!({"status": {"storedWorkflowTemplateSpec": on_failure()}}));
    assert_eq!(run_under_policy(WORKFLOW, from_template, json!({})), goes_at(60));
    let archiving =
        |status| labelled(workflow("Failed", 0), json!({"workflows.argoproj.io/workflow-archiving-status": status}));
    assert_eq!(run_under_policy(WORKFLOW, archiving("Pending"), json!({})), stays(&["AwaitingArchive"]));
    assert_eq!(run_under_policy(WORKFLOW, archiving("Archived"), json!({})), goes_at(HOUR));
}

#[test]
fn a_retried_workflow_loses_the_timer_of_its_first_failure() {
    let mut world = World::under(json!({"afterFailed": "60s"}));
    world.put(WORKFLOW, "it", workflow("Failed", 0));
    world.run_until(30).put(WORKFLOW, "it", json!({"status": {"phase": "Running"}}));
    world.run_until(50).put(WORKFLOW, "it", workflow("Failed", 50));
    assert_eq!(world.run_until(DAY).deleted(), [("it", 110)]);
}
