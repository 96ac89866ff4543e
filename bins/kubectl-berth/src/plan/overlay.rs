//! Applies manifests to a snapshot, as `kubectl apply` would to the cluster.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use berth_api::batch::{CRON_JOB, JOB};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::NAMESPACE;
use berth_api::devices::DEVICE_KINDS;
use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET};
use berth_api::kueue::{ADMISSION_CHECK, CLUSTER_QUEUE, COHORT, PROVISIONING_CONTROLLER, WORKLOAD};
use berth_api::meta::{Key, Kind, Scope};
use berth_api::node::NODE;
use berth_api::{Name, Time, Verbatim};
use berth_core::write::merged;
use berth_integrations::registry;
use berth_quota_rules::Input;
use berth_ttl_rules::Policy;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::files::Manifest;
use crate::snapshot::Snapshot;
use crate::work::replicas;
use crate::work_kinds::{REPLICATED_KINDS, WorkKinds};

/// Where the state before the plan comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    /// The API server. Manifests are changes to what it holds.
    Cluster,
    /// The files, with `--offline`. A manifest that has a UID or a status is taken for a saved object, and keeps them.
    Files,
}

/// What applying the manifests added, beyond its changes to the snapshot.
pub(crate) struct Overlay {
    /// The new jobs, pods, sets and Workloads, in the order of the files. Only Deployments are in the snapshot too, where
    /// the controllers' settings are looked for.
    pub new_jobs: Vec<(Kind, Verbatim)>,
    /// The Deployments that are scaled up, with the numbers of their new replicas.
    pub grown_deployments: Vec<(Verbatim, Range<u32>)>,
    /// The names of the CleanupPolicies in the files.
    pub policies: Vec<Name>,
    /// Whether the files have a ClusterQueue or a Cohort.
    pub changes_quota: bool,
}

impl Overlay {
    pub(crate) fn apply(
        snapshot: &mut Snapshot,
        manifests: Vec<Manifest>,
        base: Base,
        namespace: &Name,
        now: Timestamp,
    ) -> Result<Self> {
        let (mut overlay, mut irrelevant) = (
            Self { new_jobs: Vec::new(), grown_deployments: Vec::new(), policies: Vec::new(), changes_quota: false },
            Vec::new(),
        );
        for (index, Manifest { origin, kind, mut object }) in
            manifests.into_iter().map(next_job_of_cron_job).enumerate()
        {
            overlay.changes_quota |= [CLUSTER_QUEUE, COHORT].contains(&kind);
            let key = assign_key(kind, &mut object, namespace, index);
            // A new node has room only by its status, which no kubelet is there to report.
            let is_saved = (base == Base::Files || kind == NODE)
                && (object["metadata"]["uid"].is_string() || object.get("status").is_some());
            let stored = snapshot.get(kind, &key).and_then(|stored| stored.read::<Value>().ok());
            let is_new_job = stored.is_none() && !is_saved && asks_for_quota(kind);
            let is_set = REPLICATED_KINDS.contains(&kind);
            let former_replicas = snapshot.get(kind, &key).filter(|_| is_set).map(replicas);
            if stored.as_ref().is_some_and(|stored| is_set && !is_simulated_change(kind, stored, &object)) {
                let warning = format!(
                    "{origin}: a plan does not replace or remove the pods of a set, nor add any to a StatefulSet"
                );
                snapshot.extra_warnings.insert(warning);
            }
            let object = match stored {
                Some(stored) => applied(kind, stored, object),
                None if !is_saved
                    && kind == ADMISSION_CHECK
                    && object["spec"]["controllerName"] == PROVISIONING_CONTROLLER =>
                {
                    let warning = "assuming that its ProvisioningRequestConfig and the autoscaler's CRD exist";
                    snapshot.extra_warnings.insert(format!("{origin}: {warning}"));
                    let active = json!({"status": {"conditions": [{"type": "Active", "status": "True"}]}});
                    merged(created(object, is_saved, index, now), &active)
                }
                None => created(object, is_saved, index, now),
            };
            let object = Verbatim::new(&object.to_string()).context("metadata").with_context(|| origin.clone())?;
            validation_error(kind, &object).map_or(Ok(()), |error| Err(anyhow!("{origin}: {error}")))?;
            overlay.policies.extend((kind == CLEANUP_POLICY).then(|| Name::from(&*key.name)));
            if let Some(former) = former_replicas.filter(|former| kind == DEPLOYMENT && *former < replicas(&object)) {
                overlay.grown_deployments.push((object.clone(), former..replicas(&object)));
            }
            if is_new_job {
                if kind == DEPLOYMENT {
                    snapshot.insert(kind, object.clone());
                }
                overlay.new_jobs.retain(|(other, earlier)| (*other, &earlier.metadata.key()) != (kind, &key));
                overlay.new_jobs.push((kind, object));
            } else {
                snapshot.insert(kind, object);
                irrelevant.extend(
                    (![CLEANUP_POLICY, NODE].contains(&kind)
                        && !Input::kinds().chain(DEVICE_KINDS).any(|read| read == kind))
                    .then_some((kind, origin)),
                );
            }
        }
        let work = WorkKinds::of(snapshot);
        irrelevant.retain(|(kind, _)| !work.contains(kind));
        irrelevant.dedup_by_key(|(kind, _)| *kind);
        snapshot
            .extra_warnings
            .extend(irrelevant.into_iter().map(|(_, origin)| format!("{origin}: its kind does not affect the plan")));
        Ok(overlay)
    }
}

