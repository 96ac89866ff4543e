//! A simulation of JobSet's controller: child Jobs, suspension, status and restarts. Its only failure policy is
//! `maxRestarts`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use http::{Method, StatusCode};
use k8s_openapi::api::batch::v1::Job;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::Controller;
use kube::runtime::controller::Action;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::client::{Client, collection_of, text};
use crate::objects::{condition, is_true, now, with};

/// The annotation that makes the simulation ignore a JobSet, so that a test can write its status.
pub(crate) const MANUAL: &str = "testbed.berth.dev/manual";
const SET_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
const ROLE_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-index";
const ATTEMPT_LABEL: &str = "jobset.sigs.k8s.io/restart-attempt";

pub(crate) fn simulate(admin: &Client) -> Result<AbortHandle> {
    let admin = admin.clone();
    let task = crate::runtime()?.spawn(async move {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("jobset.x-k8s.io", "v1alpha2", "JobSet"));
        let job_sets = kube::Api::<DynamicObject>::all_with(admin.0.clone(), &resource);
        let controller = Controller::new_with(job_sets, Config::default(), resource)
            .owns(kube::Api::<Job>::all(admin.0.clone()), Config::default().labels(SET_LABEL));
        let step = |job_set: std::sync::Arc<DynamicObject>, admin: std::sync::Arc<Client>| async move {
            reconcile(&admin, &json!(job_set)).await.map(|()| Action::await_change()).map_err(std::io::Error::other)
        };
        controller.run(step, |_, _, _| Action::requeue(Duration::from_millis(200)), admin.into()).count().await;
    });
    Ok(task.abort_handle())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

async fn send(admin: &Client, method: Method, path: &str, body: Value) -> Result<Value> {
    let (status, answer) = admin.exchange(method, path, &body).await?;
    ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "{path}: {answer}");
    Ok(answer)
}

async fn reconcile(admin: &Client, job_set: &Value) -> Result<()> {
    let metadata = &job_set["metadata"];
    let has_ended = is_true(job_set, "Completed") || is_true(job_set, "Failed");
    if has_ended || metadata["deletionTimestamp"].is_string() || metadata["annotations"][MANUAL].is_string() {
        return Ok(());
    }
    let (name, attempt) = (text(&metadata["name"]), job_set["status"]["restarts"].as_u64().unwrap_or(0));
    let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", text(&metadata["namespace"]));
    let listed = send(admin, Method::GET, &format!("{jobs}?labelSelector={SET_LABEL}={name}"), Value::Null).await?;
    let made_in = |job: &Value| text(&job["metadata"]["labels"][ATTEMPT_LABEL]).parse::<u64>().unwrap_or(0);
    let (former, children): (Vec<_>, Vec<_>) = items(&listed["items"]).iter().partition(|job| made_in(job) < attempt);

    let status = status(job_set, &children, attempt);
    if with(job_set["status"].clone(), status.clone()) != job_set["status"] {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        return send(admin, Method::PATCH, &format!("{}/{name}/status", collection_of(job_set)), patch).await.map(drop);
    }
    for job in &former {
        let only_it = json!({"propagationPolicy": "Foreground", "preconditions": {"uid": job["metadata"]["uid"]}});
        send(admin, Method::DELETE, &format!("{jobs}/{}", text(&job["metadata"]["name"])), only_it).await?;
    }
    for wanted in wanted_children(job_set, attempt).iter().filter(|_| former.is_empty()) {
        let path = format!("{jobs}/{}", text(&wanted["metadata"]["name"]));
        match children.iter().find(|job| job["metadata"]["name"] == wanted["metadata"]["name"]) {
            None => send(admin, Method::POST, &jobs, wanted.clone()).await?,
            Some(job) if job["spec"]["suspend"] == wanted["spec"]["suspend"] || has_finished(job) => continue,
            Some(_) if wanted["spec"]["suspend"] == true => {
                send(admin, Method::PATCH, &path, json!({"spec": {"suspend": true}})).await?
            }
            Some(_) => {
                // The template of a Job can change only while it has no start time.
                send(admin, Method::PATCH, &format!("{path}/status"), json!({"status": {"startTime": null}})).await?;
                let template = &wanted["spec"]["template"];
                let placement = ["nodeSelector", "tolerations", "schedulingGates"]
                    .map(|field| (field, template["spec"][field].clone()));
                let template = json!({"metadata": template["metadata"], "spec": Value::from_iter(placement)});
                send(admin, Method::PATCH, &path, json!({"spec": {"suspend": false, "template": template}})).await?
            }
        };
    }
    Ok(())
}

