//! The commands of `cargo xtask` that need the workspace's own crates.

#![forbid(unsafe_code)]

mod demo;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use berth_testbed::{CONTROLLERS, Cluster, Replica, Trial, chaos, crds, reference};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Codegen,
    Demo,
    Up,
    /// Runs all four controllers under load and faults, and checks their promises
    Chaos(chaos::Options),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Codegen => codegen(),
        Command::Demo => with_controllers("demo", |cluster, _trial, replicas| demo::run(cluster, replicas)),
        Command::Up => with_controllers("up", |cluster, trial, mut replicas| {
            let [quota, _] = replicas.first_mut().context("berth-quota is not running")?;
            berth_testbed::aggregation::serve_from(cluster, quota)?;
            stay_up(cluster, trial)
        }),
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

fn with_controllers(name: &str, act: impl FnOnce(&Cluster, &Trial, Vec<[Replica; 2]>) -> Result<()>) -> Result<()> {
    let started = Instant::now();
    println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback");
    let cluster = Cluster::start(name)?;
    println!("Starting two replicas each of {}, under the chart's RBAC", CONTROLLERS.join(", "));
    let trial = Trial::install(&cluster)?;
    let replicas = trial.start_controllers()?;
    println!("Ready after {:.0?}. Logs are in {}", started.elapsed(), cluster.logs().display());
    act(&cluster, &trial, replicas)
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

fn stay_up(cluster: &Cluster, trial: &Trial) -> Result<()> {
    println!("\nPaste this into another terminal, to get kubectl and `kubectl berth` for this cluster:\n");
    println!("  export KUBECONFIG='{}' PATH='{}':\"$PATH\"", cluster.kubeconfig().display(), trial.commands.display());
    println!("\nThen follow docs/getting-started.md. Ctrl-C stops the cluster and discards its data.");
    loop {
        std::thread::park();
    }
}
