#![forbid(unsafe_code)]

mod assessor;
mod metrics;
mod patch;

use std::process::ExitCode;
use std::time::Duration;

use berth_eviction_rules::{Mode, Settings};
use berth_runtime::{CommonFlags, ScopeFlags};
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Assesses the graceful eviction tasks of Karmada's bindings, and removes those whose old copy may go.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// How long a task with no grace period of its own waits for a healthy replacement
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = berth_runtime::parse_duration)]
    graceful_eviction_timeout: Duration,

    /// With upstream, decide exactly as Karmada v1.18 does
    #[arg(long, value_name = "MODE", default_value = "safe", value_parser = mode())]
    assessment: Mode,

    /// Keep the old copy past its deadline while nothing has replaced it
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    hold_without_replacement: bool,

    /// How long past its deadline a copy is held at most
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = berth_runtime::parse_duration)]
    hold_limit: Duration,

    #[command(flatten)]
    scope: ScopeFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["safe", "upstream"]).map(|mode| if mode == "safe" { Mode::Safe } else { Mode::Upstream })
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    if flags.hold_without_replacement && flags.assessment == Mode::Upstream {
        let error = anyhow::anyhow!("--hold-without-replacement has no effect with --assessment=upstream");
        return berth_runtime::fail("berth-eviction", &error);
    }
    berth_runtime::run("berth-eviction", &flags.common, |setup| {
        let settings = Settings {
            mode: flags.assessment,
            timeout: flags.graceful_eviction_timeout.try_into()?,
            holds: flags.hold_without_replacement,
            hold_limit: flags.hold_limit.try_into()?,
        };
        Ok(assessor::Assessor::new(setup, &flags.scope, settings)?)
    })
}
