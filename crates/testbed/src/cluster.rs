//! The local control plane: etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::client::{Client, text};
use crate::process::{Group, Process};
use crate::{Faults, Proxy, Versions, audit, built, crds, job_sets, lock, nodes, objects, program, wait_until};

/// The free space that a tmpfs needs to be used for etcd. etcd preallocates its log in large steps, which a container's
/// small tmpfs cannot hold.
const TMPFS_BYTES_NEEDED: u64 = 2 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// For tests: the controllers' requests are audited.
    Tests,
    /// For faults: etcd survives SIGKILL, and keeps its whole history, as JSON.
    Faults,
    Benchmarks,
}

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
        // Install the CRDs first, or the garbage collector would learn of them only at its next discovery.
        crds::install(&cluster.admin, definitions)?;
        let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig().display());
        let common =
            [&kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"];
        // Turn off the TTL controller, which would make berth-ttl's tests pass by itself, and the node lifecycle
        // controller, since simulated nodes send no heartbeat.
        let controllers = "--controllers=*,-ttl-after-finished-controller,-node-lifecycle-controller";
        for (name, more) in [("kube-controller-manager", Some(controllers)), ("kube-scheduler", None)] {
            let mut command = Command::new(program(name)?);
            command.args(common).args(more);
            lock(&cluster.processes).push(cluster.spawn(name, command)?);
        }
        nodes::create(&cluster.admin)?;
        cluster.start_simulations()?;
        let account = cluster.admin.handle(&objects::named("v1", "ServiceAccount", "default", "default"));
        wait_until("kube-controller-manager", || {
            lock(&cluster.processes).iter_mut().try_for_each(Process::ensure_running)?;
            Ok(account.find()?.is_some())
        })?;
        Ok(cluster)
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

        let etcd_address = format!("127.0.0.1:{}", free_port()?);
        let (client_url, peer_url) = (format!("http://{etcd_address}"), format!("http://127.0.0.1:{}", free_port()?));
        let mut etcd = Command::new(program("etcd")?);
        etcd.current_dir(&scratch)
            .arg("--data-dir=etcd")
            .args((purpose != Purpose::Faults).then_some("--unsafe-no-fsync"));
        etcd.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
        etcd.args(["--listen-peer-urls", &peer_url, "--quota-backend-bytes=8000000000"]);

        let (port, token) = (free_port()?, write_credentials(&scratch)?);
        let mut api_server = Command::new(versions.program("kube-apiserver")?);
        api_server
            .current_dir(&scratch)
            .args([format!("--etcd-servers={client_url}"), format!("--secure-port={port}")]);
        api_server.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=testbed",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]);
        match purpose {
            Purpose::Tests => api_server.args(audit::configure(&scratch)?),
            Purpose::Faults => {
                api_server.args(["--storage-media-type=application/json", "--etcd-compaction-interval=0"])
            }
            Purpose::Benchmarks => &mut api_server,
        };

        let mut processes =
            vec![group.spawn(etcd, logs.join("etcd.log"))?, group.spawn(api_server, logs.join("kube-apiserver.log"))?];
        let server = format!("https://127.0.0.1:{port}");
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
        let mut command = Command::new(if name.contains("berth") { built(name)? } else { program(name)? });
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
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let granted = self.admin.post(&path, &json!({"spec": {"expirationSeconds": 30 * 86_400}}))?;
        self.kubeconfig_for(name, None, namespace, text(&granted["status"]["token"]))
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

/// A free port below the ephemeral range. An outgoing connection might take a port in that range before its server
/// binds it.
pub fn free_port() -> Result<u16> {
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(100);
    candidates.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).context("no port is free")
}

/// Writes the service account keys and the token file. Returns the administrator's token.
fn write_credentials(scratch: &Path) -> Result<String> {
    let key = rcgen::KeyPair::generate()?;
    fs::write(scratch.join("accounts.key"), key.serialize_pem())?;
    fs::write(scratch.join("accounts.pub"), key.public_key_pem())?;
    let token = format!("{:032x}", fastrand::u128(..));
    fs::write(scratch.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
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
