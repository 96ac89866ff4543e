//! The webhook's decisions that a test on a cluster does not reach, and what a hand-over warns of.

use berth_api::kueue::{AdmissionCheck, ClusterQueue, Workload};
use berth_core::write::merged;
use berth_integrations::{Question, WebhookContext, WebhookDecision, WebhookRequest};
use berth_quota_rules::{Settings, UnsupportedUse};

use crate::jobs::job;
use crate::world::*;

/// What the API server would answer to the webhook's questions.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub settings: Settings,
    pub objects: Vec<Value>,
    /// Whether the request's user may write the status of any object.
    pub is_from_controller: bool,
    pub is_from_berth: bool,
    pub is_standing_down: bool,
}

type Rule = fn(&WebhookRequest, &WebhookContext) -> Result<WebhookDecision, Question>;

impl Surroundings {
    pub(crate) fn decide(&self, old: &Value, new: &Value) -> WebhookDecision {
        self.ask(old, new, |request, context| request.decide(context))
    }

    pub(crate) fn validate(&self, old: &Value, new: &Value) -> WebhookDecision {
        self.ask(old, new, |request, context| request.validate(context))
    }

    /// The object as the mutating webhook leaves it, or why it is denied. `old` is null for a creation.
    pub(crate) fn admit(&self, old: &Value, new: &Value) -> Result<Value, String> {
        match self.decide(old, new) {
            WebhookDecision::Allow { patch, .. } => Ok(patch.iter().fold(new.clone(), patched)),
            WebhookDecision::Deny(why) => Err(why),
        }
    }

    pub(crate) fn create(&self, new: &Value) -> Result<Value, String> {
        self.admit(&Value::Null, new)
    }

    fn ask(&self, old: &Value, new: &Value, rule: Rule) -> WebhookDecision {
        let api_version = new["apiVersion"].as_str().unwrap();
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let request = json!({
            "uid": "1", "kind": {"group": group, "version": version, "kind": new["kind"]},
            "namespace": new["metadata"]["namespace"], "userInfo": {}, "object": new, "oldObject": old,
        });
        let request = serde_json::from_str(&request.to_string()).unwrap();
        let request = match WebhookRequest::read(&request, self.settings.jobs()) {
            Ok(request) => request,
            Err(why) => return WebhookDecision::Deny(why),
        };
        let Self { is_from_berth, is_standing_down, .. } = *self;
        let mut context = WebhookContext { is_from_berth, is_standing_down, ..WebhookContext::default() };
        loop {
            match rule(&request, &context) {
                Ok(decision) => return decision,
                Err(Question::Object(kind, key)) => {
                    let is_it = |it: &&Value| it["kind"] == kind.name && it["metadata"]["name"] == *key.name;
                    let found =
                        self.objects.iter().find(is_it).map(|it| serde_json::from_str(&it.to_string()).unwrap());
                    context.objects.insert((kind, key), found);
                }
                Err(Question::MayWriteStatus(kind, key)) => {
                    context.status_writers.insert((kind, key), self.is_from_controller);
                }
            }
        }
    }
}

/// Applies one operation of a JSON patch. Like the API server, it needs the parent of the path to exist.
fn patched(mut object: Value, operation: &Value) -> Value {
    let (parent, key) = operation["path"].as_str().unwrap().rsplit_once('/').unwrap();
    let (fields, key) = (object.pointer_mut(parent).unwrap().as_object_mut().unwrap(), key.replace("~1", "/"));
    match operation["op"].as_str().unwrap() {
        "add" => drop(fields.insert(key, operation["value"].clone())),
        _ => drop(fields.remove(&key).unwrap()),
    }
    object
}

#[track_caller]
pub(crate) fn assert_denied(answer: Result<Value, String>, expected: &str) {
    assert!(answer.as_ref().is_err_and(|why| why.contains(expected)), "expected {expected:?}, got {answer:?}");
}

/// A labelled Job as its author submits it, which is not suspended.
pub(crate) fn submitted(patch: Value) -> Value {
    with(with(job("a", "1"), json!({"spec": {"suspend": false}})), patch)
}

pub(crate) fn suspended(job: Value) -> Value {
    with(job, json!({"spec": {"suspend": true}}))
}

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "parent", "uid": "1", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

pub(crate) fn label(name: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{name}"): value.into()}}})
}

pub(crate) fn annotation(name: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{name}"): value.into()}}})
}

