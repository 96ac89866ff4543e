//! The additions of an admission in a SparkApplication, where they are fields of the driver and of the executors.

use berth_api::meta::{Key, Labels};
use berth_core::json::object;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::additions::{Additions, PodSetInfo, remove_markers, set_topology_gate};

/// The fields of a role that stand for the field of the same name in a section of a pod template.
const FIELDS: [(&str, &str); 4] =
    [("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector"), ("spec", "tolerations")];

/// Gives a role its additions. The application's own node selector moves into the role, since the operator refuses one
/// in both places. `unstarted` is the application before either role was changed, and `whole` the role's pod template.
pub(crate) fn add(
    job: &mut Value,
    unstarted: &Value,
    (role, whole): (&str, &Value),
    info: &PodSetInfo,
    workload: &Key,
) -> Result<(), String> {
    let shared = Labels::deserialize(&unstarted["spec"]["nodeSelector"]).unwrap_or_default();
    let mut template = as_template(job, role);
    let moved = Additions::move_node_selector(&mut template, &shared)?;
    info.add_to_part(&mut template, whole, workload)?.with_moved_node_selector(moved).record_in(&mut template);
    store(job, role, &template);
    object(job, &["spec"]).remove("nodeSelector");
    // Kueue gives each role a template, for scheduling gates. The operator refuses one before Spark 3.
    let major_version = unstarted["spec"]["sparkVersion"]
        .as_str()
        .and_then(|version| version.trim_start_matches('v').split('.').next()?.parse::<u32>().ok());
    if major_version.is_none_or(|major| major >= 3) {
        let least = json!({"spec": {"containers": [{"name": format!("spark-kubernetes-{role}")}]}});
        set_topology_gate(object(job, &["spec", role]).entry("template").or_insert(least), info.is_placed);
    } else if info.is_placed {
        return Err("Its pods are placed by topology, which needs a spec.sparkVersion of 3 or later".into());
    }
    Ok(())
}

/// Takes a role's additions out again. `workload` is the one from which to infer them, if there is no record.
pub(crate) fn take_out(job: &mut Value, role: &str, workload: Option<&Value>) {
    let mut template = as_template(job, role);
    let inferred = || Some(Additions::inferred(job, &template, workload?, role));
    let added = Additions::recorded_in(&template).or_else(inferred).unwrap_or_default();
    added.take_out(&mut template, "");
    store(job, role, &template);
    for (key, value) in added.moved_node_selector() {
        object(job, &["spec", "nodeSelector"]).entry(key).or_insert(json!(value));
    }
    if let Some(own_template) = job.pointer_mut(&format!("/spec/{role}/template")) {
        set_topology_gate(own_template, false);
        remove_markers(own_template);
    }
}

fn as_template(job: &Value, role: &str) -> Value {
    let mut template = json!({});
    for (section, field) in FIELDS {
        if let Some(value) = job["spec"][role].get(field) {
            template[section][field] = value.clone();
        }
    }
    template
}

fn store(job: &mut Value, role: &str, template: &Value) {
    let fields = object(job, &["spec", role]);
    for (section, field) in FIELDS {
        match template[section].get(field) {
            Some(value) => fields.insert(field.into(), value.clone()),
            None => fields.remove(field),
        };
    }
}
