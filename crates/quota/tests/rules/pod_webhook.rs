//! The webhook's rules for pods, and for the LocalQueue named `default`.

use std::collections::BTreeSet;

use berth_api::kueue::pods::{ADMISSION_GATE, MANAGED_FINALIZER, MANAGED_LABEL, ROLE_HASH_ANNOTATION, TOPOLOGY_GATE};
use berth_core::json::items;
use berth_core::write::merged;
use berth_integrations::{WebhookDecision, webhooks_for_default_queues};
use berth_testbed::framework_cases;
use berth_testbed::objects::QUEUE_LABEL;

use crate::ancestors::{bare, queued, under};
use crate::webhook::{Surroundings, annotation, assert_denied, label, suspended};
use crate::world::*;

pub(crate) fn plain_pod() -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    with_spec("v1", "Pod", TEAM, "pod", json!({"containers": [container], "priority": 0}))
}

pub(crate) fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).contains(&json!({"name": ADMISSION_GATE}))
}

fn create(pod: Value) -> Value {
    Surroundings::default().create(&pod).unwrap()
}

fn in_group(total: &str) -> Value {
    with(label("pod-group-name", "group"), annotation("pod-group-total-count", total))
}

fn ungated() -> Value {
    json!({"spec": {"schedulingGates": null}})
}

#[test]
fn a_queued_pod_gets_the_label_the_finalizer_both_gates_and_its_hash_once() {
    let own = json!({"metadata": {"finalizers": ["a.io/b"]}, "spec": {"schedulingGates": [{"name": "a.io/b"}]}});
    let pod = with(queued(plain_pod()), own);
    let expected = json!({
        "metadata": {
            "labels": {MANAGED_LABEL: "true"},
            "annotations": {ROLE_HASH_ANNOTATION: "4576969b"},
            "finalizers": ["a.io/b", MANAGED_FINALIZER],
        },
        "spec": {"schedulingGates": [{"name": "a.io/b"}, {"name": ADMISSION_GATE}, {"name": TOPOLOGY_GATE}]},
    });
    let (around, created) = (Surroundings::default(), create(pod.clone()));
    assert_eq!(created, merged(pod.clone(), &expected));
    assert_eq!(around.decide(&Value::Null, &created), WebhookDecision::ALLOW);
    assert_eq!(around.validate(&Value::Null, &created), WebhookDecision::ALLOW);
    assert!(matches!(around.validate(&Value::Null, &pod), WebhookDecision::Deny(why) if why.contains("lacks the")));
    assert_eq!(create(plain_pod()), plain_pod());
}

#[test]
fn the_role_hashes_are_those_that_kueue_gave() {
    let mut hashes = BTreeSet::new();
    for case in framework_cases::cases().unwrap() {
        let objects = case.create_objects(|object| Ok(with(object, json!({"metadata": {"uid": "1"}})))).unwrap();
        for recorded in objects.iter().filter(|it| it["kind"] == "Pod") {
            let hash = recorded["metadata"]["annotations"][ROLE_HASH_ANNOTATION].as_str().unwrap_or_default();
            if hash.len() == 8 && hash.chars().all(|c| c.is_ascii_hexdigit()) {
                let created = create(merged(queued(plain_pod()), &json!({"spec": recorded["spec"]})));
                assert_eq!(created["metadata"]["annotations"][ROLE_HASH_ANNOTATION], hash, "{}", case.name);
                hashes.insert(hash.to_owned());
            }
        }
    }
    assert!(hashes.len() >= 15, "{hashes:?}");
}

#[test]
fn a_pod_keeps_a_role_that_it_names_and_gets_its_index() {
    let index = with(annotation("pod-group-pod-index-label", "rank"), json!({"metadata": {"labels": {"rank": "3"}}}));
    let created = create(with(with(queued(plain_pod()), index), annotation("role-hash", "worker")));
    assert_eq!(created["metadata"]["annotations"][ROLE_HASH_ANNOTATION], "worker");
    assert_eq!(created["metadata"]["labels"]["kueue.x-k8s.io/pod-group-pod-index"], "3");
}

