//! What is known of the wait of every pending Workload, for the commands that list many.

use std::collections::HashMap;

use anyhow::Result;
use berth_admission::Wanted;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_quota_rules::Settings;
use berth_runtime::Source;
use jiff::Timestamp;

use crate::admission::{self, AdmissionFlags};
use crate::reader::ClusterReader;
use crate::snapshot::Snapshot;
use crate::{devices, nodes};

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
    starts: HashMap<Key, Timestamp>,
    is_complete: bool,
}

impl Waits {
    /// The lists, across the cluster, that [`Self::of`] reads besides nodes and devices.
    pub(crate) fn sources() -> impl Iterator<Item = Source> {
        admission::sources_without_jobs()
    }

    /// Loads what [`Self::of`] reads, and returns the admission settings. The controllers' Deployments must be loaded
    /// already. `None` if the caller may not list enough, which is usual and no cause for a warning.
    pub(crate) async fn load(reader: &mut ClusterReader, flags: &AdmissionFlags) -> Result<Option<Settings>> {
        let earlier_failures = reader.snapshot.failed_lists.len();
        reader.load(Self::sources()).await;
        if nodes::are_needed(&reader.snapshot) {
            nodes::load(reader).await;
        }
        let snapshot = &mut reader.snapshot;
        if admission::failed_essential_list(snapshot).or(nodes::failed_list(snapshot)).is_some() {
            snapshot.failed_lists.truncate(earlier_failures);
            return Ok(None);
        }
        let settings = flags.settings(snapshot)?;
        devices::load(reader, &settings.jobs().resources, false).await?;
        admission::assume_namespaces(&mut reader.snapshot, std::iter::empty());
        Ok(Some(settings))
    }

    pub(crate) fn of(snapshot: &Snapshot, settings: Settings, now: Timestamp) -> Self {
        let lookahead = admission::simulation(snapshot, settings, now).look_ahead(Wanted::All);
        let keys = snapshot.of(WORKLOAD).map(|workload| workload.metadata.key());
        let starts = keys.filter_map(|key| lookahead.times().get(&key).map(|time| (key, time))).collect();
        Self { starts, is_complete: !lookahead.times().is_cut_short }
    }

    pub(crate) fn start(&self, workload: &Key) -> Start {
        let none = if self.is_complete { Start::Open } else { Start::Unknown };
        self.starts.get(workload).copied().map_or(none, Start::By)
    }
}
