//! Tests of the kinds that are read through tables, with the ways in which each can look finished and not be.

use berth_api::Document;
use berth_api::frameworks::*;
use berth_api::meta::Kind;
use serde_json::{Value, json};

use super::FinishOutcome::{Failed, Succeeded};
use super::Phase::{Active, Pending, Suspended, Unknown, Unrecognized};
use super::*;

const EARLY: &str = "2030-01-01T00:00:01Z";
const END: &str = "2030-01-01T00:00:09Z";

fn read(kind: Kind, object: Value) -> Result<Phase, String> {
    let (_, reader) = known_kinds().iter().find(|(known, _)| *known == kind).unwrap();
    read_with(reader, &object)
}

fn read_with(reader: &Reader, object: &Value) -> Result<Phase, String> {
    Ok(reader.read(&serde_json::from_str::<Document>(&object.to_string()).unwrap())?.phase)
}

#[track_caller]
fn check(kind: Kind, status: Value, expected: Phase) {
    assert_eq!(read(kind, json!({"status": status})), Ok(expected), "{status}");
}

fn ended(outcome: FinishOutcome) -> Phase {
    Phase::Finished(Finish { outcome, time: Ok(END.parse().unwrap()) })
}

fn untimed(outcome: FinishOutcome) -> Phase {
    Phase::Finished(Finish { outcome, time: Err(Untimed::NoTime) })
}

