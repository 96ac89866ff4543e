//! `kubectl berth`, the kubectl plugin. It lists a cluster into a snapshot, and runs the controllers' own rules on
//! that.

#![forbid(unsafe_code)]

mod admission;
mod clean_up;
mod completion;
mod dashboard;
mod devices;
mod doctor;
mod examples;
mod files;
mod following;
mod get;
mod hand_over;
mod installed;
mod job_names;
mod jsonpath;
mod kinds;
mod mirror;
mod nodes;
mod options;
mod outside_quota;
mod plan;
mod quota;
mod reader;
mod screen;
mod simulate;
mod snapshot;
mod steer;
mod tenant;
mod topology;
mod tree;
mod usage;
mod version;
#[cfg(test)]
mod view_tests;
mod waits;
mod why;
mod work;
mod work_kinds;
mod workload_index;

use std::process::ExitCode;

use berth_runtime::{Client, ClientFlags};
use clap::Parser;

use crate::options::NamespaceOptions;
use crate::reader::ClusterReader;

const PROGRAM: &str = "kubectl-berth";

/// Shows what batch work is doing, and why.
#[derive(Parser)]
#[command(version, bin_name = "kubectl berth", after_help = examples::PLUGIN)]
struct Flags {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    scope: NamespaceOptions,

    #[command(flatten)]
    cluster: ClientFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List batch work of every kind, with its queue, GPUs, place and clean-up time
    #[command(after_help = examples::GET)]
    Get(get::GetOptions),
    /// Show an object with its Workload, Jobs and Pods
    #[command(after_help = examples::TREE)]
    Tree(tree::TreeOptions),
    /// Explain why an object is waiting, was stopped, is kept or was deleted, and what to do about it
    #[command(after_help = examples::WHY)]
    Why(why::WhyOptions),
    /// Show cohorts and ClusterQueues with the quota that they use, borrow and lend, and the Budgets
    #[command(after_help = examples::QUOTA)]
    Quota(quota::QuotaOptions),
    /// Show the domains of each flavor that has a Topology, with what is free in them
    #[command(after_help = examples::TOPOLOGY)]
    Topology(topology::TopologyOptions),
    /// Show what would be admitted, preempted or deleted if the given manifests were applied
    #[command(after_help = examples::PLAN)]
    Plan(plan::PlanOptions),
    /// Replay a log of jobs on queue files, and report the waits and the use of quota
    #[command(after_help = examples::SIMULATE)]
    Simulate(simulate::SimulateOptions),
    /// Hold a job, or stop a queue
    #[command(after_help = examples::STOP)]
    Stop(steer::StopOptions),
    /// Undo stop
    #[command(after_help = examples::RESUME)]
    Resume(steer::ResumeOptions),
    /// Change a job's priority or queue
    #[command(subcommand, after_help = examples::SET)]
    Set(steer::SetCommand),
    /// Check the controllers, CRDs, permissions and webhook
    #[command(after_help = examples::DOCTOR)]
    Doctor(doctor::DoctorOptions),
    /// Report the resource-hours used, by queue, namespace and flavor
    Usage(usage::UsageOptions),
    /// Serve a live, read-only page of queues, jobs, topology and usage on this machine
    #[command(after_help = examples::DASHBOARD)]
    Dashboard(dashboard::DashboardOptions),
    /// Stop Kueue and have berth-quota run its queues, without disturbing running jobs
    #[command(after_help = examples::TAKE_OVER)]
    TakeOver {
        /// Continue even if the cluster uses Kueue features that berth does not support
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        options: hand_over::HandOverOptions,
    },
    /// Undo take-over: stop berth-quota and start Kueue
    #[command(after_help = examples::HAND_BACK)]
    HandBack(hand_over::HandOverOptions),
    /// Print the versions of the plugin, Kubernetes and the controllers
    #[command(after_help = examples::VERSION)]
    Version(version::VersionOptions),
    /// Print the script that enables kubectl's shell completion for this plugin
    #[command(after_help = examples::COMPLETION)]
    Completion,
    #[command(name = completion::COMMAND, hide = true, disable_help_flag = true)]
    Complete {
        #[arg(last = true)]
        words: Vec<std::ffi::OsString>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Flags::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<screen::PipeClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            screen::eprint_line(&format!("{PROGRAM}: {}", berth_runtime::one_line(error.as_ref())));
            ExitCode::FAILURE
        }
    }
}

async fn run(Flags { command, scope, cluster }: Flags) -> anyhow::Result<()> {
    let connect = || Client::connect(PROGRAM, &cluster);
    let open = async || {
        let client = connect().await?;
        let namespace = scope.namespace(client.default_namespace());
        ClusterReader::open(client, namespace).await
    };
    match command {
        Command::Get(options) => get::run(open().await?, &scope, &options).await,
        Command::Tree(options) => tree::run(open().await?, &scope, &options).await,
        Command::Why(options) => why::run(open().await?, &scope, &options).await,
        Command::Quota(options) => quota::run(open().await?, &scope, &options).await,
        Command::Topology(options) => topology::run(open().await?, &options).await,
        Command::Plan(options) => plan::run(open, &scope, &options).await,
        Command::Simulate(options) => simulate::run(&scope, &options),
        Command::Stop(options) => steer::stop(open().await?, &scope, &options).await,
        Command::Resume(options) => steer::resume(open().await?, &scope, &options).await,
        Command::Set(command) => steer::set(open().await?, &scope, command).await,
        Command::Doctor(options) => doctor::run(open().await?, &scope, &options).await,
        Command::Usage(options) => usage::run(&connect().await?, &scope, &options).await,
        Command::Dashboard(options) => dashboard::run(connect().await?, &scope, options).await,
        Command::TakeOver { force, options } => {
            hand_over::HandOver::new(connect().await?, options).take_over(force).await
        }
        Command::HandBack(options) => hand_over::HandOver::new(connect().await?, options).hand_back().await,
        Command::Version(options) => version::run(open, &options).await,
        Command::Completion => screen::print(completion::SCRIPT),
        Command::Complete { words } => screen::print(&completion::candidates(words)),
    }
}
