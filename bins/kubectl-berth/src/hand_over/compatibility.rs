//! The checks before a take-over, for anything in the cluster that berth would handle differently from Kueue, or not at
//! all.

use anyhow::{Context, Result, anyhow, ensure};
use berth_api::Verbatim;
use berth_api::cluster::CONFIG_MAP;
use berth_api::kueue::conversion::{self, EitherVersion, OLDER_API_VERSION};
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, CLUSTER_QUEUE, ClusterQueue, LOCAL_QUEUE, LocalQueue, RESOURCE_FLAVOR,
    ResourceFlavor, WORKLOAD, WORKLOAD_PRIORITY_CLASS, Workload,
};
use berth_api::meta::{Kind, KindInfo, Object};
use berth_core::json::items;
use berth_quota_rules::{Configuration, Settings, UnsupportedUse, compare_feature_gate};
use berth_runtime::Client;
use serde_json::Value;

use super::steps::ClusterObject;
use crate::installed::Deployment;

const MAX_NAMED: usize = 5;

/// Fails unless Kueue's CRDs serve the version that berth writes.
pub(super) fn require_version(definitions: &[ClusterObject]) -> Result<()> {
    for kind in conversion::KINDS.into_iter().chain([RESOURCE_FLAVOR, ADMISSION_CHECK, WORKLOAD_PRIORITY_CLASS]) {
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

fn deployment(found: &ClusterObject) -> Deployment {
    Deployment { key: found.key.clone(), object: found.object.clone() }
}

/// The settings that berth-quota runs with, from the ConfigMap that its Deployment mounts.
pub(super) async fn configured_settings(client: &Client, berth: &[ClusterObject]) -> Result<Settings> {
    let Some((key, entry)) = berth.iter().find_map(|found| deployment(found).config()) else {
        return Ok(Settings::default());
    };
    let read = async {
        let stored: Value = client.get(CONFIG_MAP, &key).await?.context("it does not exist")?;
        let text = stored["data"][&entry].as_str().with_context(|| format!("it has no entry {entry}"))?;
        anyhow::Ok(Configuration::parse(text)?.settings)
    };
    read.await.with_context(|| format!("cannot use berth-quota's ConfigMap {key}"))
}

/// A warning for each of Kueue's `--feature-gates` with which it decides differently from berth-quota as configured.
pub(super) fn feature_gate_differences(settings: &Settings, kueue: &[ClusterObject]) -> Vec<String> {
    let mut differences = Vec::new();
    for deployment in kueue.iter().map(deployment) {
        for gate in deployment.values("feature-gates").into_iter().filter(|gate| !gate.trim().is_empty()) {
            if let Err(why) = compare_feature_gate(settings, gate) {
                differences.push(format!("Kueue runs with the feature gate {gate}, and berth would not: {why}"));
            }
        }
    }
    differences
}

/// A warning for each feature that Kueue's objects use and berth lacks.
pub(super) async fn unsupported_uses(client: &Client, settings: &Settings) -> Result<Vec<String>> {
    Ok([
        unsupported_uses_of::<Workload>(client, settings, WORKLOAD).await?,
        unsupported_uses_of::<ClusterQueue>(client, settings, CLUSTER_QUEUE).await?,
        unsupported_uses_of::<LocalQueue>(client, settings, LOCAL_QUEUE).await?,
        unsupported_uses_of::<ResourceFlavor>(client, settings, RESOURCE_FLAVOR).await?,
        unsupported_uses_of::<AdmissionCheck>(client, settings, ADMISSION_CHECK).await?,
    ]
    .concat())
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
    let mut by_need = std::collections::BTreeMap::<_, Vec<_>>::new();
    for object in list_in_either_version::<W>(client, kind).await? {
        if let Some(need) = object.unsupported_use(settings) {
            by_need.entry(need).or_default().push(object.metadata().key().to_string());
        }
    }
    let line = |(need, names): (String, Vec<String>)| {
        let more = names.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let named = names[..names.len().min(MAX_NAMED)].join(", ");
        format!("berth lacks {need}, needed by {} {named}{}", kind.name, more.unwrap_or_default())
    };
    Ok(by_need.into_iter().map(line).collect())
}
