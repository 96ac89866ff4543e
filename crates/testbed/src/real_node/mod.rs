//! A cluster with one real node: kubelet, containerd, kube-proxy and CoreDNS, in Linux namespaces of their own.

mod config;
mod namespaces;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::namespaces::NODE_ROOT;
pub use self::namespaces::NodeNamespaces;
use crate::objects::{is_true, named};
use crate::process::Group;
use crate::{Cluster, Process, Versions, built, program, wait_until};

/// The address of the node, which is also that of the API server and the DNS server.
pub(crate) const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
pub(crate) const SERVICE_RANGE: &str = "10.0.0.0/24";
const POD_RANGE: &str = "10.244.0.0/24";
const NODE_NAME: &str = "node";

/// A running node and its control plane. Dropping it ends both, and puts the logs of the node and of its pods beside
/// the cluster's.
pub struct RealNode {
    init: Process,
    directory: PathBuf,
    _group: Group,
    pub cluster: Cluster,
    _namespaces: NodeNamespaces,
}

impl RealNode {
    /// Starts the cluster, and waits until the node is ready. The node has the `image` archive loaded, and BusyBox under
    /// the name that [`crate::objects::pod_template`] uses. It has no other way to get an image.
    pub fn start(name: &str, versions: Versions, definitions: &[Value], image: &Path) -> Result<Self> {
        let namespaces = NodeNamespaces::enter()?;
        let cluster = Cluster::start_for_real_node(name, versions, definitions)?;
        let directory = tempfile::Builder::new().prefix("berth-node-").tempdir()?.keep();
        let group = Group::new(&directory)?;
        fill(&directory, &cluster, image)?;

        let mut init = namespaces.init_command();
        init.arg("bash").arg(directory.join("init.sh")).arg(&directory).arg(NODE_NAME).arg(NODE_ADDRESS.to_string());
        init.env_clear().envs(runtime_environment(&directory.join("runtime")));
        let init = group.spawn(init, cluster.logs().join("node.log"))?;
        let mut node = Self { init, directory, _group: group, cluster, _namespaces: namespaces };

        let stored = node.cluster.admin.handle(&named("v1", "Node", "", NODE_NAME));
        wait_until("the node to be ready", || {
            node.init.ensure_running()?;
            Ok(stored.find()?.is_some_and(|it| is_true(&it, "Ready") && it["spec"]["taints"].is_null()))
        })?;
        // As on a simulated node. Pods can request these GPUs, but get no device.
        stored.patch(json!({"metadata": {"labels": {"pool": "reserved"}}}))?;
        stored.patch_status(json!({"capacity": {"example.com/gpu": "1k"}}))?;
        Ok(node)
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        let state = self.cluster.run("kubectl", &["get", "pods,events", "--all-namespaces", "--output=wide"]);
        let _ = fs::write(self.cluster.logs().join("state.txt"), state.unwrap_or_else(|error| error.to_string()));
        let _ = copy(&self.directory.join("logs/."), self.cluster.logs());
    }
}

/// Puts all that the node needs into its directory. It gets copies, since its root may not be allowed into the cache or
/// the workspace.
fn fill(directory: &Path, cluster: &Cluster, image: &Path) -> Result<()> {
    copy(&built("programs/container-runtime/.")?, &directory.join("runtime"))?;
    for name in ["kubelet", "kube-proxy"] {
        fs::copy(cluster.versions.program(name)?, directory.join(name))?;
    }
    fs::copy(program("coredns")?, directory.join("coredns"))?;
    copy(image, &directory.join("image.tar"))?;
    fs::write(directory.join("kubeconfig"), cluster.run("kubectl", &["config", "view", "--flatten"])?)?;
    fs::write(directory.join("init.sh"), include_str!("init.sh"))?;
    ["cni", "logs/pods"].into_iter().try_for_each(|name| fs::create_dir_all(directory.join(name)))?;
    config::files().into_iter().try_for_each(|(name, content)| fs::write(directory.join(name), content))?;
    succeed(Command::new("chown").args(["-hR", &format!("{NODE_ROOT}:{NODE_ROOT}")]).arg(directory))
}

fn copy(source: &Path, destination: &Path) -> Result<()> {
    succeed(Command::new("cp").arg("-R").args([source, destination]))
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// The variables with which the programs of unpacked Debian packages find each other and their libraries.
fn runtime_environment(root: &Path) -> [(&'static str, String); 3] {
    let below =
        |paths: &[&str]| paths.iter().map(|path| format!("{}/{path}", root.display())).collect::<Vec<_>>().join(":");
    [
        ("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", below(&["usr/sbin", "usr/bin", "sbin"]))),
        ("LD_LIBRARY_PATH", below(&["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"])),
        ("XTABLES_LIBDIR", below(&["usr/lib/x86_64-linux-gnu/xtables"])),
    ]
}
