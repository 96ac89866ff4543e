#![forbid(unsafe_code)]

mod hand_over;
mod usage;

use std::process::ExitCode;

use berth_runtime::{Client, ClusterFlags};
use clap::Parser;

const PROGRAM: &str = "kubectl-berth";

/// berth's kubectl plugin.
#[derive(Parser)]
#[command(version, bin_name = "kubectl berth")]
struct Flags {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show who has used how many resource-hours
    Usage(usage::Options),
    /// Stop Kueue and let berth-quota run its queues, with running work undisturbed
    TakeOver {
        /// Go on even if the cluster uses something that berth lacks
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        options: hand_over::Options,
    },
    /// Undo take-over: stop berth-quota and start Kueue
    HandBack(hand_over::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Flags::parse()).await.map_or_else(|error| berth_runtime::fail(PROGRAM, &error), |()| ExitCode::SUCCESS)
}

async fn run(Flags { command, cluster }: Flags) -> anyhow::Result<()> {
    let client = Client::connect(PROGRAM, &cluster).await?;
    match command {
        Command::Usage(options) => usage::run(&client, &options).await,
        Command::TakeOver { force, options } => hand_over::Session::new(client, options).take_over(force).await,
        Command::HandBack(options) => hand_over::Session::new(client, options).hand_back().await,
    }
}
