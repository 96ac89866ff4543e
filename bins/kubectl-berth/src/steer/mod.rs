//! `kubectl berth stop`, `resume` and `set`: the commands that change one job or queue.

mod decision;
mod queued_work;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, WORKLOAD, WORKLOAD_PRIORITY_CLASS};
use berth_api::meta::{Key, Kind, MetadataOnly};
use berth_api::{Name, Verbatim};
use berth_core::write::Outcome;
use berth_runtime::{ApiError, Source, parse_name};
use berth_workload::hold::{HOLD_ANNOTATION, is_held};
use clap_complete::engine::ArgValueCandidates;
use tokio::time::Instant;

use self::decision::{Decision, Edit, Verb};
use crate::get::{self, ListQuery};
use crate::options::{NamespaceOptions, Target};
use crate::reader::{ClusterReader, named, within};
use crate::work::Identity;
use crate::{examples, kinds, screen};

/// How often a change is decided again because its object has changed meanwhile.
const MAX_CONFLICTS: usize = 20;
/// How long a controller has to take up a hold, and how often that is looked for.
const HOLD_PATIENCE: Duration = Duration::from_secs(20);
const HOLD_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct StopOptions {
    #[command(flatten)]
    target: Target,

    /// Deactivate the job's Workload instead of holding the job, so that a tenant cannot resume it
    #[arg(long)]
    deactivate: bool,

    /// For a queue: admit nothing new, and let the running jobs finish
    #[arg(long, conflicts_with = "deactivate")]
    keep_already_running: bool,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

#[derive(clap::Args)]
pub(crate) struct ResumeOptions {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

#[derive(clap::Subcommand)]
pub(crate) enum SetCommand {
    /// Give a job another priority, whether it waits or runs
    #[command(after_help = examples::SET_PRIORITY)]
    Priority {
        #[command(flatten)]
        job: SetOptions,

        /// A WorkloadPriorityClass; or a number, if you may edit Workloads
        #[arg(value_name = "CLASS", allow_negative_numbers = true, value_parser = parse_priority)]
        priority: Name,
    },
    /// Move a waiting job to another LocalQueue of its namespace
    #[command(after_help = examples::SET_QUEUE)]
    Queue {
        #[command(flatten)]
        job: SetOptions,

        /// The LocalQueue
        #[arg(value_parser = parse_name)]
        queue: Name,
    },
}

#[derive(clap::Args)]
pub(crate) struct SetOptions {
    /// The job, such as job/train
    #[arg(value_name = "KIND/NAME", add = ArgValueCandidates::new(kinds::candidates))]
    object: String,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

#[derive(clap::Args)]
struct DryRunFlag {
    /// Change nothing. With server, which is meant if no value is given, the API server checks the change
    #[arg(long = "dry-run", value_name = "STRATEGY", default_value = "none")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    strategy: DryRun,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

fn parse_priority(text: &str) -> Result<Name, &'static str> {
    text.parse::<i32>().map(|_| text.into()).or_else(|_| parse_name(text))
}

pub(crate) async fn stop(reader: ClusterReader, scope: &NamespaceOptions, options: &StopOptions) -> Result<()> {
    let verb = Verb::Stop { deactivates: options.deactivate, keeps_running: options.keep_already_running };
    run(reader, scope, &options.target, &verb, options.dry_run.strategy).await
}

pub(crate) async fn resume(reader: ClusterReader, scope: &NamespaceOptions, options: &ResumeOptions) -> Result<()> {
    run(reader, scope, &options.target, &Verb::Resume, options.dry_run.strategy).await
}

pub(crate) async fn set(reader: ClusterReader, scope: &NamespaceOptions, command: SetCommand) -> Result<()> {
    let (job, verb) = match command {
        SetCommand::Priority { job, priority } => (job, Verb::SetPriority(priority)),
        SetCommand::Queue { job, queue } => (job, Verb::SetQueue(queue)),
    };
    run(reader, scope, &Target::of(&job.object), &verb, job.dry_run.strategy).await
}

async fn run(
    mut reader: ClusterReader,
    scope: &NamespaceOptions,
    target: &Target,
    verb: &Verb,
    dry_run: DryRun,
) -> Result<()> {
    let (kind, key) = target.resolve(&reader.snapshot, scope, reader.client.default_namespace())?;
    load(&mut reader, kind, &key, verb).await?;
    let (mut outcome, mut warnings) = (None, Vec::new());
    for _ in 0..MAX_CONFLICTS {
        let decision = Decision::of(verb, &reader.snapshot, kind, &key)?;
        // After a conflict, a part of the change may be stored already.
        let outcome = outcome.get_or_insert_with(|| decision.outcome.clone());
        if !carry_out(&mut reader, &decision, dry_run, &mut warnings).await? {
            continue;
        }
        warnings.iter().for_each(|warning| screen::eprint_line(&format!("warning: {warning}")));
        let note = match dry_run {
            DryRun::None => "",
            DryRun::Client => " (dry run)",
            DryRun::Server => " (server dry run)",
        };
        if let Some(workload) = decision.workload_to_hold.filter(|_| dry_run == DryRun::None) {
            await_hold(&reader, &workload).await?;
        }
        screen::print_line(&format!("{outcome}{note}"));
        return Ok(());
    }
    bail!("it keeps changing, so the change is not complete; try again")
}

async fn load(reader: &mut ClusterReader, kind: Kind, key: &Key, verb: &Verb) -> Result<()> {
    reader.load([named(kind, key)]).await;
    reader.require(kind)?;
    if ![CLUSTER_QUEUE, LOCAL_QUEUE].contains(&kind) {
        get::load(reader, &ListQuery { namespace: key.namespace.clone(), ..ListQuery::default() }).await?;
        reader.require(WORKLOAD)?;
    }
    match verb {
        Verb::SetPriority(_) => reader.load([Source::all(WORKLOAD_PRIORITY_CLASS)]).await,
        Verb::SetQueue(_) => reader.load([within(LOCAL_QUEUE, &key.namespace)]).await,
        Verb::Stop { .. } | Verb::Resume => {}
    }
    Ok(())
}

/// Has the API server check every edit, and then stores them, so that one which is refused leaves none half done.
/// Returns false if an object has changed since it was read. The snapshot then has the new versions.
async fn carry_out(
    reader: &mut ClusterReader,
    decision: &Decision,
    dry_run: DryRun,
    warnings: &mut Vec<String>,
) -> Result<bool> {
    let passes: &[bool] = match dry_run {
        DryRun::None => &[true, false],
        DryRun::Client => &[],
        DryRun::Server => &[true],
    };
    for (is_dry_run, edit) in passes.iter().flat_map(|pass| decision.edits.iter().map(move |edit| (*pass, edit))) {
        let Edit { kind, target, patch } = edit;
        let served = reader.as_served(Source::all(kind)).kind;
        match reader.client.patch(served, target.clone(), patch.clone(), is_dry_run).await {
            Ok(said) => said.into_iter().for_each(|it| warnings.extend((!warnings.contains(&it)).then_some(it))),
            Err(error) if error.outcome() == Outcome::Superseded => {
                for Edit { kind, target, .. } in &decision.edits {
                    match reader.client.get::<Verbatim>(reader.as_served(Source::all(kind)).kind, &target.key).await? {
                        Some(object) => reader.store(kind, object),
                        None => reader.snapshot.remove(kind, &target.key),
                    }
                }
                return Ok(false);
            }
            Err(error) => return Err(refusal(edit, decision, &error)),
        }
        if let Some(why) = decision.fatal_warning.as_ref().filter(|why| warnings.iter().any(|it| it.ends_with(*why))) {
            bail!("{why}");
        }
    }
    Ok(true)
}

fn refusal(Edit { kind, target, .. }: &Edit, decision: &Decision, error: &ApiError) -> anyhow::Error {
    let label = Identity::new(kind, &target.key.namespace, &target.key.name).label;
    match decision.if_forbidden.filter(|_| error.is_forbidden() && *kind == WORKLOAD) {
        Some(meaning) => anyhow!("{meaning}: {error}"),
        None => anyhow!("cannot change {label}: {error}"),
    }
}

/// Waits until a Workload has its job's hold. Kueue knows no hold, and a tenant cannot see which of the two runs.
async fn await_hold(reader: &ClusterReader, workload: &Key) -> Result<()> {
    let (kind, deadline) = (reader.as_served(Source::all(WORKLOAD)).kind, Instant::now() + HOLD_PATIENCE);
    while reader.client.get::<MetadataOnly>(kind, workload).await?.is_some_and(|it| !is_held(&it.metadata)) {
        if Instant::now() > deadline {
            bail!(
                "it has the annotation {HOLD_ANNOTATION} now, but no controller has acted on that in {HOLD_PATIENCE:?}, \
                 so it may still run. If Kueue admits work here, have an administrator use --deactivate"
            );
        }
        tokio::time::sleep(HOLD_INTERVAL).await;
    }
    Ok(())
}
