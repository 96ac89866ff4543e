//! An API server in memory that holds one Job, so that a test can follow the Job through many decisions.
//!
//! The test plays the kubelet: a new pod stays Pending, and a deleted pod stays terminating, until the test says
//! otherwise.

use std::collections::BTreeMap;

use berth_api::frameworks::POD;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_api::volcano::{COMMAND, POD_GROUP, VOLCANO_JOB};
use berth_core::write::{Event, Write};
use jiff::SignedDuration;

use crate::*;

pub(crate) struct Cluster {
    engine: Engine,
    now: Timestamp,
    last_resource_version: u32,
    job: Value,
    /// The pods, by their name without the Job's, such as `w-0`.
    pods: BTreeMap<String, Value>,
    /// The UID of the first pod of each name.
    first_uids: BTreeMap<String, Value>,
    pod_group: Value,
    pub commands_left: u32,
    pub events: Vec<Event>,
    /// The Secret in each request for the auxiliary objects.
    pub ssh_secrets: Vec<SshSecret>,
    pub refuses_auxiliary_objects: bool,
}

impl Cluster {
    /// A Job whose pods have been created and are Pending.
    pub(crate) fn pending(settings: Settings, job: Value) -> Self {
        let mut cluster = Self {
            engine: Engine::new(settings),
            now: NOW,
            last_resource_version: 1,
            job,
            pods: BTreeMap::new(),
            first_uids: BTreeMap::new(),
            pod_group: Value::Null,
            commands_left: 0,
            events: Vec::new(),
            ssh_secrets: Vec::new(),
            refuses_auxiliary_objects: false,
        };
        let queue = json!({"metadata": {"name": "default"}, "status": {"state": "Open"}});
        cluster.engine.receive(Input::Queue(decoded(&queue)));
        cluster.patch_job(json!({}));
        cluster.wait(1);
        cluster
    }

    /// A Job under Volcano's scheduler whose pods are Pending.
    pub(crate) fn created(spec: Value) -> Self {
        Self::pending(Settings { scheduler: Scheduler::Volcano, gang_timeout: None }, job(spec))
    }

    /// A Job under Volcano's scheduler whose pods all run.
    pub(crate) fn running(spec: Value) -> Self {
        let mut cluster = Self::created(spec);
        cluster.start_all_but(&[]);
        assert_eq!(cluster.phase(), "Running", "{}", cluster.status());
        cluster
    }

    pub(crate) fn status(&self) -> &Value {
        &self.job["status"]
    }

    pub(crate) fn phase(&self) -> &str {
        self.status()["state"]["phase"].as_str().unwrap()
    }

    pub(crate) fn reason(&self) -> &str {
        self.status()["state"]["reason"].as_str().unwrap()
    }

    pub(crate) fn count(&self, field: &str) -> u64 {
        self.status()[field].as_u64().unwrap_or(0)
    }

    pub(crate) fn stored_state(&self) -> Value {
        serde_json::from_str(self.job["metadata"]["annotations"]["berth.dev/job-state"].as_str().unwrap()).unwrap()
    }

    /// The names of all pods, separated by spaces.
    pub(crate) fn pod_names(&self) -> String {
        self.pods.keys().cloned().collect::<Vec<_>>().join(" ")
    }

