//! Runs berth-quota's admission rules on a snapshot.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_api::Verbatim;
use berth_api::cluster::{CONFIG_MAP, DEPLOYMENT, NAMESPACE};
use berth_api::frameworks::{POD, TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::kueue::{
    ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, ClusterQueue, LOCAL_QUEUE, RESOURCE_FLAVOR, TOPOLOGY, WORKLOAD,
};
use berth_api::meta::{Key, Kind};
use berth_integrations::{ManagedPod, SET_KINDS};
use berth_quota_rules::{Configuration, Input, Settings, Simulation};
use berth_runtime::Source;
use berth_workload::resource_rules::ResourceRules;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::snapshot::{FailedList, Snapshot};
use crate::{devices, installed, nodes, work_kinds};

/// The kinds that must be listed in full before any quota figure can be trusted.
const ESSENTIAL: [Kind; 6] = [WORKLOAD, CLUSTER_QUEUE, LOCAL_QUEUE, COHORT, RESOURCE_FLAVOR, ADMISSION_CHECK];

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Admission settings, for when the controller's Deployment cannot be read")]
pub(crate) struct AdmissionFlags {
    /// The Kueue Configuration file that the controller runs with
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Assume that fair sharing is enabled
    #[arg(long)]
    fair_sharing: bool,
}

/// Everything that the admission rules read, but for what [`crate::nodes`] and [`crate::devices`] load.
pub(crate) fn sources() -> impl Iterator<Item = Source> {
    let pods = Source { label_selector: Some(ManagedPod::LABEL_SELECTOR.into()), ..Source::all(POD) };
    let kinds = Input::kinds().filter(|kind| *kind != TOPOLOGY);
    kinds.chain(SET_KINDS).map(Source::all).chain([pods])
}

/// Those of [`sources`] that tell what is in use.
pub(crate) fn sources_without_jobs() -> impl Iterator<Item = Source> {
    sources().filter(|source| source.kind == WORKLOAD || !work_kinds::built_in().any(|kind| kind == source.kind))
}

/// The first failed list of a kind in [`ESSENTIAL`].
pub(crate) fn failed_essential_list(snapshot: &Snapshot) -> Option<&FailedList> {
    ESSENTIAL.into_iter().find_map(|kind| snapshot.failed_list(kind))
}

impl AdmissionFlags {
    pub(crate) fn of_file(config: &std::path::Path) -> Self {
        Self { config: Some(config.into()), fair_sharing: false }
    }

    /// The admission settings, from the flags or else from the Deployment and ConfigMap of the controller that admits.
    pub(crate) fn settings(&self, snapshot: &mut Snapshot) -> Result<Settings> {
        if snapshot.failed_list(WORKLOAD).is_none() && snapshot.of(CLUSTER_QUEUE).next().is_some() {
            // The rules will run here, so it matters that their settings could not be read.
            snapshot.excused_kinds.remove(DEPLOYMENT);
        }
        let admitting_controller = installed::admitting_controller(snapshot);
        let settings = match (&self.config, admitting_controller.as_ref().and_then(|it| it.config())) {
            (Some(path), _) => {
                let read = || Ok::<_, anyhow::Error>(Configuration::parse(&berth_runtime::read_text(path)?)?);
                read().with_context(|| format!("cannot use {}", path.display()))?.settings
            }
            (None, Some((key, entry))) => stored_settings(snapshot, &key, &entry).unwrap_or_else(|why| {
                snapshot
                    .extra_warnings
                    .insert(format!("using the default admission settings, as ConfigMap {key} cannot be used: {why}"));
                Settings::default()
            }),
            (None, None) => Settings::default(),
        };
        // A ClusterQueue has `status.fairSharing` only when fair sharing is enabled.
        let has_share =
            |queue: &Verbatim| queue.read::<ClusterQueue>().is_ok_and(|it| it.status.fair_sharing.is_some());
        let uses_fair_sharing = self.fair_sharing
            || admitting_controller.is_some_and(|it| it.value("fair-sharing") == Some("true"))
            || (self.config.is_none() && snapshot.of(CLUSTER_QUEUE).any(has_share));
        Ok(if uses_fair_sharing { settings.with_fair_sharing() } else { settings })
    }
}

/// The rules by which the installed controller charges requests. They are the defaults if they cannot be read.
pub(crate) fn installed_resource_rules(snapshot: &Snapshot) -> Arc<ResourceRules> {
    let config = installed::admitting_controller(snapshot).and_then(|controller| controller.config());
    let settings = config.and_then(|(key, entry)| stored_settings(snapshot, &key, &entry).ok());
    settings.map(|settings| settings.jobs().resources.clone()).unwrap_or_default()
}

fn stored_settings(snapshot: &Snapshot, key: &Key, entry: &str) -> Result<Settings> {
    let stored: Value = snapshot.get(CONFIG_MAP, key).and_then(|it| it.read().ok()).unwrap_or_default();
    Ok(Configuration::parse(
        stored["data"][entry].as_str().context("it could not be read, or lacks the file that --config names")?,
    )?
    .settings)
}

/// Adds a stand-in for each Namespace that the snapshot lacks and that its objects, or those of `more`, are in. A
/// stand-in has only the label `kubernetes.io/metadata.name`.
pub(crate) fn assume_namespaces<'a>(snapshot: &mut Snapshot, more: impl Iterator<Item = &'a Verbatim>) {
    let namespace = |object: &Verbatim| Key::new("", &object.metadata.namespace);
    let mut used: BTreeSet<_> = snapshot.all().map(|(_, object)| namespace(object)).collect();
    used.extend(more.map(namespace));
    used.retain(|key| !key.name.is_empty() && snapshot.get(NAMESPACE, key).is_none());
    for Key { name, .. } in used {
        let object = json!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}});
        Verbatim::new(&object.to_string()).into_iter().for_each(|object| snapshot.insert(NAMESPACE, object));
    }
}

pub(crate) fn simulation(snapshot: &Snapshot, settings: Settings, now: Timestamp) -> Simulation {
    // A runtime that cannot be seen would be taken not to exist. Without its job, a Workload is judged as it is stored.
    let lacks_runtimes = TRAINING_RUNTIMES.iter().any(|kind| snapshot.failed_list(kind).is_some());
    let objects = snapshot.all().filter(|(kind, _)| !lacks_runtimes || *kind != TRAIN_JOB);
    let mut simulation = Simulation::new(settings, objects, now);
    simulation.set_unlisted_device_kinds(devices::unlisted_kinds(snapshot));
    if nodes::failed_list(snapshot).is_none() {
        simulation.complete_nodes(snapshot.bound_pods.iter().cloned());
    }
    simulation
}
