#![forbid(unsafe_code)]

mod cleaner;

use std::process::ExitCode;

use berth_core::write::Propagation;
use berth_runtime::{CommonFlags, ScopeFlags};
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Deletes finished Jobs and JobSets when their ttlSecondsAfterFinished is up.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// With foreground an object stays until its dependents have gone; with background it goes first
    #[arg(long, value_name = "POLICY", default_value = "foreground", value_parser = propagation())]
    propagation_policy: Propagation,

    #[command(flatten)]
    scope: ScopeFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn propagation() -> impl TypedValueParser<Value = Propagation> {
    PossibleValuesParser::new(["foreground", "background"])
        .map(|policy| if policy == "background" { Propagation::Background } else { Propagation::Foreground })
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    berth_runtime::run("berth-ttl", &flags.common, |setup| {
        Ok(cleaner::Cleaner::new(setup, &flags.scope, flags.propagation_policy)?)
    })
}