#[test]
fn a_pod_that_names_a_suspending_parent_is_only_gated_unless_that_is_berth_job() {
    let of = |parent: &str| with(plain_pod(), annotation("pod-suspending-parent", parent));
    let created = create(of("statefulset"));
    assert!(is_gated(&created) && created["metadata"]["annotations"][ROLE_HASH_ANNOTATION] == "4576969b");
    assert!(created["metadata"]["finalizers"].is_null() && created["metadata"]["labels"].is_null());

    let job = queued(bare(objects::VOLCANO_JOB, "Job", "gang"));
    let (genuine, forged) = (under(&job, queued(of("berth-job"))), queued(of("berth-job")));
    let around = Surroundings { objects: vec![job], is_from_controller: true, ..Surroundings::default() };
    assert_eq!(around.create(&genuine).as_ref(), Ok(&genuine));
    assert_eq!(create(forged)["metadata"]["labels"][MANAGED_LABEL], "true");
    // Kueue has gated this one, and berth-job ungates it.
    let gated = with(genuine.clone(), json!({"spec": {"schedulingGates": [{"name": ADMISSION_GATE}]}}));
    Surroundings::default().admit(&gated, &genuine).unwrap();
}

#[test]
fn the_marks_of_a_started_pod_let_no_copy_of_it_by() {
    let marks = with(with(label("podset", "main"), label("managed", "true")), annotation("workload", "other"));
    assert_eq!(create(with(queued(plain_pod()), marks)), create(queued(plain_pod())));
    let unqueued = with(plain_pod(), json!({"metadata": {"labels": {}, "finalizers": []}}));
    let marks = with(label("managed", "true"), json!({"metadata": {"finalizers": [MANAGED_FINALIZER]}}));
    assert_eq!(create(with(plain_pod(), marks)), unqueued);
}

#[test]
fn a_malformed_pod_is_denied_and_the_field_is_named() {
    for (patch, expected) in [
        (json!({"spec": {"nodeName": "a"}}), "spec.nodeName"),
        (label("managed", "false"), "managed is \"false\""),
        (label("queue-name", "A"), "no LocalQueue can be named"),
        (label("pod-group-name", "group"), "pod-group-total-count is not"),
        (annotation("pod-group-total-count", "2"), "pod-group-name is not"),
        (in_group("0"), "not a positive number"),
        (in_group("two"), "not a positive number"),
        (with(in_group("2"), annotation("pod-group-name", "A")), "no Workload can be named"),
        (with(in_group("2"), label("prebuilt-workload-name", "other")), "must equal"),
        (annotation("elastic-job", "true"), "cannot be set on the kind Pod"),
    ] {
        assert_denied(Surroundings::default().create(&with(queued(plain_pod()), patch)), expected);
    }
    create(with(with(queued(plain_pod()), in_group("2")), label("prebuilt-workload-name", "group")));
}

#[test]
fn nobody_but_the_program_that_admits_loosens_a_live_pod_from_its_quota() {
    let waiting = create(with(with(queued(plain_pod()), in_group("2")), annotation("retriable-in-group", "false")));
    let started = merged(merged(waiting.clone(), &ungated()), &label("podset", "main"));
    let (single, plain) = (merged(create(queued(plain_pod())), &ungated()), plain_pod());
    let of_set = create(with(plain_pod(), annotation("pod-suspending-parent", "statefulset")));
    let berth = Surroundings { is_from_berth: true, ..Surroundings::default() };
    let kueue = Surroundings { is_standing_down: true, ..Surroundings::default() };
    for (old, change, expected) in [
        (&waiting, ungated(), "berth removes the gate"),
        (&of_set, ungated(), "berth removes the gate"),
        (&of_set, annotation("pod-suspending-parent", Value::Null), "pod-suspending-parent cannot"),
        (&waiting, label("managed", Value::Null), "managed cannot"),
        (&started, label("managed", Value::Null), "managed cannot"),
        (&started, label("podset", Value::Null), "podset cannot"),
        (&started, label("queue-name", "other"), "while it runs"),
        (&waiting, label("pod-group-name", "other"), "pod-group-name cannot"),
        (&single, in_group("2"), "pod-group-name cannot"),
        (&waiting, annotation("retriable-in-group", Value::Null), "once it is false"),
        (&plain, label("queue-name", "main"), "when a pod is created"),
        (&plain, label("managed", "true"), "managed cannot"),
    ] {
        let new = merged(old.clone(), &change);
        assert_denied(Surroundings::default().admit(old, &new), expected);
        for around in [&berth, &kueue] {
            assert_eq!(around.decide(old, &new), WebhookDecision::ALLOW);
        }
    }
    let ended = with(started.clone(), json!({"status": {"phase": "Failed"}}));
    for (old, change) in [
        (&waiting, label("queue-name", "other")),
        (&started, json!({"metadata": {"finalizers": null}})),
        (&ended, label("managed", Value::Null)),
    ] {
        assert_eq!(Surroundings::default().decide(old, &merged(old.clone(), &change)), WebhookDecision::ALLOW);
    }
}

