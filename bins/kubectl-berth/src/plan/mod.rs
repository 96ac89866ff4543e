//! `kubectl berth plan`.

mod closed_namespaces;
mod forecast;
mod one_namespace;
mod overlay;
mod review;
mod submissions;
mod volcano;

use std::collections::BTreeSet;

use anyhow::Result;
use berth_admission::PlacementOverview;
use berth_api::Name;
use berth_api::devices::CLAIM_TEMPLATE;
use berth_api::frameworks::{TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::kueue::RESOURCE_FLAVOR;
use berth_api::node::NODE;
use berth_quota_rules::tenant::Total;
use berth_runtime::Source;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::overlay::{Base, Overlay};
use crate::admission::{self, AdmissionFlags};
use crate::files::Manifest;
use crate::options::{NamespaceOptions, Output, View};
use crate::reader::{ClusterReader, within};
use crate::screen::{Line, Page, Style, headings};
use crate::snapshot::Snapshot;
use crate::work::Identity;
use crate::{clean_up, devices, files, nodes, tenant};

/// The most rows that a table shows for one action, unless it is wide.
const MAX_ROWS: usize = 40;

#[derive(clap::Args)]
pub(crate) struct PlanOptions {
    #[command(flatten)]
    files: files::FileFlags,

    /// Do not contact a cluster, and plan from the files alone
    #[arg(long)]
    offline: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    admission: AdmissionFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    changes: Vec<PlannedChange>,
    /// What a tenant's plan has in place of the changes to other namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    preempted_in_other_namespaces: Option<Total>,
}

#[derive(Serialize)]
struct PlannedChange {
    action: &'static str,
    #[serde(flatten)]
    identity: Identity,
    workload: Option<String>,
    reason: String,
    message: String,
    /// Where its pods would run, if they are placed in a Topology.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    placements: Vec<PlacementOverview>,
}

pub(crate) async fn run(
    open: impl AsyncFnOnce() -> Result<ClusterReader>,
    scope: &NamespaceOptions,
    options: &PlanOptions,
) -> Result<()> {
    let (manifests, now) = (options.files.read()?, Timestamp::now());
    let (mut snapshot, overlay) = if options.offline {
        let mut snapshot = Snapshot::default();
        let overlay = Overlay::apply(&mut snapshot, manifests, Base::Files, &scope.namespace("default"), now)?;
        if nodes::are_needed(&snapshot) && snapshot.of(NODE).next().is_none() {
            snapshot
                .extra_warnings
                .insert("a flavor has a Topology, but the files hold no Nodes to place pods on".into());
        }
        (snapshot, overlay)
    } else {
        let mut reader = open().await?;
        let namespace: Name = scope.namespace(reader.client.default_namespace());
        let (policies, others): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|it| it.kind == berth_api::cleanup::CLEANUP_POLICY);
        // The CleanupPolicies are applied first, since they may name more kinds to list.
        let first = Overlay::apply(&mut reader.snapshot, policies, Base::Cluster, &namespace, now)?;
        reader.discover(clean_up::groups(&reader.snapshot)).await?;
        let work: Vec<_> = clean_up::kinds_of_work(&reader.snapshot).into_iter().map(|(kind, _)| kind).collect();
        let for_admission = admission::sources().filter(|source| !work.contains(&source.kind));
        // Whether a pod or a set in the files is new shows only among those that are not queued too.
        let places: BTreeSet<_> = (others.iter().filter(|it| overlay::is_gated_kind(it.kind)))
            .map(|it| (it.kind, it.object["metadata"]["namespace"].as_str().map_or(namespace.clone(), Name::from)))
            .collect();
        let namesakes = places.iter().map(|(kind, namespace)| within(kind, namespace));
        reader.load(work.iter().copied().map(Source::all).chain(for_admission).chain(namesakes)).await;
        let has_topology = |it: &Manifest| it.kind == RESOURCE_FLAVOR && it.object["spec"]["topologyName"].is_string();
        if nodes::are_needed(&reader.snapshot) || others.iter().any(has_topology) {
            nodes::load(&mut reader).await;
        }
        if !others.is_empty() && tenant::is_needed(&reader.snapshot) {
            let plan = one_namespace::plan(&mut reader, others, first.policies, now).await?;
            return options.output.show(&plan, &reader.snapshot);
        }
        reader.load_installed().await;
        let settings = options.admission.settings(&mut reader.snapshot)?;
        let has_templates = others.iter().any(|manifest| manifest.kind == CLAIM_TEMPLATE);
        devices::load(&mut reader, &settings.jobs().resources, has_templates).await?;
        let has_others = !others.is_empty();
        if others.iter().any(|manifest| manifest.kind == TRAIN_JOB) {
            TRAINING_RUNTIMES.into_iter().try_for_each(|kind| reader.require(kind))?;
        }
        let rest = Overlay::apply(&mut reader.snapshot, others, Base::Cluster, &namespace, now)?;
        nodes::failed_list(&reader.snapshot).filter(|_| has_others).map_or(Ok(()), |it| reader.require(it.kind))?;
        (reader.snapshot, Overlay { policies: first.policies, ..rest })
    };
    let settings = options.admission.settings(&mut snapshot)?;
    let plan = Plan::of(&mut snapshot, &overlay, settings, now)?;
    options.output.show(&plan, &snapshot)
}

impl View for Plan {
    fn page(&self, is_wide: bool) -> Page {
        let (mut page, mut rows, mut sums) =
            (Page::default(), vec![headings(&["ACTION", "NAMESPACE", "NAME", "WHY"])], Vec::new());
        if let Some(total) = &self.preempted_in_other_namespaces {
            rows.push(vec![
                Style::Bad.of("Preempt"),
                Style::Faint.of("(others)"),
                Line::default(),
                total.to_string().into(),
            ]);
            sums.push(format!("{} Preempt elsewhere", total.count));
        }
        for alike in self.changes.chunk_by(|one, other| one.action == other.action) {
            let (action, shown) = (alike[0].action, if is_wide { alike.len() } else { alike.len().min(MAX_ROWS) });
            let style = match action {
                "Admit" | "Reserve" => Style::Good,
                "Preempt" | "Evict" | "Delete" => Style::Bad,
                _ => Style::Warning,
            };
            let row = |PlannedChange { identity, message, .. }: &PlannedChange| {
                vec![
                    style.of(action),
                    identity.namespace.as_str().into(),
                    identity.label.as_str().into(),
                    message.into(),
                ]
            };
            rows.extend(alike[..shown].iter().map(row));
            let more = Style::Faint.of(format!("… {} more", alike.len() - shown));
            rows.extend((shown < alike.len()).then(|| vec![style.of(action), Line::default(), more]));
            sums.push(format!("{} {action}", alike.len()));
        }
        if sums.is_empty() {
            page.push("Nothing would be admitted, preempted or deleted.");
        } else {
            page.table(rows);
            page.push("");
            page.push(format!("{}. Nothing has been changed.", sums.join(", ")));
        }
        page
    }
}
