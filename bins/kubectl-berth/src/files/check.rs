//! Validates a manifest. It finds mistakes that an API server would refuse, and that a plan would otherwise take for an
//! unset field.

use std::collections::HashMap;
use std::sync::LazyLock;

use berth_api::batch::JOB;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS};
use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, POD, STATEFUL_SET, VOLCANO_JOB};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Kind;
use berth_core::json::items;
use berth_core::quantity::Quantity;
use serde_json::{Map, Value, json};

use super::built_in::BuiltInType;
use super::field_path::{child_path, unknown_field};

/// The fields of a JobSet's spec. They are listed here because berth's CRD for JobSet has only those that berth reads.
const JOB_SET_FIELDS: [&str; 10] = [
    "coordinator",
    "failurePolicy",
    "managedBy",
    "network",
    "replicatedJobs",
    "startupPolicy",
    "successPolicy",
    "suspend",
    "ttlSecondsAfterFinished",
    "volumeClaimPolicies",
];
const REPLICATED_JOB_FIELDS: [&str; 5] = ["dependsOn", "groupName", "name", "replicas", "template"];
/// In Kubernetes' own kinds, the fields that hold a quantity for each resource.
const RESOURCE_LISTS: [&str; 8] =
    ["requests", "limits", "overhead", "podFixed", "default", "defaultRequest", "min", "max"];

/// The result of a check. The error starts with the path of the field.
type CheckResult = Result<(), String>;

/// Checks a manifest's fields, types and quantities. The status is not checked, since applying a manifest ignores it.
pub(super) fn manifest(kind: Kind, object: &Value) -> CheckResult {
    let mut object = object.clone();
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    check_built_in(BuiltInType::ObjectMeta, "metadata", &object["metadata"])?;
    let spec = &object["spec"];
    let members = |list: &'static str| {
        items(&spec[list]).iter().enumerate().map(move |(index, it)| (format!("spec.{list}[{index}]"), it))
    };
    let pods = |(path, member): (String, &Value)| {
        check_built_in(BuiltInType::PodTemplateSpec, &format!("{path}.template"), &member["template"])
    };
    match kind {
        JOB => check_built_in(BuiltInType::Job, "", &object)?,
        LIMIT_RANGE => check_built_in(BuiltInType::LimitRange, "", &object)?,
        PRIORITY_CLASS => check_built_in(BuiltInType::PriorityClass, "", &object)?,
        RUNTIME_CLASS => check_built_in(BuiltInType::RuntimeClass, "", &object)?,
        WORKLOAD => members("podSets").try_for_each(pods)?,
        VOLCANO_JOB => members("tasks").try_for_each(pods)?,
        POD => check_built_in(BuiltInType::PodTemplateSpec, "", &json!({"spec": spec}))?,
        DEPLOYMENT | STATEFUL_SET => pods(("spec".into(), spec))?,
        LEADER_WORKER_SET => {
            for role in ["leaderTemplate", "workerTemplate"] {
                let path = format!("spec.leaderWorkerTemplate.{role}");
                check_built_in(BuiltInType::PodTemplateSpec, &path, &spec["leaderWorkerTemplate"][role])?;
            }
        }
        JOB_SET => {
            check_field_names("spec", spec.as_object(), &JOB_SET_FIELDS)?;
            for (path, replicated_job) in members("replicatedJobs") {
                check_field_names(&path, replicated_job.as_object(), &REPLICATED_JOB_FIELDS)?;
                check_built_in(BuiltInType::JobTemplateSpec, &format!("{path}.template"), &replicated_job["template"])?;
            }
        }
        _ => {}
    }
    let id = [&object["apiVersion"], &object["kind"]].map(|text| text.as_str().unwrap_or_default().to_owned());
    CRD_SCHEMAS.get(&id).map_or(Ok(()), |schema| check_against_schema("", &object, schema))
}

