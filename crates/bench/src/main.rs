//! The benchmarks, which `cargo xtask bench` runs.

#![forbid(unsafe_code)]

mod engine;
mod report;
mod scenarios;
mod subject;

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_testbed::{Cluster, crds};
use clap::{Parser, ValueEnum};

use crate::scenarios::{Scenario, ScenarioRun};
use crate::subject::{Peer, Subject};

/// The allocator that the controllers use, so that the engine is measured as it runs in them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs each scenario for a plain client (the floor), for berth and for the given peers, each time on a new control
/// plane.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,

    /// How many times to run each scenario
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// The number of objects, as a percentage of each scenario's usual size
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    size: u32,

    /// Measure memory, CPU and writes again once the controller has stopped writing
    #[arg(long)]
    to_rest: bool,

    /// Measure the memory of berth's controller again at rest, after a relist, and once the objects are gone
    #[arg(long)]
    churn: bool,

    /// Do not measure the plain client
    #[arg(long)]
    no_floor: bool,

    /// Path of Kueue's manager, to compare with
    #[arg(long, value_name = "PATH")]
    kueue: Option<PathBuf>,

    /// Path of karmada-controller-manager, to compare with
    #[arg(long, value_name = "PATH")]
    karmada: Option<PathBuf>,

    #[arg(long, value_name = "PATH")]
    kube_controller_manager: Option<PathBuf>,
}

impl Options {
    fn subjects(&self, scenario: Scenario) -> Result<Vec<Subject>> {
        let given = |peer| match peer {
            Peer::Kueue => self.kueue.as_ref(),
            Peer::Karmada => self.karmada.as_ref(),
            Peer::KubeControllerManager => self.kube_controller_manager.as_ref(),
        };
        let found = |(peer, path): (Peer, &PathBuf)| {
            path.canonicalize()
                .map(|path| Subject::Peer(peer, path))
                .with_context(|| format!("cannot find {}", path.display()))
        };
        let peer = scenario.peer().and_then(|peer| Some((peer, given(peer)?))).map(found).transpose()?;
        let floor = (!self.no_floor).then_some(Subject::PlainClient);
        Ok(floor.into_iter().chain([Subject::Berth(scenario.binary())]).chain(peer).collect())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let scenarios = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    println!(
        "CRDs: {}",
        if berth_testbed::upstream().is_some() { "upstream's" } else { "berth's; TESTBED_UPSTREAM names others" }
    );
    for &scenario in scenarios {
        if let Some(run) = scenario.engine_run() {
            run(options.size)?;
            continue;
        }
        let mut results: Vec<_> = options.subjects(scenario)?.into_iter().map(|it| (it, Vec::new())).collect();
        let mut definitions = crds::under_test()?;
        definitions.retain(|it| scenario.groups().iter().any(|group| it["spec"]["group"] == *group));
        // The subjects alternate, so that a slow period of the machine affects all alike.
        for repetition in 1..=options.runs {
            for (subject, samples) in &mut results {
                let definitions = [definitions.clone(), subject.definitions()].concat();
                let cluster = Cluster::for_benchmark(&format!("bench-{scenario}-{subject}"), &definitions)?;
                let Options { size, to_rest, churn, .. } = options;
                let run = ScenarioRun { scenario, cluster: &cluster, subject, size, to_rest, churn };
                let sample = run.run().with_context(|| format!("{scenario} failed for {subject}"))?;
                eprintln!("{scenario}, run {repetition}, {subject}: {sample:.2?}");
                samples.push(sample);
            }
        }
        println!(
            "\n{scenario}, at {}% of its size; medians of {}\n\n{}",
            options.size,
            options.runs,
            report::table(&results)
        );
    }
    Ok(())
}
