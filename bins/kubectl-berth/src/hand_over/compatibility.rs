//! The checks before a hand-over, for anything in the cluster that berth and Kueue would handle differently.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use berth_api::frameworks::POD;
use berth_api::kueue::conversion::{self, EitherVersion, OLDER_API_VERSION};
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, CLUSTER_QUEUE, ClusterQueue, MULTIKUEUE_CLUSTER, RESOURCE_FLAVOR, WORKLOAD,
    WORKLOAD_PRIORITY_CLASS, Workload,
};
use berth_api::meta::{Key, Kind, KindInfo, Object};
use berth_api::{Document, Verbatim};
use berth_core::json::items;
use berth_core::write::Outcome;
use berth_integrations::ManagedPod;
use berth_integrations::registry::GATED_KINDS;
use berth_quota_rules::{
    Settings, UnsupportedUse, hand_back_warning, hold_warning, owner_at_risk, unsupported_gated_use,
};
use berth_runtime::Client;

use super::steps::ClusterObject;

const MAX_NAMED: usize = 5;

/// The kinds that berth-quota both converts and reads. Some distributions of Kueue leave MultiKueue's CRDs out.
pub(super) fn converted_kinds_in_use() -> impl Iterator<Item = Kind> {
    conversion::KINDS.into_iter().filter(|kind| *kind != MULTIKUEUE_CLUSTER)
}

/// Fails unless Kueue's CRDs serve the version that berth writes.
pub(super) fn require_version(definitions: &[ClusterObject]) -> Result<()> {
    for kind in converted_kinds_in_use().chain([RESOURCE_FLAVOR, ADMISSION_CHECK, WORKLOAD_PRIORITY_CLASS]) {
        let (name, version) = (kind.definition_name(), kind.version());
        let definition = definitions.iter().filter(|it| *it.key.name == name);
        let mut versions = definition.flat_map(|it| items(&it.object["spec"]["versions"]));
        ensure!(
            versions.any(|it| it["name"] == version && it["served"] == true),
            "{name} is not served in {version}, which berth-quota needs; upgrade Kueue first"
        );
    }
    Ok(())
}

/// A warning for each feature that Kueue's objects use and berth lacks.
pub(super) async fn unsupported_uses(client: &Client, settings: &Settings) -> Result<Vec<String>> {
    Ok([
        unsupported_uses_of::<Workload>(client, settings, WORKLOAD).await?,
        unsupported_uses_of::<ClusterQueue>(client, settings, CLUSTER_QUEUE).await?,
        unsupported_uses_of::<AdmissionCheck>(client, settings, ADMISSION_CHECK).await?,
        unsupported_gated_uses(client, settings).await?,
    ]
    .concat())
}

/// A warning for each running job or set that Kueue would disturb.
pub(super) async fn hand_back_warnings(client: &Client) -> Result<Vec<String>> {
    let mut by_kind = BTreeMap::<Kind, BTreeMap<Key, Workload>>::new();
    let mut all = Vec::new();
    for workload in list_in_either_version::<Workload>(client, WORKLOAD).await? {
        all.extend(hold_warning(&workload));
        if let Some((kind, key)) = owner_at_risk(&workload) {
            by_kind.entry(kind).or_default().insert(key, workload);
        }
    }
    for (kind, workloads) in by_kind {
        let owners: Vec<Document> =
            client.list(kind, "").await.with_context(|| format!("cannot list {}", kind.plural))?;
        all.extend(owners.iter().filter_map(|it| hand_back_warning(workloads.get(&it.metadata.key())?, kind, it)));
    }
    Ok(all)
}

/// Lists Kueue's objects of one kind. While Kueue is down nothing converts them, so only the version that they are
/// stored in can be listed.
async fn list_in_either_version<W: Object>(client: &Client, kind: Kind) -> Result<Vec<W>> {
    let error = match list_converted(client, kind).await {
        Ok(objects) => return Ok(objects),
        Err(error) => error,
    };
    let older = KindInfo::discovered(OLDER_API_VERSION, kind.name, kind.plural);
    list_converted(client, older).await.map_err(|_| error).with_context(|| format!("cannot list {}", kind.plural))
}

/// Lists as text and decodes afterwards, so that the client's code is not compiled again for each `W`.
async fn list_converted<W: Object>(client: &Client, kind: Kind) -> Result<Vec<W>> {
    let decode = |object: Verbatim| match object.read() {
        Ok(EitherVersion(object)) => Ok(object),
        Err(bad) => Err(anyhow!("cannot read {} {}: {}", kind.name, object.metadata.key(), bad.error)),
    };
    client.list(kind, "").await?.into_iter().map(decode).collect()
}

async fn unsupported_uses_of<W: Object + UnsupportedUse>(
    client: &Client,
    settings: &Settings,
    kind: Kind,
) -> Result<Vec<String>> {
    let objects = list_in_either_version::<W>(client, kind).await?;
    Ok(warnings(
        kind,
        objects.iter().filter_map(|it| Some((it.unsupported_use(settings)?, it.metadata().key()))).collect(),
    ))
}

/// A warning for the pods and sets whose kind is switched off. Their Workloads do not tell, since a pod may have none
/// yet, and a Deployment never has one.
async fn unsupported_gated_uses(client: &Client, settings: &Settings) -> Result<Vec<String>> {
    let switched_off: Vec<_> = GATED_KINDS.iter().map(|it| it.kind).filter(|it| !settings.jobs().queues(it)).collect();
    if switched_off.is_empty() {
        return Ok(Vec::new());
    }
    let sets = switched_off.into_iter().filter(|kind| *kind != POD).map(|kind| (kind, ""));
    let mut all = Vec::new();
    for (kind, labels) in sets.chain([(POD, ManagedPod::LABEL_SELECTOR)]) {
        let objects: Vec<Document> = match client.list(kind, labels).await {
            // This is how a list fails whose CRD is not installed.
            Err(error) if error.outcome() == Outcome::Superseded => continue,
            listed => listed.with_context(|| format!("cannot list {}", kind.plural))?,
        };
        let need = |object: &Document| Some((unsupported_gated_use(kind, object, settings)?, object.metadata.key()));
        all.extend(warnings(kind, objects.iter().filter_map(need).collect()));
    }
    Ok(all)
}

/// One line for each need, which names some of the objects that have it.
fn warnings(kind: Kind, needs: Vec<(String, Key)>) -> Vec<String> {
    let mut by_need = BTreeMap::<_, Vec<_>>::new();
    for (need, key) in needs {
        by_need.entry(need).or_default().push(key.to_string());
    }
    let line = |(need, names): (String, Vec<String>)| {
        let more = names.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let named = names[..names.len().min(MAX_NAMED)].join(", ");
        format!("berth lacks {need}, needed by {} {named}{}", kind.name, more.unwrap_or_default())
    };
    by_need.into_iter().map(line).collect()
}
