//! The installed controllers and their flags, as read from their Deployments.

use berth_api::Verbatim;
use berth_api::cluster::DEPLOYMENT;
use berth_api::meta::Key;
use berth_core::container_flags::flag_values;
use berth_core::json::items;
use serde_json::Value;

use crate::snapshot::Snapshot;

/// The label selector for the Deployments of berth's controllers and of Kueue.
pub(crate) const SELECTOR: &str = "app.kubernetes.io/name in (berth-quota,berth-ttl,berth-eviction,berth-job,kueue)";

pub(crate) struct Deployment {
    pub key: Key,
    pub object: Value,
}

/// The Deployments that have the label `key=value` and are not scaled to zero.
pub(crate) fn labelled<'a>(snapshot: &'a Snapshot, key: &'a str, value: &'a str) -> impl Iterator<Item = Deployment> {
    let has_label = move |it: &&Verbatim| it.metadata.labels.get(key).is_some_and(|found| found == value);
    let all = snapshot
        .of(DEPLOYMENT)
        .filter(has_label)
        .filter_map(|it| Some(Deployment { key: it.metadata.key(), object: it.read().ok()? }));
    all.filter(|deployment| deployment.object["spec"]["replicas"] != 0)
}

/// The Deployments of `program` that are not scaled to zero.
pub(crate) fn running<'a>(snapshot: &'a Snapshot, program: &'a str) -> impl Iterator<Item = Deployment> {
    labelled(snapshot, "app.kubernetes.io/name", program)
}

/// The Deployment that admits Workloads. Kueue's comes first, because berth-quota does not admit while Kueue runs.
pub(crate) fn admitting_controller(snapshot: &Snapshot) -> Option<Deployment> {
    let kueue = running(snapshot, "kueue").filter(|it| it.config().is_some());
    kueue.chain(running(snapshot, "berth-quota").filter(|it| !it.observes())).next()
}

impl Deployment {
    pub(crate) fn pod(&self) -> &Value {
        &self.object["spec"]["template"]["spec"]
    }

    /// Every value of a flag.
    pub(crate) fn values(&self, flag: &str) -> Vec<&str> {
        flag_values(&self.object, flag)
    }

    /// The last value of a flag.
    pub(crate) fn value(&self, flag: &str) -> Option<&str> {
        self.values(flag).pop()
    }

    /// Whether this is a berth-quota that runs with `--mode=observe`.
    pub(crate) fn observes(&self) -> bool {
        self.value("mode") == Some("observe")
    }

    /// The ConfigMap, and the key in it, that is mounted at the path of `--config`.
    pub(crate) fn config(&self) -> Option<(Key, String)> {
        let path = self.value("config")?;
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
        let mounts = items(&self.pod()["containers"][0]["volumeMounts"]);
        let is_at = |mount: &&Value| {
            let at = mount["mountPath"].as_str().unwrap_or_default().trim_matches('/');
            [directory, path].iter().any(|place| place.trim_matches('/') == at)
        };
        let mount = mounts.iter().find(is_at)?;
        let volume = items(&self.pod()["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?;
        let entry = mount["subPath"].as_str().unwrap_or(file);
        Some((Key::new(&self.key.namespace, volume["configMap"]["name"].as_str()?), entry.into()))
    }
}
