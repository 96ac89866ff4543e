//! The reports that are cut from objects which the controller does not keep whole. It lists them when a tenant asks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{DEPLOYMENT, NAMESPACE};
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::{Key, Kind, Metadata, MetadataOnly};
use berth_api::{Name, Verbatim};
use berth_core::write::Outcome;
use berth_quota_rules::TenantConfiguration;
use berth_quota_rules::tenant::{SubmissionReport, UsageReport};
use berth_runtime::{ApiError, Client, Source, StatusError};
use berth_ttl_rules::{CleanerScope, NamespaceRules, policy_for_namespace};
use serde_json::Value;

use super::off_thread::off_thread;

/// How long a list serves all callers.
const USE_FOR: Duration = Duration::from_secs(2);

type Listed = Arc<[Verbatim]>;

pub(super) struct Lists {
    client: Client,
    configuration: TenantConfiguration,
    /// Each list by its kind and field selector, and when it was made.
    recent: HashMap<(Kind, Option<String>), (Listed, Instant)>,
}

impl Lists {
    pub(super) fn new(client: Client, configuration: TenantConfiguration) -> Self {
        Self { client, configuration, recent: HashMap::new() }
    }

    pub(super) fn clear(&mut self) {
        self.recent.clear();
    }

    pub(super) async fn usage(&mut self, namespace: Name) -> Result<UsageReport, StatusError> {
        let records = self.list(Source::all(USAGE_RECORD)).await?;
        off_thread(move || UsageReport::of(&records, &namespace)).await
    }

    pub(super) async fn clean_up(&mut self, namespace: &Name) -> Result<NamespaceRules, StatusError> {
        let (metadata, policies) = (self.namespace(namespace).await?, self.list(Source::all(CLEANUP_POLICY)).await?);
        let label_selector = Some("app.kubernetes.io/name=berth-ttl".to_owned());
        // Tenants can label a Deployment of their own, so only those beside this controller count.
        let beside = self.client.default_namespace().into();
        let cleaners = self.list(Source { namespace: beside, label_selector, ..Source::all(DEPLOYMENT) }).await?;
        let cleaners = cleaners.iter().filter_map(|it| it.read::<Value>().ok());
        let summary = self.list(Source::named(USAGE_RECORD, SUMMARY_RECORD)).await?;
        Ok(NamespaceRules {
            policies: policies.iter().filter_map(|policy| policy_for_namespace(policy, &metadata)).collect(),
            cleaners: cleaners
                .filter(|it| it["spec"]["replicas"] != 0)
                .map(|it| CleanerScope::of(&it, namespace))
                .collect(),
            ledger: summary.first().and_then(|it| Some(it.read::<Value>().ok()?["spec"].take())),
        })
    }

    pub(super) async fn submission(&mut self, namespace: &Name) -> Result<SubmissionReport, StatusError> {
        let metadata = self.namespace(namespace).await?;
        let mut report = SubmissionReport::new(&metadata, &self.configuration);
        for kind in SubmissionReport::CLASS_KINDS {
            report.add_classes(kind, &self.list(Source::all(kind)).await?);
        }
        Ok(report)
    }

    async fn namespace(&self, name: &Name) -> Result<Metadata, StatusError> {
        let found = self.client.get::<MetadataOnly>(NAMESPACE, &Key::clusterwide(name)).await;
        let missing = || StatusError::not_found("", NAMESPACE.plural, name, format!("namespace {name:?} not found"));
        Ok(found.map_err(|error| unreadable(NAMESPACE, &error))?.ok_or_else(missing)?.metadata)
    }

    /// The objects of a source. There are none of a kind that is not served.
    async fn list(&mut self, source: Source) -> Result<Listed, StatusError> {
        self.recent.retain(|_, (_, listed_at)| listed_at.elapsed() < USE_FOR);
        let key = (source.kind, source.field_selector.clone());
        if let Some((listed, _)) = self.recent.get(&key) {
            return Ok(listed.clone());
        }
        let listed: Listed = match self.client.list_with(&source, |_| {}).await {
            Ok(objects) => objects.into(),
            Err(error) if error.outcome() == Outcome::Superseded => Arc::default(),
            Err(error) => return Err(unreadable(source.kind, &error)),
        };
        self.recent.insert(key, (listed.clone(), Instant::now()));
        Ok(listed)
    }
}

/// The failure for the caller, who is not told the details.
fn unreadable(kind: Kind, error: &ApiError) -> StatusError {
    tracing::warn!(%error, kind = kind.name, "cannot read what a tenant asks for");
    StatusError::unavailable(format!("berth-quota cannot read {}", kind.definition_name()))
}
