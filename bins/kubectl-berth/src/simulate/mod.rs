//! `kubectl berth simulate`.

mod log;
mod progress;
mod queues;
mod render;
mod saved;
mod swf;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, ClusterQueue};
use berth_api::node::NODE;
use berth_core::quantity::Quantity;
use berth_quota_rules::{Grouping, ReplayReport, Settings};
use berth_workload::resources::amount;
use serde::Serialize;

use self::log::{Entry, Log, Request};
use self::progress::Progress;
use self::queues::Queues;
use crate::admission::{self, AdmissionFlags};
use crate::files::FileFlags;
use crate::options::{NamespaceOptions, Output};
use crate::snapshot::Snapshot;
use crate::{files, nodes};

#[derive(clap::Args)]
pub(crate) struct SimulateOptions {
    /// The files of the log of jobs, or - for standard input
    #[arg(required = true)]
    log: Vec<PathBuf>,

    #[command(flatten)]
    files: FileFlags,

    /// A second, complete set of queue files to replay the same log on; may be repeated
    #[arg(long, value_name = "FILE")]
    compare: Vec<PathBuf>,

    /// The Kueue Configuration file for that second set [default: that of the first]
    #[arg(long, value_name = "FILE", requires = "compare")]
    compare_config: Option<PathBuf>,

    /// Report the waits of each LocalQueue, and not of each ClusterQueue
    #[arg(long)]
    by_local_queue: bool,

    /// The log's format [default: by the ending of its name]
    #[arg(long)]
    format: Option<LogFormat>,

    /// The queue of the jobs that name none, as NAME or NAMESPACE/NAME [default: the only one]
    #[arg(long)]
    queue: Option<String>,

    /// The resource that gives a job's size, and that an SWF log's processors stand for [default: the first with a / in its
    /// name, or else cpu]
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,

    /// The sizes at which a new row of the report begins
    #[arg(long, value_delimiter = ',', default_value = "2,8,32,128", value_parser = str::parse::<Quantity>)]
    sizes: Vec<Quantity>,

    #[command(flatten)]
    output: Output,

    #[command(flatten, next_help_heading = "Admission settings")]
    admission: AdmissionFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    /// A table with the columns submit, run and one for each resource, and optionally limit, pods, priority and queue
    Csv,
    /// The Standard Workload Format
    Swf,
    /// The output of kubectl get workloads, in YAML or JSON
    Workloads,
}

/// The output of `simulate`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    jobs: usize,
    size_resource: Name,
    /// One for each set of files.
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    files: Vec<String>,
    #[serde(flatten)]
    report: ReplayReport,
}

pub(crate) fn run(scope: &NamespaceOptions, options: &SimulateOptions) -> Result<()> {
    let Log { jobs: log, warnings } = read_log(&options.log, options.format)?;
    let mut sets = Vec::new();
    for paths in [options.files.paths(), &options.compare].into_iter().filter(|paths| !paths.is_empty()) {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let queues = Queues::of(options.files.read_at(paths)?, &scope.namespace("default"));
        sets.push((queues.with_context(|| format!("cannot use {}", names.join(", ")))?, names));
    }
    let covered = sets.iter().flat_map(|(queues, _)| queues.covered_resources()).collect();
    let resource = size_resource(options.resource.as_deref(), &log, &covered)?;
    let from: BTreeSet<_> = options.sizes.iter().map(|size| amount(&resource, *size)).collect();
    let size_classes = from.into_iter().collect();
    let grouping = Grouping { resource: resource.clone(), size_classes, by_local_queue: options.by_local_queue };

    let (mut runs, mut notes) = (Vec::new(), Snapshot::default());
    notes.extra_warnings.extend(warnings);
    for (mut queues, files) in sets {
        let own_flags = options.compare_config.as_deref().filter(|_| !runs.is_empty()).map(AdmissionFlags::of_file);
        let settings = own_flags.as_ref().unwrap_or(&options.admission).settings(&mut queues.snapshot)?;
        let report = replay(&log, &mut queues, settings, options.queue.as_deref(), &grouping)?;
        notes.extra_warnings.append(&mut queues.snapshot.extra_warnings);
        runs.push(Run { files, report });
    }
    options.output.show(&Outcome { jobs: log.len(), size_resource: resource, runs }, &notes)
}

