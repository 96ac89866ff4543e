//! The Linux namespaces that a real node runs in.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{NODE_ADDRESS, SERVICE_RANGE, runtime_environment};
use crate::{built, wait_until};

/// The machine's user and group that are the node's root. They own nothing else, so the kubelet can change no sysctl,
/// cgroup or file of the machine.
pub(super) const NODE_ROOT: u32 = 100_000;
/// How many users and groups the node has. berth's image runs as 65532.
const NODE_IDS: u32 = 70_000;
const NAMESPACES: [&str; 5] = ["--user", "--net", "--mount", "--uts", "--ipc"];

/// New user, network, mount, UTS and IPC namespaces. Their network is one bridge, with no route out.
pub struct NodeNamespaces {
    /// A process that keeps the namespaces alive. It ends when its input closes, however this process ends.
    holder: Child,
}

impl NodeNamespaces {
    /// Makes the namespaces, and moves this thread into their network. The threads and processes that it starts
    /// afterwards are in that network too, so they reach pods and Services as a machine of the cluster would.
    pub fn enter() -> Result<Self> {
        ensure!(
            LazyLock::get(&crate::RUNTIME).is_none(),
            "a test with a real node needs a process of its own, as `cargo xtask e2e` gives it"
        );
        ensure!(
            rustix::process::geteuid().is_root(),
            "a real node needs root, to map a range of unused user IDs. Run: sudo -E env \"PATH=$PATH\" cargo xtask e2e"
        );
        let namespaces =
            Self::create().context("this machine cannot host a real node, since it allows no new namespaces")?;
        namespaces.create_bridge().context("this machine cannot host a real node, since it cannot make a bridge")?;
        Ok(namespaces)
    }

    fn create() -> Result<Self> {
        let mut unshare = Command::new("unshare");
        let holder = unshare.args(NAMESPACES).args(["sh", "-c", "read _"]).stdin(Stdio::piped()).spawn();
        let mut namespaces = Self { holder: holder.context("cannot run unshare")? };
        let process = Path::new("/proc").join(namespaces.holder.id().to_string());
        wait_until("unshare", || {
            ensure!(namespaces.holder.try_wait()?.is_none(), "unshare failed");
            Ok(fs::read_to_string(process.join("comm"))? == "sh\n")
        })?;
        for map in ["uid_map", "gid_map"] {
            fs::write(process.join(map), format!("0 {NODE_ROOT} {NODE_IDS}"))
                .with_context(|| format!("cannot write {map}"))?;
        }
        move_into_link_name_space(File::open(process.join("ns/net"))?.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(namespaces)
    }

    fn create_bridge(&self) -> Result<()> {
        // The fixed hardware address keeps the bridge from taking that of a pod, and losing it when the pod goes.
        let script = format!(
            "ip link set lo up
             ip link add pods address 02:00:00:00:00:01 type bridge
             ip address add {NODE_ADDRESS}/24 dev pods
             ip link set pods up
             ip route add {SERVICE_RANGE} dev pods"
        );
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-ec", &script]).envs(runtime_environment(&built("programs/container-runtime")?)).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// A command that runs its arguments as the node's root, and as the first process of a new PID namespace. Killing
    /// it ends everything that it started.
    pub(super) fn init_command(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.holder.id())).args(NAMESPACES);
        command.args(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command
    }
}

impl Drop for NodeNamespaces {
    fn drop(&mut self) {
        // `wait` closes the holder's input first.
        let _ = self.holder.wait();
    }
}
