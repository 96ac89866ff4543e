//! Tests of the cases in which berth decides differently from Karmada.

use berth_api::meta::ObjectReference;
use berth_eviction_rules::ReleaseCause::{Expired, Replaced};
use berth_eviction_rules::TaskDecision::{Keep, Release};

use crate::*;

/// The decisions of the safe and the upstream mode on one task that was created at second 0.
fn both(period: Option<i32>, now: i64, edit: impl Fn(&mut Value)) -> [TaskDecision; 2] {
    [SAFE, UPSTREAM].map(|it| decisions(&binding_under(it, json!([task("a", 0, period)]), &edit).unwrap(), at(now))[0])
}

fn explanations(evictions: &Evictions, now: i64) -> Vec<String> {
    let events = evictions.assess(at(now)).explanations(&ObjectReference::default());
    events.into_iter().map(|event| format!("{}: {}", event.reason, event.message)).collect()
}

fn serving(binding: &mut Value, assigned: i32, status: &Value) {
    heal(binding);
    binding["spec"]["clusters"][0]["replicas"] = json!(assigned);
    binding["status"]["aggregatedStatus"][0]["status"] = status.clone();
}

fn unacknowledged(binding: &mut Value) {
    binding["status"]["schedulerObservedGeneration"] = json!(2);
}

fn unschedulable(binding: &mut Value) {
    unacknowledged(binding);
    binding["spec"]["clusters"] = json!([]);
    binding["status"]["conditions"] = json!([{"type": "Scheduled", "status": "False", "reason": "NoClusterFit"}]);
}

#[test]
fn health_from_before_the_scale_up_releases_nothing() {
    for (api_version, kind, status, is_released) in [
        ("apps/v1", "Deployment", json!({"replicas": 2, "availableReplicas": 2}), false),
        ("apps/v1", "Deployment", json!({"replicas": 4, "readyReplicas": 4}), false),
        ("apps/v1", "Deployment", json!({"observedGeneration": 1}), false),
        ("apps/v1", "Deployment", json!({"availableReplicas": 4}), true),
        ("apps/v1", "StatefulSet", json!({"availableReplicas": 5}), true),
        ("apps/v1", "StatefulSet", json!(null), false),
        ("apps.kruise.io/v1alpha1", "CloneSet", json!({"replicas": 4, "availableReplicas": 3}), false),
        ("example.com/v1", "Deployment", json!({"phase": "Up"}), true),
        ("example.com/v1", "Database", json!({"replicas": 4, "readyReplicas": 2}), false),
        ("example.com/v1", "Database", json!({"replicas": 2}), false),
        ("example.com/v1", "Database", json!({"replicas": ["a", "b"]}), true),
        ("batch/v1", "Job", json!({"active": 1}), true),
    ] {
        let edit = |binding: &mut Value| {
            serving(binding, 4, &status);
            binding["spec"]["resource"] = json!({"apiVersion": api_version, "kind": kind, "name": "app"});
        };
        let expected = if is_released { Release(Replaced) } else { awaiting(600) };
        assert_eq!(both(None, 1, edit), [expected, Release(Replaced)], "{kind} {status}");
    }
    assert_eq!(both(None, 601, |it| serving(it, 4, &json!({}))), [Release(Expired), Release(Replaced)]);
}

#[test]
fn a_target_that_stays_healthy_at_a_smaller_size_of_its_own_is_a_replacement() {
    let sized = |holds, existing: i32, scheduled: i64| {
        let evictions = binding_under(Settings { holds, ..SAFE }, json!([task("a", 0, None)]), |binding| {
            serving(binding, 4, &json!({"replicas": existing, "availableReplicas": 2}));
            binding["status"]["lastScheduledTime"] = json!(at(scheduled).to_string());
        });
        evictions.unwrap()
    };
    for holds in [false, true] {
        let evictions = sized(holds, 2, 0);
        assert_eq!([600, 601].map(|now| decisions(&evictions, at(now))[0]), [awaiting(600), Release(Replaced)]);
        let events = edit(&evictions, at(601)).unwrap().events;
        assert_eq!(events.iter().map(|it| &it.reason).collect::<Vec<_>>(), ["EvictWorkloadFromClusterSucceed"; 2]);
    }
    assert_eq!(decisions(&sized(false, 3, 0), at(601)), [Release(Expired)], "one of its own is missing");
    assert_eq!(decisions(&sized(true, 2, 5000), at(5001)), [awaiting(5060)], "it may not have heard of the others yet");
}

#[test]
fn counts_do_not_stand_in_for_health() {
    let edit = |binding: &mut Value| {
        serving(binding, 4, &json!({"availableReplicas": 4}));
        binding["status"]["aggregatedStatus"][0]["health"] = json!("Unknown");
    };
    assert_eq!(both(None, 1, edit), [awaiting(600); 2]);
}

