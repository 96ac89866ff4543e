//! CustomResourceDefinitions, generated from the wire types.

mod cleanup_rules;
mod multikueue;
mod provisioning_rules;
mod queue_rules;
mod schema;
mod shapes;
mod v1beta1;
mod workload_rules;

use schemars::JsonSchema;
use serde_json::{Value, json};

use self::schema::Schema;
use crate::kueue::conversion::{self, Version};
use crate::meta::Kind;
use crate::{cleanup, jobset, karmada, kueue, ledger, volcano};

pub struct Definition {
    /// The file's path, relative to the directory of all CRDs.
    pub path: String,
    pub manifest: Value,
}

/// A column of `kubectl get`: heading, type and JSON path.
type Column = (&'static str, &'static str, &'static str);

const PENDING: Column = ("Pending Workloads", "integer", ".status.pendingWorkloads");
const ADMITTED: Column = ("Admitted Workloads", "integer", ".status.admittedWorkloads");
const ACTIVE: Column = ("Active", "string", ".status.conditions[?(@.type=='Active')].status");
const CONNECTED: Column = ("Connected", "string", ACTIVE.2);
const AGE: Column = ("Age", "date", ".metadata.creationTimestamp");

pub fn definitions() -> Vec<Definition> {
    use kueue::*;

    let workload_columns = [
        ("Queue", "string", ".spec.queueName"),
        ("Reserved in", "string", ".status.admission.clusterQueue"),
        ("Admitted", "string", ".status.conditions[?(@.type=='Admitted')].status"),
        ("Finished", "string", ".status.conditions[?(@.type=='Finished')].status"),
    ];
    let cluster_queue_columns = [("Cohort", "string", ".spec.cohortName"), ACTIVE, PENDING, ADMITTED];
    let local_queue_columns = [("ClusterQueue", "string", ".spec.clusterQueue"), ACTIVE, PENDING, ADMITTED];
    let cohort_columns = [("Parent", "string", ".spec.parentName")];
    let priority_columns = [("Value", "integer", ".value")];
    let job_set_columns = [("TerminalState", "string", ".status.terminalState")];
    let volcano_columns = [
        ("Status", "string", ".status.state.phase"),
        ("Reason", "string", ".status.state.reason"),
        ("MinAvailable", "integer", ".status.minAvailable"),
        ("Running", "integer", ".status.running"),
    ];
    let record_columns = [
        ("ClusterQueue", "string", ".spec.clusterQueue"),
        ("Namespace", "string", ".spec.namespace"),
        ("LocalQueue", "string", ".spec.localQueue"),
        ("Booked through", "string", ".spec.bookedThrough"),
    ];
    let budget_columns = [
        ("Resource", "string", ".spec.resource"),
        ("Period", "string", ".spec.period"),
        ("Used", "string", ".status.usedHours"),
        ("Left", "string", ".status.leftHours"),
        ("Runs out", "string", ".status.runsOutAt"),
        ("State", "string", ".status.conditions[?(@.type=='Ready')].reason"),
    ];
    vec![
        of_kueue::<AdmissionCheck>(ADMISSION_CHECK, &["ac"], &[ACTIVE], queue_rules::admission_check),
        of_kueue::<ClusterQueue>(CLUSTER_QUEUE, &["cq"], &cluster_queue_columns, queue_rules::cluster_queue),
        of_kueue::<Cohort>(COHORT, &["co"], &cohort_columns, queue_rules::cohort),
        of_kueue::<LocalQueue>(LOCAL_QUEUE, &["queue", "queues", "lq"], &local_queue_columns, queue_rules::local_queue),
        of_kueue::<ProvisioningRequestConfig>(PROVISIONING_REQUEST_CONFIG, &["prc"], &[], provisioning_rules::config),
        of_kueue::<MultiKueueCluster>(MULTIKUEUE_CLUSTER, &["mkc"], &[CONNECTED], multikueue::cluster_rules),
        multikueue_config(),
        of_kueue::<ResourceFlavor>(RESOURCE_FLAVOR, &["flavor", "flavors", "rf"], &[], queue_rules::flavor),
        of_kueue::<Topology>(TOPOLOGY, &["topo"], &[], queue_rules::topology),
        of_kueue::<Workload>(WORKLOAD, &["kwl", "kueueworkload"], &workload_columns, workload_rules::workload),
        of_kueue::<WorkloadPriorityClass>(WORKLOAD_PRIORITY_CLASS, &["wpc"], &priority_columns, |_, _| {}),
        cleanup_policy(),
        plain::<ledger::UsageRecord>("berth", ledger::USAGE_RECORD, &[], &record_columns),
        plain::<ledger::Budget>("berth", ledger::BUDGET, &[], &budget_columns),
        plain::<volcano::Job>("volcano", volcano::VOLCANO_JOB, &["vcjob", "vj"], &volcano_columns),
        plain::<volcano::Command>("volcano", volcano::COMMAND, &[], &[("Action", "string", ".action")]),
        plain::<jobset::JobSet>("jobset", jobset::JOB_SET, &[], &job_set_columns),
        plain::<karmada::Binding>("karmada", karmada::RESOURCE_BINDING, &["rb"], &[]),
        plain::<karmada::Binding>("karmada", karmada::CLUSTER_RESOURCE_BINDING, &["crb"], &[]),
    ]
}

fn multikueue_config() -> Definition {
    let mut definition =
        of_kueue::<kueue::MultiKueueConfig>(kueue::MULTIKUEUE_CONFIG, &["mkconf"], &[], multikueue::config_rules);
    if let Value::Array(versions) = &mut definition.manifest["spec"]["versions"] {
        let mut mark = versions.last().cloned().unwrap_or_default();
        (mark["name"], mark["deprecated"]) = (json!(multikueue::MARK_OF_OWN_CRDS), json!(true));
        versions.push(mark);
    }
    definition
}

fn cleanup_policy() -> Definition {
    let columns = [
        ("Succeeded", "string", ".spec.afterSucceeded"),
        ("Failed", "string", ".spec.afterFailed"),
        ("State", "string", ".status.conditions[?(@.type=='Ready')].reason"),
        ("Matched", "integer", ".status.matched"),
        ("Due", "integer", ".status.due"),
        ("Held", "integer", ".status.held"),
        ("Deleted", "integer", ".status.deleted"),
    ];
    let (kind, mut schema) = (cleanup::CLEANUP_POLICY, Schema::of::<cleanup::CleanupPolicy>());
    cleanup_rules::policy(&mut schema);
    define("berth", kind, &["cleanup"], &[version(kind, kind.version(), schema, &columns)])
}

fn plain<T: JsonSchema>(directory: &str, kind: Kind, short_names: &[&str], columns: &[Column]) -> Definition {
    define(directory, kind, short_names, &[version(kind, kind.version(), Schema::of::<T>(), columns)])
}

/// The CRD of one of Kueue's kinds. Both versions get the validation rules, because an object is validated in the
/// version in which it is written.
fn of_kueue<T: JsonSchema>(
    kind: Kind,
    short_names: &[&str],
    columns: &[Column],
    add_rules: fn(&mut Schema, Version),
) -> Definition {
    let versions = [Version::V1beta2, Version::V1beta1].map(|served| {
        let (mut schema, mut columns) = (Schema::of::<T>(), columns.to_vec());
        if served == Version::V1beta1 {
            v1beta1::derive(kind, &mut schema, &mut columns);
        }
        add_rules(&mut schema, served);
        version(kind, served.name(), schema, &columns)
    });
    let mut definition = define("kueue", kind, short_names, &versions);
    if kind == kueue::WORKLOAD {
        let fields = json!([{"jsonPath": ".status.admission.clusterQueue"}]);
        definition.manifest["spec"]["versions"][0]["selectableFields"] = fields;
    }
    if conversion::KINDS.contains(&kind) {
        // This is the chart's Service, under the release name and namespace of the documented installation.
        let service = json!({"namespace": "berth-system", "name": "berth-quota", "path": conversion::PATH});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
        definition.manifest["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    }
    definition
}

fn version(kind: Kind, name: &str, Schema(schema): Schema, columns: &[Column]) -> Value {
    let has_status = schema["properties"].get("status").is_some();
    let columns: Vec<Value> = (columns.iter().chain([&AGE]))
        .map(|(name, r#type, path)| json!({"name": name, "type": r#type, "jsonPath": path}))
        .collect();
    json!({
        "name": name,
        "served": true,
        "storage": name == kind.version(),
        "subresources": if has_status { json!({"status": {}}) } else { json!({}) },
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    })
}

fn define(directory: &str, kind: Kind, short_names: &[&str], versions: &[Value]) -> Definition {
    let manifest = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.definition_name(), "labels": {"app.kubernetes.io/part-of": "berth"}},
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
            "versions": versions,
        },
    });
    Definition { path: format!("{directory}/{}_{}.yaml", kind.group(), kind.plural), manifest }
}
