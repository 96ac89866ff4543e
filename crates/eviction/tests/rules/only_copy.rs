//! Tests that the only serving copy is kept. The task for cluster `old` was created at second 0, and its deadline has
//! passed.

use berth_api::meta::ObjectReference;
use berth_core::write::Severity;
use berth_eviction_rules::ReleaseCause::{Confirmed, Expired};
use berth_eviction_rules::TaskDecision::{Keep, Release};

use crate::*;

const YEAR: i64 = 365 * 86_400;
const KEPT: TaskDecision = Keep(KeepReason::OnlyCopy);
const GONE: TaskDecision = Release(Expired);

fn report(cluster: &str, health: &str, status: Value) -> Value {
    json!({"clusterName": cluster, "health": health, "status": status})
}

/// A binding whose old copy is Healthy with all replicas and whose target has reported nothing, changed by `edit`.
fn stranded(settings: Settings, edit: impl FnOnce(&mut Value)) -> Evictions {
    let evictions = binding_under(settings, json!([task("old", 0, None)]), |binding| {
        binding["spec"]["clusters"][0]["replicas"] = json!(4);
        binding["status"]["aggregatedStatus"] = json!([report("old", "Healthy", json!({"availableReplicas": 4}))]);
        edit(binding);
    });
    evictions.unwrap()
}

fn decision(settings: Settings, edit: impl FnOnce(&mut Value)) -> TaskDecision {
    decisions(&stranded(settings, edit), at(YEAR))[0]
}

#[test]
fn it_is_kept_with_a_warning_and_no_end_whatever_keeps_the_targets_from_serving() {
    let causes: [fn(&mut Value); 3] = [
        |_| {},
        |binding| binding["spec"]["clusters"] = json!([]),
        |binding| binding["status"]["schedulerObservedGeneration"] = json!(2),
    ];
    for cause in causes {
        let evictions = stranded(SAFE, cause);
        assert_eq!([600, 601, YEAR].map(|now| decisions(&evictions, at(now))[0]), [awaiting(600), KEPT, KEPT]);
        let assessment = evictions.assess(at(601));
        let told = &assessment.explanations(&ObjectReference::default())[0];
        assert_eq!((&*told.reason, told.severity, assessment.wake_at()), ("OnlyCopyKept", Severity::Warning, None));
    }
}

#[test]
fn it_goes_once_any_target_serves() {
    for (health, status, expected) in [
        ("Healthy", json!({"replicas": 4, "availableReplicas": 1}), GONE),
        ("Healthy", json!({"replicas": 4}), KEPT),
        ("Unhealthy", json!({"replicas": 4, "availableReplicas": 1}), KEPT),
        ("Unknown", json!({"availableReplicas": 4}), KEPT),
    ] {
        let new = report("new", health, status);
        let add = |binding: &mut Value| binding["status"]["aggregatedStatus"].as_array_mut().unwrap().push(new.clone());
        assert_eq!(decision(SAFE, add), expected, "{new}");
    }
}

#[test]
fn an_old_copy_that_does_not_serve_goes_at_its_deadline() {
    for (api_version, health, status, expected) in [
        ("apps/v1", "Healthy", json!({"replicas": 4}), GONE),
        ("apps/v1", "Unhealthy", json!({"replicas": 4}), GONE),
        ("apps/v1", "Unhealthy", json!({"replicas": 4, "availableReplicas": 3}), KEPT),
        ("example.com/v1", "Healthy", json!(null), KEPT),
        ("example.com/v1", "Unknown", json!(null), KEPT),
        ("example.com/v1", "Unhealthy", json!({"replicas": 4}), GONE),
        ("example.com/v1", "Healthy", json!({"replicas": 4, "readyReplicas": 0}), GONE),
        ("example.com/v1", "Healthy", json!({"replicas": 0}), GONE),
    ] {
        let old = report("old", health, status);
        let evictions = stranded(SAFE, |binding| {
            binding["spec"]["resource"]["apiVersion"] = json!(api_version);
            binding["status"]["aggregatedStatus"] = json!([old]);
        });
        assert_eq!(decisions(&evictions, at(601)), [expected], "{api_version} {old}");
    }
}

#[test]
fn each_task_goes_by_its_own_copy_and_its_own_terms() {
    let with_field = |field: &str, value| decision(SAFE, |it| it["spec"]["gracefulEvictionTasks"][0][field] = value);
    assert_eq!(with_field("suppressDeletion", json!(false)), Release(Confirmed));
    assert_eq!(with_field("purgeMode", json!("Directly")), GONE);
    let tasks = json!([task("dead", 0, None), task("old", 0, None)]);
    assert_eq!(decisions(&stranded(SAFE, |it| it["spec"]["gracefulEvictionTasks"] = tasks), at(601)), [GONE, KEPT]);
}

#[test]
fn only_the_upstream_assessment_and_the_annotation_false_let_it_expire() {
    assert_eq!(decision(UPSTREAM, |_| {}), GONE);
    assert_eq!(decision(Settings { holds: true, ..SAFE }, |_| {}), KEPT);
    for (value, expected) in [("false", GONE), ("true", KEPT), ("2h", KEPT)] {
        let annotations = json!({"berth.dev/hold-without-replacement": value});
        assert_eq!(decision(SAFE, |binding| binding["metadata"]["annotations"] = annotations), expected, "{value}");
    }
}
