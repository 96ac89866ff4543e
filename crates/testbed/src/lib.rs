//! A real Kubernetes control plane on loopback, for tests, benchmarks and the demo.

#![forbid(unsafe_code)]

pub mod aggregation;
mod audit;
pub mod autoscaler;
mod browser;
mod bulk;
pub mod chaos;
mod client;
mod client_certificate;
mod cluster;
pub mod conformance;
mod container;
mod control_plane;
pub mod crds;
pub mod framework_cases;
mod job_kinds;
mod job_sets;
mod nodes;
pub mod objects;
mod ports;
mod process;
mod prometheus;
mod proxy;
pub mod racks;
mod real_node;
pub mod reference;
mod release;
mod replica;
pub mod resource_cases;
mod service;
mod trial;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::runtime::{Builder, Runtime};

pub use audit::AuditedRequest;
pub use browser::Browser;
pub use bulk::copy_name;
pub use client::{Client, Handle};
pub use client_certificate::ClientCertificate;
pub use cluster::Cluster;
pub use nodes::{EXIT_CODES, LINGER, RUN, RUN_SECONDS};
pub use ports::free_port;
pub use process::{Cost, Process, confine, cost_of, terminal};
pub use prometheus::Prometheus;
pub use proxy::{Faults, Proxy, Read, Silence};
pub use real_node::{NodeNamespaces, RealNode};
pub use release::Release;
pub use replica::{Replica, http_get};
pub use trial::Trial;
pub use watch::Watch;

pub const CONTROLLERS: [&str; 4] = ["berth-quota", "berth-ttl", "berth-eviction", "berth-job"];

/// The timeout of every wait. It only limits how long a failure takes, so no test depends on being quick.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Calls `probe` until it gives a value.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().with_context(|| format!("while waiting for {what}"))? {
            return Ok(found);
        }
        ensure!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(200)));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The directory with the upstream projects' own `crds/` and `manifests/`, if `TESTBED_UPSTREAM` asks to test with
/// those.
pub fn upstream() -> Option<PathBuf> {
    std::env::var_os("TESTBED_UPSTREAM").map(PathBuf::from)
}

/// The objects of a YAML file.
pub fn manifests(path: &Path) -> Result<Vec<serde_json::Value>> {
    let yaml = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(serde_saphyr::from_multiple(&yaml)?)
}

/// The lines of a file of recordings in this crate's `data`.
pub fn recorded_cases(name: &str) -> Result<Vec<serde_json::Value>> {
    let lines = std::fs::read_to_string(workspace().join(format!("crates/testbed/data/{name}.jsonl")))?;
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// The path of a binary of this workspace, or of anything else below the directory that holds them.
pub fn built(name: &str) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let directory = own.ancestors().skip(1).find(|directory| !directory.ends_with("deps"));
    Ok(directory.context("this program lies in no directory")?.join(name))
}

/// The path of a program of the control plane, or of helm or kubectl.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = built("programs")?.join(name);
    ensure!(path.is_file(), "{name} is missing; `cargo xtask test` fetches it");
    Ok(path)
}

/// The versions of Kubernetes and Helm that a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Versions {
    Newest,
    /// The oldest that berth supports.
    Oldest,
}

impl Versions {
    /// The path of this version of helm, or of a program of Kubernetes other than kubectl.
    pub fn program(self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Newest => program(name),
            Self::Oldest => program(&format!("oldest/{name}")),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build());

fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().context("cannot start the async runtime")
}
