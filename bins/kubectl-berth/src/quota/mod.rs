//! `kubectl berth quota`.

mod render;
mod selection;

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::kueue::{CLUSTER_QUEUE, TOPOLOGY, WORKLOAD};
use berth_quota_rules::{Overview, Settings};
use berth_runtime::Source;
use berth_workload::slice::REPLACEMENT_ANNOTATION;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::selection::Selection;
use crate::following::Following;
use crate::options::{NamespaceOptions, Output, View};
use crate::outside_quota::{self, OutsideQuota};
use crate::reader::ClusterReader;
use crate::screen::{self, Page};
use crate::snapshot::Snapshot;
use crate::{admission, nodes};

/// How long `--watch` waits for more changes before it prints.
const DEBOUNCE: Duration = Duration::from_secs(1);
/// How often `--watch` looks again when nothing changes, since Budgets are used up by time alone.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct QuotaOptions {
    /// Show only this ClusterQueue or cohort. With -n, only those that the namespace can use are shown
    name: Option<String>,

    /// Show only these resources, separated by commas, such as nvidia.com/gpu
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    resource: Vec<String>,

    /// Keep running, and print the queues and Budgets again when their figures change
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Quota {
    #[serde(flatten)]
    overview: Overview,
    outside_quota: OutsideQuota,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &QuotaOptions) -> Result<()> {
    let (name, resources) = (options.name.clone(), options.resource.clone());
    let selection = Selection { name, namespace: scope.given(), resources };
    let namespace = scope.namespace(reader.client.default_namespace());
    let quota = view(&mut reader, &selection, &namespace).await?;
    if quota.overview.roots.is_empty() {
        let place = selection.namespace.as_ref().map(|it| format!(" that a LocalQueue of namespace {it} points at"));
        screen::eprint_line(&format!("No ClusterQueues found{}.", place.unwrap_or_default()));
    }
    options.output.show(&quota, &reader.snapshot)?;
    if options.watch { watch(reader, &selection, &quota.overview, &options.output).await } else { Ok(()) }
}

/// Loads the queues, the Budgets and what runs outside quota. If pods cannot be listed everywhere, that is looked for in
/// `own_namespace`.
pub(crate) async fn view(reader: &mut ClusterReader, selection: &Selection, own_namespace: &Name) -> Result<Quota> {
    ensure!(reader.snapshot.serves(CLUSTER_QUEUE), "this cluster does not have {}", CLUSTER_QUEUE.definition_name());
    reader.load(admission::sources_without_jobs()).await;
    reader.load(elastic_job_sources(&reader.snapshot)).await;
    if nodes::are_needed(&reader.snapshot) {
        // A queue whose Topology cannot be seen would be shown as inactive.
        reader.load([Source::all(TOPOLOGY)]).await;
        reader.require(TOPOLOGY)?;
    }
    admission::failed_essential_list(&reader.snapshot)
        .map_or(Ok(()), |failed_list| reader.require(failed_list.kind))?;
    let overview = overview(&reader.snapshot, selection, Timestamp::now())?;
    // Without the controllers' settings every covered resource is reported on, so failing to read them hides nothing.
    let failed_before = reader.snapshot.failed_lists.len();
    reader.load_installed().await;
    reader.snapshot.failed_lists.truncate(failed_before);
    let mut outside_quota = outside_quota::find(reader, own_namespace).await;
    if let Some(entries) = &mut outside_quota.entries {
        let is_in_namespace = |namespace: &Name| selection.namespace.as_ref().is_none_or(|asked| asked == namespace);
        entries.retain(|entry| selection.has_resource(&entry.resource) && is_in_namespace(&entry.namespace));
    }
    Ok(Quota { overview, outside_quota })
}

/// The queues and Budgets of a snapshot.
pub(crate) fn overview(snapshot: &Snapshot, selection: &Selection, now: Timestamp) -> Result<Overview> {
    selection.apply(admission::simulation(snapshot, Settings::default(), now).overview(), snapshot)
}

/// The kinds of elastic job, if any is growing. Two slices share their quota only if one job owns both.
fn elastic_job_sources(snapshot: &Snapshot) -> Vec<Source> {
    let is_any_growing = snapshot.of(WORKLOAD).any(|it| it.metadata.annotations.contains_key(REPLACEMENT_ANNOTATION));
    [JOB, RAY_CLUSTER, RAY_JOB, RAY_SERVICE].into_iter().filter(|_| is_any_growing).map(Source::all).collect()
}

async fn watch(mut reader: ClusterReader, selection: &Selection, first: &Overview, output: &Output) -> Result<()> {
    let sources = admission::sources_without_jobs().chain([Source::all(TOPOLOGY)]);
    let mut following = Following::new(&reader, sources.collect(), DEBOUNCE);
    let mut shown = serde_json::to_value(first)?;
    loop {
        following.catch_up(&mut reader, LONGEST_PAUSE).await;
        reader.load(elastic_job_sources(&reader.snapshot)).await;
        let overview = overview(&reader.snapshot, selection, Timestamp::now())?;
        let figures = serde_json::to_value(&overview)?;
        if std::mem::replace(&mut shown, figures) != shown {
            screen::print("\n")?;
            output.show(&overview, &Snapshot::default())?;
        }
    }
}

impl View for Quota {
    fn page(&self, is_wide: bool) -> Page {
        let mut page = self.overview.page(is_wide);
        self.outside_quota.add_to(&mut page, is_wide);
        page
    }
}
