//! An editable OpenAPI schema, in the structural subset that the API server accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

#[derive(Clone)]
pub(super) struct Schema(pub Value);

impl Schema {
    pub(super) fn of<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::openapi3().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        make_structural(&mut schema);
        schema["properties"]["apiVersion"] = json!({"type": "string"});
        schema["properties"]["kind"] = json!({"type": "string"});
        schema["properties"]["metadata"] = json!({"type": "object"});
        Self(schema)
    }

    /// The schema of the field at `path`. In `spec.podSets[].labels{}`, `[]` is a list's items and `{}` a map's values.
    /// A mistyped path creates a field with no type, so the API server refuses the CRD.
    pub(super) fn at(&mut self, path: &str) -> &mut Value {
        path.split('.').filter(|step| !step.is_empty()).fold(&mut self.0, |schema, step| {
            match (step.strip_suffix("[]"), step.strip_suffix("{}")) {
                (Some(list), _) => &mut schema["properties"][list]["items"],
                (_, Some(map)) => &mut schema["properties"][map]["additionalProperties"],
                _ => &mut schema["properties"][step],
            }
        })
    }

    /// Adds OpenAPI keywords to a field.
    pub(super) fn set(&mut self, path: &str, keywords: Value) {
        let field = self.at(path);
        for (keyword, value) in keywords.as_object().into_iter().flatten() {
            field[keyword] = value.clone();
        }
    }

    /// Adds a CEL rule to a field.
    pub(super) fn require(&mut self, path: &str, rule: &str, message: &str) {
        let rule = json!({"rule": rule.split_whitespace().collect::<Vec<_>>().join(" "), "message": message});
        match &mut self.at(path)["x-kubernetes-validations"] {
            Value::Array(rules) => rules.push(rule),
            none => *none = json!([rule]),
        }
    }

    /// Removes a field, and returns its schema.
    pub(super) fn remove(&mut self, parent: &str, field: &str) -> Value {
        self.at(parent)["properties"].as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
    }

    pub(super) fn rename(&mut self, parent: &str, field: &str, name: &str) {
        self.at(parent)["properties"][name] = self.remove(parent, field);
    }
}

/// Rewrites what schemars emits into the subset of OpenAPI that the API server takes.
fn make_structural(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    schema.remove("nullable");
    // The line breaks of a doc comment would show in the middle of sentences in `kubectl explain`.
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    // Drop Rust's own defaults, which stand for "absent". The API server must not write them into objects.
    if schema.get("default").is_some_and(is_blank) {
        schema.remove("default");
    }
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
    if schema.get("additionalProperties").is_some_and(|other| other == false) {
        schema.remove("additionalProperties");
    }
    if schema.get("additionalProperties").is_some_and(|other| other == true) {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    if schema.contains_key("x-kubernetes-list-map-keys") {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("items" | "additionalProperties", inner) => make_structural(inner),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            _ => {}
        }
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        other => [json!(null), json!(false), json!(0), json!(""), json!([])].contains(other),
    }
}
