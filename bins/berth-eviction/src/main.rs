#![forbid(unsafe_code)]

mod assessor;

use std::process::ExitCode;
use std::time::Duration;

use berth_runtime::{CommonFlags, ScopeFlags};

/// Assesses the graceful eviction tasks of Karmada's bindings, and removes those whose old copy may go.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// How long a task with no grace period of its own waits for a healthy replacement
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = berth_runtime::parse_duration)]
    graceful_eviction_timeout: Duration,

    #[command(flatten)]
    scope: ScopeFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    berth_runtime::run("berth-eviction", &flags.common, |setup| {
        Ok(assessor::Assessor::new(setup, &flags.scope, flags.graceful_eviction_timeout.try_into()?))
    })
}
