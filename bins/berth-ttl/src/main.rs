#![forbid(unsafe_code)]

mod cleaner;
mod metrics;
mod sources;

use std::process::ExitCode;
use std::time::Duration;

use berth_core::write::Propagation;
use berth_runtime::{CommonFlags, ScopeFlags, parse_duration};
use berth_ttl_rules::Settings;
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Deletes finished batch work when its annotation, its TTL field or a CleanupPolicy says so.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// How dependents such as pods are deleted: foreground keeps the object until they are gone, and background removes
    /// it first
    #[arg(long, value_name = "POLICY", default_value = "foreground", value_parser = propagation())]
    propagation_policy: Propagation,

    /// Rate limit for deletes, or 0 for none. Namespaces take turns, and in each the longest overdue go first
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    max_deletes_per_second: u32,

    /// How long a deletion may wait for finalizers before it is reported as stuck
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    stuck_after: Duration,

    /// Give each deleted object an Event with its outcome and run time, which costs one more write
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set)]
    deletion_events: bool,

    /// Kinds never to watch or delete, such as pods,rayjobs.ray.io
    #[arg(long, value_name = "RESOURCE.GROUP", value_delimiter = ',', value_parser = parse_resource)]
    ignore_kinds: Vec<String>,

    #[command(flatten)]
    scope: ScopeFlags,

    #[command(flatten)]
    common: CommonFlags,
}

fn propagation() -> impl TypedValueParser<Value = Propagation> {
    PossibleValuesParser::new(["foreground", "background"])
        .map(|policy| if policy == "background" { Propagation::Background } else { Propagation::Foreground })
}

/// Parses one name of `--ignore-kinds`. Likely typos are refused, because a name that matches nothing would leave the
/// kind to be deleted.
fn parse_resource(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let is_whole =
        text == "pods" || text.split_once('.').is_some_and(|(plural, group)| !plural.is_empty() && !group.is_empty());
    (is_plain && is_whole)
        .then(|| text.to_owned())
        .ok_or("expected pods, or a plural and its group, such as jobs.batch")
}

fn main() -> ExitCode {
    let flags: Flags = berth_runtime::parse_flags();
    berth_runtime::run("berth-ttl", &flags.common, |setup| {
        let settings = Settings {
            deletes_per_second: flags.max_deletes_per_second,
            stuck_after: flags.stuck_after.try_into()?,
            dry_run: flags.scope.dry_run,
            ignored: flags.ignore_kinds.iter().cloned().collect(),
        };
        Ok(cleaner::Cleaner::new(setup, &flags.scope, settings, flags.propagation_policy, flags.deletion_events)?)
    })
}
