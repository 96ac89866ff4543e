//! The commands of `cargo xtask` that need the workspace's own crates.

#![forbid(unsafe_code)]

mod demo;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use berth_testbed::{Cluster, Release, Replica, crds, manifests, point_at, program, reference, workspace};

const CONTROLLERS: [&str; 4] = ["berth-quota", "berth-ttl", "berth-eviction", "berth-job"];
/// Shorter than the defaults, so that a failover is over in seconds.
const LEASE_TIMING: [&str; 3] =
    ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s"];
/// These two are as the example queues have them.
const NAMESPACE: &str = "team";
const QUOTA_CPUS: u32 = 4;

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("codegen") => codegen(),
        Some("post-render") => post_render(&std::env::args().nth(2).context("no origin is given")?),
        Some(command @ ("demo" | "up")) => {
            let started = Instant::now();
            println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback");
            let cluster = Cluster::start(command)?;
            let replicas = install(&cluster)?;
            println!("Ready after {:.0?}. Logs are in {}", started.elapsed(), cluster.logs().display());
            if command == "demo" { demo::run(&cluster, replicas) } else { stay_up(&cluster) }
        }
        _ => bail!("run this through `cargo xtask`"),
    }
}

fn codegen() -> Result<()> {
    if crds::directory().exists() {
        fs::remove_dir_all(crds::directory())?;
    }
    for (path, yaml) in crds::generated()?.into_iter().chain(reference::generated()?) {
        fs::create_dir_all(path.parent().context("a file lies in no directory")?)?;
        fs::write(path, yaml)?;
    }
    Ok(())
}

/// A post-renderer for Helm, which has webhooks called at `origin`.
fn post_render(origin: &str) -> Result<()> {
    for mut object in serde_saphyr::from_multiple(&std::io::read_to_string(std::io::stdin())?)? {
        point_at(origin, &mut object);
        println!("---\n{object}");
    }
    Ok(())
}

/// Returns two replicas of each of [`CONTROLLERS`].
fn install(cluster: &Cluster) -> Result<Vec<[Replica<'_>; 2]>> {
    println!("Starting two replicas each of {}, under the chart's RBAC", CONTROLLERS.join(", "));
    let release = Release::install_with(cluster, "berth-system", &["job.enabled=true", "quota.ledgerInterval=1s"])?;
    release.serve_conversion()?;
    for object in manifests(&workspace().join("deploy/examples/quota/queues.yaml"))? {
        cluster.admin.create(&object)?;
    }
    let pair = |binary| Ok([release.start(binary, &LEASE_TIMING)?, release.start(binary, &LEASE_TIMING)?]);
    let replicas = CONTROLLERS.into_iter().map(pair).collect::<Result<_>>()?;
    release.await_webhook(NAMESPACE)?;
    Ok(replicas)
}

fn stay_up(cluster: &Cluster) -> Result<()> {
    println!("\n  export KUBECONFIG={}", cluster.kubeconfig().display());
    println!("  alias kubectl={}", program("kubectl")?.display());
    println!("  kubectl create -f deploy/examples/quota/job.yaml && kubectl get workloads -n {NAMESPACE} -w");
    println!("\nCtrl-C stops the cluster and discards its data.");
    loop {
        std::thread::park();
    }
}
