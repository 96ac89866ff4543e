//! Reads a log that is the saved output of `kubectl get workloads`.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use berth_api::Time;
use berth_api::kueue::{WORKLOAD, Workload, WorkloadStatus};
use berth_api::meta::Metadata;
use berth_core::conditions::{find_true, since};

use super::log::{Entry, Log, Request};
use crate::files::{self, Manifest};

/// Reads files, each given with its name. Lists that were saved on different days overlap, so a Workload counts once.
pub(super) fn parse(texts: &[(String, String)]) -> Result<Log> {
    let (mut jobs, mut ended, mut all) = (Vec::new(), HashSet::new(), HashSet::new());
    for (name, text) in texts {
        for Manifest { origin, kind, object } in files::parse(name, text.as_bytes(), false)? {
            ensure!(kind == WORKLOAD, "{origin}: a log can hold only Workloads");
            let workload: Workload = serde_json::from_str(&object.to_string()).with_context(|| origin.clone())?;
            let created_at = workload.metadata.creation_timestamp.as_ref().and_then(Time::get);
            let submitted_at = created_at.with_context(|| format!("{origin}: it has no creationTimestamp"))?;
            let identity = (workload.metadata.key(), submitted_at);
            all.insert(identity.clone());
            if let Some(run_seconds) = run_seconds(&workload).filter(|_| ended.insert(identity)) {
                let request = Request::Saved(Box::new(as_new(workload)));
                jobs.push(Entry { origin, submitted_at, run_seconds, request });
            }
        }
    }
    let unfinished = all.len() - ended.len();
    let warning =
        (unfinished > 0).then(|| format!("Workloads left out, as they had not run to their end: {unfinished}"));
    Ok(Log { jobs, warnings: warning.into_iter().collect() })
}

/// How long a Workload's work took: the admission under which it finished, or else longer than the limit that stopped it.
fn run_seconds(Workload { spec, status, .. }: &Workload) -> Option<i32> {
    let [admitted, finished] = ["Admitted", "Finished"].map(|it| find_true(&status.conditions, it).and_then(since));
    let is_out_of_time =
        find_true(&status.conditions, "Evicted").is_some_and(|it| it.reason.ends_with("MaximumExecutionTimeExceeded"));
    let ran =
        finished.zip(admitted).and_then(|(end, start)| i32::try_from(end.duration_since(start).as_secs().max(0)).ok());
    ran.or(spec.maximum_execution_time_seconds.filter(|_| is_out_of_time).map(|limit| limit.saturating_add(1)))
}

/// A Workload as it was submitted, without the marks of its job and of what became of it.
fn as_new(Workload { metadata, mut spec, .. }: Workload) -> Workload {
    spec.active = None;
    let metadata = Metadata { name: metadata.name, namespace: metadata.namespace, ..Metadata::default() };
    Workload { metadata, spec, status: WorkloadStatus::default() }
}
