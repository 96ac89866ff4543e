//! What a webhook answers to a request.

use serde_json::{Value, json};

/// What a webhook answers to a request.
#[derive(Debug, PartialEq, Eq)]
pub enum WebhookDecision {
    Allow {
        /// The operations of a JSON patch to apply first.
        patch: Vec<Value>,
        /// What to show to whoever made the request.
        warnings: Vec<String>,
    },
    Deny(String),
}

impl WebhookDecision {
    /// Stores the object as it is, without a word.
    pub const ALLOW: Self = Self::Allow { patch: Vec::new(), warnings: Vec::new() };
}

/// The operations of the JSON patch that turns one object into another. A list that differs is replaced as a whole.
pub(super) fn json_patch(from: &Value, to: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    add_differences("", from, to, &mut operations);
    operations
}

fn add_differences(path: &str, from: &Value, to: &Value, operations: &mut Vec<Value>) {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return operations.push(json!({"op": "add", "path": path, "value": to}));
    };
    let path_of = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
    let removed = from.keys().filter(|key| !to.contains_key(*key));
    operations.extend(removed.map(|key| json!({"op": "remove", "path": path_of(key)})));
    for (key, value) in to.iter().filter(|(key, value)| from.get(*key) != Some(value)) {
        add_differences(&path_of(key), from.get(key).unwrap_or(&Value::Null), value, operations);
    }
}
