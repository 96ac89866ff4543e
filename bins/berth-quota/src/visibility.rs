//! Kueue's visibility API. Its server asks the main loop, which has the Workloads on leaders and standbys alike.

use std::sync::Arc;
use std::time::Instant;

use berth_api::kueue::visibility::{GROUP, PendingWorkload, SUBRESOURCE, SUMMARY_KIND, VERSIONS};
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE};
use berth_quota_rules::{PendingQuery, VisibilityServer};
use berth_runtime::{
    AggregatedApi, ApiGroup, BindAddress, Endpoint, Mailbox, ResourceRequest, Setup, StatusError, Verb,
};
use futures::future::BoxFuture;
use serde::Serialize;
use tokio::sync::{Mutex, oneshot};

use crate::message::{Message, VisibilityQuestion};
use crate::tenant::TenantApi;

const API_GROUP: ApiGroup = ApiGroup {
    name: GROUP,
    versions: &VERSIONS,
    endpoints: &[
        Endpoint { resource: CLUSTER_QUEUE, subresource: Some(SUBRESOURCE), verb: Verb::Get, kind: SUMMARY_KIND },
        Endpoint { resource: LOCAL_QUEUE, subresource: Some(SUBRESOURCE), verb: Verb::Get, kind: SUMMARY_KIND },
    ],
    owner: "visibility",
};

#[derive(clap::Args)]
pub(crate) struct VisibilityFlags {
    /// Where to serve the visibility API and the tenant API in admit mode, unless the --config file turns
    /// VisibilityOnDemand off [default: where its visibilityServer says, or else nowhere]
    #[arg(long, value_name = "[HOST]:PORT", value_parser = berth_runtime::parse_address)]
    visibility_bind_address: Option<BindAddress>,
}

/// Serves the API and the tenant API beside it, if the flags or the Configuration file ask for it.
pub(crate) fn serve(
    setup: &mut Setup<Message>,
    flags: &VisibilityFlags,
    configured: VisibilityServer,
    tenant_api: TenantApi,
) -> anyhow::Result<()> {
    let address = match (configured, &flags.visibility_bind_address) {
        (VisibilityServer::Off, _) | (VisibilityServer::Unset, None) => return Ok(()),
        (_, Some(address)) => address.clone(),
        (VisibilityServer::At(host, port), None) => {
            BindAddress { host: host.map(|host| host.to_string()).unwrap_or_default(), port }
        }
    };
    let api = VisibilityApi { mailbox: setup.mailbox(), next_turn: Arc::new(Mutex::new(Instant::now())) };
    setup.serve_apis(address, vec![Box::new(api), Box::new(tenant_api)])
}

struct VisibilityApi {
    mailbox: Mailbox<Message>,
    /// When the next question may be asked. They go one at a time, and each is followed by a pause as long as it took,
    /// so that no number of callers takes more than half of the scheduler's time.
    next_turn: Arc<Mutex<Instant>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    kind: &'static str,
    api_version: String,
    metadata: serde_json::Map<String, serde_json::Value>,
    items: Vec<PendingWorkload>,
}

impl AggregatedApi for VisibilityApi {
    fn group(&self) -> &'static ApiGroup {
        &API_GROUP
    }

    fn answer(&self, request: ResourceRequest) -> BoxFuture<'_, Result<String, StatusError>> {
        Box::pin(self.summary(request))
    }
}

impl VisibilityApi {
    async fn summary(&self, request: ResourceRequest) -> Result<String, StatusError> {
        let ResourceRequest { version, endpoint, key, query, .. } = request;
        let query = PendingQuery::parse(key.clone(), &query).map_err(StatusError::bad_request)?;
        let mut next_turn = self.next_turn.clone().lock_owned().await;
        tokio::time::sleep_until((*next_turn).into()).await;
        let (asked_at, (reply, answer)) = (Instant::now(), oneshot::channel());
        self.mailbox.send(Message::Visibility(Box::new(VisibilityQuestion { query, reply }))).await;
        // This is a task of its own, so that the pause also follows a question whose caller has gone.
        let answer = tokio::spawn(async move {
            let answer = answer.await.ok();
            *next_turn = Instant::now() + asked_at.elapsed();
            answer
        });
        let items = (answer.await.ok().flatten())
            .ok_or_else(|| StatusError::unavailable("this replica cannot see all Workloads and queues at present"))?
            .map_err(|why| {
                let kind = endpoint.resource.name.to_lowercase();
                StatusError::not_found(GROUP, &kind, &key.name, format!("{kind}.{GROUP} {:?} {why}", key.name))
            })?;
        let (api_version, metadata) = (format!("{GROUP}/{version}"), serde_json::Map::new());
        let summary = Summary { kind: SUMMARY_KIND, api_version, metadata, items };
        // A long list must not hold up the Lease and the webhook, which share this thread.
        let text = tokio::task::spawn_blocking(move || serde_json::to_string(&summary).ok()).await;
        text.ok().flatten().ok_or_else(|| StatusError::unavailable("the answer could not be written"))
    }
}
