//! Black-box tests of the built binaries, on real control planes and under the chart's RBAC.

#![forbid(unsafe_code)]
#![cfg(test)]

mod chaos;
mod chart;
mod command_line;
mod e2e;
mod eviction;
mod fuzz;
mod guides;
mod job;
mod kubeconfigs;
mod leadership;
mod links;
mod plugin;
mod quota;
mod rights;
mod secure_metrics;
mod ttl;
mod watches;
mod writer;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use berth_testbed::objects::{self, true_condition};
use berth_testbed::{Client, Cluster, Handle, Release, Replica, crds};
use serde_json::{Value, json};

/// The control plane that is shared by the tests that keep to their own namespace and names. It has the CRDs of every
/// framework.
fn shared() -> Result<&'static Cluster> {
    static CLUSTER: LazyLock<Result<Cluster>> =
        LazyLock::new(|| Cluster::start_with("shared", &[crds::under_test()?, crds::of_frameworks()?].concat()));
    CLUSTER.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// A control plane that runs no pods and can be restored, for one test at a time.
fn restorable() -> Result<(&'static Cluster, MutexGuard<'static, ()>)> {
    static CLUSTER: LazyLock<Result<Cluster>> =
        LazyLock::new(|| Cluster::for_restores("restorable", &crds::under_test()?));
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Ok((CLUSTER.as_ref().map_err(|error| anyhow!("{error:#}"))?, turn))
}

/// Creates a namespace whose LocalQueue `main` points at a ClusterQueue of the namespace's name. Returns the
/// ClusterQueue.
fn team(admin: &Client, name: &str, cpu: &str) -> Result<Handle> {
    for object in [objects::namespace(name), objects::flavor(name, json!({})), objects::local_queue(name, "main", name)]
    {
        admin.create(&object)?;
    }
    admin.create(&objects::cluster_queue(name, &[(name, cpu)]))
}

/// A namespace on the shared control plane, with a release of its own.
struct Scope {
    name: &'static str,
    admin: &'static Client,
    release: Release<'static>,
    /// The `--namespace` flag that limits a controller to this namespace.
    flag: String,
}

impl Scope {
    fn new(name: &'static str) -> Result<Self> {
        let cluster = shared()?;
        let release = Release::install(cluster, name)?;
        Ok(Self { name, admin: &cluster.admin, release, flag: format!("--namespace={name}") })
    }

    fn start(&self, binary: &str, flags: &[&str]) -> Result<Replica<'static>> {
        self.release.start(binary, &[&[self.flag.as_str()], flags].concat())
    }

    fn finished_job_set(&self, name: &str, ttl: i64, seconds_ago: i64) -> Result<Handle> {
        let job_set = self.admin.create(&objects::job_set(self.name, name, ttl))?;
        complete(&job_set, seconds_ago)?;
        Ok(job_set)
    }

    /// Waits until berth-ttl has handled every JobSet stored so far. It deletes a marker after them, since its watch
    /// delivers them in order.
    fn await_ttl_pass(&self) -> Result<()> {
        self.finished_job_set("marker", 0, 5)?.wait_gone()
    }
}

fn complete(job_set: &Handle, seconds_ago: i64) -> Result<()> {
    let conditions = [true_condition("Completed", "AllJobsCompleted", -seconds_ago)];
    job_set.patch_status(json!({"terminalState": "Completed", "conditions": conditions})).map(drop)
}

/// Starts a control plane that runs no pods.
fn api_server(name: &str, definitions: &[Value]) -> Result<Cluster> {
    let cluster = Cluster::start_api_server(name)?;
    crds::install(&cluster.admin, definitions)?;
    Ok(cluster)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let said = result.err().map(|error| format!("{error:#}"));
    assert!(said.as_ref().is_some_and(|said| said.contains(words)), "expected a refusal with {words:?}, got {said:?}");
}
