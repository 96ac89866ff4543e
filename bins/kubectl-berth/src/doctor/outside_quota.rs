//! The check for pods that run outside quota.

use berth_api::Name;
use berth_api::cluster::NAMESPACE;
use berth_api::kueue::{CLUSTER_QUEUE, WORKLOAD};
use berth_runtime::Source;

use super::{Check, Status};
use crate::outside_quota::{self, Entry, OutsideQuota};
use crate::reader::ClusterReader;

/// How many pairs of a namespace and a resource the finding names.
const MOST_NAMED: usize = 5;

pub(super) async fn check(reader: &mut ClusterReader, own_namespace: &Name) -> Check {
    let (status, message) = if reader.snapshot.serves(CLUSTER_QUEUE) {
        reader.load([CLUSTER_QUEUE, WORKLOAD, NAMESPACE].map(Source::all)).await;
        finding(outside_quota::find(reader, own_namespace).await)
    } else {
        (Status::Absent, "The cluster has no ClusterQueues".into())
    };
    status.of("outside quota", "pods", message)
}

fn finding(OutsideQuota { unseen, entries }: OutsideQuota) -> (Status, String) {
    let mut entries = entries.unwrap_or_default();
    if entries.is_empty() {
        return match unseen {
            Some(unseen) => (Status::Unknown, format!("Pods may run outside quota unseen: {unseen}")),
            None => (Status::Ok, "No pod runs outside quota".into()),
        };
    }
    // GPUs and other extended resources come first.
    entries.sort_by_key(|entry| !entry.resource.contains('/'));
    let in_words =
        |Entry { namespace, resource, requested, .. }: &Entry| format!("{requested} {resource} in {namespace}");
    let more = (entries.len() > MOST_NAMED).then(|| "and more".into());
    let named = entries.iter().take(MOST_NAMED).map(in_words).chain(more).collect::<Vec<_>>().join(", ");
    let unseen = unseen.map(|unseen| format!(". There may be more: {unseen}")).unwrap_or_default();
    (Status::Warning, format!("Pods request {named} outside quota. `kubectl berth quota` names them{unseen}"))
}
