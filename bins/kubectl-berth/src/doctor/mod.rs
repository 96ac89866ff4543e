//! `kubectl berth doctor`.

pub(crate) mod closed_namespaces;
mod controllers;
mod outside_quota;
mod probes;
mod requirements;

use anyhow::{Result, ensure};
use berth_api::cluster::{DEPLOYMENT, LEASE, MUTATING_WEBHOOKS};
use berth_runtime::Source;
use jiff::Timestamp;
use serde::Serialize;

use crate::admission::AdmissionFlags;
use crate::options::{NamespaceOptions, Output, View};
use crate::reader::{ClusterReader, within};
use crate::screen::{Page, Style, headings};
use crate::snapshot::Snapshot;

/// The namespace of the documented installation. Its Leases are listed if those of the whole cluster cannot be.
const USUAL_NAMESPACE: &str = "berth-system";

#[derive(clap::Args)]
pub(crate) struct DoctorOptions {
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
pub(crate) struct Findings {
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub(crate) struct Check {
    topic: &'static str,
    subject: String,
    status: Status,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Status {
    Ok,
    /// The component is not installed, which may be intended.
    Absent,
    /// The check could not be made.
    Unknown,
    Warning,
    Failed,
}

impl Status {
    fn of(self, topic: &'static str, subject: &str, message: impl Into<String>) -> Check {
        Check { topic, subject: subject.into(), status: self, message: message.into() }
    }
}

pub(crate) async fn run(mut reader: ClusterReader, scope: &NamespaceOptions, options: &DoctorOptions) -> Result<()> {
    let kinds = requirements::all_kinds().chain([LEASE, MUTATING_WEBHOOKS, probes::ENDPOINTS]);
    reader.discover(kinds.map(|kind| kind.group().into()).collect()).await?;
    let labelled = |kind, labels: &str| Source { label_selector: Some(labels.into()), ..Source::all(kind) };
    // Each Node has a Lease, and those are of no use here.
    let leases = Source { field_selector: Some("metadata.namespace!=kube-node-lease".into()), ..Source::all(LEASE) };
    let webhooks = labelled(MUTATING_WEBHOOKS, "app.kubernetes.io/name=berth-quota");
    reader.load([leases, labelled(DEPLOYMENT, controllers::UPSTREAM_SELECTOR), webhooks]).await;
    reader.load_installed().await;
    if reader.snapshot.failed_list(LEASE).is_some() {
        reader.load([within(LEASE, &scope.namespace(USUAL_NAMESPACE))]).await;
    }
    let settings = AdmissionFlags::default().settings(&mut reader.snapshot).unwrap_or_default();
    let mut findings = Findings::of(&reader.snapshot, settings.kueue_lease(), Timestamp::now());
    findings.checks.extend(probes::permission_checks(&reader).await);
    let namespace = scope.namespace(reader.client.default_namespace());
    findings.checks.push(probes::webhook(&mut reader, &namespace).await);
    findings.checks.push(outside_quota::check(&mut reader, &namespace).await);
    findings.checks.extend(closed_namespaces::checks(&reader.snapshot));
    options.output.show(&findings, &reader.snapshot)?;
    let failed = findings.checks.iter().filter(|check| check.status == Status::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.checks.len());
    Ok(())
}

impl Findings {
    /// The checks that need only the snapshot, and no further request.
    pub(crate) fn of(snapshot: &Snapshot, kueue_lease: &str, now: Timestamp) -> Self {
        let controllers = controllers::find(snapshot, now);
        let leaders = controllers.iter().map(|controller| controller.leader_check(snapshot));
        let definitions = controllers.iter().filter_map(|controller| controller.crd_check(snapshot));
        let upstreams =
            controllers.iter().filter_map(|controller| controller.upstream_check(snapshot, kueue_lease, now));
        Self { checks: leaders.chain(definitions).chain(upstreams).collect() }
    }
}

impl View for Findings {
    fn page(&self, _: bool) -> Page {
        let row = |Check { topic, subject, status, message }: &Check| {
            let style = match status {
                Status::Ok => Style::Good,
                Status::Absent | Status::Unknown => Style::Faint,
                Status::Warning => Style::Warning,
                Status::Failed => Style::Bad,
            };
            vec![style.of(format!("{status:?}")), topic.into(), subject.into(), message.into()]
        };
        let mut page = Page::default();
        page.table(
            [headings(&["STATUS", "CHECK", "OF", "FINDING"])].into_iter().chain(self.checks.iter().map(row)).collect(),
        );
        page
    }
}
