//! The local control plane: etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::client::{Client, text};
use crate::control_plane::{ControlPlane, Purpose};
use crate::ports::free_port;
use crate::process::{Group, Process};
use crate::{Faults, Proxy, Versions, built, crds, job_sets, lock, nodes, objects, program, wait_until};

/// The free space that a tmpfs needs to be used for etcd. etcd preallocates its log in large steps, which a container's
/// small tmpfs cannot hold.
const TMPFS_BYTES_NEEDED: u64 = 2 << 30;

/// The servers that can be restarted, in the order in which they start.
#[derive(Clone, Copy)]
pub(crate) enum Server {
    Etcd,
    Api,
}

impl Server {
    pub(crate) fn program(self) -> &'static str {
        ["etcd", "kube-apiserver"][self as usize]
    }
}

/// A running control plane. Dropping it, or the end of this process, stops everything and removes its data. The logs
/// are kept.
pub struct Cluster {
    /// A client with every permission. No controller is given it.
    pub admin: Client,
    pub versions: Versions,
    server: String,
    scratch: PathBuf,
    logs: PathBuf,
    etcd_address: String,
    processes: Mutex<Vec<Process>>,
    /// The tasks that simulate the nodes and JobSet's controller.
    simulations: Mutex<Vec<AbortHandle>>,
    group: Group,
}

impl Cluster {
    /// Starts the whole control plane, with the CRDs and simulated nodes.
    pub fn start(name: &str) -> Result<Self> {
        Self::start_with(name, &crds::under_test()?)
    }

    pub fn start_with(name: &str, definitions: &[Value]) -> Result<Self> {
        Self::start_for(Purpose::Tests, name, definitions)
    }

    pub(crate) fn start_for(purpose: Purpose, name: &str, definitions: &[Value]) -> Result<Self> {
        let cluster = Self::start_api_server_for(purpose, Versions::Newest, name)?;
        cluster.start_kubernetes_controllers(purpose, definitions)?;
        nodes::create(&cluster.admin)?;
        cluster.start_simulations()?;
        Ok(cluster)
    }

    /// Starts the whole control plane with no node, on the address of a real node's network.
    pub(crate) fn start_for_real_node(name: &str, versions: Versions, definitions: &[Value]) -> Result<Self> {
        let cluster = Self::start_api_server_for(Purpose::RealNode, versions, name)?;
        cluster.start_kubernetes_controllers(Purpose::RealNode, definitions)?;
        Ok(cluster)
    }

    fn start_kubernetes_controllers(&self, purpose: Purpose, definitions: &[Value]) -> Result<()> {
        // Install the CRDs first, or the garbage collector would learn of them only at its next discovery.
        crds::install(&self.admin, definitions)?;
        let control_plane = ControlPlane { purpose, versions: self.versions, scratch: &self.scratch };
        lock(&self.processes).extend([
            self.spawn("kube-controller-manager", control_plane.controller_manager(&self.kubeconfig())?)?,
            self.spawn("kube-scheduler", control_plane.scheduler(&self.kubeconfig())?)?,
        ]);
        let account = self.admin.handle(&objects::named("v1", "ServiceAccount", "default", "default"));
        wait_until("kube-controller-manager", || {
            lock(&self.processes).iter_mut().try_for_each(Process::ensure_running)?;
            Ok(account.find()?.is_some())
        })
    }

    fn start_simulations(&self) -> Result<()> {
        *lock(&self.simulations) = vec![nodes::simulate(&self.admin)?, job_sets::simulate(&self.admin)?];
        Ok(())
    }

    /// Starts only etcd and the API server, with no CRDs.
    pub fn start_api_server(name: &str) -> Result<Self> {
        Self::start_api_server_for(Purpose::Tests, Versions::Newest, name)
    }

    /// Starts only etcd and the oldest API server that berth supports, with no CRDs.
    pub fn start_oldest_api_server(name: &str) -> Result<Self> {
        Self::start_api_server_for(Purpose::Tests, Versions::Oldest, name)
    }

    /// Starts only etcd and the API server, set up for [`Self::back_up`] and [`Self::restore`].
    pub fn for_restores(name: &str, definitions: &[Value]) -> Result<Self> {
        let cluster = Self::start_api_server_for(Purpose::Faults, Versions::Newest, name)?;
        crds::install(&cluster.admin, definitions)?;
        Ok(cluster)
    }

    /// Starts only etcd and the API server, with no audit log.
    pub fn for_benchmark(name: &str, definitions: &[Value]) -> Result<Self> {
        let cluster = Self::start_api_server_for(Purpose::Benchmarks, Versions::Newest, name)?;
        crds::install(&cluster.admin, definitions)?;
        Ok(cluster)
    }

    fn start_api_server_for(purpose: Purpose, versions: Versions, name: &str) -> Result<Self> {
        let logs = built("testbed")?.join(name);
        if logs.exists() {
            fs::remove_dir_all(&logs)?;
        }
        fs::create_dir_all(&logs)?;
        let scratch = tempfile::Builder::new().prefix("berth-").tempdir_in(scratch_parent())?.keep();
        let group = Group::new(&scratch)?;

        let control_plane = ControlPlane { purpose, versions, scratch: &scratch };
        let (etcd_address, port) = (format!("127.0.0.1:{}", free_port()?), free_port()?);
        let token = control_plane.write_credentials()?;
        let (etcd, api_server) = (control_plane.etcd(&etcd_address)?, control_plane.api_server(&etcd_address, port)?);
        let mut processes =
            vec![group.spawn(etcd, logs.join("etcd.log"))?, group.spawn(api_server, logs.join("kube-apiserver.log"))?];
        let server = format!("https://{}:{port}", purpose.address());
        let kubeconfig = write_kubeconfig(&scratch, "admin", &server, "default", &token)?;
        let admin = crate::wait_for("the API server", || {
            processes.iter_mut().try_for_each(Process::ensure_running)?;
            // Connect anew each time, because the API server writes its certificate only once it has started.
            Ok(Client::connect(&kubeconfig)
                .ok()
                .filter(|admin| admin.call(Method::GET, "/readyz", &Value::Null).is_ok()))
        })?;
        Ok(Self {
            admin,
            versions,
            server,
            scratch,
            logs,
            etcd_address,
            processes: Mutex::new(processes),
            simulations: Mutex::default(),
            group,
        })
    }

