#![forbid(unsafe_code)]

mod assessor;
mod metrics;
mod patch;

use std::process::ExitCode;

use berth_eviction_rules::AssessmentFlags;
use berth_runtime::{CommonFlags, ScopeFlags};

/// Assesses the graceful eviction tasks of Karmada's bindings, and removes a task once its old copy may be deleted.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    #[command(flatten)]
    assessment: AssessmentFlags,

    #[command(flatten)]
    scope: ScopeFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    let settings = match flags.assessment.settings() {
        Ok(settings) => settings,
        Err(error) => return berth_runtime::fail("berth-eviction", &error.into()),
    };
    berth_runtime::run("berth-eviction", &flags.common, |setup| {
        Ok(assessor::Assessor::new(setup, &flags.scope, settings)?)
    })
}