#[test]
fn unlabelled_work_is_queued_by_a_default_queue_or_by_the_setting_but_not_a_nodes_own() {
    let everything = "manageJobsWithoutQueueName: true\nintegrations: {frameworks: [batch/job, pod]}";
    let by_queue = Surroundings { objects: vec![objects::local_queue(TEAM, "default", "a")], ..Default::default() };
    let by_setting = Surroundings { settings: configured(everything), ..Surroundings::default() };
    let job = objects::job(TEAM, "job", "1", "ready");
    let daemon = under(&bare("apps/v1", "DaemonSet", "agent"), plain_pod());
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}, "spec": {"nodeName": "a"}});
    for (around, queue) in [(&by_queue, json!("default")), (&by_setting, Value::Null)] {
        let (job, pod) = (around.create(&job).unwrap(), around.create(&plain_pod()).unwrap());
        assert!(job["spec"]["suspend"] == true && is_gated(&pod));
        assert_eq!([&job, &pod].map(|it| &it["metadata"]["labels"][QUEUE_LABEL]), [&queue; 2]);
        let (settings, objects) = (around.settings.clone(), around.objects.clone());
        let of_node = Surroundings { settings, objects, is_from_controller: true, ..Surroundings::default() };
        for spared in [daemon.clone(), with(plain_pod(), mirror.clone())] {
            assert_eq!(of_node.decide(&Value::Null, &spared), WebhookDecision::ALLOW);
        }
        // Anybody can write the owner reference or the annotation.
        assert!(is_gated(&around.create(&daemon).unwrap()));
        assert_denied(around.create(&with(plain_pod(), mirror.clone())), "cannot have spec.nodeName");
        assert!(is_gated(&of_node.create(&queued(daemon.clone())).unwrap()));
    }

    let unlabelled = label("queue-name", Value::Null);
    for waiting in [suspended(queued(job.clone())), create(queued(plain_pod()))] {
        let new = merged(waiting.clone(), &unlabelled);
        assert_denied(by_queue.admit(&waiting, &new), "cannot be removed where a LocalQueue is named default");
        Surroundings::default().admit(&waiting, &new).unwrap();
    }
    assert_eq!(by_queue.decide(&job, &job), WebhookDecision::ALLOW);
}

#[test]
fn the_default_queue_takes_the_pods_of_an_older_unlabelled_job_set_and_not_its_jobs() {
    let set = bare(objects::JOB_SET, "JobSet", "set");
    let job = under(&set, with(objects::job(TEAM, "job", "1", "ready"), json!({"metadata": {"uid": "job"}})));
    let objects = vec![objects::local_queue(TEAM, "default", "a"), set, job.clone()];
    let around = Surroundings { objects, ..Surroundings::default() };
    assert_eq!(around.decide(&Value::Null, &job), WebhookDecision::ALLOW);
    assert!(is_gated(&around.create(&under(&job, plain_pod())).unwrap()));
}

#[test]
fn the_webhook_for_unlabelled_objects_lists_the_namespaces_with_a_default_queue() {
    let managed = json!({"key": "batch", "operator": "Exists"});
    let selector = |last: Value| json!({"matchExpressions": [managed, last]});
    let none = selector(json!({"key": "kubernetes.io/metadata.name", "operator": "DoesNotExist"}));
    let charted = vec![json!({"name": "default-queue-template.quota.berth.dev", "namespaceSelector": none})];
    assert_eq!(webhooks_for_default_queues(&charted, []), None);

    let mut webhooks = webhooks_for_default_queues(&charted, ["b", "a"]).unwrap();
    let listed = selector(json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["a", "b"]}));
    assert_eq!(webhooks[1..], [json!({"name": "default-queue.quota.berth.dev", "namespaceSelector": listed})]);
    assert_eq!(webhooks_for_default_queues(&webhooks, ["a", "b"]), None);
    assert_eq!(webhooks_for_default_queues(&webhooks, []), Some(charted));
    webhooks[0]["rules"] = json!(["upgraded"]);
    assert_eq!(webhooks_for_default_queues(&webhooks, ["a", "b"]).unwrap()[1]["rules"], json!(["upgraded"]));
}
