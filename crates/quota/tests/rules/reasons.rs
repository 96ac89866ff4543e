//! The reasons that a pending Workload's status gives.

use berth_api::kueue::{LOCAL_QUEUE, WORKLOAD};
use berth_core::write::Severity;

use crate::world::*;

#[test]
fn four_waits_get_four_answers() {
    let mut world = World::new("4", json!({"queueingStrategy": "StrictFIFO"}));
    [("running", "3"), ("w1", "2"), ("w2", "1"), ("w3", "8")]
        .into_iter()
        .for_each(|(name, cpu)| world.add(workload(name, cpu)));
    world.add(ranked("w4", "1", "missing", 0));
    assert_eq!(
        ["w1", "w2", "w3", "w4"].map(|name| world.why(name)),
        [
            "Short of quota: in ClusterQueue main, pod set main needs 2 cpu of flavor default, 1 more than is free",
            "Behind in the queue: ClusterQueue main is StrictFIFO, and Workload team/w1 comes first",
            "Can never fit: in ClusterQueue main, pod set main needs 8 cpu of flavor default, but the queue can have at most 4",
            "Queue missing: LocalQueue missing does not exist",
        ]
    );
    assert_eq!(["w1", "w4"].map(|name| world.state(name, "QuotaReserved")), ["False/Pending", "False/Inadmissible"]);
    assert_eq!(world.admitter().workloads_without_queue(), 1);

    world.finish("running");
    assert_eq!(world.admitted(), ["w1", "w2"]);
    world.edit(LOCAL_QUEUE, "main", json!({"spec": {"stopPolicy": "Hold"}}));
    assert_eq!(world.why("w3"), "Queue inactive: LocalQueue main is stopped");
}

#[test]
fn an_unsupported_feature_is_named() {
    let annotated = |key: &str, value| with(workload("a", "1"), json!({"metadata": {"annotations": {key: value}}}));
    for (object, feature) in [
        (annotated("kueue.x-k8s.io/priority-boost", "5"), "priority boost (Kueue's feature gate PriorityBoost)"),
        (
            annotated("kueue.x-k8s.io/workload-allowed-resource-flavors", "a"),
            "concurrent admission (Kueue's feature gate ConcurrentAdmission)",
        ),
        (
            with(workload("a", "1"), json!({"spec": {"preemptionGates": [{"name": "a"}]}})),
            "preemption gates (Kueue's feature gate MultiKueueOrchestratedPreemption)",
        ),
        (with(workload("a", "1"), json!({"status": {"clusterName": "east"}})), "the manager's side of MultiKueue"),
    ] {
        let mut world = World::new("4", json!({}));
        world.add(object);
        world.add(sized("harmless", "1", json!({"topologyRequest": {"podIndexLabel": "index", "subGroupCount": 2}})));
        assert_eq!(world.why("a"), format!("Not supported: berth does not implement {feature}"));
        assert_eq!(world.admitted(), ["harmless"]);
    }
}

#[test]
fn an_admission_gate_or_a_hold_keeps_a_workload_out_until_it_is_lifted() {
    let mut world = World::new("4", json!({}));
    let gate = |by: Value| json!({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": by}}});
    world.add(with(workload("gated", "1"), gate(json!("x.io/budget"))));
    world.put(workload("held", "1"));
    world.mark("held", with(world.true_condition("QuotaReserved", "OnHold"), json!({"status": "False"})));
    world.run();
    assert_eq!(
        ["gated", "held"].map(|name| world.state(name, "QuotaReserved")),
        ["False/AdmissionGated", "False/OnHold"]
    );
    world.edit(WORKLOAD, "gated", gate(Value::Null));
    assert_eq!(world.admitted(), ["gated"]);
}

#[test]
fn a_finish_in_a_strict_queue_costs_a_few_writes_however_many_wait() {
    let mut world = World::new("4", json!({"queueingStrategy": "StrictFIFO"}));
    (0..300).for_each(|index| world.put(workload(&format!("w{index:03}"), ["3", "4", "1", "2"][index % 4])));
    world.run();
    for _ in 0..8 {
        world.writes.clear();
        let oldest = world.admitted()[0].to_owned();
        world.finish(&oldest);
        let written = world.writes.iter().filter(|write| write.kind == WORKLOAD).count();
        assert!(written <= 3, "{written} writes");
        let mut pending = world.all(WORKLOAD).filter(|it| !is_true(it, "QuotaReserved"));
        let mut next_reason = || pending.next().map(|it| condition(it, "QuotaReserved")["message"].as_str().unwrap());
        assert!(next_reason().unwrap().starts_with("Short of quota"));
        assert!(std::iter::from_fn(next_reason).all(|why| why.starts_with("Behind in the queue")));
    }
}

#[test]
fn pods_that_the_api_server_would_refuse_get_no_quota() {
    let resources = |it: Value| json!({"spec": {"resources": it}});
    let labels = |it: Value| json!({"metadata": {"labels": it}});
    for (template, problem) in [
        (
            resources(json!({"requests": {"cpu": 3}, "limits": {"cpu": 2}})),
            "a pod requests 3 cpu, above its limit of 2",
        ),
        (
            resources(json!({"requests": {"cpu": "500m"}})),
            "the containers request 1 cpu, above the pod's request of 500m",
        ),
        (labels(json!({"team": "a b"})), r#"in its labels, "a b" is not a valid value for team"#),
        (labels(json!({"Example.com/team": "a"})), r#"in its labels, "Example.com/team" is not a valid key"#),
        (labels(json!({"a/b/c": ""})), r#"in its labels, "a/b/c" is not a valid key"#),
        (json!({"metadata": {"annotations": {"-a": "x y"}}}), r#"in its annotations, "-a" is not a valid key"#),
        (
            json!({"metadata": {"annotations": {"a": "x".repeat(256 << 10)}}}),
            "its annotations are larger than the 256 KiB that a pod may have",
        ),
        (
            json!({"spec": {"nodeSelector": {"zone": "a,b"}}}),
            r#"in its nodeSelector, "a,b" is not a valid value for zone"#,
        ),
    ] {
        let mut world = World::new("4", json!({}));
        world.add(sized("a", "1", json!({"template": template})));
        let metadata = json!({"labels": {"x-1.io/A_b.c": "", "n": "V-1"}, "annotations": {"Example.com/note": "a b"}});
        world.add(sized("valid", "1", json!({"template": {"metadata": metadata}})));
        assert_eq!(world.why("a"), format!("Invalid: in pod set main, {problem}"));
        assert_eq!(world.admitted(), ["valid"]);
    }
}

#[test]
fn an_admission_gate_gives_one_normal_event_when_it_is_set_and_one_when_it_is_cleared() {
    for (cpu, next) in [("1", "QuotaReserved"), ("5", "Pending")] {
        let mut world = World::new("4", json!({}));
        let gate = |by: Value| json!({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": by}}});
        world.add(with(workload("a", cpu), gate(json!("x.io/budget"))));
        world.edit(WORKLOAD, "a", gate(Value::Null));
        let reasons: Vec<_> = world.events.iter().map(|event| event.reason.to_string()).take(3).collect();
        assert_eq!(reasons, ["AdmissionGated", "AdmissionGateCleared", next]);
        assert!(world.events[..2].iter().all(|event| event.severity == Severity::Normal));
    }
}
