//! Asks berth-quota's tenant API for what the caller may not list across the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{DEPLOYMENT, NAMESPACE};
use berth_api::kueue::WORKLOAD;
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::{Key, Kind};
use berth_api::tenant::{ADMISSION_PLAN, CLEAN_UP, NAMESPACE_REPORT, SUBMISSION, WAITS, WORKLOAD_EXPLANATION};
use berth_api::{Name, Verbatim};
use berth_core::write::Outcome;
use berth_quota_rules::tenant::{PlanAnswer, SubmissionReport, WaitsReport};
use berth_quota_rules::{Configuration, Settings};
use berth_runtime::{ApiError, Client};
use berth_ttl_rules::{CleanerScope, NamespaceRules};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::reader::{ClusterReader, within};
use crate::snapshot::Snapshot;
use crate::{admission, nodes};

/// How often a command that keeps running asks again. The API has no watch.
pub(crate) const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
pub(crate) const NOT_SERVED: &str = "berth-quota's tenant API is not served, or is closed to you";

/// The answers that a snapshot has in place of lists.
#[derive(Default)]
pub(crate) struct TenantAnswers {
    /// The one namespace that the snapshot's CleanupPolicies are for, with what berth-ttl covers there.
    pub clean_up: Option<(Name, Vec<CleanerScope>)>,
    pub waits: Option<(Name, WaitsReport)>,
    /// The WorkloadExplanations, as they were sent.
    pub explanations: BTreeMap<Key, Value>,
}

/// Whether the snapshot lacks too much to run the admission rules on, so that the controller must be asked.
pub(crate) fn is_needed(snapshot: &Snapshot) -> bool {
    admission::failed_essential_list(snapshot).or(nodes::failed_list(snapshot)).is_some()
}

/// One report on a namespace. The error says why there is none.
pub(crate) async fn report<T: DeserializeOwned>(client: &Client, namespace: &str, name: &str) -> Result<T> {
    let answer = client.get(NAMESPACE_REPORT, &Key::new(namespace, name)).await;
    answer.map_err(|error| failure(&error))?.ok_or_else(|| anyhow!(NOT_SERVED))
}

fn failure(error: &ApiError) -> anyhow::Error {
    match error.is_forbidden() || error.outcome() == Outcome::Superseded {
        true => anyhow!(NOT_SERVED),
        false => anyhow!("berth-quota's tenant API answered: {error}"),
    }
}

/// Loads the rules of clean-up for the reader's namespace, in place of all CleanupPolicies.
pub(crate) async fn load_clean_up(reader: &mut ClusterReader) {
    let (snapshot, namespace) = (&mut reader.snapshot, reader.namespace.clone());
    // Without an answer the failed list is warned of, and clean-up times show as unknown.
    let Ok(NamespaceRules { policies, cleaners, ledger }) = report(&reader.client, &namespace, CLEAN_UP).await else {
        return;
    };
    policies.iter().for_each(|policy| insert(snapshot, CLEANUP_POLICY, policy));
    if let Some(spec) = ledger {
        insert(snapshot, USAGE_RECORD, &json!({"metadata": {"name": SUMMARY_RECORD}, "spec": spec}));
    }
    snapshot.excused_kinds.extend([CLEANUP_POLICY, USAGE_RECORD, DEPLOYMENT]);
    snapshot.tenant.clean_up = Some((namespace, cleaners));
}

/// Loads the waits of a namespace's Workloads. If it cannot, the snapshot has none, and a warning.
pub(crate) async fn load_waits(reader: &mut ClusterReader, namespace: &Name) {
    let waits = report(&reader.client, namespace, WAITS).await;
    let warning = waits.as_ref().err().map(|why| format!("places and start times are unknown: {why}"));
    reader.snapshot.extra_warnings.extend(warning);
    reader.snapshot.tenant.waits = waits.ok().map(|waits| (namespace.clone(), waits));
}

/// Loads why one Workload waits, and the priority classes if one of them could help it.
pub(crate) async fn load_explanation(reader: &mut ClusterReader, workload: &Key) {
    let why = match reader.client.get::<Value>(WORKLOAD_EXPLANATION, workload).await {
        Ok(Some(explanation)) => {
            if !explanation["priorityToBeat"].is_null() {
                // Without the classes, the advice names none.
                let _ = load_submission(reader, &workload.namespace).await;
            }
            // These name the jobs of the Workloads that it speaks of.
            reader.load([within(WORKLOAD, &workload.namespace)]).await;
            reader.snapshot.tenant.explanations.insert(workload.clone(), explanation);
            return reader.snapshot.excuse_failures_across_the_cluster();
        }
        Ok(None) => anyhow!("berth-quota's tenant API is not served, or does not find it waiting"),
        Err(error) => failure(&error),
    };
    let warning = format!("this is the reason that was stored, whose figures may be old: {why}");
    reader.snapshot.extra_warnings.insert(warning);
}

/// Loads the Namespace and the classes that jobs can name. Returns the settings by which its jobs get their Workloads.
pub(crate) async fn load_submission(reader: &mut ClusterReader, namespace: &Name) -> Result<Settings> {
    let SubmissionReport { configuration, objects } = report(&reader.client, namespace, SUBMISSION).await?;
    for kind in SubmissionReport::CLASS_KINDS.into_iter().chain([NAMESPACE]) {
        objects.iter().filter(|it| it["kind"] == kind.name).for_each(|it| insert(&mut reader.snapshot, kind, it));
        reader.snapshot.failed_lists.retain(|failed| failed.kind != kind);
    }
    let configuration = configuration.map(|document| Configuration::parse(&document.to_string())).transpose()?;
    Ok(configuration.unwrap_or_default().settings)
}

/// Asks what would become of some Workloads, once those named in `removed` have gone.
pub(crate) async fn plan(
    client: &Client,
    namespace: &Name,
    workloads: &[Value],
    removed: &[Name],
) -> Result<PlanAnswer> {
    let (api_version, kind) = (ADMISSION_PLAN.api_version, ADMISSION_PLAN.name);
    let question = json!({"apiVersion": api_version, "kind": kind, "workloads": workloads, "removed": removed});
    let answer = client.dry_run_create(ADMISSION_PLAN, namespace, &question).await.map_err(|error| failure(&error))?;
    Ok(serde_json::from_value(answer)?)
}

fn insert(snapshot: &mut Snapshot, kind: Kind, object: &Value) {
    Verbatim::new(&object.to_string()).into_iter().for_each(|object| snapshot.insert(kind, object));
}
