//! Compares the Configuration and the feature gates that Kueue runs with to those of berth-quota.

use anyhow::{Context, Result};
use berth_api::cluster::CONFIG_MAP;
use berth_api::meta::Key;
use berth_quota_rules::{Configuration, FeatureGates};
use berth_runtime::Client;
use serde_json::{Value, json};

use super::steps::ClusterObject;
use crate::installed::Deployment;

/// How Kueue is configured otherwise than berth-quota, in sentences.
#[derive(Default)]
pub(super) struct Differences {
    /// The feature gates that berth-quota would not follow.
    pub of_gates: Vec<String>,
    /// Any other difference, which may well be meant.
    pub remarks: Vec<String>,
}

fn deployment(found: &ClusterObject) -> Deployment {
    Deployment { key: found.key.clone(), object: found.object.clone() }
}

/// A ConfigMap with only one of its entries, as the text of a Configuration file.
async fn read(client: &Client, key: &Key, entry: &str) -> Result<String> {
    let stored: Value = client.get(CONFIG_MAP, key).await?.context("it does not exist")?;
    let text = stored["data"][entry].as_str().with_context(|| format!("it has no entry {entry}"))?;
    Ok(json!({"kind": CONFIG_MAP.name, "metadata": {"namespace": key.namespace}, "data": {entry: text}}).to_string())
}

/// The Configuration that berth-quota runs with, from the ConfigMap that its Deployment mounts.
pub(super) async fn of_berth(client: &Client, berth: &[ClusterObject]) -> Result<Configuration> {
    let Some((key, entry)) = berth.iter().find_map(|found| deployment(found).config()) else {
        return Ok(Configuration::default());
    };
    let parsed = async { anyhow::Ok(Configuration::parse(&read(client, &key, &entry).await?)?) };
    parsed.await.with_context(|| format!("cannot use berth-quota's ConfigMap {key}"))
}

pub(super) async fn compare(client: &Client, own: &Configuration, kueue: &[ClusterObject]) -> Result<Differences> {
    let mut differences = Differences::default();
    for deployment in kueue.iter().map(deployment) {
        let mut gates = FeatureGates::default();
        if let Some((key, entry)) = deployment.config() {
            let cannot_read = || format!("cannot read the feature gates in Kueue's ConfigMap {key}");
            let text = read(client, &key, &entry).await.with_context(cannot_read)?;
            gates = FeatureGates::of_file(&text).with_context(cannot_read)?;
            differences.remarks.extend(remark(own, &key, &text));
        }
        let flags = deployment.values("feature-gates").into_iter().filter(|gate| !gate.trim().is_empty());
        differences.of_gates.extend(flags.filter_map(|assignment| gates.set(assignment).err()));
        differences.of_gates.extend(gates.differences_from(&own.gates));
    }
    Ok(differences)
}

/// What to say if berth-quota does not run with Kueue's Configuration.
fn remark(own: &Configuration, key: &Key, kueues: &str) -> Option<String> {
    match Configuration::parse(kueues) {
        Ok(kueues) if kueues.settings == own.settings && kueues.tls == own.tls => None,
        Ok(_) => Some(format!(
            "berth-quota is not configured like Kueue. To give it the same settings, save `kubectl get configmap -n {} {} \
             -o yaml`, and upgrade the chart with --set-file quota.configFile=FILE",
            key.namespace, key.name
        )),
        Err(error) => Some(format!("berth-quota could not run with Kueue's ConfigMap {key} as it is: {error}")),
    }
}
