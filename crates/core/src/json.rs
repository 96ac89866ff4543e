//! Edits of objects that are held as plain JSON, whatever shape they turn out to have.

use serde_json::{Map, Value, json};

/// The object at `path`. Whatever else is on the way there makes room for one.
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

/// Adds to the list in `field`, which is made if need be.
pub fn append(parent: &mut Value, field: &str, items: impl IntoIterator<Item = Value>) {
    match object(parent, &[]).entry(field).or_insert(Value::Null) {
        Value::Array(list) => list.extend(items),
        other => *other = items.into_iter().collect(),
    }
}

/// None if it is no list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
