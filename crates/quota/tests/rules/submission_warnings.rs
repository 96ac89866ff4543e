//! The warnings about a job that is stored, but would wait for ever.

use berth_api::kueue::CLUSTER_QUEUE;
use berth_integrations::{JobSettings, PRIORITY_CLASS_LABEL, WebhookContext, WebhookRequest};
use berth_testbed::objects::QUEUE_LABEL;

use crate::jobs::{job, job_set};
use crate::world::*;

fn warnings(world: &mut World, old: &Value, new: &Value) -> Vec<String> {
    let api_version = new["apiVersion"].as_str().unwrap();
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let request = json!({
        "uid": "1", "kind": {"group": group, "version": version, "kind": new["kind"]},
        "namespace": TEAM, "userInfo": {}, "object": new, "oldObject": old,
    });
    let (request, settings) = (serde_json::from_str(&request.to_string()).unwrap(), JobSettings::default());
    let submission = WebhookRequest::read(&request, &settings).unwrap().submission(&WebhookContext::default());
    // As on a standby, the engine has only received.
    world.deliver();
    submission.iter().flat_map(|it| world.admitter().warnings_for(it)).map(|warning| warning.text).collect()
}

fn labelled(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"labels": {key: value}}}))
}

fn queued(api_version: &str, kind: &str, spec: Value) -> Value {
    labelled(with(objects::named(api_version, kind, TEAM, "a"), json!({"spec": spec})), QUEUE_LABEL, "main")
}

#[test]
fn a_new_job_is_told_what_keeps_it_from_ever_starting() {
    let mut world = World::new("4", json!({}));
    world.put(objects::local_queue(TEAM, "loose", "gone"));
    world.queue("closed", "4", json!({"namespaceSelector": {"matchLabels": {"team": "other"}}}));
    let of_pods = json!({"spec": {"template": {"spec": {"priorityClassName": "hihg"}}}});
    let (large, small) = (objects::pod_template("5", "ready"), objects::pod_template("1", "ready"));
    let tasks = json!({"tasks": [{"name": "worker", "replicas": 5, "template": small}]});
    for (new, expected) in [
        (labelled(job("a", "1"), QUEUE_LABEL, "mian"), "mian does not exist. Namespace team has closed, loose, main"),
        (labelled(job("a", "1"), QUEUE_LABEL, "loose"), "ClusterQueue gone, which does not exist"),
        (labelled(job("a", "1"), QUEUE_LABEL, "closed"), "Namespace not allowed"),
        (labelled(job("a", "1"), PRIORITY_CLASS_LABEL, "hihg"), "not start. WorkloadPriorityClass hihg does not"),
        (with(job("a", "1"), of_pods), "refused. PriorityClass hihg does not exist"),
        (job("a", "5"), "can have at most 4"),
        (job_set("a"), "can have at most 4"),
        (queued("v1", "Pod", large["spec"].clone()), "can have at most 4"),
        (queued("apps/v1", "Deployment", json!({"template": large})), "can have at most 4"),
        (queued("apps/v1", "StatefulSet", json!({"replicas": 5, "template": small})), "can have at most 4"),
        (queued("batch.volcano.sh/v1alpha1", "Job", tasks), "can have at most 4"),
    ] {
        let found = warnings(&mut world, &Value::Null, &new);
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{new}: {found:?}");
    }
}

#[test]
fn a_job_that_only_has_to_wait_is_told_nothing() {
    let mut world = World::new("4", json!({"cohortName": "all"}));
    world.queue("lender", "4", json!({"cohortName": "all"}));
    world.add(job("runs", "8"));
    let may_shrink = json!({
        "metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}},
        "spec": {"parallelism": 20, "completions": 20},
    });
    let replicas = json!({"replicas": 20, "template": objects::pod_template("1", "ready")});
    let unqueued = objects::job(TEAM, "a", "99", "ready");
    for new in [job("a", "8"), with(job("a", "1"), may_shrink), queued("apps/v1", "Deployment", replicas), unqueued] {
        assert_eq!(warnings(&mut world, &Value::Null, &new), [""; 0], "{new}");
    }
    world.change(CLUSTER_QUEUE, "lender", json!({"spec": {"cohortName": "other"}}));
    assert_eq!(warnings(&mut world, &Value::Null, &job("a", "8")).len(), 1);
}

#[test]
fn an_edit_is_told_only_of_what_it_changes() {
    let mut world = World::new("4", json!({}));
    let stored = labelled(job("a", "1"), QUEUE_LABEL, "mian");
    assert_eq!(
        warnings(&mut world, &stored, &labelled(stored.clone(), PRIORITY_CLASS_LABEL, "hihg")),
        ["It keeps its priority. WorkloadPriorityClass hihg does not exist"]
    );
    assert_eq!(
        warnings(&mut world, &job("a", "1"), &stored),
        ["As changed, it cannot be admitted. LocalQueue mian does not exist. Namespace team has main"]
    );
    assert_eq!(warnings(&mut world, &job("a", "1"), &job("a", "5")).len(), 1);
}
