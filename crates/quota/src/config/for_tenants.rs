//! The part of the Configuration that tenants may see.

use berth_api::meta::Metadata;
use berth_core::json::object;
use berth_integrations::JobSettings;
use serde_json::{Map, Value, json};

/// The keys that decide which Workload a job gets. None of them can name a namespace.
const KEYS: [&str; 6] =
    ["apiVersion", "featureGates", "integrations", "manageJobsWithoutQueueName", "resources", "waitForPodsReady"];
const INTEGRATION_KEYS: [&str; 3] = ["externalFrameworks", "frameworks", "labelKeysToCopy"];

/// What the plugin needs of the file in order to turn a tenant's jobs into Workloads.
#[derive(Clone, Debug, Default)]
pub struct TenantConfiguration(Option<(Value, JobSettings)>);

impl TenantConfiguration {
    pub(super) fn new(mut fields: Map<String, Value>, jobs: JobSettings) -> Self {
        fields.retain(|key, _| KEYS.contains(&key.as_str()));
        if let Some(integrations) = fields.get_mut("integrations").and_then(Value::as_object_mut) {
            integrations.retain(|key, _| INTEGRATION_KEYS.contains(&key.as_str()));
        }
        Self(Some((Value::Object(fields), jobs)))
    }

    /// A Configuration that has the same effect on the jobs of this namespace. `None` if there is no file.
    pub fn of_namespace(&self, namespace: &Metadata) -> Option<Value> {
        let (mut document, jobs) = self.0.clone()?;
        let selected = if jobs.manages_namespace_with(&namespace.labels) { &*namespace.name } else { "" };
        let fields = object(&mut document, &[]);
        fields.insert("kind".into(), json!("Configuration"));
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": selected}});
        fields.insert("managedJobsNamespaceSelector".into(), selector);
        Some(document)
    }
}
