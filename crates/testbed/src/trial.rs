//! berth as a person tries it out: the set-up of `cargo xtask up` and of the demo, on which the guides are tested too.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use crate::{CONTROLLERS, Cluster, Release, Replica, built, nodes, program};

/// Leader election timings that are shorter than the defaults, so that a failover takes seconds.
const LEASE_TIMING: [&str; 3] =
    ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s"];
const VALUES: [&str; 3] = ["job.enabled=true", "aggregateRoles=true", "quota.ledgerInterval=1s"];

/// The whole chart on a cluster with GPU nodes and no queues.
pub struct Trial<'a> {
    release: Release<'a>,
    /// A directory for the `PATH`, which holds kubectl and kubectl-berth and nothing else.
    pub commands: PathBuf,
}

impl<'a> Trial<'a> {
    pub fn install(cluster: &'a Cluster) -> Result<Self> {
        nodes::create_with_gpus(&cluster.admin)?;
        let release = Release::install_with(cluster, "berth-system", &VALUES)?;
        release.serve_conversion()?;
        let commands = cluster.scratch().join("bin");
        fs::create_dir(&commands)?;
        symlink(program("kubectl")?, commands.join("kubectl"))?;
        symlink(built("kubectl-berth")?, commands.join("kubectl-berth"))?;
        Ok(Self { release, commands })
    }

    /// Starts two replicas of each of [`CONTROLLERS`], and waits until the webhook answers.
    pub fn start_controllers(&self) -> Result<Vec<[Replica<'a>; 2]>> {
        let start = |binary| self.release.start(binary, &LEASE_TIMING);
        let pair = |binary| Ok([start(binary)?, start(binary)?]);
        let replicas = CONTROLLERS.into_iter().map(pair).collect::<Result<_>>()?;
        self.release.await_webhook("default")?;
        Ok(replicas)
    }
}