/// The OpenAPI schemas of berth's CRDs, by API version and kind.
static CRD_SCHEMAS: LazyLock<HashMap<[String; 2], Value>> = LazyLock::new(|| {
    let mut schemas = HashMap::new();
    for definition in berth_api::crd::definitions() {
        let (spec, text) =
            (&definition.manifest["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        for version in items(&spec["versions"]) {
            let id = [format!("{}/{}", text(&spec["group"]), text(&version["name"])), text(&spec["names"]["kind"])];
            schemas.insert(id, version["schema"]["openAPIV3Schema"].clone());
        }
    }
    schemas
});

/// Whether `kind` cannot exist in `api_version`, for the versions of which berth knows every kind.
pub(super) fn is_misspelt(api_version: &str, kind: &str) -> bool {
    let knows_every_kind = [WORKLOAD, JOB_SET, CLEANUP_POLICY].iter().any(|known| known.api_version == api_version);
    knows_every_kind && !CRD_SCHEMAS.contains_key(&[api_version, kind].map(String::from))
}

fn check_field_names(path: &str, fields: Option<&Map<String, Value>>, known: &[&str]) -> CheckResult {
    let unknown = fields.into_iter().flat_map(Map::keys).find(|field| !known.contains(&field.as_str()));
    unknown.map_or(Ok(()), |field| Err(unknown_field(&child_path(path, field))))
}

fn check_quantity(path: &str, value: &Value) -> CheckResult {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.parse::<Quantity>() {
        Ok(quantity) if quantity.is_negative() => Err(format!("{path}: {text} is negative")),
        parsed => parsed.map(drop).map_err(|error| format!("{path}: {error}")),
    }
}

fn check_built_in(built_in_type: BuiltInType, path: &str, value: &Value) -> CheckResult {
    built_in_type.check(path, value)?;
    check_resource_lists(path, value)
}

/// Checks the quantities in each of the [`RESOURCE_LISTS`], at any depth of `value`.
fn check_resource_lists(path: &str, value: &Value) -> CheckResult {
    for (field, inner) in value.as_object().into_iter().flatten() {
        let path = child_path(path, field);
        match inner.as_object().filter(|_| RESOURCE_LISTS.contains(&field.as_str())) {
            Some(amounts) => {
                amounts
                    .iter()
                    .try_for_each(|(resource, amount)| check_quantity(&child_path(&path, resource), amount))?;
            }
            None => check_resource_lists(&path, inner)?,
        }
    }
    items(value)
        .iter()
        .enumerate()
        .try_for_each(|(index, item)| check_resource_lists(&format!("{path}[{index}]"), item))
}

/// Checks `value` against a CRD's schema: fields, types, enums and quantities, and none of the schema's other rules.
fn check_against_schema(path: &str, value: &Value, schema: &Value) -> CheckResult {
    let choices = items(&schema["enum"]);
    match (value, schema["type"].as_str()) {
        (Value::Null, _) => Ok(()),
        _ if schema["x-kubernetes-int-or-string"] == true => check_quantity(path, value),
        _ if !choices.is_empty() && !choices.contains(value) => {
            Err(format!("{path}: {value} is not one of {}", schema["enum"]))
        }
        (Value::Object(fields), Some("object")) => {
            let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true || schema.get("properties").is_none();
            for (field, inner) in fields {
                match schema["properties"].get(field).or(schema.get("additionalProperties")) {
                    Some(schema) => check_against_schema(&child_path(path, field), inner, schema)?,
                    None if is_open => {}
                    None => return Err(unknown_field(&child_path(path, field))),
                }
            }
            let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
            let absent =
                required.find(|field| value[*field].is_null() && schema["properties"][*field].get("default").is_none());
            absent.map_or(Ok(()), |field| Err(format!("{}: it is missing", child_path(path, field))))
        }
        (Value::Array(all), Some("array")) => all
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check_against_schema(&format!("{path}[{index}]"), item, &schema["items"])),
        (Value::Number(number), Some("integer")) if number.is_i64() => Ok(()),
        (Value::Number(_), Some("number"))
        | (Value::String(_), Some("string"))
        | (Value::Bool(_), Some("boolean"))
        | (_, None) => Ok(()),
        (_, Some(expected)) => {
            Err(format!("{path}: {} is not of type {expected}", berth_core::truncated(&value.to_string(), 64)))
        }
    }
}
