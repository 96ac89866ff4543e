//! Lossless conversion between v1beta1 and v1beta2. Fields that the other version cannot express are carried in an
//! annotation.

mod forms;
#[cfg(test)]
mod tests;
mod topology;

use serde_json::{Map, Value, json};

use super::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD};
use crate::meta::{Kind, Metadata, Object};
use crate::review::MAX_VALUES;

pub(crate) use self::forms::{PAST_EXECUTION_TIME, PRIORITY_SOURCES};

/// The kinds whose versions differ.
pub const KINDS: [Kind; 5] = [CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD];
/// The URL path at which berth-quota answers a ConversionReview.
pub const PATH: &str = "/convert";
/// The size above which status fields are left out of the annotation. It is half of what an object's annotations may
/// hold together.
const MAX_ANNOTATION_BYTES: usize = 128 * 1024;

/// The API version that Kueue served before v1beta2.
pub const OLDER_API_VERSION: &str = "kueue.x-k8s.io/v1beta1";

/// An object of Kueue's that is decoded from either API version, and converted to v1beta2.
#[derive(Clone, Debug)]
pub struct EitherVersion<W>(pub W);

impl<'de, W: Object> serde::Deserialize<'de> for EitherVersion<W> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        if object["apiVersion"] == OLDER_API_VERSION && KINDS.iter().any(|kind| object["kind"] == kind.name) {
            object = convert(object, WORKLOAD.api_version).map_err(serde::de::Error::custom)?;
        }
        // Go through text, because pod templates are kept as `RawValue`, which cannot be decoded from a `Value`.
        serde_json::from_str(&object.to_string()).map(Self).map_err(serde::de::Error::custom)
    }
}

impl<W: Object> Object for EitherVersion<W> {
    fn metadata(&self) -> &Metadata {
        self.0.metadata()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1beta1,
    V1beta2,
}

impl Version {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1beta2 => "v1beta2",
        }
    }

    fn api_version(self) -> String {
        format!("{}/{}", WORKLOAD.group(), self.name())
    }

    fn parse(api_version: &str) -> Result<Self, String> {
        let known = [Self::V1beta1, Self::V1beta2].into_iter().find(|version| version.api_version() == api_version);
        known.ok_or_else(|| format!("{api_version:?} is not a version that berth converts"))
    }

    /// The annotation that carries this version's fields on an object of the other version. Its value is a JSON object,
    /// keyed by path.
    fn annotation(self) -> String {
        format!("berth.dev/{}-fields", self.name())
    }
}

/// Converts an object to `api_version`. It fails only for an unknown kind or version, or a topology assignment that is
/// too large to expand. Any field may be missing, since the API server also converts partial objects.
pub fn convert(mut object: Value, api_version: &str) -> Result<Value, String> {
    let (from, to) = (Version::parse(object["apiVersion"].as_str().unwrap_or_default())?, Version::parse(api_version)?);
    let kind = KINDS.into_iter().find(|kind| object["kind"] == kind.name);
    let kind = kind.ok_or_else(|| format!("{} is not a kind that berth converts", object["kind"]))?;
    if from == to {
        return Ok(object);
    }
    if topology::weight(&object) > MAX_VALUES {
        return Err(format!(
            "its topologyAssignment expands to more than {MAX_VALUES} values, so it cannot be converted; read it as {}",
            from.name()
        ));
    }
    let annotations = |key: &str| ["metadata", "annotations", key].map(str::to_owned).to_vec();
    let kept = put(&mut object, &annotations(&to.annotation()), Value::Null);
    put(&mut object, &annotations(&from.annotation()), Value::Null);

    let mut converted = forms::translate(kind, object.clone(), to);
    let returned = forms::translate(kind, converted.clone(), from);
    let mut lost = Map::new();
    for group in forms::lossy_fields(kind, from, &object) {
        if group.iter().any(|path| get(&object, path) != get(&returned, path)) {
            lost.extend(group.iter().map(|path| (path.join("/"), get(&object, path).clone())));
        }
    }

    let kept: Map<String, Value> = serde_json::from_str(kept.as_str().unwrap_or_default()).unwrap_or_default();
    for group in forms::lossy_fields(kind, to, &converted) {
        if group.iter().all(|path| kept.contains_key(&path.join("/"))) {
            let mut restored = converted.clone();
            group.iter().for_each(|path| drop(put(&mut restored, path, kept[&path.join("/")].clone())));
            // Restore the saved fields only if they still mean the same. Otherwise they were edited in the other
            // version, and the edit wins.
            if forms::translate(kind, restored.clone(), from) == returned {
                converted = restored;
            }
        }
    }

    // Only a status that old releases of Kueue wrote can be this large. Losing it is better than an object that cannot
    // be read.
    if json!(lost).to_string().len() > MAX_ANNOTATION_BYTES {
        lost.retain(|path, _| !path.starts_with("status/"));
    }
    if !lost.is_empty() {
        put(&mut converted, &annotations(&from.annotation()), json!(json!(lost).to_string()));
    }
    converted["apiVersion"] = json!(api_version);
    Ok(converted)
}

/// A path of field names from the root of an object. In a list, a step is the name of an item.
type Path = Vec<String>;

/// The value at `path`. It is null if absent or empty, since Go's types do not tell those apart.
fn get<'a>(object: &'a Value, path: &[String]) -> &'a Value {
    let found = path.iter().fold(object, |value, step| match value {
        Value::Array(items) => items.iter().find(|item| item["name"] == **step).unwrap_or(&Value::Null),
        other => &other[step],
    });
    if *found == json!("") || *found == json!([]) { &Value::Null } else { found }
}

/// Sets the field at `path`, or removes it if `value` is null. Returns its former value.
fn put(object: &mut Value, path: &[String], value: Value) -> Value {
    match (object, path) {
        (Value::Object(fields), [last]) if value.is_null() => fields.remove(last),
        (Value::Object(fields), [last]) => fields.insert(last.clone(), value),
        (Value::Object(fields), [step, rest @ ..]) if value.is_null() => {
            let inner = fields.get_mut(step);
            let (removed, is_emptied) = inner.map(|inner| (put(inner, rest, value), *inner == json!({}))).unzip();
            if step == "annotations" && is_emptied == Some(true) {
                fields.remove(step);
            }
            removed
        }
        (Value::Object(fields), [step, rest @ ..]) => Some(put(fields.entry(step).or_insert(json!({})), rest, value)),
        (Value::Array(items), [name, rest @ ..]) => {
            items.iter_mut().find(|item| item["name"] == **name).map(|item| put(item, rest, value))
        }
        _ => None,
    }
    .unwrap_or_default()
}
