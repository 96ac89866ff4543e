//! The commands of `cargo xtask` that need the workspace's own crates.

#![forbid(unsafe_code)]

mod demo;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use berth_testbed::{
    CONTROLLERS, Cluster, Release, Replica, chaos, crds, manifests, point_at, program, reference, workspace,
};
use clap::Parser;

/// Leader election timings that are shorter than the defaults, so that a failover takes seconds.
const LEASE_TIMING: [&str; 3] =
    ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=1s"];
/// The namespace of the example queues. Their quota is [`QUOTA_CPUS`].
const NAMESPACE: &str = "team";
const QUOTA_CPUS: u32 = 4;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Codegen,
    PostRender {
        origin: String,
    },
    Demo,
    Up,
    /// Runs all four controllers under load and faults, and checks their promises
    Chaos(chaos::Options),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Codegen => codegen(),
        Command::PostRender { origin } => post_render(&origin),
        Command::Demo => with_controllers("demo", demo::run),
        Command::Up => with_controllers("up", |cluster, _replicas| stay_up(cluster)),
        Command::Chaos(options) => {
            let report = chaos::run(&format!("chaos-{}", options.seed), &options)?;
            for (title, counts) in [("Faults", report.faults), ("Checked", report.seen)] {
                println!("\n{title}");
                counts.iter().for_each(|(what, count)| println!("{count:>8}  {what}"));
            }
            println!("\nEvery promise was kept.");
            Ok(())
        }
    }
}

fn with_controllers(name: &str, act: impl FnOnce(&Cluster, Vec<[Replica; 2]>) -> Result<()>) -> Result<()> {
    let started = Instant::now();
    println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback");
    let cluster = Cluster::start(name)?;
    let replicas = install(&cluster)?;
    println!("Ready after {:.0?}. Logs are in {}", started.elapsed(), cluster.logs().display());
    act(&cluster, replicas)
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

/// A post-renderer for Helm, which points the webhooks at `origin`.
fn post_render(origin: &str) -> Result<()> {
    for mut object in serde_saphyr::from_multiple(&std::io::read_to_string(std::io::stdin())?)? {
        point_at(origin, &mut object);
        println!("---\n{object}");
    }
    Ok(())
}

/// Installs the chart and the example queues, and starts two replicas of each of [`CONTROLLERS`].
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
