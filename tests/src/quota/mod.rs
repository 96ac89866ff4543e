//! berth-quota sees the whole cluster. Most tests share one replica, and keep to their own namespace and queue.

mod backfill;
mod certificates;
mod conformance;
mod costs;
mod crd_rules;
mod devices;
mod elastic;
mod framework_cases;
mod hand_over;
mod job_sets;
mod jobs;
mod ledger;
mod manifests;
mod metrics;
mod outside;
mod pod_groups;
mod process;
mod provisioning;
mod pytorch_job;
mod serving_sets;
mod steering;
pub(crate) mod third_party_webhook;
mod topology;
mod versions;
mod visibility;
mod webhook;
mod workloads;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use berth_testbed::objects::{self, KUEUE, condition, is_true, with};
use berth_testbed::{Client, Cluster, Handle, Release, Replica, wait_for};
use serde_json::{Value, json};

use crate::{api_server, assert_refused};

fn shared_replica() -> Result<&'static Replica<'static>> {
    static REPLICA: LazyLock<Result<Replica>> =
        LazyLock::new(|| Ok(with_webhook(crate::shared()?, &["job.enabled=true", "quota.ledgerInterval=2s"])?.1));
    REPLICA.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// Installs the chart with `values`, and starts a replica whose webhook the whole cluster then calls.
fn with_webhook<'a>(cluster: &'a Cluster, values: &[&str]) -> Result<(Release<'a>, Replica<'a>)> {
    let release = Release::install_with(cluster, "berth-system", values)?;
    release.serve_conversion()?;
    let replica = release.start("berth-quota", &[])?;
    release.await_webhook("default")?;
    Ok((release, replica))
}

/// A second control plane, for one test at a time that starts its own replicas. It has no webhook.
fn exclusive() -> Result<(&'static Cluster, MutexGuard<'static, ()>)> {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| Cluster::start("exclusive"));
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Ok((CLUSTER.as_ref().map_err(|error| anyhow!("{error:#}"))?, turn))
}

/// A namespace whose LocalQueue `main` leads to a ClusterQueue and a flavor of the namespace's name.
pub(crate) struct Team {
    name: &'static str,
    admin: Client,
    queue: Handle,
    local_queue: Handle,
    flavor: Handle,
}

impl Team {
    pub(crate) fn new(name: &'static str, cpu: &str, spec: Value) -> Result<Self> {
        shared_replica()?;
        Self::on(crate::shared()?, name, cpu, spec)
    }

    fn on(cluster: &Cluster, name: &'static str, cpu: &str, spec: Value) -> Result<Self> {
        let admin = &cluster.admin;
        admin.create(&objects::namespace(name))?;
        let tolerations = [json!({"key": "spot", "operator": "Exists", "effect": "NoSchedule"})];
        Ok(Self {
            name,
            admin: admin.clone(),
            flavor: admin
                .create(&objects::flavor(name, json!({"nodeLabels": {"pool": "spot"}, "tolerations": tolerations})))?,
            queue: admin.create(&with(objects::cluster_queue(name, &[(name, cpu)]), json!({"spec": spec})))?,
            local_queue: admin.create(&objects::local_queue(name, "main", name))?,
        })
    }

    fn workload(&self, name: &str, cpu: &str) -> Result<Handle> {
        self.admin.create(&objects::workload(self.name, name, cpu))
    }

    /// Returns the Job and its Workload.
    fn job(&self, name: &str, cpu: &str, patch: Value) -> Result<(Handle, Handle)> {
        let job = self.admin.create(&with(objects::queued_job(self.name, name, cpu, "ready"), patch))?;
        Ok((job, self.workload_of(name)?))
    }

    fn workload_of(&self, job: &str) -> Result<Handle> {
        let is_its = |workload: &Value| workload["metadata"]["ownerReferences"][0]["name"] == job;
        let found = wait_for(&format!("the Workload of {job}"), || Ok(self.workloads()?.into_iter().find(is_its)))?;
        Ok(self.admin.handle(&found))
    }

    fn workloads(&self) -> Result<Vec<Value>> {
        self.admin.list(KUEUE, "Workload", self.name)
    }

    fn pods(&self, job: &str) -> Result<Vec<Value>> {
        let mut pods = self.admin.list("v1", "Pod", self.name)?;
        pods.retain(|pod| pod["metadata"]["labels"]["job-name"] == job);
        Ok(pods)
    }

    fn annotate_pods(&self, job: &str, annotations: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        self.pods(job)?.iter().try_for_each(|pod| self.admin.handle(pod).patch(patch.clone()).map(drop))
    }

    fn await_reserved(&self, cpu: &str) -> Result<Value> {
        let total = |queue: &Value| queue["status"]["flavorsReservation"][0]["resources"][0]["total"] == cpu;
        self.queue.wait(&format!("{cpu} cpu to be reserved"), total)
    }
}

fn await_true(object: &Handle, r#type: &str) -> Result<Value> {
    object.wait(r#type, |object| is_true(object, r#type))
}

/// Waits for a pending Workload's reason to start with `words`.
fn await_reason(workload: &Handle, words: &str) -> Result<Value> {
    workload
        .wait(words, |it| condition(it, "QuotaReserved")["message"].as_str().is_some_and(|why| why.starts_with(words)))
}

fn await_running(job: &Handle) -> Result<Value> {
    job.wait("its pods to be ready", |job| job["spec"]["suspend"] == false && job["status"]["ready"].as_u64() > Some(0))
}

/// As a job's own controller does it.
fn finish(workload: &Handle) -> Result<()> {
    workload
        .apply_status("test", json!({"conditions": [objects::true_condition("Finished", "Succeeded", 0)]}))
        .map(drop)
}
