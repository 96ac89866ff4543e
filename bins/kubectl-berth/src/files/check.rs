//! Finds the mistakes that an API server would refuse, and that would otherwise pass for a default.

use std::collections::HashMap;
use std::sync::LazyLock;

use berth_api::batch::JOB;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS};
use berth_api::frameworks::VOLCANO_JOB;
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Kind;
use berth_core::json::items;
use berth_core::quantity::Quantity;
use k8s_openapi::api::{batch, core, node, scheduling};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// berth's CRD for JobSet leaves out what berth does not read.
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
const ROLE_FIELDS: [&str; 5] = ["dependsOn", "groupName", "name", "replicas", "template"];
/// In Kubernetes' own kinds, the fields that hold a quantity for each resource.
const RESOURCE_LISTS: [&str; 8] =
    ["requests", "limits", "overhead", "podFixed", "default", "defaultRequest", "min", "max"];

/// The error starts with the path of the field.
type Verdict = Result<(), String>;

/// Its status is not checked, since applying it changes none.
pub(super) fn manifest(kind: Kind, object: &Value) -> Verdict {
    let mut object = object.clone();
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    built_in::<ObjectMeta>("metadata", &object["metadata"])?;
    let spec = &object["spec"];
    let members = |list: &'static str| {
        items(&spec[list]).iter().enumerate().map(move |(index, it)| (format!("spec.{list}[{index}]"), it))
    };
    let pods = |(path, member): (String, &Value)| {
        built_in::<core::v1::PodTemplateSpec>(&format!("{path}.template"), &member["template"])
    };
    match kind {
        JOB => built_in::<batch::v1::Job>("", &object)?,
        LIMIT_RANGE => built_in::<core::v1::LimitRange>("", &object)?,
        PRIORITY_CLASS => built_in::<scheduling::v1::PriorityClass>("", &object)?,
        RUNTIME_CLASS => built_in::<node::v1::RuntimeClass>("", &object)?,
        WORKLOAD => members("podSets").try_for_each(pods)?,
        VOLCANO_JOB => members("tasks").try_for_each(pods)?,
        JOB_SET => {
            among("spec", spec.as_object(), &JOB_SET_FIELDS)?;
            for (path, role) in members("replicatedJobs") {
                among(&path, role.as_object(), &ROLE_FIELDS)?;
                built_in::<batch::v1::JobTemplateSpec>(&format!("{path}.template"), &role["template"])?;
            }
        }
        _ => {}
    }
    let id = [&object["apiVersion"], &object["kind"]].map(|text| text.as_str().unwrap_or_default().to_owned());
    SCHEMAS.get(&id).map_or(Ok(()), |schema| conforms("", &object, schema))
}

/// Of berth's CRDs, by API version and kind.
static SCHEMAS: LazyLock<HashMap<[String; 2], Value>> = LazyLock::new(|| {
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

/// Kueue has more kinds than berth, and their names start in these ways.
pub(super) fn is_misspelt(api_version: &str, kind: &str) -> bool {
    let is_whole = [WORKLOAD, JOB_SET, CLEANUP_POLICY].iter().any(|known| known.api_version == api_version);
    is_whole
        && !SCHEMAS.contains_key(&[api_version, kind].map(String::from))
        && !["MultiKueue", "Provisioning"].iter().any(|start| kind.starts_with(start))
}

fn below(path: &str, field: &str) -> String {
    format!("{path}.{field}").trim_matches('.').into()
}

fn unknown(path: &str) -> String {
    format!("{path}: there is no such field")
}

fn among(path: &str, fields: Option<&Map<String, Value>>, known: &[&str]) -> Verdict {
    let stranger = fields.into_iter().flat_map(Map::keys).find(|field| !known.contains(&field.as_str()));
    stranger.map_or(Ok(()), |field| Err(unknown(&below(path, field))))
}

fn quantity(path: &str, value: &Value) -> Verdict {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.parse::<Quantity>() {
        Ok(quantity) if quantity.is_negative() => Err(format!("{path}: {text} is negative")),
        parsed => parsed.map(drop).map_err(|error| format!("{path}: {error}")),
    }
}

fn built_in<T: DeserializeOwned>(path: &str, value: &Value) -> Verdict {
    let mut stranger = None;
    // Of one type for every `T`, or all that they have in common would be compiled for each.
    let mut note: &mut dyn FnMut(serde_ignored::Path) =
        &mut |found: serde_ignored::Path| _ = stranger.get_or_insert_with(|| spelt(&found));
    let read: Result<Option<T>, _> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    read.map_err(|error| format!("{}: {}", below(path, &error.path().to_string()), error.inner()))?;
    stranger.map_or_else(|| resource_lists(path, value), |field| Err(unknown(&below(path, &field))))
}

fn spelt(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path::*;
    match path {
        Root => String::new(),
        Seq { parent, index } => format!("{}[{index}]", spelt(parent)),
        Map { parent, key } => below(&spelt(parent), key),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => spelt(parent),
    }
}

fn resource_lists(path: &str, value: &Value) -> Verdict {
    for (field, inner) in value.as_object().into_iter().flatten() {
        let path = below(path, field);
        match inner.as_object().filter(|_| RESOURCE_LISTS.contains(&field.as_str())) {
            Some(amounts) => {
                amounts.iter().try_for_each(|(resource, amount)| quantity(&below(&path, resource), amount))?;
            }
            None => resource_lists(&path, inner)?,
        }
    }
    items(value).iter().enumerate().try_for_each(|(index, item)| resource_lists(&format!("{path}[{index}]"), item))
}

/// Checks fields, types, choices and quantities, and none of the schema's other rules.
fn conforms(path: &str, value: &Value, schema: &Value) -> Verdict {
    let choices = items(&schema["enum"]);
    match (value, schema["type"].as_str()) {
        (Value::Null, _) => Ok(()),
        _ if schema["x-kubernetes-int-or-string"] == true => quantity(path, value),
        _ if !choices.is_empty() && !choices.contains(value) => {
            Err(format!("{path}: {value} is not one of {}", schema["enum"]))
        }
        (Value::Object(fields), Some("object")) => {
            let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true || schema.get("properties").is_none();
            for (field, inner) in fields {
                match schema["properties"].get(field).or(schema.get("additionalProperties")) {
                    Some(schema) => conforms(&below(path, field), inner, schema)?,
                    None if is_open => {}
                    None => return Err(unknown(&below(path, field))),
                }
            }
            let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
            let absent =
                required.find(|field| value[*field].is_null() && schema["properties"][*field].get("default").is_none());
            absent.map_or(Ok(()), |field| Err(format!("{}: it is missing", below(path, field))))
        }
        (Value::Array(all), Some("array")) => all
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| conforms(&format!("{path}[{index}]"), item, &schema["items"])),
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
