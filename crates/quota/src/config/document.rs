//! Finds the Configuration in a file, which may hold it by itself, in a ConfigMap or among other manifests.

use berth_api::cluster::CONFIG_MAP;
use berth_core::json::items;
use serde_json::Value;

use super::error::ConfigError;
use super::section::Section;

const GROUP: &str = "config.kueue.x-k8s.io/";
/// The entry that holds the Configuration in Kueue's own ConfigMap.
const KUEUES_ENTRY: &str = "controller_manager_config.yaml";

/// The one Configuration in a text, without its `kind`.
pub(super) fn find(yaml: &str) -> Result<Section, ConfigError> {
    let mut found = Vec::new();
    for document in documents(yaml).map_err(ConfigError::Syntax)? {
        for object in items(&document["items"]).iter().chain([&document]) {
            found.extend(is_configuration(object).then(|| object.clone()));
            if object["kind"] == CONFIG_MAP.name {
                found.extend(in_config_map(object)?);
            }
        }
    }
    match (found.pop(), found.len()) {
        (Some(Value::Object(mut fields)), 0) => {
            fields.remove("kind");
            Ok(Section { path: String::new(), fields })
        }
        (_, 0) => Err(ConfigError::NotFound),
        (_, others) => Err(ConfigError::Ambiguous(others + 1)),
    }
}

fn documents(yaml: &str) -> Result<Vec<Value>, String> {
    let (mut bytes, options) = (yaml.as_bytes(), serde_saphyr::options! { with_snippet: false });
    let read: Result<_, _> = serde_saphyr::read_with_options::<_, Value>(&mut bytes, options).collect();
    read.map_err(|error| error.to_string())
}

fn is_configuration(object: &Value) -> bool {
    object["kind"] == "Configuration" && object["apiVersion"].as_str().is_some_and(|it| it.starts_with(GROUP))
}

fn in_config_map(config_map: &Value) -> Result<Vec<Value>, ConfigError> {
    let mut found = Vec::new();
    for (entry, text) in config_map["data"].as_object().into_iter().flatten() {
        let Some(text) = text.as_str().filter(|text| text.contains(GROUP)) else { continue };
        for mut document in documents(text).map_err(|why| ConfigError::Syntax(format!("in data.{entry}, {why}")))? {
            if is_configuration(&document) {
                // Kueue's default is the namespace that it runs in, which is that of its ConfigMap.
                if entry == KUEUES_ENTRY && document["namespace"].is_null() {
                    document["namespace"] = config_map["metadata"]["namespace"].clone();
                }
                found.push(document);
            }
        }
    }
    Ok(found)
}