/// The Job that a CronJob would make next, or else the manifest itself. A suspended CronJob makes none.
fn next_job_of_cron_job(mut manifest: Manifest) -> Manifest {
    let Manifest { kind, object, .. } = &mut manifest;
    if (kind.api_version, kind.name) == (CRON_JOB.api_version, CRON_JOB.name) && object["spec"]["suspend"] != true {
        let given = &object["metadata"];
        let name = format!("{}-next", given["name"].as_str().or(given["generateName"].as_str()).unwrap_or_default());
        let metadata = json!({"name": name, "namespace": given["namespace"]});
        let job = json!({"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": metadata});
        (*kind, *object) = (JOB, merged(object["spec"]["jobTemplate"].clone(), &job));
    }
    manifest
}

/// Sets the name and namespace that the API server would give the object, and returns them.
fn assign_key(kind: Kind, object: &mut Value, namespace: &Name, index: usize) -> Key {
    let metadata = &mut object["metadata"];
    let text = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());
    let name =
        text("name").map_or_else(|| format!("{}{}", text("generateName").unwrap_or_default(), index + 1), String::from);
    let key = Key::new(if kind.scope == Scope::Cluster { "" } else { text("namespace").unwrap_or(namespace) }, &name);
    (metadata["name"], metadata["namespace"]) = (json!(key.name), json!(key.namespace));
    if kind == NAMESPACE {
        berth_core::json::object(metadata, &["labels"]).insert("kubernetes.io/metadata.name".into(), json!(key.name));
    }
    key
}

/// The object as the API server would store it on creation. A saved object keeps its own metadata and status.
fn created(mut object: Value, is_saved: bool, index: usize, now: Timestamp) -> Value {
    let fresh = json!({"uid": format!("file-{index:08}"), "creationTimestamp": Time::from(now), "resourceVersion": "1", "managedFields": [{"manager": "kubectl"}]});
    let given = merged(json!({}), &object["metadata"]);
    object["metadata"] = if is_saved { merged(fresh, &given) } else { merged(given, &fresh) };
    if !is_saved {
        object = merged(object, &json!({"status": null, "metadata": {"deletionTimestamp": null}}));
    }
    // A YAML key without a value is null, and the API server drops such fields.
    without_nulls(object)
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// The stored object after `given` is applied. A queue or policy is replaced, and a job keeps the fields that
/// controllers have added.
fn applied(kind: Kind, mut stored: Value, mut given: Value) -> Value {
    let names =
        json!({"labels": given["metadata"]["labels"].take(), "annotations": given["metadata"]["annotations"].take()});
    let mut given = without_nulls(merged(given, &json!({"metadata": null, "status": null})));
    given["metadata"] = without_nulls(names);
    if asks_for_quota(kind) {
        // The controller that admits decides `spec.suspend`, so the manifest's value is ignored.
        given = merged(given, &json!({"spec": {"suspend": null}}));
    } else {
        stored = json!({"metadata": stored["metadata"].take(), "status": stored["status"].take()});
    }
    without_nulls(merged(stored, &given))
}

/// Why berth-quota or berth-ttl could not use the object, if so.
fn validation_error(kind: Kind, object: &Verbatim) -> Option<String> {
    match Input::read(kind, object) {
        Some(Input::Unreadable(_, bad)) => bad.error.split(" at line ").next().map(String::from),
        _ if kind == CLEANUP_POLICY => {
            Policy::read(object.read()).error().map(|why| why.trim_start_matches('.').into())
        }
        _ => None,
    }
}

/// Whether an object of a kind can ask for quota.
pub(super) fn asks_for_quota(kind: Kind) -> bool {
    kind == WORKLOAD || registry::is_queued_kind(kind) || is_gated_kind(kind)
}

pub(super) fn is_gated_kind(kind: Kind) -> bool {
    registry::GATED_KINDS.iter().any(|gated| gated.kind == kind)
}

/// Whether applying `given` to a stored set changes nothing of its spec, or only adds replicas that a plan can follow.
fn is_simulated_change(kind: Kind, stored: &Value, given: &Value) -> bool {
    let [before, after] = [stored, given].map(|set| set["spec"]["replicas"].as_u64());
    let is_growth = [DEPLOYMENT, LEADER_WORKER_SET].contains(&kind) && before < after;
    let spec =
        if is_growth { merged(given["spec"].clone(), &json!({"replicas": null})) } else { given["spec"].clone() };
    is_contained(&spec, &stored["spec"])
}

/// Whether `stored` has all that `given` says. It may have more, as it does once the API server has added defaults.
fn is_contained(given: &Value, stored: &Value) -> bool {
    match (given, stored) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| is_contained(value, &stored[name])),
        (Value::Array(given), Value::Array(stored)) => {
            given.len() == stored.len() && given.iter().zip(stored).all(|(given, stored)| is_contained(given, stored))
        }
        // A quantity that was given as a number is stored as text.
        (Value::Number(number), Value::String(text)) => number.to_string() == *text,
        _ => given == stored,
    }
}
