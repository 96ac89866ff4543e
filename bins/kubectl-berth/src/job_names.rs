//! Names work as its owner does, by the job and not by its Workload.

use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_api::{Name, Verbatim};

use crate::snapshot::Snapshot;
use crate::work::Identity;
use crate::work_kinds;

/// The job, single pod or set that a Workload is for. A pod group has none.
pub(crate) fn job_of(Verbatim { metadata, .. }: &Verbatim) -> Option<Identity> {
    let owner = metadata.owner_references.iter().find(|owner| owner.controller || owner.kind != POD.name)?;
    let kind = work_kinds::built_in().find(|kind| owner.api_version == kind.api_version && owner.kind == kind.name)?;
    Some(Identity::new(kind, &metadata.namespace, &owner.name))
}

/// Names the Workloads of a snapshot for a reader in one namespace.
#[derive(Clone, Copy)]
pub(crate) struct JobNames<'a> {
    pub snapshot: &'a Snapshot,
    pub namespace: &'a Name,
}

impl JobNames<'_> {
    /// Such as `job/llm`, or `job/llm (namespace shop)`. A Workload whose job is not known stands for itself.
    pub(crate) fn of(self, workload: &Key) -> String {
        let job = self.snapshot.get(WORKLOAD, workload).and_then(job_of);
        let Identity { label, namespace, .. } =
            job.unwrap_or_else(|| Identity::new(WORKLOAD, &workload.namespace, &workload.name));
        if namespace == *self.namespace { label } else { format!("{label} (namespace {namespace})") }
    }

    /// A message of berth-quota, with each `Workload team/job-llm-1a2b3 (UID …)` in it replaced by the name of the job.
    pub(crate) fn in_message(self, message: &str) -> String {
        let mut parts = message.split("Workload ");
        let mut renamed = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let word = part.split([' ', ',', ':', ';']).next().unwrap_or_default().trim_end_matches('.');
            let rest = &part[word.len()..];
            let after_uid = rest.strip_prefix(" (UID ").and_then(|rest| rest.split_once(')')).map(|(_, rest)| rest);
            let workload = word.split_once('/').map(|(namespace, name)| Key::new(namespace, name));
            renamed += &match workload {
                Some(key) if self.snapshot.get(WORKLOAD, &key).and_then(job_of).is_some() => self.of(&key),
                _ => format!("Workload {word}"),
            };
            renamed += after_uid.unwrap_or(rest);
        }
        renamed
    }
}
