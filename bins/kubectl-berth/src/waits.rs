//! What is known of the wait of every pending Workload, for the commands that list many.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use berth_admission::{PendingExplanation, QueuePosition, Wanted};
use berth_api::Time;
use berth_api::meta::Key;
use berth_api::tenant::WAITS;
use berth_quota_rules::Settings;
use berth_quota_rules::tenant::{WaitsReport, WorkloadWait};
use berth_runtime::Source;
use jiff::Timestamp;

use crate::admission::{self, AdmissionFlags};
use crate::job_names::JobNames;
use crate::reader::ClusterReader;
use crate::snapshot::Snapshot;
use crate::{devices, nodes, tenant};

/// By when a pending Workload starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    By(Timestamp),
    /// No time follows from the declared limits.
    Open,
    /// Too little could be read, or too many Workloads go before it, to tell.
    Unknown,
}

/// The waits of a cluster's pending Workloads. The default knows nothing.
#[derive(Default)]
pub(crate) struct Waits {
    by_workload: HashMap<Key, Wait>,
}

/// The wait of one pending Workload.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Wait {
    pub reason: &'static str,
    pub message: String,
    /// `None` unless it is in a ClusterQueue's order, and waits only for its turn.
    pub place: Option<QueuePosition>,
    pub start: Start,
}

impl Waits {
    /// The lists, across the cluster, that [`Self::of`] reads besides nodes and devices.
    pub(crate) fn sources() -> impl Iterator<Item = Source> {
        admission::sources_without_jobs()
    }

    /// Loads what [`Self::of`] reads, and returns the admission settings. The controllers' Deployments must be loaded
    /// already. `None` if the caller may not list enough, which is usual. The tenant API is then asked instead.
    pub(crate) async fn load(reader: &mut ClusterReader, flags: &AdmissionFlags) -> Result<Option<Settings>> {
        let earlier_failures = reader.snapshot.failed_lists.len();
        reader.load(Self::sources()).await;
        if nodes::are_needed(&reader.snapshot) {
            nodes::load(reader).await;
        }
        let snapshot = &mut reader.snapshot;
        if tenant::is_needed(snapshot) {
            snapshot.failed_lists.truncate(earlier_failures);
            tenant::load_waits(reader, &reader.namespace.clone()).await;
            return Ok(None);
        }
        let settings = flags.settings(snapshot)?;
        devices::load(reader, &settings.jobs().resources, false).await?;
        admission::assume_namespaces(&mut reader.snapshot, std::iter::empty());
        Ok(Some(settings))
    }

    /// Asks the tenant API again, if that is where the waits come from. Returns when to do so next.
    pub(crate) async fn refresh(reader: &mut ClusterReader) -> Option<Duration> {
        let (namespace, waits) = reader.snapshot.tenant.waits.as_mut()?;
        // If there is no answer, the waits are unknown until the next.
        *waits = tenant::report(&reader.client, namespace, WAITS).await.unwrap_or_default();
        Some(tenant::REFRESH_INTERVAL)
    }

    /// The waits in a snapshot. `settings` is what [`Self::load`] returned.
    pub(crate) fn of(snapshot: &Snapshot, settings: Option<Settings>, now: Timestamp) -> Self {
        match (settings, &snapshot.tenant.waits) {
            (Some(settings), _) => Self::simulated(snapshot, settings, now),
            (None, Some((namespace, report))) => Self::reported(JobNames { snapshot, namespace }, report),
            (None, None) => Self::default(),
        }
    }

    fn reported(names: JobNames, report: &WaitsReport) -> Self {
        let none = if report.is_cut_short { Start::Unknown } else { Start::Open };
        let wait = |WorkloadWait { name, reason, place, starts_by }: &WorkloadWait| {
            let (message, start) = (names.in_message(&reason.message), starts_by.as_ref().and_then(Time::get));
            let wait =
                Wait { reason: reason.name(), message, place: place.clone(), start: start.map_or(none, Start::By) };
            (Key::new(names.namespace, name), wait)
        };
        Self { by_workload: report.workloads.iter().map(wait).collect() }
    }

    fn simulated(snapshot: &Snapshot, settings: Settings, now: Timestamp) -> Self {
        let mut simulation = admission::simulation(snapshot, settings, now);
        let explanations = simulation.explain_briefly();
        let lookahead = simulation.look_ahead(Wanted::All);
        let none = if lookahead.times().is_cut_short { Start::Unknown } else { Start::Open };
        let wait = |(key, PendingExplanation { reason, message, place, .. }): (Key, _)| {
            let message = JobNames { snapshot, namespace: &key.namespace }.in_message(&message);
            let start = lookahead.times().get(&key).map_or(none, Start::By);
            (key, Wait { reason, message, place, start })
        };
        Self { by_workload: explanations.into_iter().map(wait).collect() }
    }

    /// `None` if the Workload is not pending, or if too little could be read.
    pub(crate) fn of_workload(&self, workload: &Key) -> Option<&Wait> {
        self.by_workload.get(workload)
    }

    pub(crate) fn start(&self, workload: &Key) -> Start {
        self.of_workload(workload).map_or(Start::Unknown, |wait| wait.start)
    }
}