#[test]
fn no_target_is_not_healthy() {
    let no_target = |binding: &mut Value| binding["spec"]["clusters"] = json!([]);
    assert_eq!(both(None, 1, no_target), [awaiting(600), Release(Replaced)]);
    assert_eq!(both(None, 601, no_target)[0], Release(Expired));
}

#[test]
fn a_short_period_lasts_until_the_scheduler_has_tried_or_a_minute_more() {
    let gone = Release(Expired);
    assert_eq!(both(Some(5), 6, unacknowledged), [Keep(KeepReason::Scheduler { until: at(65) }), gone]);
    assert_eq!(both(Some(5), 66, unacknowledged), [gone; 2]);
    assert_eq!(both(Some(5), 6, unschedulable), [gone; 2]);
    assert_eq!(both(Some(5), 6, |_| {}), [gone; 2]);
    assert_eq!(both(None, 601, unacknowledged), [gone; 2], "the usual period is not short");
    let waiting = binding_under(SAFE, json!([task("a", 0, Some(5))]), unacknowledged).unwrap();
    assert_eq!(waiting.assess(at(6)).wake_at(), Some(at(65) + TICK));
}

#[test]
fn expiry_without_a_replacement_adds_a_warning_to_karmadas_events() {
    let events = |settings, task: Value, change: fn(&mut Value)| {
        edit(&binding_under(settings, json!([task]), change).unwrap(), at(601)).unwrap().events
    };
    let reasons = |settings, change| {
        events(settings, task("a", 0, None), change)
            .iter()
            .map(|it| format!("{} {}", it.about.name, it.reason))
            .collect::<Vec<_>>()
    };
    let usual = ["web EvictWorkloadFromClusterSucceed", "app EvictWorkloadFromClusterSucceed"];
    let warned = ["web EvictedWithoutReplacement", usual[0], "app EvictedWithoutReplacement", usual[1]];
    assert_eq!(reasons(SAFE, unschedulable), warned);
    assert_eq!(reasons(SAFE, heal), usual);
    assert_eq!(reasons(UPSTREAM, unschedulable), usual);

    let mut stateful = task("a", 0, None);
    (stateful["purgeMode"], stateful["preservedLabelState"]) = (json!("Directly"), json!({"checkpoint": "7"}));
    let message = &events(SAFE, stateful, |_| {})[0].message;
    assert!(message.ends_with("without the preserved labels, while the one there may still run"), "{message}");
}

#[test]
fn a_hold_comes_from_the_flag_or_the_annotation_and_ends() {
    const DAY: i64 = 86_400;
    for (mode, flag, annotation, held_for) in [
        (Mode::Safe, true, None, DAY),
        (Mode::Safe, false, Some("true"), DAY),
        (Mode::Safe, true, Some("false"), 0),
        (Mode::Safe, false, Some("3d"), 3 * DAY),
        (Mode::Safe, false, Some("yes"), DAY),
        (Mode::Upstream, false, Some("true"), 0),
    ] {
        let evictions = binding_under(Settings { mode, holds: flag, ..SAFE }, json!([task("a", 0, None)]), |binding| {
            unschedulable(binding);
            binding["metadata"]["annotations"] =
                Value::from_iter(annotation.map(|it| ("berth.dev/hold-without-replacement", it)));
        });
        let (evictions, end) = (evictions.unwrap(), at(600 + held_for));
        let kept = if held_for > 0 { Keep(KeepReason::Hold { until: end }) } else { awaiting(600) };
        assert_eq!([decisions(&evictions, end), decisions(&evictions, end + TICK)], [[kept], [Release(Expired)]]);
        assert_eq!(
            explanations(&evictions, 1).iter().any(|it| it.starts_with("InvalidHold")),
            annotation == Some("yes")
        );
    }
    let replaced = binding_under(Settings { holds: true, ..SAFE }, json!([task("a", 0, None)]), heal).unwrap();
    assert_eq!(decisions(&replaced, at(700)), [Release(Replaced)]);
}

#[test]
fn an_explanation_names_the_cluster_the_replicas_and_the_deadline() {
    let evictions = binding_under(SAFE, json!([task("a", 0, None)]), |binding| {
        serving(binding, 4, &json!({"availableReplicas": 1}));
        binding["spec"]["clusters"].as_array_mut().unwrap().push(json!({"name": "silent"}));
    });
    let expected = "AwaitingReplicas: The task for cluster a is kept: cluster new lacks 3 of 4 replicas, cluster silent has \
                    not reported. The deadline is 2027-01-15T08:10:00Z";
    assert_eq!(explanations(&evictions.unwrap(), 1), [expected]);
}
