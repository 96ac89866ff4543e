//! The pod template that an AppWrapper's Workload holds.

use berth_core::json::items;
use berth_core::quantity::Quantity;
use serde_json::{Map, Value, json};

use crate::kinds::correction::charge_as;

const POD_FIELDS: [&str; 12] = [
    "affinity",
    "dnsPolicy",
    "nodeName",
    "nodeSelector",
    "overhead",
    "preemptionPolicy",
    "priorityClassName",
    "restartPolicy",
    "schedulerName",
    "securityContext",
    "tolerations",
    "topologySpreadConstraints",
];
/// The fields of a pod that matter to quota, and that Kueue drops.
const DROPPED_POD_FIELDS: [&str; 3] = ["resourceClaims", "runtimeClassName", "terminationGracePeriodSeconds"];
const CONTAINER_FIELDS: [&str; 8] = [
    "args",
    "command",
    "image",
    "imagePullPolicy",
    "name",
    "securityContext",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

/// A pod or a pod template, cut down as Kueue does it.
pub(super) fn trimmed(template: &Value) -> Value {
    let mut spec = picked(&template["spec"], &POD_FIELDS);
    for list in ["initContainers", "containers"] {
        let containers = items(&template["spec"][list]);
        if !containers.is_empty() {
            spec.insert(list.into(), containers.iter().map(trimmed_container).collect());
        }
    }
    json!({"metadata": picked(&template["metadata"], &["labels", "annotations"]), "spec": spec})
}

/// The [`trimmed`] template, charged as `real`. With it comes what is wrong with their resources, if anything is.
pub(super) fn corrected(template: &Value, real: &Value) -> (Value, Option<String>) {
    let mut corrected = trimmed(template);
    for (field, value) in picked(&template["spec"], &DROPPED_POD_FIELDS) {
        corrected["spec"][field] = value;
    }
    let problem = charge_as(&mut corrected, real).err();
    (corrected, problem)
}

fn trimmed_container(container: &Value) -> Value {
    let mut trimmed = picked(container, &CONTAINER_FIELDS);
    let pull_policy =
        if is_latest(container["image"].as_str().unwrap_or_default()) { "Always" } else { "IfNotPresent" };
    for (field, default) in [
        ("imagePullPolicy", pull_policy),
        ("terminationMessagePath", "/dev/termination-log"),
        ("terminationMessagePolicy", "File"),
    ] {
        trimmed.entry(field).or_insert(json!(default));
    }
    let mut resources = picked(&container["resources"], &["requests", "limits"]);
    resources.values_mut().filter_map(Value::as_object_mut).flat_map(Map::values_mut).for_each(round_up);
    trimmed.insert("resources".into(), resources.into());
    trimmed.into()
}

/// Rounds an amount up to thousandths, as the API server does in a pod, and writes it as text. A component is not checked
/// against a schema, so it may hold a fraction as a number, which a Workload may not.
fn round_up(amount: &mut Value) {
    let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
    let Ok(exact) = text.parse::<Quantity>() else { return };
    let rounded = Quantity::from_milli(exact.milli());
    *amount = json!(if rounded > exact { rounded.to_string() } else { text });
}

/// Whether an image has the tag `latest`, or neither a tag nor a digest.
fn is_latest(image: &str) -> bool {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, tag)) => tag == "latest",
        None => digest.is_empty() && !name.is_empty(),
    }
}

/// Those of the fields that an object has, and that are neither null nor an empty text.
fn picked(object: &Value, fields: &[&str]) -> Map<String, Value> {
    let present = fields.iter().filter(|field| !object[**field].is_null() && object[**field] != "");
    present.map(|field| ((*field).to_owned(), object[*field].clone())).collect()
}
