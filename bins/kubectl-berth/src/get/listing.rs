//! The rows of `get`, as a function of a snapshot.

use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, Workload};
use berth_api::meta::Key;
use berth_api::{Document, Name, Time, Verbatim};
use berth_integrations::registry;
use berth_quota_rules::Settings;
use berth_workload::conditions::StatusReadings;
use berth_workload::pending_reason::PendingKind;
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;
use serde::Serialize;

use super::demand::Demand;
use super::query::ListQuery;
use crate::clean_up::{CleanUp, CleanUpEvaluator};
use crate::snapshot::Snapshot;
use crate::waits::{Start, Waits};
use crate::work::{Identity, Progress};
use crate::work_kinds::WorkKinds;
use crate::workload_index::WorkloadIndex;

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListRow {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub progress: Progress,
    pub queue: Option<Name>,
    /// The ClusterQueue that has given it quota.
    pub cluster_queue: Option<Name>,
    pub workload: Option<String>,
    pub created_at: Option<Time>,
    /// It is `None` unless its Workload is pending.
    #[serde(rename = "startsBy", serialize_with = "as_time")]
    pub start: Option<Start>,
    pub clean_up: Option<CleanUp>,
    #[serde(flatten)]
    pub demand: Demand,
    pub priority: Option<i32>,
    pub priority_class: Option<Name>,
    /// Its place among the Workloads that wait in its ClusterQueue, counted from 1.
    pub place: Option<usize>,
    /// Why it does not run, by the names that `why` gives.
    pub reason: Option<&'static str>,
    metadata: RowMetadata,
    /// Its Workload, if that is pending.
    #[serde(skip)]
    waiting: Option<Key>,
    /// Whether too little could be read to tell its place.
    #[serde(skip)]
    pub(super) is_place_unknown: bool,
}

/// Some of a row's fields again, under the paths that people type for kubectl, such as `.metadata.name`.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct RowMetadata {
    name: String,
    namespace: Name,
    creation_timestamp: Option<Time>,
}

fn as_time<S: serde::Serializer>(start: &Option<Start>, serializer: S) -> Result<S::Ok, S::Error> {
    if let Some(Start::By(time)) = start {
        Time::from(*time).serialize(serializer)
    } else {
        serializer.serialize_none()
    }
}

impl ListRow {
    /// The last row of an object that has gone.
    pub(super) fn deleted(self) -> Self {
        let progress = Progress { phase: "Deleted", ..self.progress };
        Self { progress, start: None, clean_up: None, place: None, reason: None, is_place_unknown: false, ..self }
    }
}

#[derive(Serialize)]
pub(crate) struct Listing {
    pub items: Vec<ListRow>,
    #[serde(skip)]
    pub(super) spans_namespaces: bool,
    #[serde(skip)]
    pub(super) now: Timestamp,
}

