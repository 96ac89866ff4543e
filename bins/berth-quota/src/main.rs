//! berth-quota: the controller that admits batch work under quota, or that observes a running Kueue.

#![forbid(unsafe_code)]

mod admitter;
mod closed_namespaces;
mod device_watches;
mod engine_driver;
mod message;
mod metrics;
mod node_watches;
mod observer;
mod optional_watches;
mod outside_quota;
mod provisioning;
mod tenant;
mod visibility;
mod watches;
mod webhook;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use berth_api::Name;
use berth_api::kueue::conversion;
use berth_quota_rules::{Configuration, Settings};
use berth_runtime::{CommonFlags, WebhookFlags};
use jiff::SignedDuration;

use crate::admitter::AdmitterController;
use crate::observer::ObserverController;
use crate::outside_quota::{OutsideQuotaFlags, OutsideQuotaReporter};
use crate::tenant::TenantApi;
use crate::visibility::VisibilityFlags;

const PROGRAM: &str = "berth-quota";

/// Admits batch work under quota, on Kueue's API.
#[derive(clap::Parser)]
#[command(version)]
struct Flags {
    /// Admit Workloads, or only record usage and audit the quota of a running Kueue
    #[arg(long, value_enum, default_value_t = Mode::Admit)]
    mode: Mode,

    /// How often usage is written to the ledger; at least 1s
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_interval)]
    ledger_interval: SignedDuration,

    /// A label of jobs, such as project, by whose values the ledger divides usage
    #[arg(long, value_name = "KEY", value_parser = berth_runtime::parse_label_key)]
    ledger_label: Option<Name>,

    /// In observe mode, how long a difference from what Kueue has stored must last before it is reported
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = berth_core::duration::parse)]
    settling_time: SignedDuration,

    /// A file with Kueue's Configuration (v1beta1 or v1beta2), by itself or in its ConfigMap
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Share the unused quota of a cohort by weight, as a fairSharing block in the --config file does
    #[arg(long, default_value_t = false, action = clap::ArgAction::Set)]
    fair_sharing: bool,

    #[command(flatten)]
    outside_quota: OutsideQuotaFlags,

    #[command(flatten)]
    webhook: WebhookFlags,

    #[command(flatten)]
    visibility: VisibilityFlags,

    #[command(flatten)]
    common: CommonFlags,
}

/// What the controller does: admit Workloads itself, or observe a Kueue that does.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    Admit,
    Observe,
}

fn main() -> ExitCode {
    let mut flags: Flags = berth_runtime::parse_flags();
    let read = |path: &Path| read_config(path).with_context(|| format!("cannot use {}", path.display()));
    let config = match flags.config.as_deref().map(read).transpose() {
        Ok(config) => config.unwrap_or_default(),
        Err(error) => return berth_runtime::fail(PROGRAM, &error),
    };
    flags.common.tls.clone_from(&config.tls);
    match flags.mode {
        Mode::Admit => berth_runtime::run(PROGRAM, &flags.common, |setup| {
            let visibility_server = config.visibility;
            let tenant_api = TenantApi::new(setup, config.for_tenants.clone());
            let settings = settings(&flags, config);
            let handler = webhook::WebhookHandler::new(setup, settings.jobs().clone())?;
            setup.serve_webhook(&flags.webhook, &conversion::KINDS, handler)?;
            visibility::serve(setup, &flags.visibility, visibility_server, tenant_api)?;
            let reporter = OutsideQuotaReporter::new(setup, &flags.outside_quota, settings.jobs().clone())?;
            AdmitterController::new(
                setup,
                settings,
                reporter,
                if flags.common.leader_elect { "leader" } else { "standalone" },
            )
        }),
        Mode::Observe => berth_runtime::run(PROGRAM, &flags.common, |setup| {
            let settings = settings(&flags, config);
            let reporter = OutsideQuotaReporter::new(setup, &flags.outside_quota, settings.jobs().clone())?;
            ObserverController::new(setup, settings, flags.settling_time, reporter)
        }),
    }
}

/// The settings that the flags and the Configuration file give. It logs what the file sets to no effect.
fn settings(flags: &Flags, Configuration { settings, ignored, .. }: Configuration) -> Settings {
    ignored.iter().for_each(|key| tracing::info!(key, "this part of --config has no effect in berth"));
    let settings = if flags.fair_sharing { settings.with_fair_sharing() } else { settings };
    settings.with_ledger_interval(flags.ledger_interval).with_ledger_label(flags.ledger_label.clone())
}

fn parse_interval(text: &str) -> anyhow::Result<SignedDuration> {
    let interval = berth_core::duration::parse(text)?;
    ensure!(interval.as_secs() >= 1, "it must be at least 1s");
    Ok(interval)
}

fn read_config(path: &Path) -> anyhow::Result<Configuration> {
    Ok(Configuration::parse(&berth_runtime::read_text(path)?)?)
}
