//! `kubectl berth doctor`.

mod controllers;
mod needs;
mod probes;

use anyhow::{Result, ensure};
use berth_api::cluster::{DEPLOYMENT, LEASE, MUTATING_WEBHOOKS};
use berth_runtime::Source;
use jiff::Timestamp;
use serde::Serialize;

use crate::options::{Output, Scope, View};
use crate::reader::{Reader, within};
use crate::screen::{Page, Tone, heads};
use crate::snapshot::Snapshot;

/// Where the documented installation has its Leases.
const USUAL_NAMESPACE: &str = "berth-system";

#[derive(clap::Args)]
pub(crate) struct Options {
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
    /// It is not installed, which may be as meant.
    Absent,
    /// It could not be checked.
    Unknown,
    Warning,
    Failed,
}

impl Status {
    fn of(self, topic: &'static str, subject: &str, message: impl Into<String>) -> Check {
        Check { topic, subject: subject.into(), status: self, message: message.into() }
    }
}

pub(crate) async fn run(mut reader: Reader, scope: &Scope, options: &Options) -> Result<()> {
    let kinds = needs::all_kinds().chain([LEASE, MUTATING_WEBHOOKS, probes::ENDPOINTS]);
    reader.discover(kinds.map(|kind| kind.group().into()).collect()).await?;
    let labelled = |kind, labels: &str| Source { label_selector: Some(labels.into()), ..Source::all(kind) };
    // Nodes have a Lease each.
    let leases = Source { field_selector: Some("metadata.namespace!=kube-node-lease".into()), ..Source::all(LEASE) };
    let webhooks = labelled(MUTATING_WEBHOOKS, "app.kubernetes.io/name=berth-quota");
    reader.load([leases, labelled(DEPLOYMENT, controllers::UPSTREAM_SELECTOR), webhooks]).await;
    reader.load_installed().await;
    if reader.snapshot.failure(LEASE).is_some() {
        reader.load([within(LEASE, &scope.one(USUAL_NAMESPACE))]).await;
    }
    let mut findings = Findings::of(&reader.snapshot, Timestamp::now());
    findings.checks.extend(probes::permissions(&reader).await);
    let namespace = scope.one(reader.client.default_namespace());
    findings.checks.push(probes::webhook(&mut reader, &namespace).await);
    options.output.show(&findings, &reader.snapshot)?;
    let failed = findings.checks.iter().filter(|check| check.status == Status::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.checks.len());
    Ok(())
}

impl Findings {
    /// Those that take no more than reading.
    pub(crate) fn of(snapshot: &Snapshot, now: Timestamp) -> Self {
        let controllers = controllers::find(snapshot, now);
        let leaders = controllers.iter().map(|controller| controller.leadership(snapshot));
        let definitions = controllers.iter().filter_map(|controller| controller.definitions(snapshot));
        let rivals = controllers.iter().filter_map(|controller| controller.rivalry(snapshot, now));
        Self { checks: leaders.chain(definitions).chain(rivals).collect() }
    }
}

impl View for Findings {
    fn page(&self, _: bool) -> Page {
        let row = |Check { topic, subject, status, message }: &Check| {
            let tone = match status {
                Status::Ok => Tone::Good,
                Status::Absent | Status::Unknown => Tone::Faint,
                Status::Warning => Tone::Wary,
                Status::Failed => Tone::Bad,
            };
            vec![tone.of(format!("{status:?}")), topic.into(), subject.into(), message.into()]
        };
        let mut page = Page::default();
        page.table(
            [heads(&["STATUS", "CHECK", "OF", "FINDING"])].into_iter().chain(self.checks.iter().map(row)).collect(),
        );
        page
    }
}