fn has_finished(job: &Value) -> bool {
    is_true(job, "Complete") || is_true(job, "Failed")
}

fn wanted_children(job_set: &Value, attempt: u64) -> Vec<Value> {
    let own = &job_set["metadata"];
    let owner = json!({
        "apiVersion": job_set["apiVersion"], "kind": "JobSet", "name": own["name"], "uid": own["uid"], "controller": true,
    });
    let child = |role: &Value, index: u64| {
        let metadata = json!({
            "name": format!("{}-{}-{index}", text(&own["name"]), text(&role["name"])),
            "labels": {SET_LABEL: own["name"], ROLE_LABEL: role["name"], ATTEMPT_LABEL: attempt.to_string()},
            "ownerReferences": [owner],
        });
        // JobSet's webhook would have set the restart policy.
        let defaults = json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure"}}}});
        let template = json!({"metadata": {"labels": {INDEX_LABEL: index.to_string()}}});
        let spec = json!({"suspend": job_set["spec"]["suspend"] == true, "template": template});
        let fixed = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
        with(with(defaults, role["template"].clone()), fixed)
    };
    let roles = items(&job_set["spec"]["replicatedJobs"]).iter();
    roles
        .flat_map(|role| (0..role["replicas"].as_u64().unwrap_or(1)).map(move |index| (role, index)))
        .map(|(role, index)| child(role, index))
        .collect()
}

fn status(job_set: &Value, children: &[&Value], attempt: u64) -> Value {
    let report = |role: &Value| {
        let own = children.iter().filter(|job| job["metadata"]["labels"][ROLE_LABEL] == role["name"]);
        let count = |holds: &dyn Fn(&Value) -> bool| own.clone().filter(|job| holds(job)).count();
        let pods = |job: &Value, field: &str| job["status"][field].as_u64().unwrap_or(0);
        let size = |job: &Value| ["parallelism", "completions"].iter().filter_map(|it| job["spec"][it].as_u64()).min();
        json!({
            "name": role["name"],
            "ready": count(&|job| !has_finished(job) && Some(pods(job, "ready") + pods(job, "succeeded")) >= size(job)),
            "active": count(&|job| pods(job, "active") > 0),
            "succeeded": count(&|job| is_true(job, "Complete")),
            "failed": count(&|job| is_true(job, "Failed")),
            "suspended": count(&|job| job["spec"]["suspend"] == true),
        })
    };
    let stated = |r#type: &str, holds: bool| {
        let (former, status) = (condition(job_set, r#type), if holds { "True" } else { "False" });
        let fresh =
            json!({"type": r#type, "status": status, "reason": r#type, "message": "", "lastTransitionTime": now(0)});
        if former["status"] == status { former.clone() } else { fresh }
    };
    let mut status = json!({
        "restarts": attempt,
        "replicatedJobsStatus": items(&job_set["spec"]["replicatedJobs"]).iter().map(report).collect::<Value>(),
        "conditions": [stated("Suspended", job_set["spec"]["suspend"] == true)],
    });
    let succeeded = children.iter().filter(|job| is_true(job, "Complete")).count();
    let end = match children.iter().any(|job| is_true(job, "Failed")) {
        true if Some(attempt) < job_set["spec"]["failurePolicy"]["maxRestarts"].as_u64() => {
            status["restarts"] = json!(attempt + 1);
            None
        }
        true => Some("Failed"),
        false => (succeeded == wanted_children(job_set, attempt).len()).then_some("Completed"),
    };
    if let Some(end) = end {
        (status["terminalState"], status["conditions"]) = (json!(end), json!([stated(end, true)]));
    }
    status
}
