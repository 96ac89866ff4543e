use berth_api::batch::Job;
use berth_api::jobset::JobSet;
use berth_api::kueue::Workload;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn read<W: Work + DeserializeOwned>(spec: Value, status: Value) -> Lifecycle {
    serde_json::from_value::<W>(json!({"spec": spec, "status": status})).unwrap().lifecycle()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// True conditions, the first dated at second 1, the next at second 2.
fn holding(types: &[&str]) -> Value {
    let dated = types.iter().zip(1..);
    dated
        .map(|(r#type, second)| {
            json!({"type": r#type, "status": "True", "reason": "Why", "lastTransitionTime": at(second).to_string()})
        })
        .collect()
}

fn ended(outcome: FinishOutcome, time: Result<i64, Untimed>) -> Phase {
    Phase::Finished(Finish { outcome, time: time.map(at) })
}

fn summary(lifecycle: &Lifecycle) -> (Phase, &str) {
    (lifecycle.phase, lifecycle.deciding.as_ref().map_or("", |condition| &condition.r#type))
}

#[test]
fn job_set_phases() {
    use FinishOutcome::{Failed, Succeeded};
    const STARTING: &str = "StartupPolicyInProgress";
    for (terminal, conditions, suspend, expected) in [
        ("Failed", &["Completed", "Failed"][..], false, (ended(Failed, Ok(2)), "Failed")),
        ("Completed", &["Completed", "Failed"], false, (ended(Succeeded, Ok(1)), "Completed")),
        ("Completed", &[], false, (ended(Succeeded, Err(Untimed::NoCondition)), "")),
        ("Failed", &["Completed"], false, (ended(Failed, Err(Untimed::Conflict)), "")),
        ("Cancelled", &["Completed"], false, (Phase::Unrecognized, "")),
        ("", &["Completed", "Failed"], false, (ended(Failed, Ok(2)), "Failed")),
        ("", &["Suspended", "Completed"], true, (ended(Succeeded, Ok(2)), "Completed")),
        ("", &["Complete"], false, (Phase::Unknown, "")),
        ("", &["Suspended", STARTING], false, (Phase::Active, STARTING)),
        ("", &["Suspended", STARTING], true, (Phase::Suspended, "Suspended")),
        ("", &["RestartingJobSet", "Suspended"], false, (Phase::Suspended, "Suspended")),
        ("", &[STARTING, "RestartingJobSet"], true, (Phase::Active, "RestartingJobSet")),
        ("", &[STARTING], true, (Phase::Active, STARTING)),
        ("", &[], true, (Phase::Unknown, "")),
    ] {
        let status = json!({"terminalState": terminal, "conditions": holding(conditions)});
        assert_eq!(
            summary(&read::<JobSet>(json!({"suspend": suspend}), status)),
            expected,
            "{terminal} {conditions:?}"
        );
    }
}

#[test]
fn job_set_children() {
    let spec = json!({"replicatedJobs": [{"replicas": 3}, {}, {"replicas": 0}]});
    let with = |roles: Value| read::<JobSet>(spec.clone(), json!({"replicatedJobsStatus": roles}));
    let unreported = with(json!(null));
    assert_eq!(
        (unreported.phase, unreported.declared_children, unreported.observed_children),
        (Phase::Unknown, 4, None)
    );
    for idle in [json!([]), json!([{"name": "a"}]), json!([{"active": 2}])] {
        let idle = with(idle);
        assert_eq!((idle.phase, idle.observed_children), (Phase::Pending, Some(Children::default())));
    }
    let busy = with(json!([{"name": "a", "failed": 1}, {"name": "b", "failed": 1, "suspended": 1}]));
    let counted = Children { failed: 2, suspended: 1, ..Children::default() };
    assert_eq!((busy.phase, busy.observed_children), (Phase::Active, Some(counted)));
}

#[test]
fn job_phases() {
    for (conditions, succeeded, expected) in [
        (&["SuccessCriteriaMet", "Complete"][..], 1, (ended(FinishOutcome::Succeeded, Ok(2)), "Complete")),
        (&["FailureTarget", "Failed"], 1, (ended(FinishOutcome::Failed, Ok(2)), "Failed")),
        (&["SuccessCriteriaMet"], 1, (Phase::Active, "SuccessCriteriaMet")),
        (&["Suspended", "FailureTarget"], 0, (Phase::Active, "FailureTarget")),
        (&["Completed"], 1, (Phase::Active, "")),
        (&["Suspended"], 1, (Phase::Suspended, "Suspended")),
        (&[], 0, (Phase::Pending, "")),
    ] {
        let status = json!({"conditions": holding(conditions), "succeeded": succeeded});
        assert_eq!(summary(&read::<Job>(json!({}), status)), expected, "{conditions:?}");
    }
}

#[test]
fn job_children() {
    let new = read::<Job>(json!({"parallelism": 5, "completions": 3}), json!({}));
    assert_eq!((new.declared_children, new.observed_children), (3, None));
    let seen = read::<Job>(json!({"parallelism": 5}), json!({"ready": 0}));
    assert_eq!((seen.declared_children, seen.observed_children), (5, Some(Children::default())));
}

#[test]
fn workload_phases() {
    for (reason, outcome) in [
        ("Succeeded", FinishOutcome::Succeeded),
        ("Failed", FinishOutcome::Failed),
        ("OutOfSync", FinishOutcome::Undetermined),
        ("WorkloadSliceReplaced", FinishOutcome::Undetermined),
    ] {
        let mut conditions = holding(&["Admitted", "Finished"]);
        conditions[1]["reason"] = reason.into();
        let lifecycle = read::<Workload>(json!({}), json!({"conditions": conditions}));
        assert_eq!((lifecycle.phase, lifecycle.deciding.unwrap().reason.as_str()), (ended(outcome, Ok(2)), reason));
    }
    for (active, conditions, expected) in [
        (true, &[][..], Phase::Pending),
        (true, &["QuotaReserved"], Phase::Pending),
        (true, &["Admitted", "Evicted"], Phase::Active),
        (true, &["Evicted"], Phase::Pending),
        (false, &["Evicted"], Phase::Suspended),
    ] {
        let lifecycle = read::<Workload>(json!({"active": active}), json!({"conditions": holding(conditions)}));
        assert_eq!(lifecycle.phase, expected, "{conditions:?}");
    }
}
