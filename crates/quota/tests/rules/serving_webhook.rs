//! The webhook's stamps and denials for Deployments, StatefulSets and LeaderWorkerSets.

use berth_api::frameworks::LEADER_WORKER_SET;
use berth_api::kueue::pods::{GROUP_SERVING_ANNOTATION, MANAGED_LABEL, SUSPENDING_PARENT_ANNOTATION};
use berth_integrations::WebhookDecision;
use berth_testbed::objects::QUEUE_LABEL;

use crate::serving_sets::LWS_FRAMEWORK;
use crate::webhook::{Surroundings, assert_denied};
use crate::world::*;

const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "LeaderWorkerSet"];

fn pod_spec(image: &str, cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "image": image, "resources": {"requests": {"cpu": cpu}}}]})
}

/// The patch that lays `template` over the pod template of a set, or over that of its workers.
fn in_template(kind: &str, template: Value) -> Value {
    match kind {
        "LeaderWorkerSet" => json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": template}}}),
        _ => json!({"spec": {"template": template}}),
    }
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn unlabelled(kind: &str) -> Value {
    let api_version = if kind == "LeaderWorkerSet" { LEADER_WORKER_SET.api_version } else { "apps/v1" };
    with(objects::named(api_version, kind, TEAM, "a"), in_template(kind, json!({"spec": pod_spec("server:1", "1")})))
}

fn submitted(kind: &str) -> Value {
    with(unlabelled(kind), labels(json!({QUEUE_LABEL: "main"})))
}

fn ready(set: Value) -> Value {
    with(set, json!({"status": {"readyReplicas": 1}}))
}

/// The answer to a merge patch of a stored set.
fn update(stored: &Value, patch: &Value) -> Result<Value, String> {
    Surroundings::default().admit(stored, &berth_core::write::merged(stored.clone(), patch))
}

fn stored(kind: &str) -> Value {
    Surroundings::default().create(&submitted(kind)).unwrap()
}

#[test]
fn each_kind_gets_exactly_kueues_stamp_once() {
    let inherited = json!({QUEUE_LABEL: "main", PRIORITY_LABEL: "urgent"});
    let of_group = json!({SUSPENDING_PARENT_ANNOTATION: LWS_FRAMEWORK, GROUP_SERVING_ANNOTATION: "true"});
    let stamps = [
        json!({
            "labels": with(inherited.clone(), json!({MANAGED_LABEL: "true"})),
            "annotations": {SUSPENDING_PARENT_ANNOTATION: "deployment"},
        }),
        json!({"annotations": {SUSPENDING_PARENT_ANNOTATION: "statefulset"}}),
        json!({"labels": inherited, "annotations": of_group}),
    ];
    let webhook = Surroundings::default();
    for (kind, stamp) in KINDS.into_iter().zip(stamps) {
        let set = with(unlabelled(kind), labels(inherited.clone()));
        let stamped = with(set.clone(), in_template(kind, json!({"metadata": stamp})));
        assert_eq!(webhook.create(&set).as_ref(), Ok(&stamped));
        assert_eq!(webhook.admit(&stamped, &set).as_ref(), Ok(&stamped), "an update cannot take the stamp off");
        assert_eq!(webhook.validate(&Value::Null, &stamped), WebhookDecision::ALLOW);
        assert!(matches!(webhook.validate(&Value::Null, &set), WebhookDecision::Deny(_)));
        assert_eq!(webhook.decide(&Value::Null, &unlabelled(kind)), WebhookDecision::ALLOW);
        let beside_kueue = Surroundings { is_standing_down: true, ..Surroundings::default() };
        assert_eq!(beside_kueue.create(&set), Ok(stamped));
    }
}

#[test]
fn workers_are_numbered_after_a_leader_that_has_its_own_template_and_pod_set_group() {
    let offsets = |annotations: Value| {
        let worker = json!({"metadata": {"annotations": annotations}});
        let leader = with(worker.clone(), json!({"spec": pod_spec("server:1", "1")}));
        let templates = json!({"leaderTemplate": leader, "workerTemplate": worker});
        let set = with(submitted("LeaderWorkerSet"), json!({"spec": {"leaderWorkerTemplate": templates}}));
        let stamped = Surroundings::default().create(&set).unwrap();
        ["leaderTemplate", "workerTemplate"].map(|role| {
            let annotations = &stamped["spec"]["leaderWorkerTemplate"][role]["metadata"]["annotations"];
            assert_eq!(annotations[SUSPENDING_PARENT_ANNOTATION], LWS_FRAMEWORK);
            annotations["kueue.x-k8s.io/pod-index-offset"].clone()
        })
    };
    assert_eq!(offsets(json!({})), [Value::Null, json!("1")]);
    let group = json!({"kueue.x-k8s.io/podset-group-name": "g", "kueue.x-k8s.io/podset-required-topology": "rack"});
    assert_eq!(offsets(group), [Value::Null, Value::Null]);
}

#[test]
fn a_stateful_set_keeps_the_stamp_of_another_framework_if_that_gates_its_pods() {
    for (given, kept) in [(LWS_FRAMEWORK, LWS_FRAMEWORK), ("deployment", "statefulset"), ("berth-job", "statefulset")] {
        let stamp = |name| {
            in_template("StatefulSet", json!({"metadata": {"annotations": {SUSPENDING_PARENT_ANNOTATION: name}}}))
        };
        let created = Surroundings::default().create(&with(submitted("StatefulSet"), stamp(given)));
        assert_eq!(created, Ok(with(submitted("StatefulSet"), stamp(kept))));
    }
}

#[test]
fn the_queue_is_never_removed_and_is_fixed_while_pods_are_ready() {
    for kind in KINDS {
        let (waiting, running) = (stored(kind), ready(stored(kind)));
        assert_denied(update(&waiting, &labels(json!({QUEUE_LABEL: null}))), "cannot be removed");
        assert_denied(update(&waiting, &labels(json!({QUEUE_LABEL: "No_Name"}))), "no LocalQueue can be named");
        for change in [labels(json!({QUEUE_LABEL: "other"})), labels(json!({PRIORITY_LABEL: "urgent"}))] {
            assert!(update(&waiting, &change).is_ok());
            assert_denied(update(&running, &change), "while it has ready pods");
        }
        assert_denied(
            update(&ready(unlabelled(kind)), &labels(json!({QUEUE_LABEL: "main"}))),
            "while it has ready pods",
        );
    }
}

#[test]
fn a_running_set_may_be_scaled_and_rolled_but_its_pods_keep_their_size() {
    for kind in KINDS {
        let running = ready(stored(kind));
        let with_pods = |spec: Value| update(&running, &in_template(kind, json!({"spec": spec})));
        assert!(update(&running, &json!({"spec": {"replicas": 4}})).is_ok());
        assert!(with_pods(with(pod_spec("server:2", "1000m"), json!({"tolerations": []}))).is_ok());
        let changes = [
            (pod_spec("server:1", "2"), ".spec.containers[0].resources.requests cannot be changed"),
            (json!({"nodeSelector": {"pool": "a"}}), ".spec.nodeSelector cannot be changed"),
            (json!({"initContainers": [{"name": "first"}]}), ".spec.initContainers cannot be changed"),
        ];
        for (spec, why) in changes {
            if kind == "Deployment" { assert!(with_pods(spec).is_ok()) } else { assert_denied(with_pods(spec), why) }
        }
    }
    let in_group = |patch| update(&stored("LeaderWorkerSet"), &json!({"spec": {"leaderWorkerTemplate": patch}}));
    assert_denied(in_group(json!({"size": 2})), ".size cannot be changed");
    assert_denied(in_group(json!({"leaderTemplate": {}})), ".leaderTemplate cannot be changed");
}

#[test]
fn a_set_that_could_never_be_queued_is_denied_with_the_field() {
    let create = |kind, patch| Surroundings::default().create(&with(submitted(kind), patch));
    assert_denied(create("LeaderWorkerSet", json!({"spec": {"replicas": -1}})), ".spec.replicas");
    assert_denied(create("LeaderWorkerSet", json!({"spec": {"replicas": 10_001}})), ".spec.replicas");
    assert_denied(
        create("StatefulSet", in_template("StatefulSet", labels(json!({MANAGED_LABEL: "true"})))),
        MANAGED_LABEL,
    );
    assert_denied(
        create("Deployment", json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}})),
        "elastic",
    );
}

#[test]
fn the_default_queue_takes_a_changed_set_unless_that_would_restart_ready_pods() {
    let webhook =
        Surroundings { objects: vec![objects::local_queue(TEAM, "default", "main")], ..Surroundings::default() };
    for kind in KINDS {
        let (idle, running) = (unlabelled(kind), ready(unlabelled(kind)));
        assert_eq!(webhook.admit(&idle, &idle).unwrap()["metadata"]["labels"][QUEUE_LABEL], "default");
        assert_eq!(webhook.admit(&running, &running), Ok(running));
    }
}

#[test]
fn a_paused_deployment_does_not_gain_a_queue_since_its_pods_would_come_from_the_old_template() {
    let paused = with(unlabelled("Deployment"), json!({"spec": {"paused": true}}));
    let label = labels(json!({QUEUE_LABEL: "main"}));
    assert_denied(update(&paused, &label), "while spec.paused is true");
    assert!(update(&paused, &with(label, json!({"spec": {"paused": false}}))).is_ok());
    let webhook =
        Surroundings { objects: vec![objects::local_queue(TEAM, "default", "main")], ..Surroundings::default() };
    assert_eq!(webhook.admit(&paused, &paused), Ok(paused));
}
