//! The task that keeps an aggregated API registered exactly while it is served.
//!
//! An APIService that does not answer makes discovery fail, and no namespace can then be deleted. So the chart installs
//! none, and three things keep one from outliving its server:
//!
//! - The API server calls a validating webhook on the API's own port before it stores one.
//! - Every replica deletes them as soon as the Service has no ready endpoint, as the last one does before it stops.
//! - They are owned by a ClusterRole of the chart, so the garbage collector deletes them after an uninstall or rollback.

use std::pin::pin;
use std::time::{Duration, Instant};

use berth_api::cluster::{API_SERVICE, CLUSTER_ROLE, ENDPOINT_SLICE, VALIDATING_WEBHOOKS, WebhookCaller};
use berth_api::meta::{Key, MetadataOnly};
use berth_core::json::items;
use berth_core::write::{Change, Outcome, Propagation};
use futures::{StreamExt, future, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::api::ApiGroup;
use crate::direct::Client;
use crate::lease::sleep_until;
use crate::request::ApiError;
use crate::role::Role;
use crate::watch::Source;

/// What the chart calls the server's port, and the start of the name of the webhook on it.
const PORT_NAME: &str = "visibility";
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// How long the API server may report an APIService as unavailable while replicas are ready.
const UNAVAILABLE_FOR: Duration = Duration::from_secs(60);
/// How long the API then stays unregistered.
const WITHDRAWN_FOR: Duration = Duration::from_secs(600);
/// The priority of the group and of each version. It is below that of CRDs, whose resources have the same names.
const PRIORITY: u32 = 100;

pub(super) struct Registrar {
    client: Client,
    group: &'static ApiGroup,
    /// The name of the Service and of the ValidatingWebhookConfiguration.
    name: String,
    role: watch::Receiver<Role>,
    health: Health,
}

/// What the leader has seen of the API server's verdict on the APIServices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Available,
    Unavailable { withdraw_at: Instant },
    Withdrawn { until: Instant },
}

impl Health {
    fn next(self, is_unavailable: bool, now: Instant) -> Self {
        match self {
            Self::Withdrawn { until } if now < until => self,
            _ if !is_unavailable => Self::Available,
            Self::Unavailable { withdraw_at } if now < withdraw_at => self,
            Self::Unavailable { .. } => Self::Withdrawn { until: now + WITHDRAWN_FOR },
            Self::Available | Self::Withdrawn { .. } => Self::Unavailable { withdraw_at: now + UNAVAILABLE_FOR },
        }
    }

    fn deadline(self) -> Option<Instant> {
        match self {
            Self::Available => None,
            Self::Unavailable { withdraw_at: time } | Self::Withdrawn { until: time } => Some(time),
        }
    }
}

impl Registrar {
    pub(super) fn new(client: Client, group: &'static ApiGroup, name: &str, role: watch::Receiver<Role>) -> Self {
        Self { client, group, name: name.to_owned(), role, health: Health::Available }
    }

    /// Reconciles after each change. Each write is conditional and follows from a fresh read, so the replicas agree.
    pub(super) async fn run(mut self) {
        let services = self.group.versions.iter().map(|it| Source::named(API_SERVICE, &self.api_service_name(it)));
        let sources = services.chain([self.endpoint_slices(), Source::named(VALIDATING_WEBHOOKS, &self.name)]);
        let watches: Vec<_> = sources.map(|source| self.client.watch(&source).boxed()).collect();
        let changes = stream::select_all(watches).filter(|event| future::ready(event.is_ok()));
        let mut changes = pin!(changes.map(drop).ready_chunks(1024));
        let (mut wake_at, mut pause) = (None, FIRST_RETRY);
        loop {
            tokio::select! {
                _ = changes.next() => {}
                Ok(()) = self.role.changed() => {}
                () = sleep_until(wake_at) => {}
            }
            match self.reconcile().await {
                Ok(()) => (wake_at, pause) = (self.health.deadline(), FIRST_RETRY),
                Err(error) => {
                    // A conflict means that another replica wrote first. A Service takes a moment to reach a new pod.
                    if error.outcome() != Outcome::Superseded && pause > 2 * FIRST_RETRY {
                        tracing::warn!(%error, "cannot register or withdraw {}", self.group.name);
                    }
                    (wake_at, pause) = (Some(Instant::now() + pause), LONGEST_RETRY.min(2 * pause));
                }
            }
        }
    }

    async fn reconcile(&mut self) -> Result<(), ApiError> {
        let role = *self.role.borrow_and_update();
        let (mut own, mut missing) = (Vec::new(), Vec::new());
        // The APIServices are read first. One that is made after that is then not deleted for what was read before it.
        for version in self.group.versions {
            match self.client.get::<Value>(API_SERVICE, &Key::new("", &self.api_service_name(version))).await? {
                Some(stored) if self.is_own(&stored) => own.push(stored),
                Some(_) => {}
                None => missing.push(*version),
            }
        }
        let is_unavailable = role == Role::Leader && own.iter().any(is_unavailable);
        self.health = self.health.next(is_unavailable, Instant::now());
        let spec = match self.spec().await? {
            None => return self.withdraw(&own, "no replica is ready to serve it").await,
            Some(_) if role == Role::StandingDown => return self.withdraw(&own, "this controller stands down").await,
            Some(_) if role == Role::Standby => return Ok(()),
            Some(_) if matches!(self.health, Health::Withdrawn { .. }) => {
                return self.withdraw(&own, "the API server has reported it as unavailable for a minute").await;
            }
            Some(spec) => spec,
        };
        let is_stale = |it: &&Value| ["service", "caBundle"].iter().any(|field| it["spec"][field] != spec[field]);
        for stored in own.iter().filter(is_stale) {
            self.write(stored, Change::Merge(json!({"spec": spec}))).await?;
        }
        for version in missing {
            self.register(version, spec.clone()).await?;
        }
        Ok(())
    }

