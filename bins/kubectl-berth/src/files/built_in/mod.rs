//! Checks the fields and types of Kubernetes' built-in kinds, such as Job, against the table in `types.json`.
//!
//! The table is data because a strict typed reader for each of these types makes the plugin much larger and
//! slower to compile. A test derives it from k8s-openapi, and fails when the two differ.

#[cfg(test)]
mod table_tests;

use std::fmt;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::field_path::{child_path, unknown_field};

/// The type of each field of each struct, in Go's notation, as in `{"PodSpec": {"containers": "[]Container"}}`.
static STRUCTS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("types.json")).unwrap_or_default());

/// The built-in types that a manifest may be, or hold.
#[derive(Clone, Copy, Debug)]
pub(super) enum BuiltInType {
    Job,
    JobTemplateSpec,
    LimitRange,
    ObjectMeta,
    PodTemplateSpec,
    PriorityClass,
    RuntimeClass,
}

impl BuiltInType {
    /// Checks `value`, which is at `path`. A value of the wrong type is reported before any unknown field.
    pub(super) fn check(self, path: &str, value: &Value) -> Result<(), String> {
        let mut first_unknown = None;
        if !value.is_null() {
            check_value(path, value, &format!("{self:?}"), &mut first_unknown)?;
        }
        first_unknown.map_or(Ok(()), |path| Err(unknown_field(&path)))
    }
}

/// Fails on the first value of the wrong type, and leaves the path of the first unknown field in `first_unknown`.
fn check_value(path: &str, value: &Value, type_name: &str, first_unknown: &mut Option<String>) -> Result<(), String> {
    let at_path = |error: serde_json::Error| format!("{path}: {error}");
    let mismatch = |expected| value.deserialize_any(Expected(expected)).map_err(at_path);
    if let Some(item_type) = type_name.strip_prefix("[]") {
        let Some(items) = value.as_array() else { return mismatch("a sequence") };
        for (index, item) in items.iter().enumerate() {
            check_value(&format!("{path}[{index}]"), item, item_type, first_unknown)?;
        }
    } else if let Some(entry_type) = type_name.strip_prefix("map[string]") {
        let Some(entries) = value.as_object() else { return mismatch("a map") };
        for (key, entry) in entries {
            check_value(&child_path(path, key), entry, entry_type, first_unknown)?;
        }
    } else if let Some(result) = check_scalar(value, type_name) {
        result.map_err(at_path)?;
    } else {
        let Some(fields) = value.as_object() else { return mismatch(type_name) };
        for (name, field) in fields {
            match STRUCTS[type_name][name].as_str() {
                None => _ = first_unknown.get_or_insert_with(|| child_path(path, name)),
                // The API server takes a null field for an absent one.
                Some(_) if field.is_null() => {}
                Some(field_type) => check_value(&child_path(path, name), field, field_type, first_unknown)?,
            }
        }
    }
    Ok(())
}

/// Checks a value of a type that has no fields to check. Returns `None` if `type_name` names a struct.
fn check_scalar(value: &Value, type_name: &str) -> Option<serde_json::Result<()>> {
    Some(match type_name {
        "string" => String::deserialize(value).map(drop),
        "bool" => bool::deserialize(value).map(drop),
        "int32" => i32::deserialize(value).map(drop),
        "int64" => i64::deserialize(value).map(drop),
        "IntOrString" => IntOrString::deserialize(value).map(drop),
        "Quantity" => Quantity::deserialize(value).map(drop),
        "Time" => Time::deserialize(value).map(drop),
        "any" => Ok(()),
        _ => return None,
    })
}

/// A visitor that accepts nothing, so that a misplaced list or object is reported in the same words as a scalar.
struct Expected<'a>(&'a str);

impl Visitor<'_> for Expected<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}
