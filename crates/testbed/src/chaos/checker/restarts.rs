//! The check that a Volcano Job has no more retries than runs in which a pod failed.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{Findings, Transition, is_deleted, kind, name, owner, uid};
use crate::client::text;

/// The job versions in which a pod failed, by the Job's UID.
#[derive(Clone, Default)]
pub(super) struct RestartChecker(HashMap<String, BTreeSet<String>>);

impl RestartChecker {
    pub(super) fn check(&mut self, &Transition { before, after, .. }: &Transition, findings: &mut Findings) {
        if kind(after) == "Pod" && after["status"]["phase"] == "Failed" && !is_deleted(after) {
            let version = text(&after["metadata"]["annotations"]["volcano.sh/job-version"]);
            self.0.entry(owner(after).into()).or_default().insert(version.into());
        }
        let retries = |job: &Value| job["status"]["retryCount"].as_u64().unwrap_or(0);
        if kind(after) == "gang" && retries(after) != retries(before) {
            findings.count("restarts");
            let failed = self.0.get(uid(after)).map_or(0, BTreeSet::len) as u64;
            findings.require((retries(before)..=failed).contains(&retries(after)), || {
                format!("Restart miscounted: {} has {} retries for {failed} failed runs", name(after), retries(after))
            });
        }
    }
}
