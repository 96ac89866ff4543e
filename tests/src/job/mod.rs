//! Black-box tests of berth-job. Each test has a namespace and a replica of its own.

mod crashes;
mod manifests;
mod objects;
mod policies;
mod quota;
mod scale;
mod scheduling;
mod ssh;

use anyhow::Result;
use berth_testbed::objects::{named, volcano_job, volcano_task as task, with};
use berth_testbed::{Client, Handle, RUN, Replica, wait_for, wait_until};
use serde_json::{Value, json};

use crate::Scope;

const FINALIZER: &str = "berth.dev/job-tracking";

/// A Job, and its pods by the part of their name that follows the Job's.
struct Run {
    admin: Client,
    namespace: String,
    job: Handle,
}

fn started(name: &'static str) -> Result<(Scope, Replica<'static>)> {
    let scope = Scope::new(name)?;
    let replica = start(&scope)?;
    Ok((scope, replica))
}

fn start(scope: &Scope) -> Result<Replica<'static>> {
    scope.start("berth-job", &[])
}

fn policy(event: &str, action: &str) -> Value {
    json!({"event": event, "action": action})
}

/// The spec of a Job with one task, named `w`.
fn workers(replicas: u32, policies: &[Value]) -> Value {
    json!({"tasks": [task("w", replicas)], "policies": policies})
}

fn with_pod_spec(task: Value, spec: Value) -> Value {
    with(task, json!({"template": {"spec": spec}}))
}

fn uid(object: &Handle) -> Result<Value> {
    Ok(object.get()?["metadata"]["uid"].take())
}

fn state<'a>(job: &'a Value, field: &str) -> &'a str {
    job["status"]["state"][field].as_str().unwrap_or_default()
}

impl Run {
    fn create(admin: &Client, job: &Value) -> Result<Self> {
        let namespace = job["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        Ok(Self { admin: admin.clone(), namespace, job: admin.create(job)? })
    }

    fn new(scope: &Scope, name: &str, spec: Value) -> Result<Self> {
        Self::create(scope.admin, &volcano_job(scope.name, name, spec))
    }

    fn running(scope: &Scope, name: &str, spec: Value, pods: u32) -> Result<Self> {
        let run = Self::new(scope, name, spec)?;
        run.await_running(pods, 0)?;
        Ok(run)
    }

    fn object(&self, api_version: &str, kind: &str, suffix: &str) -> Handle {
        self.admin.handle(&named(api_version, kind, &self.namespace, &format!("{}{suffix}", self.job.name())))
    }

    fn pod(&self, name: &str) -> Handle {
        self.object("v1", "Pod", &format!("-{name}"))
    }

    fn pods(&self) -> Result<Vec<Value>> {
        let mut pods = self.admin.list("v1", "Pod", &self.namespace)?;
        pods.retain(|pod| pod["metadata"]["ownerReferences"][0]["name"] == self.job.name());
        Ok(pods)
    }

    /// Returns once the pod has ended, or gone.
    fn end(&self, name: &str, how: &str) -> Result<()> {
        let pod = self.pod(name);
        let before = pod.patch(json!({"metadata": {"annotations": {RUN: how}}}))?;
        let goes_on =
            |now: Value| now["metadata"]["uid"] == before["metadata"]["uid"] && now["status"]["phase"] == "Running";
        wait_until("the pod to end", || Ok(!pod.find()?.is_some_and(goes_on)))
    }

    /// Returns the new pod, once it runs.
    fn await_replacement(&self, name: &str, old_uid: &Value) -> Result<Value> {
        self.pod(name)
            .wait("a new pod", |pod| pod["metadata"]["uid"] != *old_uid && pod["status"]["phase"] == "Running")
    }

    fn await_phase(&self, phase: &str) -> Result<Value> {
        self.job.wait(phase, |job| state(job, "phase") == phase && job["status"]["terminating"].is_null())
    }

    fn await_reason(&self, reason: &str) -> Result<String> {
        Ok(state(&self.job.wait(reason, |job| state(job, "reason") == reason)?, "message").to_owned())
    }

    fn await_running(&self, pods: u32, retries: u32) -> Result<Value> {
        self.job.wait(&format!("{pods} running pods after {retries} retries"), |job| {
            let count = |field: &str| job["status"][field].as_u64().unwrap_or(0);
            state(job, "phase") == "Running"
                && [count("running"), count("retryCount"), count("terminating")] == [pods.into(), retries.into(), 0]
        })
    }

    fn await_no_finalizers(&self) -> Result<Vec<Value>> {
        let are_released = |pods: &Vec<Value>| pods.iter().all(|pod| pod["metadata"]["finalizers"].is_null());
        wait_for("the finalizers to go", || Ok(Some(self.pods()?).filter(are_released)))
    }

    fn command_for(&self, target_uid: &Value, action: &str) -> Result<Handle> {
        let target = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": self.job.name(), "uid": target_uid, "controller": true});
        let metadata = json!({"namespace": self.namespace, "generateName": format!("{}-", action.to_lowercase())});
        let head = json!({"apiVersion": "bus.volcano.sh/v1alpha1", "kind": "Command", "metadata": metadata});
        self.admin.create(&with(head, json!({"action": action, "target": target})))
    }

    fn command(&self, action: &str) -> Result<Handle> {
        self.command_for(&uid(&self.job)?, action)
    }

    fn edit_task(&self, position: usize, patch: Value) -> Result<()> {
        let mut tasks = self.job.get()?["spec"]["tasks"].take();
        tasks[position] = with(tasks[position].take(), patch);
        self.job.patch(json!({"spec": {"tasks": tasks}})).map(drop)
    }
}
