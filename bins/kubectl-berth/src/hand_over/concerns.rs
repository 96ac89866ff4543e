//! What in a cluster would go differently under berth, or not at all.

use anyhow::Result;
use berth_api::kueue::{
    ADMISSION_CHECK, AdmissionCheck, CLUSTER_QUEUE, ClusterQueue, LOCAL_QUEUE, LocalQueue, RESOURCE_FLAVOR,
    ResourceFlavor, WORKLOAD, Workload,
};
use berth_api::meta::{Kind, Object};
use berth_quota_rules::Lacks;
use berth_runtime::Client;

const MOST_NAMED: usize = 5;

pub(super) async fn find(client: &Client) -> Result<Vec<String>> {
    Ok([
        among::<Workload>(client, WORKLOAD).await?,
        among::<ClusterQueue>(client, CLUSTER_QUEUE).await?,
        among::<LocalQueue>(client, LOCAL_QUEUE).await?,
        among::<ResourceFlavor>(client, RESOURCE_FLAVOR).await?,
        among::<AdmissionCheck>(client, ADMISSION_CHECK).await?,
    ]
    .concat())
}

async fn among<W: Object + Lacks>(client: &Client, kind: Kind) -> Result<Vec<String>> {
    let mut by_need = std::collections::BTreeMap::<_, Vec<_>>::new();
    for object in client.list::<W>(kind, "").await? {
        if let Some(need) = object.lacks() {
            by_need.entry(need).or_default().push(object.metadata().key().to_string());
        }
    }
    let line = |(need, names): (String, Vec<String>)| {
        let more = names.len().checked_sub(MOST_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let named = names[..names.len().min(MOST_NAMED)].join(", ");
        format!("berth lacks {need}, needed by {} {named}{}", kind.name, more.unwrap_or_default())
    };
    Ok(by_need.into_iter().map(line).collect())
}