/// Reads the files of one log. They all have the format of the first.
fn read_log(paths: &[PathBuf], format: Option<LogFormat>) -> Result<Log> {
    let first = paths.first().context("no log is given")?;
    let name = first.display().to_string();
    let format = match (format, &*first.extension().unwrap_or_default().to_string_lossy().to_lowercase()) {
        (Some(format), _) => format,
        (None, "csv" | "tsv") => LogFormat::Csv,
        (None, "swf") => LogFormat::Swf,
        (None, "yaml" | "yml" | "json") => LogFormat::Workloads,
        (None, "gz") => bail!("{name} is compressed; unpack it with gunzip first"),
        (None, _) => bail!("the name {name:?} does not end in .csv, .swf, .yaml or .json; give --format"),
    };
    let read = |path: &PathBuf| {
        let name = path.display().to_string();
        Ok((name.clone(), files::bytes_of(path).with_context(|| format!("cannot read {name}"))?))
    };
    parse_log(&paths.iter().map(read).collect::<Result<Vec<_>>>()?, format)
}

/// The jobs of some files, each given with its name, in order of submission.
fn parse_log(files: &[(String, Vec<u8>)], format: LogFormat) -> Result<Log> {
    let texts: Vec<_> =
        files.iter().map(|(name, bytes)| (name.clone(), encoding_rs::UTF_8.decode(bytes).0.into())).collect();
    let each = |parse: fn(&str, &str) -> Result<Log>| {
        texts.iter().try_fold(Log::default(), |mut all, (name, text): &(String, String)| {
            let Log { jobs, warnings } = parse(name, text)?;
            all.jobs.extend(jobs);
            all.warnings.extend(warnings);
            Ok::<_, anyhow::Error>(all)
        })
    };
    let mut log = match format {
        LogFormat::Csv => each(table::parse)?,
        LogFormat::Swf => each(swf::parse)?,
        LogFormat::Workloads => saved::parse(&texts)?,
    };
    let remarks: String = log.warnings.iter().flat_map(|warning| ["; ", warning]).collect();
    ensure!(!log.jobs.is_empty(), "the log has no jobs{remarks}");
    log.jobs.sort_by_key(|job| job.submitted_at);
    Ok(log)
}

/// The resource that was asked for, or else a device or cpu. It must have a quota, and should be one that the log requests.
fn size_resource(asked: Option<&str>, log: &[Entry], covered: &BTreeSet<Name>) -> Result<Name> {
    let listed = || covered.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
    if let Some(asked) = asked {
        return covered
            .get(asked)
            .cloned()
            .with_context(|| format!("no queue has quota for {asked:?}, only for {}", listed()));
    }
    let rows = log.iter().filter_map(|job| if let Request::Row(row) = &job.request { Some(row) } else { None });
    let requested: BTreeSet<_> = rows.flat_map(|row| row.shape.requests.keys()).collect();
    let rank = |name: &&Name| (!requested.contains(name), !name.contains('/'), **name != "cpu");
    covered.iter().min_by_key(rank).cloned().context("no ClusterQueue has any quota")
}

fn replay(
    log: &[Entry],
    queues: &mut Queues,
    settings: Settings,
    default_queue: Option<&str>,
    grouping: &Grouping,
) -> Result<ReplayReport> {
    let jobs = queues.jobs(log, default_queue, &grouping.resource)?;
    let (snapshot, mut progress) = (&mut queues.snapshot, Progress::new(jobs.len()));
    if nodes::are_needed(snapshot) && snapshot.of(NODE).next().is_none() {
        snapshot.extra_warnings.insert("a flavor has a Topology, but the files hold no Nodes to place pods on".into());
    }
    let asks_for_usage_order = |it: ClusterQueue| it.spec.asks_for_admission_fair_sharing();
    if !settings.has_admission_fair_sharing()
        && snapshot.of(CLUSTER_QUEUE).any(|it| it.read().is_ok_and(asks_for_usage_order))
    {
        let warning = "an admissionScope has no effect without a Configuration that has admissionFairSharing";
        snapshot.extra_warnings.insert(warning.into());
    }
    let start = log.first().map(|job| job.submitted_at).unwrap_or_default();
    let mut simulation = admission::simulation(snapshot, settings, start);
    let mut nodes = simulation.overview().roots;
    while let Some(node) = nodes.pop() {
        snapshot.extra_warnings.extend(node.problem.map(|problem| format!("{} {}: {problem}", node.kind, node.name)));
        nodes.extend(node.members);
    }
    let mut report =
        simulation.replay(&jobs, &grouping.resource, |replayed| progress.report(replayed)).report(grouping);
    for left in &mut report.never_finished {
        left.message = format!("The first is at {}: {}", log[left.first].origin, with_origins(&left.message, log));
    }
    Ok(report)
}

/// A message with each `Workload team/job-000000007` in it replaced by that job's place in the log.
fn with_origins(message: &str, log: &[Entry]) -> String {
    let named = message.split_once("Workload ").and_then(|(before, rest)| {
        let (number, after) = rest.split_once("/job-")?.1.split_at_checked(9)?;
        Some(format!("{before}the job at {}{after}", log.get(number.parse::<usize>().ok()?)?.origin))
    });
    named.unwrap_or_else(|| message.into())
}
