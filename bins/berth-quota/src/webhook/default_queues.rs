//! The task that tells the API server in which namespaces to call the webhook for unlabelled objects.
//!
//! Every replica runs it, leader or not. Each write is conditional, and follows from a fresh read, so they agree.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use berth_api::cluster::{MUTATING_WEBHOOKS, WebhookCaller};
use berth_api::kueue::{DEFAULT_QUEUE, LOCAL_QUEUE};
use berth_api::meta::{MetadataOnly, Object};
use berth_core::write::{Change, Outcome};
use berth_integrations::webhooks_for_default_queues;
use berth_runtime::{ApiError, Client, Source, WatchEvent};
use futures::{StreamExt, future, stream};
use serde_json::json;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the MutatingWebhookConfiguration of this name in line with the LocalQueues named `default`.
pub(super) async fn follow(client: &Client, configuration: &str) {
    let mut known = BTreeSet::new();
    // The status of a queue changes with every Workload, which is of no concern here.
    let queues = client.watch(&Source::named(LOCAL_QUEUE, DEFAULT_QUEUE)).filter(move |event| {
        future::ready(match event {
            Ok(WatchEvent::All(all)) => {
                known = all.iter().map(|queue| queue.metadata().key()).collect();
                true
            }
            Ok(WatchEvent::Stored(queue)) => known.insert(queue.metadata().key()),
            Ok(WatchEvent::Removed(key)) => known.remove(key),
            Err(_) => false,
        })
    });
    let configurations =
        client.watch(&Source::named(MUTATING_WEBHOOKS, configuration)).filter(|it| future::ready(it.is_ok()));
    let mut changes = pin!(stream::select(queues, configurations).map(drop).ready_chunks(1024));
    while changes.next().await.is_some() {
        let mut has_warned = false;
        // After a conflict, the watch brings the version that won.
        while let Err(error) = reconcile(client, configuration).await
            && error.outcome() != Outcome::Superseded
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%error, "cannot point the webhook at the namespaces with a default LocalQueue");
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn reconcile(client: &Client, name: &str) -> Result<(), ApiError> {
    let configurations: Vec<WebhookCaller> = client.list_with(&Source::named(MUTATING_WEBHOOKS, name), |_| {}).await?;
    let Some(stored) = configurations.first() else { return Ok(()) };
    let queues: Vec<MetadataOnly> = client.list_with(&Source::named(LOCAL_QUEUE, DEFAULT_QUEUE), |_| {}).await?;
    let namespaces = queues.iter().map(|queue| queue.metadata.namespace.as_str());
    let Some(webhooks) = webhooks_for_default_queues(&stored.webhooks, namespaces) else { return Ok(()) };
    client.write(MUTATING_WEBHOOKS, stored.metadata.revision(), Change::Merge(json!({"webhooks": webhooks}))).await?;
    tracing::info!(namespaces = queues.len(), "pointed the webhook at the namespaces with a default LocalQueue");
    Ok(())
}