    /// The Service and the certificate authorities of an APIService, which are those of the webhook on the API's port.
    /// `None` if no replica can be reached there.
    async fn spec(&self) -> Result<Option<Value>, ApiError> {
        let slices: Vec<Value> = self.client.list_with(&self.endpoint_slices(), |_| {}).await?;
        if !slices.iter().any(|slice| has_ready_endpoint(slice, PORT_NAME)) {
            return Ok(None);
        }
        let source = Source::named(VALIDATING_WEBHOOKS, &self.name);
        let configurations: Vec<WebhookCaller> = self.client.list_with(&source, |_| {}).await?;
        let prefix = format!("{PORT_NAME}.");
        let mut webhooks = configurations.iter().flat_map(|it| &it.webhooks);
        let webhook = webhooks.find(|it| it["name"].as_str().is_some_and(|name| name.starts_with(&prefix)));
        Ok(webhook.map(|it| &it["clientConfig"]).filter(|config| config["caBundle"].is_string()).map(|config| {
            let (namespace, port) = (self.client.default_namespace(), &config["service"]["port"]);
            json!({"service": {"namespace": namespace, "name": self.name, "port": port}, "caBundle": config["caBundle"]})
        }))
    }

    async fn register(&self, version: &str, mut spec: Value) -> Result<(), ApiError> {
        let owner = Key::new("", &format!("{}-{}", self.name, self.group.owner));
        let Some(MetadataOnly { metadata: owner }) = self.client.get(CLUSTER_ROLE, &owner).await? else {
            return Ok(());
        };
        (spec["group"], spec["version"]) = (json!(self.group.name), json!(version));
        (spec["groupPriorityMinimum"], spec["versionPriority"]) = (json!(PRIORITY), json!(PRIORITY));
        let name = self.api_service_name(version);
        let owner = json!({"apiVersion": CLUSTER_ROLE.api_version, "kind": CLUSTER_ROLE.name, "name": owner.name, "uid": owner.uid});
        let labels = json!({"app.kubernetes.io/name": self.client.program, "app.kubernetes.io/part-of": "berth"});
        let object = json!({
            "apiVersion": API_SERVICE.api_version, "kind": API_SERVICE.name,
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}, "spec": spec,
        });
        self.client.create_by_name(API_SERVICE, &Key::new("", &name), &object).await?;
        tracing::info!(name, "registered an APIService");
        Ok(())
    }

    async fn withdraw(&self, own: &[Value], why: &str) -> Result<(), ApiError> {
        for stored in own {
            // The API server changes their status at just this time, so a conflict is tried again at the next event.
            self.write(stored, Change::Delete(Propagation::Background)).await?;
            tracing::warn!(name = stored["metadata"]["name"].as_str(), "deleted an APIService, because {why}");
        }
        Ok(())
    }

    async fn write(&self, stored: &Value, change: Change) -> Result<(), ApiError> {
        let MetadataOnly { metadata } = MetadataOnly::deserialize(stored).map_err(ApiError::unreadable)?;
        self.client.write(API_SERVICE, metadata.revision(), change).await
    }

    /// Whether an APIService points at this controller. Any other, such as Kueue's, is left as it is.
    fn is_own(&self, api_service: &Value) -> bool {
        let service = &api_service["spec"]["service"];
        service["namespace"] == self.client.default_namespace() && service["name"] == self.name
    }

    fn api_service_name(&self, version: &str) -> String {
        format!("{version}.{}", self.group.name)
    }

    fn endpoint_slices(&self) -> Source {
        let label_selector = Some(format!("kubernetes.io/service-name={}", self.name));
        Source { namespace: self.client.default_namespace().into(), label_selector, ..Source::all(ENDPOINT_SLICE) }
    }
}

fn is_unavailable(api_service: &Value) -> bool {
    items(&api_service["status"]["conditions"]).iter().any(|it| it["type"] == "Available" && it["status"] == "False")
}

/// Whether an EndpointSlice has a ready pod with this port. Pods of a version that lacks the port are in another slice.
fn has_ready_endpoint(slice: &Value, port: &str) -> bool {
    items(&slice["ports"]).iter().any(|it| it["name"] == port)
        && items(&slice["endpoints"]).iter().any(|it| it["conditions"]["ready"] != false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_that_stays_unavailable_is_withdrawn_for_a_while() {
        let (start, mut health) = (Instant::now(), Health::Available);
        let withdrawn = [(0, true), (59, false), (60, true), (119, true), (120, true), (719, false), (720, false)].map(
            |(second, is_unavailable)| {
                health = health.next(is_unavailable, start + Duration::from_secs(second));
                matches!(health, Health::Withdrawn { .. })
            },
        );
        assert_eq!(withdrawn, [false, false, false, false, true, true, false]);
    }
}
