//! The webhook's decisions that a test on a cluster does not reach, and what a hand-over warns of.

use berth_api::kueue::{AdmissionCheck, ClusterQueue, LocalQueue, Workload};
use berth_integrations::{WebhookContext, WebhookDecision, WebhookRequest};
use berth_quota_rules::{Settings, UnsupportedUse};
use berth_testbed::objects::QUEUE_LABEL;

use crate::jobs::job;
use crate::world::*;

const SUSPEND: WebhookDecision = WebhookDecision::Suspend { warning: None };

fn decide(old: &Value, new: &Value, context: &WebhookContext) -> WebhookDecision {
    review(old, new, |webhook_request| webhook_request.decide(context))
}

pub(crate) fn review(old: &Value, new: &Value, rule: impl Fn(WebhookRequest) -> WebhookDecision) -> WebhookDecision {
    let group = new["apiVersion"].as_str().unwrap().rsplit_once('/').map_or("", |(group, _)| group);
    let request = json!({
        "uid": "1", "kind": {"group": group, "kind": new["kind"]}, "namespace": new["metadata"]["namespace"],
        "userInfo": {}, "object": new, "oldObject": old,
    });
    let request = serde_json::from_str(&request.to_string()).unwrap();
    WebhookRequest::read(&request, Settings::default().jobs()).map_or_else(WebhookDecision::Deny, rule)
}

fn create(new: &Value) -> WebhookDecision {
    decide(&Value::Null, new, &WebhookContext::default())
}

fn edited(patch: Value) -> Value {
    with(job("a", "1"), patch)
}

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "parent", "uid": "1", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[test]
fn a_new_job_is_suspended_unless_it_is_not_berths_or_its_parent_is_queued() {
    assert_eq!(create(&edited(json!({"metadata": {"namespace": "kube-system"}}))), WebhookDecision::Allow);
    assert_eq!(create(&edited(json!({"metadata": {"labels": {QUEUE_LABEL: ""}}}))), WebhookDecision::Allow);
    assert_eq!(create(&edited(owned_by("batch/v1", "CronJob"))), SUSPEND);
    let finished = json!({"status": {"conditions": [objects::true_condition("Complete", "Done", 0)]}});
    assert_eq!(create(&edited(finished)), SUSPEND);

    let child = edited(owned_by(objects::JOB_SET, "JobSet"));
    for (labels, expected) in [(json!({QUEUE_LABEL: "main"}), WebhookDecision::Allow), (json!({}), SUSPEND)] {
        let parent = Some(serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap());
        assert_eq!(decide(&Value::Null, &child, &WebhookContext { parent, ..WebhookContext::default() }), expected);
    }
}

#[test]
fn a_child_may_not_run_while_its_queued_parent_is_suspended() {
    let parent = json!({"metadata": {"labels": {QUEUE_LABEL: "main"}}, "spec": {"suspend": true}});
    let context = WebhookContext { parent: Some(serde_json::from_value(parent).unwrap()), ..WebhookContext::default() };
    let waiting = edited(owned_by(objects::JOB_SET, "JobSet"));
    let running = with(waiting.clone(), json!({"spec": {"suspend": false}}));
    assert_eq!(decide(&Value::Null, &running, &context), SUSPEND);
    assert!(matches!(decide(&waiting, &running, &context), WebhookDecision::Deny(_)));
    assert_eq!(decide(&running, &waiting, &context), WebhookDecision::Allow);
}

#[test]
fn a_queued_job_that_is_about_to_be_stored_running_is_denied() {
    let validate =
        |new: Value| review(&Value::Null, &new, |webhook_request| webhook_request.validate(&WebhookContext::default()));
    let running = json!({"spec": {"suspend": false}});
    assert_eq!(validate(job("a", "1")), WebhookDecision::Allow);
    assert_eq!(validate(with(edited(running.clone()), owned_by(objects::JOB_SET, "JobSet"))), WebhookDecision::Allow);
    assert!(
        matches!(validate(edited(running)), WebhookDecision::Deny(why) if why.contains("must also set spec.suspend"))
    );
}