#[test]
fn a_new_job_is_suspended_unless_it_is_not_berths() {
    let around = Surroundings::default();
    for free in [submitted(json!({"metadata": {"namespace": "kube-system"}})), submitted(label("queue-name", ""))] {
        assert_eq!(around.decide(&Value::Null, &free), WebhookDecision::ALLOW);
    }
    let finished = json!({"status": {"conditions": [objects::true_condition("Complete", "Done", 0)]}});
    for queued in [submitted(owned_by("batch/v1", "CronJob")), submitted(finished)] {
        assert_eq!(around.create(&queued), Ok(suspended(queued)));
    }
}

#[test]
fn a_queued_job_that_is_about_to_be_stored_running_is_denied() {
    let validate = |new: Value| Surroundings::default().validate(&Value::Null, &new);
    assert_eq!(validate(job("a", "1")), WebhookDecision::ALLOW);
    let decision = validate(submitted(json!({})));
    assert!(matches!(decision, WebhookDecision::Deny(why) if why.contains("must also set spec.suspend")));
}

#[test]
fn its_author_hears_of_what_is_wrong_or_unsupported() {
    let around = Surroundings::default();
    let three = json!({"spec": {"parallelism": 3, "completions": 3}});
    let follows = annotation("job-completions-equal-parallelism", "true");
    let uneven = with(follows.clone(), json!({"spec": {"completionMode": "Indexed", "completions": 4}}));
    for (patch, expected) in [
        (label("queue-name", "a..b"), "no LocalQueue can be named"),
        (label("max-exec-time-seconds", "0"), "not a positive number"),
        (label("prebuilt-workload-name", "A_b"), "no Workload can be named"),
        (annotation("job-min-parallelism", "some"), "not a positive number"),
        (annotation("job-min-parallelism", "3"), "not below the 3 pods"),
        (annotation("job-completions-equal-parallelism", "yes"), "not true or false"),
        (follows.clone(), "needs an Indexed Job"),
        (uneven, "needs an Indexed Job"),
        (annotation("admission-gated-by", "gate"), "not a name like"),
        (annotation("admission-gated-by", "a.io/b,,a.io/c"), "not a name like"),
        (annotation("admission-gated-by", format!("a.io/{}", "b".repeat(59))), "at most 63"),
        (annotation("admission-gated-by", "a.io/b, a.io/b"), "twice"),
    ] {
        assert_denied(around.create(&with(submitted(three.clone()), patch)), expected);
    }
    let indexed = with(follows, json!({"spec": {"completionMode": "Indexed"}}));
    for patch in [indexed, annotation("job-min-parallelism", "2"), annotation("admission-gated-by", "a.io/b, a.io/c")] {
        around.create(&with(submitted(three.clone()), patch)).unwrap();
    }

    let elastic = annotation("elastic-job", "true");
    let decision = around.decide(&Value::Null, &submitted(annotation("priority-boost", "5")));
    assert!(
        matches!(&decision, WebhookDecision::Allow { warnings, .. } if warnings[0].contains("priority boost")),
        "{decision:?}"
    );
    let job_set = with(objects::queued_job_set(TEAM, "a", 1, "1"), elastic);
    assert_denied(around.create(&job_set), "cannot be set on the kind JobSet");
}

#[test]
fn some_changes_are_denied_always_and_some_while_a_job_runs() {
    let around = Surroundings::default();
    let gates = |list: &str| annotation("admission-gated-by", list);
    let class = |name: Value| label("priority-class", name);
    let follows = |value: &str| annotation("job-completions-equal-parallelism", value);
    let base = json!({"spec": {"parallelism": 3, "completions": 3, "completionMode": "Indexed"}});
    // What the Job has, the change, and the denial while it is suspended and while it runs.
    for (has, change, waiting, running) in [
        (json!({}), class(json!("high")), None, Some("cannot be added while it runs")),
        (class(json!("low")), class(json!("high")), None, None),
        (class(json!("low")), class(Value::Null), Some("cannot be removed"), Some("cannot be removed")),
        (json!({}), label("max-exec-time-seconds", "5"), None, Some("while it runs")),
        (json!({}), label("queue-name", "A"), Some("no LocalQueue"), Some("no LocalQueue")),
        (json!({}), gates("a.io/b"), Some("only be removed"), Some("only be removed")),
        (gates("a.io/b,a.io/c"), gates("a.io/c"), None, None),
        (gates("malformed"), json!({"metadata": {"finalizers": []}}), None, None),
        (json!({}), annotation("elastic-job", "true"), Some("cannot be changed"), Some("cannot be changed")),
        (json!({}), follows("true"), None, Some("while it runs")),
        (follows("true"), json!({"spec": {"parallelism": 2}}), Some("needs an Indexed"), Some("needs an Indexed")),
        (annotation("job-min-parallelism", "1"), json!({"spec": {"parallelism": 2}}), None, Some("spec.parallelism")),
    ] {
        let runs = with(submitted(base.clone()), has);
        for (old, expected) in [(suspended(runs.clone()), waiting), (runs, running)] {
            let new = merged(old.clone(), &change);
            match expected {
                Some(expected) => assert_denied(around.admit(&old, &new), expected),
                None => assert_eq!(around.admit(&old, &new), Ok(new)),
            }
        }
    }
}