impl Listing {
    pub(crate) fn of(snapshot: &Snapshot, query: &ListQuery, now: Timestamp) -> Self {
        let (work_kinds, evaluator) = (WorkKinds::of(snapshot), CleanUpEvaluator::of(snapshot, now));
        let (index, mut items) = (WorkloadIndex::of(snapshot), Vec::new());
        let sees_workloads = snapshot.serves(WORKLOAD) && snapshot.failed_list(WORKLOAD).is_none();
        for (kind, object) in snapshot.all().filter(|it| work_kinds.contains(it.0) && query.selects(snapshot, *it)) {
            let (metadata, Some(mut progress)) = (&object.metadata, work_kinds.progress((kind, object))) else {
                continue;
            };
            let workloads = if kind == WORKLOAD { vec![object] } else { index.all(object) };
            let is = |workload: &Verbatim, phase| {
                work_kinds.progress((WORKLOAD, workload)).is_some_and(|it| it.phase == phase)
            };
            let running = workloads.iter().find(|workload| is(workload, "Active"));
            let waiting = workloads.iter().find(|workload| is(workload, "Pending"));
            let wants_to_run = !progress.is_finished() && progress.declared != Some(0);
            if running.is_none() && waiting.is_some() && wants_to_run {
                progress.phase = "Queued";
            }
            let workload = running.or(waiting).or(workloads.last());
            let stored = workload.and_then(|workload| workload.read::<Document>().ok());
            let field = |path| stored.as_ref()?.get::<Name>(path).ok()?;
            let readable: Vec<Workload> = workloads.iter().filter_map(|workload| workload.read().ok()).collect();
            let is_shown = |it: &&Workload| workload.is_some_and(|shown| shown.metadata.name == it.metadata.name);
            let record = readable.iter().find(is_shown).cloned().map(WorkloadRecord::from);
            let label = metadata.labels.get(QUEUE_NAME_LABEL).map(|it| Name::from(it.as_str()));
            let lacks_workload = sees_workloads
                && workload.is_none()
                && label.is_some()
                && registry::is_queued_kind(kind)
                && progress.phase != "Active"
                && !snapshot.owner_chain((kind, object)).skip(1).any(|(owner, _)| registry::is_queued_kind(owner));
            let reason = record.as_ref().and_then(stored_reason).or(lacks_workload.then_some("NoWorkload"));
            let is_pending = |record: &&WorkloadRecord| progress.phase == "Queued" && !record.is_reserved;
            items.push(ListRow {
                identity: Identity::of(kind, object),
                queue: field(".spec.queueName").or(label),
                cluster_queue: field(".status.admission.clusterQueue"),
                workload: workload.map(|workload| workload.metadata.name.to_string()),
                created_at: metadata.creation_timestamp.clone(),
                start: None,
                clean_up: progress.is_finished().then(|| evaluator.clean_up((kind, object))),
                demand: Demand::of((kind, object), readable),
                priority: record.as_ref().map(|record| record.priority),
                priority_class: record.as_ref().and_then(|record| Some(record.priority_class.as_ref()?.name.clone())),
                place: None,
                reason: reason.filter(|_| wants_to_run),
                metadata: RowMetadata {
                    name: metadata.name.to_string(),
                    namespace: metadata.namespace.clone(),
                    creation_timestamp: metadata.creation_timestamp.clone(),
                },
                waiting: record.as_ref().filter(is_pending).map(|record| record.revision.key.clone()),
                is_place_unknown: false,
                progress,
            });
        }
        items.sort_by(|one, other| one.identity.cmp(&other.identity));
        Self { items, spans_namespaces: query.namespace.is_empty(), now }
    }

    pub(crate) fn has_waits(&self) -> bool {
        self.items.iter().any(|row| row.waiting.is_some())
    }

    /// Works out the places, reasons and start times. Without `settings`, the snapshot lacks what that takes.
    pub(crate) fn add_waits(&mut self, snapshot: &Snapshot, settings: Option<Settings>) {
        let waits = Waits::of(snapshot, settings, self.now);
        for row in &mut self.items {
            let Some(workload) = &row.waiting else { continue };
            let wait = waits.of_workload(workload);
            row.start = Some(waits.start(workload));
            row.place = wait.and_then(|wait| Some(wait.place.as_ref()?.position));
            row.reason = wait.map(|wait| wait.reason).or(row.reason);
            row.is_place_unknown = wait.is_none();
        }
    }
}

/// Why a Workload's job does not run, as far as the Workload itself says.
fn stored_reason(workload: &WorkloadRecord) -> Option<&'static str> {
    if workload.finish.is_some() {
        return None;
    }
    let status = workload.status();
    Some(match workload.is_reserved {
        _ if !workload.is_active => PendingKind::Deactivated.name(),
        _ if workload.is_held => PendingKind::Held.name(),
        false => workload.pending_kind.map_or("Pending", PendingKind::name),
        true if workload.is_preempted => "Preempted",
        true if status.eviction().is_some() => "Evicted",
        true if status.is_admitted() => return None,
        true => "AwaitingChecks",
    })
}
