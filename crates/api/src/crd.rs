//! CustomResourceDefinitions, generated from the wire types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::meta::Kind;
use crate::{jobset, karmada, kueue};

pub struct Definition {
    /// Where the file goes, below the directory of all CRDs.
    pub path: String,
    pub manifest: Value,
}

/// A column of `kubectl get`: heading, type and JSON path.
type Column = (&'static str, &'static str, &'static str);

const PENDING: Column = ("Pending Workloads", "integer", ".status.pendingWorkloads");
const ADMITTED: Column = ("Admitted Workloads", "integer", ".status.admittedWorkloads");
const ACTIVE: Column = ("Active", "string", ".status.conditions[?(@.type=='Active')].status");
const AGE: Column = ("Age", "date", ".metadata.creationTimestamp");

pub fn definitions() -> Vec<Definition> {
    let workload_columns = [
        ("Queue", "string", ".spec.queueName"),
        ("Reserved in", "string", ".status.admission.clusterQueue"),
        ("Admitted", "string", ".status.conditions[?(@.type=='Admitted')].status"),
        ("Finished", "string", ".status.conditions[?(@.type=='Finished')].status"),
    ];
    let cluster_queue_columns = [("Cohort", "string", ".spec.cohortName"), ACTIVE, PENDING, ADMITTED];
    let local_queue_columns = [("ClusterQueue", "string", ".spec.clusterQueue"), ACTIVE, PENDING, ADMITTED];
    let priority_columns = [("Value", "integer", ".value")];
    let job_set_columns = [("TerminalState", "string", ".status.terminalState")];
    vec![
        define::<kueue::AdmissionCheck>("kueue", kueue::ADMISSION_CHECK, &["ac"], &[ACTIVE]),
        define::<kueue::ClusterQueue>("kueue", kueue::CLUSTER_QUEUE, &["cq"], &cluster_queue_columns),
        define::<kueue::Cohort>("kueue", kueue::COHORT, &["co"], &[("Parent", "string", ".spec.parentName")]),
        define::<kueue::LocalQueue>("kueue", kueue::LOCAL_QUEUE, &["queue", "queues", "lq"], &local_queue_columns),
        define::<kueue::ResourceFlavor>("kueue", kueue::RESOURCE_FLAVOR, &["flavor", "flavors", "rf"], &[]),
        define::<kueue::Workload>("kueue", kueue::WORKLOAD, &["kwl", "kueueworkload"], &workload_columns),
        define::<kueue::WorkloadPriorityClass>("kueue", kueue::WORKLOAD_PRIORITY_CLASS, &["wpc"], &priority_columns),
        define::<jobset::JobSet>("jobset", jobset::JOB_SET, &[], &job_set_columns),
        define::<karmada::Binding>("karmada", karmada::RESOURCE_BINDING, &["rb"], &[]),
        define::<karmada::Binding>("karmada", karmada::CLUSTER_RESOURCE_BINDING, &["crb"], &[]),
    ]
}

fn define<T: JsonSchema>(directory: &str, kind: Kind, short_names: &[&str], columns: &[Column]) -> Definition {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});

    let has_status = schema["properties"].get("status").is_some();
    let columns: Vec<Value> = (columns.iter().chain([&AGE]))
        .map(|(name, r#type, path)| json!({"name": name, "type": r#type, "jsonPath": path}))
        .collect();
    let manifest = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", kind.plural, kind.group()),
            "labels": {"app.kubernetes.io/part-of": "berth"},
        },
        "spec": {
            "group": kind.group(),
            "scope": kind.scope,
            "names": {
                "kind": kind.name,
                "listKind": format!("{}List", kind.name),
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
                "shortNames": short_names,
            },
            "versions": [{
                "name": kind.version(),
                "served": true,
                "storage": true,
                "subresources": if has_status { json!({"status": {}}) } else { json!({}) },
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    Definition { path: format!("{directory}/{}_{}.yaml", kind.group(), kind.plural), manifest }
}

/// Rewrites what schemars emits into the subset of OpenAPI that the API server takes.
fn make_structural(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    schema.remove("nullable");
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    // Rust's own defaults stand for "absent", and the server must not write them into objects.
    if schema.get("default").is_some_and(is_blank) {
        schema.remove("default");
    }
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
    if schema.get("additionalProperties").is_some_and(|other| other == true) {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    if schema.contains_key("x-kubernetes-list-map-keys") {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("items" | "additionalProperties", inner) => make_structural(inner),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            _ => {}
        }
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        other => [json!(null), json!(false), json!(0), json!(""), json!([])].contains(other),
    }
}