#[test]
fn a_kinds_own_defaults_and_denials_apply() {
    let around = Surroundings::default();
    let new =
        |api_version, kind, spec| with(with_spec(api_version, kind, TEAM, "a", spec), label("queue-name", "main"));
    let train_job = new("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({"runtimeRef": {"name": "torch"}}));
    let created = around.create(&train_job).unwrap();
    assert_eq!(created["spec"]["runtimePatches"][0]["manager"], "kueue.x-k8s.io/manager");
    assert_eq!(around.decide(&Value::Null, &created), WebhookDecision::ALLOW);

    let cluster = json!({"headGroupSpec": {"template": objects::pod_template("1", "ready")}});
    let lasting = new("ray.io/v1", "RayJob", json!({"rayClusterSpec": cluster, "suspend": true}));
    let ending = with(lasting.clone(), json!({"spec": {"shutdownAfterJobFinishes": true}}));
    around.create(&ending).unwrap();
    for old in [&Value::Null, &ending] {
        assert_denied(around.admit(old, &lasting), "spec.shutdownAfterJobFinishes");
    }
    around.admit(&lasting, &with(lasting.clone(), label("queue-name", "other"))).unwrap();

    // A RayJob on another's cluster is not queued, and cannot get a cluster of its own while it runs.
    let guest = new("ray.io/v1", "RayJob", json!({"clusterSelector": {"a": "b"}}));
    assert_eq!(around.decide(&Value::Null, &guest), WebhookDecision::ALLOW);
    assert_denied(around.admit(&guest, &with(ending, json!({"spec": {"suspend": false}}))), "berth unsuspends it");
}

#[test]
fn while_kueue_leads_new_jobs_are_suspended_and_nothing_is_denied() {
    let standing_down = Surroundings { is_standing_down: true, ..Surroundings::default() };
    let running = submitted(json!({}));
    let other = submitted(json!({"apiVersion": "example.com/v1", "kind": "Notebook"}));
    assert_eq!(standing_down.create(&running), Ok(suspended(running.clone())));
    for (old, new) in [(job("a", "1"), &running), (Value::Null, &other)] {
        assert_eq!(standing_down.decide(&old, new), WebhookDecision::ALLOW);
        assert_denied(Surroundings::default().admit(&old, new), "");
    }
    assert_eq!(Surroundings::default().decide(&other, &other), WebhookDecision::ALLOW);
}

#[test]
fn the_denial_of_a_kind_that_is_switched_off_names_the_setting_even_if_it_has_a_controller() {
    let around = Surroundings { settings: configured(""), ..Surroundings::default() };
    let job_set = objects::queued_job_set(TEAM, "a", 1, "1");
    let pod = submitted(json!({"apiVersion": "v1", "kind": "Pod"}));
    for (object, expected) in [(job_set, "not list jobset.x-k8s.io/jobset"), (pod, "not list pod")] {
        assert_denied(around.create(&object), expected);
        assert_denied(around.create(&with(object, owned_by("argoproj.io/v1alpha1", "Workflow"))), expected);
    }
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
    assert_eq!(workload(owned_by("example.com/v1", "Sweep")), None);
    assert_eq!(workload(with(owned_by("ray.io/v1", "RayJob"), finished)), None);
    assert_eq!(workload(owned_by("batch/v1", "Job")), None);
    let switched_off = "the entry jobset.x-k8s.io/jobset under integrations.frameworks in quota.config";
    assert_eq!(workload(owned_by(objects::JOB_SET, "JobSet")).unwrap(), switched_off);
    assert_eq!(workload(owned_by("batch.volcano.sh/v1alpha1", "Job")), None);
    assert!(workload(claims).unwrap().contains("resources.deviceClassMappings"));
    assert_eq!(unsupported_use::<ClusterQueue>(objects::cluster_queue("a", &[])), None);
    assert_eq!(
        unsupported_use::<AdmissionCheck>(json!({"spec": {"controllerName": "kueue.x-k8s.io/multikueue"}})).unwrap(),
        "the manager's side of MultiKueue"
    );
}
