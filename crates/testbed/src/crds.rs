//! The CRDs as files: writing berth's, and installing those or upstream's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::client::{Client, plural, text};
use crate::objects::{definition, is_true, with};
use crate::{wait_until, workspace};

pub fn directory() -> PathBuf {
    workspace().join("deploy/chart/definitions")
}

/// What each file below [`directory`] should hold.
pub fn generated() -> Result<BTreeMap<PathBuf, String>> {
    let file = |definition: berth_api::crd::Definition| {
        let yaml = serde_saphyr::to_string(&definition.manifest)?;
        Ok((directory().join(definition.path), format!("# Written by `cargo xtask codegen`. Do not edit.\n{yaml}")))
    };
    berth_api::crd::definitions().into_iter().map(file).collect()
}

/// The files in the subdirectories of `root`.
pub fn stored(root: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::new();
    for project in fs::read_dir(root).with_context(|| format!("cannot read {}", root.display()))? {
        for file in fs::read_dir(project?.path())? {
            let path = file?.path();
            files.insert(path.clone(), fs::read_to_string(path)?);
        }
    }
    Ok(files)
}

/// berth's, whichever are under test.
pub fn own() -> Vec<Value> {
    berth_api::crd::definitions().into_iter().map(|definition| definition.manifest).collect()
}

/// One CRD for each kind that berth defines.
pub fn under_test() -> Result<Vec<Value>> {
    let root = crate::upstream().map_or_else(directory, |upstream| upstream.join("crds"));
    let files = stored(&root)?;
    let find = |(own, yaml): (PathBuf, String)| {
        let is_berths = own.starts_with(directory().join("berth"));
        let found =
            files.iter().find(|(path, _)| path.file_name() == own.file_name()).or(is_berths.then_some((&own, &yaml)));
        let (path, yaml) =
            found.with_context(|| format!("{} has no counterpart of {}", root.display(), own.display()))?;
        serde_saphyr::from_str(yaml).with_context(|| format!("cannot read {}", path.display()))
    };
    generated()?.into_iter().map(find).collect()
}

/// The CRDs under test with no schema, so that anything can be stored.
pub fn without_schemas() -> Result<Vec<Value>> {
    let mut definitions = under_test()?;
    for version in definitions.iter_mut().filter_map(|it| it["spec"]["versions"].as_array_mut()).flatten() {
        version["schema"] = any_object();
        version["selectableFields"] = json!([]);
    }
    Ok(definitions)
}

/// The CRDs under test, with those of Kueue only in v1beta1.
pub fn of_older_kueue() -> Result<Vec<Value>> {
    let mut definitions = under_test()?;
    for definition in definitions.iter_mut().filter(|it| it["spec"]["group"] == "kueue.x-k8s.io") {
        definition["spec"]["conversion"] = json!({"strategy": "None"});
        let versions = definition["spec"]["versions"].as_array_mut().into_iter().flatten();
        let old = versions
            .filter(|it| it["name"] == "v1beta1")
            .map(|it| with(it.take(), json!({"storage": true, "served": true})));
        definition["spec"]["versions"] = old.collect();
    }
    Ok(definitions)
}

/// A CRD for a namespaced kind of another project.
pub fn schemaless(api_version: &str, kind: &str) -> Value {
    let (plural, (group, version)) = (plural(kind), api_version.split_once('/').unwrap_or_default());
    let version = json!({"name": version, "served": true, "storage": true, "schema": any_object()});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    // A group under k8s.io needs this.
    let metadata = json!({"annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}});
    with(definition(&format!("{plural}.{group}")), json!({"metadata": metadata, "spec": spec}))
}

/// Volcano's Queue and PodGroup, which berth does not ship: upstream's if those are under test.
pub fn of_volcano_scheduler() -> Result<Vec<Value>> {
    let find = |(kind, scope)| match crate::upstream() {
        Some(root) => {
            Ok(crate::manifests(&root.join(format!("crds/volcano/scheduling.volcano.sh_{}.yaml", plural(kind))))?
                .remove(0))
        }
        None => Ok(with(schemaless("scheduling.volcano.sh/v1beta1", kind), json!({"spec": {"scope": scope}}))),
    };
    [("Queue", "Cluster"), ("PodGroup", "Namespaced")].into_iter().map(find).collect()
}

/// The kinds of other projects that berth queues or reads, each with the directory of its CRD among upstream's.
const FRAMEWORKS: [(&str, &str, &str); 15] = [
    ("appwrapper", "workload.codeflare.dev/v1beta2", "AppWrapper"),
    ("kubeflow-training", "kubeflow.org/v1", "JAXJob"),
    ("kubeflow-training", "kubeflow.org/v1", "PaddleJob"),
    ("kubeflow-training", "kubeflow.org/v1", "PyTorchJob"),
    ("kubeflow-training", "kubeflow.org/v1", "TFJob"),
    ("kubeflow-training", "kubeflow.org/v1", "XGBoostJob"),
    ("lws", "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    ("mpi", "kubeflow.org/v2beta1", "MPIJob"),
    ("ray", "ray.io/v1", "RayCluster"),
    ("ray", "ray.io/v1", "RayJob"),
    ("ray", "ray.io/v1", "RayService"),
    ("spark", "sparkoperator.k8s.io/v1beta2", "SparkApplication"),
    ("trainer", "trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime"),
    ("trainer", "trainer.kubeflow.org/v1alpha1", "TrainingRuntime"),
    ("trainer", "trainer.kubeflow.org/v1alpha1", "TrainJob"),
];

/// The CRDs of the frameworks whose jobs berth queues, which berth does not ship. They are upstream's if those are under
/// test, and otherwise have no schema and no defaults.
pub fn of_frameworks() -> Result<Vec<Value>> {
    let find = |(project, api_version, kind): (&str, &str, &str)| {
        let mut stand_in = schemaless(api_version, kind);
        if let Some(root) = crate::upstream() {
            let file = format!("crds/{project}/{}_{}.yaml", text(&stand_in["spec"]["group"]), plural(kind));
            return crate::manifests(&root.join(&file))?.pop().with_context(|| format!("{file} is empty"));
        }
        stand_in["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        if kind == "ClusterTrainingRuntime" {
            stand_in["spec"]["scope"] = json!("Cluster");
        }
        Ok(stand_in)
    };
    FRAMEWORKS.into_iter().map(find).collect()
}

/// The CRD of ProvisioningRequest, which berth does not ship: upstream's if those are under test.
pub fn of_autoscaler() -> Result<Vec<Value>> {
    if let Some(root) = crate::upstream() {
        return crate::manifests(&root.join("crds/autoscaler/autoscaling.x-k8s.io_provisioningrequests.yaml"));
    }
    let mut stand_in = schemaless("autoscaling.x-k8s.io/v1", "ProvisioningRequest");
    stand_in["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    Ok(vec![stand_in])
}

fn any_object() -> Value {
    json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}})
}

pub fn install(admin: &Client, definitions: &[Value]) -> Result<()> {
    for definition in definitions {
        admin.create(definition)?;
    }
    for definition in definitions {
        admin.handle(definition).wait("Established", |stored| is_true(stored, "Established"))?;
        let spec = &definition["spec"];
        let version = spec["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version.context("no stored version")?["name"]));
        wait_until("a CRD to be served", || Ok(admin.list(&api_version, text(&spec["names"]["kind"]), "").is_ok()))?;
    }
    Ok(())
}
