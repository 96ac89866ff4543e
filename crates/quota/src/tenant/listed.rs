//! The reports that are cut from listed objects. Each copies only the fields that it names.

use berth_api::cluster::{NAMESPACE, PRIORITY_CLASS, RUNTIME_CLASS};
use berth_api::kueue::WORKLOAD_PRIORITY_CLASS;
use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::{Kind, Metadata};
use berth_api::{Name, Verbatim};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::TenantConfiguration;

/// The annotations that close a namespace to pods outside quota have this prefix.
const OWN_ANNOTATIONS: &str = "berth.dev/";
const CLASS_FIELDS: [&str; 4] = ["value", "globalDefault", "overhead", "scheduling"];

/// The UsageRecords of a namespace, and the summary record.
#[derive(Debug, Serialize, Deserialize)]
pub struct UsageReport {
    pub records: Vec<Value>,
}

impl UsageReport {
    pub fn of(records: &[Verbatim], namespace: &Name) -> Self {
        #[derive(Deserialize)]
        struct Owner {
            #[serde(default)]
            namespace: Name,
        }
        #[derive(Deserialize)]
        struct Owned {
            spec: Owner,
        }
        let is_own = |record: &&Verbatim| {
            &*record.metadata.name == SUMMARY_RECORD
                || record.read().is_ok_and(|it: Owned| it.spec.namespace == *namespace)
        };
        Self { records: records.iter().filter(is_own).map(|it| excerpt(USAGE_RECORD, it, &["spec"])).collect() }
    }
}

/// What decides which Workload a new job of a namespace gets, and is not in that namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct SubmissionReport {
    pub configuration: Option<Value>,
    /// The Namespace, and the classes that any job may name.
    pub objects: Vec<Value>,
}

impl SubmissionReport {
    pub const CLASS_KINDS: [Kind; 3] = [WORKLOAD_PRIORITY_CLASS, PRIORITY_CLASS, RUNTIME_CLASS];

    pub fn new(namespace: &Metadata, configuration: &TenantConfiguration) -> Self {
        let mut annotations = namespace.annotations.clone();
        annotations.retain(|key, _| key.starts_with(OWN_ANNOTATIONS));
        let metadata = json!({"name": namespace.name, "labels": namespace.labels, "annotations": annotations});
        let object = json!({"apiVersion": NAMESPACE.api_version, "kind": NAMESPACE.name, "metadata": metadata});
        Self { configuration: configuration.of_namespace(namespace), objects: vec![object] }
    }

    pub fn add_classes(&mut self, kind: Kind, classes: &[Verbatim]) {
        self.objects.extend(classes.iter().map(|class| excerpt(kind, class, &CLASS_FIELDS)));
    }
}

/// An object with only its name, and those of `fields` that it has.
fn excerpt(kind: Kind, object: &Verbatim, fields: &[&str]) -> Value {
    let mut kept: serde_json::Map<String, Value> = object.read().unwrap_or_default();
    kept.retain(|field, _| fields.contains(&field.as_str()));
    kept.insert("apiVersion".into(), json!(kind.api_version));
    kept.insert("kind".into(), json!(kind.name));
    kept.insert("metadata".into(), json!({"name": object.metadata.name}));
    Value::Object(kept)
}
