#![forbid(unsafe_code)]

mod keys;
mod requests;
mod runner;

use std::process::ExitCode;
use std::time::Duration;

use berth_api::Name;
use berth_job_rules::{Scheduler, Settings};
use berth_runtime::{CommonFlags, NamespaceFlags};
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Runs Volcano Jobs, with or without the rest of Volcano.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// The scheduler that places the pods. With volcano, each Job needs a Volcano Queue and gets a PodGroup
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = scheduler())]
    scheduler: Scheduler,

    /// How long a Job may have some pods scheduled, but fewer than minAvailable, before they are deleted and created
    /// again. Applies only to the default scheduler; 0 means no limit
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = berth_runtime::parse_duration)]
    gang_timeout: Duration,

    /// The --ledger-label of berth-quota, which is copied from each Job to its Workload
    #[arg(long, value_name = "KEY", value_parser = berth_runtime::parse_label_key)]
    ledger_label: Option<Name>,

    #[command(flatten)]
    namespaces: NamespaceFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn scheduler() -> impl TypedValueParser<Value = Scheduler> {
    PossibleValuesParser::new(["default", "volcano"])
        .map(|name| if name == "volcano" { Scheduler::Volcano } else { Scheduler::Default })
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    berth_runtime::run("berth-job", &flags.common, |setup| {
        let gang_timeout = (!flags.gang_timeout.is_zero()).then(|| flags.gang_timeout.try_into()).transpose()?;
        let settings = Settings { scheduler: flags.scheduler, gang_timeout };
        Ok(runner::Runner::new(setup, &flags.namespaces, settings, flags.ledger_label.clone())?)
    })
}