fn condition(r#type: &str, status: &str, reason: &str, time: &str) -> Value {
    json!({"type": r#type, "status": status, "reason": reason, "lastTransitionTime": time})
}

#[test]
fn a_pod_ends_with_its_last_container_and_nothing_else_dates_it() {
    let stopped = |time: &str| json!([{"state": {"terminated": {"finishedAt": time}}}]);
    let with =
        |phase, main, sidecar| json!({"phase": phase, "containerStatuses": main, "initContainerStatuses": sidecar});
    check(POD, with("Succeeded", stopped(EARLY), stopped(END)), ended(Succeeded));
    check(POD, with("Failed", json!([{"state": {"waiting": {}}}]), stopped(END)), ended(Failed));
    check(POD, with("Failed", stopped(EARLY), json!([{"state": {"running": {}}}])), untimed(Failed));
    check(POD, with("Failed", stopped("1970-01-01T00:00:00Z"), json!([])), untimed(Failed));
    check(POD, with("Unknown", stopped(END), json!([])), Unknown);
    check(POD, with("Running", stopped(END), json!([])), Active);
    let never_ready = json!({
        "metadata": {"creationTimestamp": EARLY, "deletionTimestamp": END},
        "status": {"phase": "Failed", "conditions": [condition("Ready", "False", "", EARLY)]},
    });
    assert_eq!(read(POD, never_ready), Ok(untimed(Failed)));
}

#[test]
fn an_aborted_volcano_job_can_be_resumed() {
    for (phase, expected) in [
        ("Completed", ended(Succeeded)),
        ("Failed", ended(Failed)),
        ("Terminated", ended(Failed)),
        ("Aborted", Suspended),
        ("Completing", Active),
        ("Terminating", Active),
        ("Aborting", Active),
        ("Restarting", Active),
        ("Pending", Pending),
        ("Hibernating", Unrecognized),
    ] {
        check(VOLCANO_JOB, json!({"state": {"phase": phase, "lastTransitionTime": END}}), expected);
    }
    check(VOLCANO_JOB, json!({"conditions": [condition("Complete", "True", "", END)]}), Pending);
}

#[test]
fn kubeflow_jobs_end_at_their_completion_time() {
    let with = |types: &[&str], time: Option<&str>| {
        let conditions: Value = types.iter().map(|r#type| condition(r#type, "True", "", EARLY)).collect();
        json!({"conditions": conditions, "completionTime": time})
    };
    for kind in KUBEFLOW_JOBS.into_iter().chain([MPI_JOB_V2]) {
        check(kind, with(&["Created", "Succeeded"], Some(END)), ended(Succeeded));
        check(kind, with(&["Restarting", "Failed"], Some(END)), ended(Failed));
        check(kind, with(&["Restarting"], Some(END)), Active);
        check(kind, with(&["Suspended"], None), Suspended);
        check(kind, with(&["Succeeded"], None), if kind == MPI_JOB_V2 { Active } else { untimed(Succeeded) });
    }
}

#[test]
fn a_train_job_without_its_runtime_has_not_failed_for_good() {
    for (r#type, reason, expected) in [
        ("Complete", "", ended(Succeeded)),
        ("Failed", "DeadlineExceeded", ended(Failed)),
        ("Failed", "TrainingRuntimeNotSupported", Pending),
        ("Suspended", "", Suspended),
    ] {
        check(TRAIN_JOB, json!({"conditions": [condition(r#type, "True", reason, END)]}), expected);
    }
    check(TRAIN_JOB, json!({"jobsStatus": [{"name": "node", "failed": 1}]}), Active);
}

#[test]
fn a_failed_app_wrapper_has_not_finished_while_its_components_exist() {
    for (phase, r#type, status, expected) in [
        ("Succeeded", "QuotaReserved", "False", ended(Succeeded)),
        ("Succeeded", "QuotaReserved", "True", untimed(Succeeded)),
        ("Failed", "ResourcesDeployed", "True", Active),
        ("Failed", "ResourcesDeployed", "False", ended(Failed)),
        ("Resetting", "ResourcesDeployed", "False", Active),
        ("Suspended", "QuotaReserved", "False", Suspended),
    ] {
        check(APP_WRAPPER, json!({"phase": phase, "conditions": [condition(r#type, status, "", END)]}), expected);
    }
}

#[test]
fn a_ray_job_goes_by_its_deployment_status() {
    for (deployment, job, expected) in [
        ("Complete", "SUCCEEDED", ended(Succeeded)),
        ("Complete", "STOPPED", ended(Failed)),
        ("Failed", "FAILED", ended(Failed)),
        ("Running", "SUCCEEDED", Active),
        ("Retrying", "FAILED", Active),
        ("Suspended", "", Suspended),
        ("Archived", "SUCCEEDED", Unrecognized),
    ] {
        check(RAY_JOB, json!({"jobDeploymentStatus": deployment, "jobStatus": job, "endTime": END}), expected);
    }
    check(RAY_JOB, json!({"jobDeploymentStatus": "ValidationFailed"}), untimed(Failed));
}

#[test]
fn a_spark_application_with_a_termination_time_may_run_again() {
    let with = |state| json!({"applicationState": {"state": state}, "terminationTime": END});
    check(SPARK_APPLICATION, with("COMPLETED"), ended(Succeeded));
    check(SPARK_APPLICATION, with("FAILED"), ended(Failed));
    for state in ["SUBMISSION_FAILED", "FAILING", "SUCCEEDING", "PENDING_RERUN", "INVALIDATING"] {
        check(SPARK_APPLICATION, with(state), Active);
    }
    check(
        SPARK_APPLICATION,
        json!({"applicationState": {"state": "FAILED"}, "terminationTime": null}),
        untimed(Failed),
    );
}

#[test]
fn a_workflow_needs_its_label_and_is_suspended_by_no_phase() {
    for (phase, completed, expected) in [
        ("Succeeded", "true", ended(Succeeded)),
        ("Failed", "true", ended(Failed)),
        ("Error", "true", ended(Failed)),
        ("Failed", "false", Active),
        ("Running", "true", Active),
    ] {
        let labels = json!({"workflows.argoproj.io/completed": completed});
        let workflow = json!({"metadata": {"labels": labels}, "status": {"phase": phase, "finishedAt": END}});
        assert_eq!(read(WORKFLOW, workflow), Ok(expected), "{phase} {completed}");
    }
    assert_eq!(read(WORKFLOW, json!({"spec": {"suspend": true}, "status": {"phase": "Running"}})), Ok(Suspended));
    for (node, expected) in [("Running", Suspended), ("Succeeded", Active)] {
        check(WORKFLOW, json!({"phase": "Running", "nodes": {"a": {"type": "Suspend", "phase": node}}}), expected);
    }
}

#[test]
fn a_tekton_failure_is_a_false_condition() {
    for kind in TEKTON_RUNS {
        for (status, reason, expected) in [
            ("True", "Succeeded", ended(Succeeded)),
            ("False", "Cancelled", ended(Failed)),
            ("False", "PipelineRunTimeout", ended(Failed)),
            ("Unknown", "CancelledRunningFinally", Active),
            ("Unknown", "PipelineRunStopping", Active),
            ("Unknown", "ToBeRetried", Active),
        ] {
            let conditions = |time| [condition("Succeeded", status, reason, time)];
            check(kind, json!({"conditions": conditions(EARLY), "completionTime": END}), expected);
            check(kind, json!({"conditions": conditions(END)}), expected);
        }
        assert_eq!(read(kind, json!({"spec": {"status": "Cancelled"}})), Ok(Pending));
    }
}

#[test]
fn a_field_of_the_wrong_type_is_named() {
    let error = read(VOLCANO_JOB, json!({"status": {"state": "Completed"}})).unwrap_err();
    assert!(error.starts_with(".status.state.phase: invalid type"), "{error}");
}

#[test]
fn a_custom_kind_is_read_as_its_policy_says() {
    let reader = |lifecycle| Reader::Table(Table::custom(&serde_json::from_value(lifecycle).unwrap()).unwrap());
    let by_field = reader(json!({
        "succeeded": [{"field": ".status.done", "values": ["true"]}],
        "failed": [{"condition": "Healthy", "status": "False"}],
        "finishedAt": ".status.times.end",
    }));
    let unhealthy = [condition("Healthy", "False", "", EARLY)];
    for (status, expected) in [
        (json!({"done": true, "times": {"end": END}}), ended(Succeeded)),
        (json!({"done": true, "conditions": unhealthy, "times": {"end": END}}), ended(Failed)),
        (json!({"conditions": unhealthy}), untimed(Failed)),
        (json!({"done": false, "times": {"end": END}}), Unknown),
    ] {
        assert_eq!(read_with(&by_field, &json!({"status": status})), Ok(expected), "{status}");
    }
    let by_condition = reader(json!({"succeeded": [{"condition": "Done"}]}));
    let done = json!({"status": {"conditions": [condition("Done", "True", "", END)]}});
    assert_eq!(read_with(&by_condition, &done), Ok(ended(Succeeded)));
}