#[test]
fn its_author_hears_of_what_is_wrong_or_unsupported() {
    let annotated = |key: &str, value: &str| edited(json!({"metadata": {"annotations": {key: value}}}));
    let invalid = create(&annotated("kueue.x-k8s.io/job-min-parallelism", "some"));
    assert!(matches!(&invalid, WebhookDecision::Deny(why) if why.contains("not a positive number")), "{invalid:?}");
    let elastic = create(&annotated("kueue.x-k8s.io/elastic-job", "true"));
    assert!(
        matches!(&elastic, WebhookDecision::Suspend { warning: Some(why) } if why.contains("elastic jobs")),
        "{elastic:?}"
    );
}

#[test]
fn while_kueue_leads_new_jobs_are_suspended_and_nothing_is_denied() {
    let standing_down = WebhookContext { is_standing_down: true, ..WebhookContext::default() };
    let (running, pod) =
        (edited(json!({"spec": {"suspend": false}})), edited(json!({"apiVersion": "v1", "kind": "Pod"})));
    assert_eq!(decide(&Value::Null, &running, &standing_down), SUSPEND);
    for (old, new) in [(job("a", "1"), &running), (Value::Null, &pod)] {
        assert_eq!(decide(&old, new, &standing_down), WebhookDecision::Allow);
        assert!(matches!(decide(&old, new, &WebhookContext::default()), WebhookDecision::Deny(_)));
    }
    assert_eq!(decide(&pod, &pod, &WebhookContext::default()), WebhookDecision::Allow);
}

#[test]
fn the_denial_of_a_kind_that_is_switched_off_names_the_setting() {
    let request = json!({
        "uid": "1", "kind": {"group": "jobset.x-k8s.io", "kind": "JobSet"}, "namespace": TEAM,
        "userInfo": {}, "object": objects::queued_job_set(TEAM, "a", 1, "1"),
    });
    let (request, settings) = (serde_json::from_str(&request.to_string()).unwrap(), configured(""));
    let decision = WebhookRequest::read(&request, settings.jobs()).unwrap().decide(&WebhookContext::default());
    assert!(
        matches!(&decision, WebhookDecision::Deny(why) if why.ends_with("not list jobset.x-k8s.io/jobset")),
        "{decision:?}"
    );
}

#[test]
fn what_berth_lacks_is_named() {
    fn unsupported_use<T: UnsupportedUse + serde::de::DeserializeOwned>(object: Value) -> Option<String> {
        serde_json::from_str::<T>(&object.to_string()).unwrap().unsupported_use(&configured(""))
    }
    let workload = |patch| unsupported_use::<Workload>(with(objects::workload(TEAM, "a", "1"), patch));
    let finished = json!({"status": {"conditions": [objects::true_condition("Finished", "Succeeded", 0)]}});
    let claims =
        json!({"spec": {"podSets": [{"name": "a", "template": {"spec": {"resourceClaims": [{"name": "a"}]}}}]}});
    assert_eq!(workload(owned_by("example.com/v1", "Sweep")).unwrap(), "queueing of the kind Sweep");
    assert_eq!(workload(with(owned_by("example.com/v1", "Sweep"), finished)), None);
    assert_eq!(workload(owned_by("batch/v1", "Job")), None);
    let switched_off = "the entry jobset.x-k8s.io/jobset under integrations.frameworks in quota.config";
    assert_eq!(workload(owned_by(objects::JOB_SET, "JobSet")).unwrap(), switched_off);
    assert_eq!(workload(owned_by("batch.volcano.sh/v1alpha1", "Job")), None);
    assert!(workload(claims).unwrap().contains("DRA"));
    assert!(
        unsupported_use::<LocalQueue>(objects::local_queue(TEAM, "default", "a")).unwrap().contains("unlabelled jobs")
    );
    assert_eq!(unsupported_use::<ClusterQueue>(objects::cluster_queue("a", &[])), None);
    assert_eq!(
        unsupported_use::<AdmissionCheck>(json!({"spec": {"controllerName": "kueue.x-k8s.io/multikueue"}})).unwrap(),
        "MultiKueue"
    );
}
