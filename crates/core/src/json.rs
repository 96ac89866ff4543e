//! Helpers for editing objects that are held as plain JSON. They accept any shape, and never panic.

use serde_json::{Map, Value, json};

/// The JSON object at `path`, created if need be. Any other value along the path is replaced by an object.
pub fn object<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path) {
        (Value::Object(fields), []) => fields,
        (Value::Object(fields), [first, rest @ ..]) => object(fields.entry(*first).or_insert(Value::Null), rest),
        (other, _) => {
            *other = json!({});
            object(other, path)
        }
    }
}

/// Appends to the list in `field`, which is created if need be.
pub fn append(parent: &mut Value, field: &str, items: impl IntoIterator<Item = Value>) {
    match object(parent, &[]).entry(field).or_insert(Value::Null) {
        Value::Array(list) => list.extend(items),
        other => *other = items.into_iter().collect(),
    }
}

/// The items of a JSON list, or none if the value is not a list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
