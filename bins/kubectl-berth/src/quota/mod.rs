//! `kubectl berth quota`.

mod render;
mod selection;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_admission::{Headroom, QuotaNodeOverview};
use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::kueue::{CLUSTER_QUEUE, TOPOLOGY, WORKLOAD};
use berth_api::tenant::QUOTA;
use berth_quota_rules::tenant::QuotaReport;
use berth_quota_rules::{Overview, Settings};
use berth_runtime::{Client, Source};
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
use crate::{admission, nodes, tenant};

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
    /// The headroom of the namespace's LocalQueues, if the tenant API was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    headroom: Option<Vec<Headroom>>,
    outside_quota: OutsideQuota,
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &QuotaOptions) -> Result<()> {
    let (name, resources) = (options.name.clone(), options.resource.clone());
    let selection = Selection { name, namespace: scope.given(), resources };
    let namespace = scope.namespace(reader.client.default_namespace());
    let quota = view(&mut reader, &selection, &namespace).await?;
    if quota.overview.roots.is_empty() {
        let place = selection.namespace.as_ref().or(quota.headroom.as_ref().map(|_| &namespace));
        let place = place.map(|it| format!(" that a LocalQueue of namespace {it} points at"));
        screen::eprint_line(&format!("No ClusterQueues found{}.", place.unwrap_or_default()));
    }
    options.output.show(&quota, &reader.snapshot)?;
    match (options.watch, &quota.headroom) {
        (false, _) => Ok(()),
        (true, None) => watch(reader, &selection, &quota.overview, &options.output).await,
        (true, Some(_)) => watch_as_tenant(&reader.client, &selection, &namespace, &quota, &options.output).await,
    }
}

/// Loads the queues, the Budgets and what runs outside quota. If pods cannot be listed everywhere, that is looked for in
/// `own_namespace`.
pub(crate) async fn view(reader: &mut ClusterReader, selection: &Selection, own_namespace: &Name) -> Result<Quota> {
    ensure!(reader.snapshot.serves(CLUSTER_QUEUE), "this cluster does not have {}", CLUSTER_QUEUE.definition_name());
    reader.load(admission::sources_without_jobs()).await;
    reader.load(elastic_job_sources(&reader.snapshot)).await;
    if let Some(failed) = admission::failed_essential_list(&reader.snapshot) {
        let failure = format!("cannot list {}: {}", failed.kind.definition_name(), failed.cause);
        reader.snapshot.excuse_failures_across_the_cluster();
        return view_as_tenant(&reader.client, selection, own_namespace).await.context(failure)?;
    }
    if nodes::are_needed(&reader.snapshot) {
        // A queue whose Topology cannot be seen would be shown as inactive.
        reader.load([Source::all(TOPOLOGY)]).await;
        reader.require(TOPOLOGY)?;
    }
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
    Ok(Quota { overview, headroom: None, outside_quota })
}

/// The queues and Budgets of one namespace, from the tenant API. The outer error is that of the API, and the inner one
/// that of the selection.
async fn view_as_tenant(client: &Client, selection: &Selection, own_namespace: &Name) -> Result<Result<Quota>> {
    let namespace = selection.namespace.as_ref().unwrap_or(own_namespace);
    let QuotaReport { mut overview, mut headroom } = tenant::report(client, namespace, QUOTA).await?;
    overview.roots.iter_mut().for_each(QuotaNodeOverview::restore_amounts);
    let unseen = Some("that takes the right to list Workloads across the cluster".into());
    Ok(selection.apply_within_namespace(overview, &mut headroom).map(|overview| Quota {
        overview,
        headroom: Some(headroom),
        outside_quota: OutsideQuota { unseen, entries: None },
    }))
}

async fn watch_as_tenant(
    client: &Client,
    selection: &Selection,
    own_namespace: &Name,
    first: &Quota,
    output: &Output,
) -> Result<()> {
    let (mut shown, mut is_failing) = (serde_json::to_value(first)?, false);
    loop {
        tokio::time::sleep(tenant::REFRESH_INTERVAL).await;
        let answer = view_as_tenant(client, selection, own_namespace).await;
        let was_failing = std::mem::replace(&mut is_failing, answer.is_err());
        match answer {
            Ok(quota) => {
                let quota = quota?;
                if std::mem::replace(&mut shown, serde_json::to_value(&quota)?) != shown {
                    screen::print("\n")?;
                    output.show(&quota, &Snapshot::default())?;
                }
            }
            Err(_) if was_failing => {}
            Err(why) => screen::eprint_line(&format!("warning: the figures may be out of date: {why}")),
        }
    }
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
        match &self.headroom {
            Some(headroom) => render::add_headroom(&mut page, headroom),
            None => self.outside_quota.add_to(&mut page, is_wide),
        }
        page
    }
}