    /// Kills a server, starts it again, and waits until requests are served.
    pub(crate) fn restart(&self, server: Server) -> Result<()> {
        let mut processes = lock(&self.processes);
        processes[server as usize].restart()?;
        wait_until("the API server", || {
            processes[..=Server::Api as usize].iter_mut().try_for_each(Process::ensure_running)?;
            Ok(["/readyz", "/api/v1/nodes"].iter().all(|path| self.admin.call(Method::GET, path, &Value::Null).is_ok()))
        })
    }

    /// Copies etcd's data, as a crash would leave it.
    pub fn back_up(&self) -> Result<()> {
        let processes = lock(&self.processes);
        let etcd = &processes[Server::Etcd as usize];
        etcd.signal(Signal::STOP)?;
        let copied = Command::new("cp").current_dir(&self.scratch).args(["-r", "etcd", "backup"]).status();
        etcd.signal(Signal::CONT)?;
        ensure!(copied?.success(), "cannot copy etcd's data");
        Ok(())
    }

    /// Stops the control plane, calls `meanwhile`, and starts it again from the backup. etcd's revision is not bumped,
    /// so resourceVersions go backwards.
    pub fn restore(&self, meanwhile: impl FnOnce()) -> Result<()> {
        let simulations = std::mem::take(&mut *lock(&self.simulations));
        simulations.iter().for_each(AbortHandle::abort);
        lock(&self.processes).iter_mut().rev().try_for_each(Process::kill)?;
        meanwhile();
        fs::remove_dir_all(self.scratch.join("etcd"))?;
        fs::rename(self.scratch.join("backup"), self.scratch.join("etcd"))?;
        lock(&self.processes)[Server::Etcd as usize].restart()?;
        self.restart(Server::Api)?;
        self.restart_kubernetes_controllers()?;
        if simulations.is_empty() { Ok(()) } else { self.start_simulations() }
    }

    /// Restarts kube-controller-manager and kube-scheduler. After an outage of the API server they would back off for
    /// minutes, collecting no garbage and scheduling no pods.
    pub(crate) fn restart_kubernetes_controllers(&self) -> Result<()> {
        lock(&self.processes).iter_mut().skip(Server::Api as usize + 1).try_for_each(Process::restart)
    }

    pub(crate) fn etcd_address(&self) -> &str {
        &self.etcd_address
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.join("admin.kubeconfig")
    }

    /// Runs kubectl, helm or a binary of this workspace as the administrator. Returns all that it printed, as the error
    /// if it fails.
    pub fn run(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(match name {
            "helm" => self.versions.program(name)?,
            _ if name.contains("berth") => built(name)?,
            _ => program(name)?,
        });
        let output =
            command.env("KUBECONFIG", self.kubeconfig()).env("HOME", &self.scratch).args(arguments).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{name} {}: {said}", arguments.join(" "));
        Ok(said)
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// Writes a kubeconfig, named after `name`, with a new token of a ServiceAccount.
    pub fn account_kubeconfig(&self, name: &str, namespace: &str, account: &str) -> Result<PathBuf> {
        self.kubeconfig_for(name, None, namespace, &self.account_token(namespace, account)?)
    }

    /// A new token of a ServiceAccount.
    pub fn account_token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let granted = self.admin.post(&path, &json!({"spec": {"expirationSeconds": 30 * 86_400}}))?;
        Ok(text(&granted["status"]["token"]).to_owned())
    }

    /// Starts a fault proxy with the administrator's permissions, and writes a kubeconfig that points at it.
    pub fn kubeconfig_behind_proxy(&self, faults: Faults) -> Result<(PathBuf, Proxy)> {
        let proxy = Proxy::start(self.admin.clone(), faults)?;
        Ok((self.kubeconfig_for("proxied", Some(&proxy.url), "default", "")?, proxy))
    }

    /// Writes a kubeconfig with this token. `server` replaces the API server's address, if given.
    pub(crate) fn kubeconfig_for(
        &self,
        name: &str,
        server: Option<&str>,
        namespace: &str,
        token: &str,
    ) -> Result<PathBuf> {
        write_kubeconfig(&self.scratch, name, server.unwrap_or(&self.server), namespace, token)
    }

    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        self.group.spawn(command, self.logs.join(format!("{name}.log")))
    }
}

fn scratch_parent() -> PathBuf {
    let tmpfs = Path::new("/dev/shm");
    let free = rustix::fs::statvfs(tmpfs).map_or(0, |found| found.f_bavail.saturating_mul(found.f_frsize));
    if free >= TMPFS_BYTES_NEEDED { tmpfs.to_owned() } else { std::env::temp_dir() }
}

fn write_kubeconfig(scratch: &Path, name: &str, server: &str, namespace: &str, token: &str) -> Result<PathBuf> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": {"server": server, "certificate-authority": scratch.join("apiserver.crt")}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": name, "namespace": namespace}}],
        "current-context": "testbed",
    });
    let path = scratch.join(format!("{name}.kubeconfig"));
    fs::write(&path, serde_saphyr::to_string(&kubeconfig)?)?;
    Ok(path)
}