    /// The names of the pods that have never been replaced, separated by spaces.
    pub(crate) fn original_pods(&self) -> String {
        let originals = self.pods.iter().filter(|(name, pod)| pod["metadata"]["uid"] == self.first_uids[*name]);
        originals.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Lets the controller act now, and after each of these seconds.
    pub(crate) fn wait(&mut self, seconds: u32) {
        self.run_until_idle();
        for _ in 0..seconds {
            self.now += SignedDuration::from_secs(1);
            self.run_until_idle();
        }
    }

    pub(crate) fn restart_controller(&mut self) {
        self.engine.begin_term();
    }

    pub(crate) fn pod(&self, name: &str) -> &Value {
        &self.pods[name]
    }

    pub(crate) fn start_all_but(&mut self, left_pending: &[&str]) {
        for (name, pod) in self.pods.clone() {
            if pod["status"].is_null() && !left_pending.contains(&name.as_str()) {
                self.patch_pod(&name, json!({"spec": {"nodeName": "node"}, "status": {"phase": "Running"}}));
            }
        }
        self.wait(1);
    }

    /// Ends a pod with one exit code for each container. The controller acts at the next `wait`.
    pub(crate) fn exit(&mut self, name: &str, exit_codes: &[i32]) {
        let phase = if exit_codes.iter().all(|code| *code == 0) { "Succeeded" } else { "Failed" };
        let container = |code| json!({"state": {"terminated": {"exitCode": code, "finishedAt": self.now}}});
        let containers: Value = exit_codes.iter().map(container).collect();
        self.patch_pod(name, json!({"status": {"phase": phase, "containerStatuses": containers}}));
    }

    pub(crate) fn delete_pod(&mut self, name: &str) {
        self.patch_pod(name, json!({"metadata": {"deletionTimestamp": self.now}}));
    }

    /// Removes the terminating pods that have no finalizer, and lets the controller act.
    pub(crate) fn finish_deletions(&mut self) {
        for (name, pod) in self.pods.clone() {
            if !pod["metadata"]["deletionTimestamp"].is_null() && pod["metadata"]["finalizers"] == json!([]) {
                self.pods.remove(&name);
                self.engine.receive(Input::Removed(POD, Key::new("team", &format!("run-{name}"))));
            }
        }
        self.wait(1);
    }

    /// Issues a Command, whose UID is `c1` for a Job's first, and lets the controller act.
    pub(crate) fn command(&mut self, action: &str) {
        self.commands_left += 1;
        let number = self.events.iter().filter(|event| event.reason == "CommandIssued").count() + 1;
        let target = json!({"apiVersion": VOLCANO_JOB.api_version, "kind": "Job", "name": "run", "uid": "u1"});
        let metadata = json!({"namespace": "team", "name": "order", "uid": format!("c{number}")});
        self.engine
            .receive(Input::Command(decoded(&json!({"metadata": metadata, "action": action, "target": target}))));
        self.wait(1);
    }

    pub(crate) fn patch_job(&mut self, patch: Value) {
        self.job = self.next_version(self.job.clone(), patch);
        self.engine.receive(seen_job(&self.job));
    }

    pub(crate) fn patch_pod(&mut self, name: &str, patch: Value) {
        let pod = self.next_version(self.pods[name].clone(), patch);
        self.store_pod(name, pod);
    }

    pub(crate) fn set_pod_group_phase(&mut self, phase: &str) {
        self.pod_group = self.next_version(self.pod_group.clone(), json!({"status": {"phase": phase}}));
        self.engine.receive(Input::PodGroup(decoded(&self.pod_group)));
    }

    fn store_pod(&mut self, name: &str, pod: Value) {
        self.engine.receive(Input::Pod(Box::new(decoded::<Pod>(&pod).into())));
        self.pods.insert(name.to_owned(), pod);
    }

    fn next_version(&mut self, object: Value, patch: Value) -> Value {
        self.last_resource_version += 1;
        with(merge(object, patch), json!({"metadata": {"resourceVersion": self.last_resource_version.to_string()}}))
    }

    fn run_until_idle(&mut self) {
        for _ in 0..100 {
            let actions = self.engine.step(self.now);
            if actions.is_empty() {
                return;
            }
            for Action { request, handle, events, .. } in actions {
                let outcome = match request {
                    Request::Create { kind, object, .. } => self.create(kind.name, object),
                    Request::Write(write) => self.write(write),
                    Request::EnsureAuxiliaryObjects { ssh_secret, .. } => {
                        self.ssh_secrets.extend(ssh_secret.map(|secret| *secret));
                        if self.refuses_auxiliary_objects { Outcome::Refused } else { Outcome::Stored }
                    }
                    _ => Outcome::Stored,
                };
                self.events.extend(events.into_iter().filter(|_| outcome == Outcome::Stored));
                self.engine.complete(handle, outcome, None, self.now);
            }
        }
        panic!("the controller never stops writing: {}", self.job);
    }

    fn create(&mut self, kind: &str, object: Value) -> Outcome {
        let uid = format!("uid-{}", self.last_resource_version);
        let object = self.next_version(object, json!({"metadata": {"uid": uid, "creationTimestamp": self.now}}));
        if kind == POD_GROUP.name {
            self.pod_group = object;
            self.set_pod_group_phase("Inqueue");
        } else {
            let name = object["metadata"]["name"].as_str().unwrap().trim_start_matches("run-").to_owned();
            assert!(!self.pods.contains_key(&name), "{name} is created while it exists");
            self.first_uids.entry(name.clone()).or_insert(json!(uid));
            self.store_pod(&name, object);
        }
        Outcome::Stored
    }

    fn write(&mut self, Write { kind, target, change }: Write) -> Outcome {
        let pod_name = target.key.name.trim_start_matches("run-");
        let stored = match kind {
            VOLCANO_JOB => Some(&self.job),
            POD => Some(&self.pods[pod_name]),
            _ => None,
        };
        if stored.is_some_and(|object| object["metadata"]["resourceVersion"] != *target.version) {
            return Outcome::Superseded;
        }
        match (kind, change) {
            (VOLCANO_JOB, Change::Merge(patch)) => self.patch_job(patch),
            (VOLCANO_JOB, Change::MergeStatus(status)) => self.patch_job(json!({"status": status})),
            (POD, Change::Merge(patch)) => self.patch_pod(pod_name, patch),
            (POD, Change::Delete(_)) => self.delete_pod(pod_name),
            (POD_GROUP, Change::Merge(patch)) => {
                self.pod_group = self.next_version(self.pod_group.clone(), patch);
                self.engine.receive(Input::PodGroup(decoded(&self.pod_group)));
            }
            (POD_GROUP, Change::Delete(_)) => self.engine.receive(Input::Removed(kind, target.key)),
            (COMMAND, Change::Delete(_)) => {
                self.commands_left -= 1;
                self.engine.receive(Input::Removed(kind, target.key));
            }
            other => unreachable!("{other:?}"),
        }
        Outcome::Stored
    }
}

/// Applies a JSON merge patch, in which null removes a field.
pub(crate) fn merge(object: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = object.as_object().cloned().unwrap_or_default();
    for (name, change) in changes {
        let before = fields.remove(&name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name, merge(before, change));
        }
    }
    fields.into()
}
