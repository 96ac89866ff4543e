//! The documents that describe an API group to the API server and its clients.

use berth_api::meta::{Kind, Scope};
use serde_json::{Value, json};

use super::api::ApiGroup;

/// The document at a path, if there is one.
pub(super) fn document(group: &ApiGroup, path: &str) -> Option<Value> {
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    match segments[..] {
        ["apis"] => Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [versions(group)]})),
        ["apis", name] if name == group.name => Some(versions(group)),
        ["apis", name, version] if name == group.name && group.versions.contains(&version) => {
            Some(resources(group, version))
        }
        // These describe nothing, since nothing can be written. The API server would log an error for each 404.
        ["openapi", "v2"] => {
            Some(json!({"swagger": "2.0", "info": {"title": group.name, "version": "unversioned"}, "paths": {}}))
        }
        ["openapi", "v3"] => Some(json!({"paths": {}})),
        _ => None,
    }
}

fn versions(group: &ApiGroup) -> Value {
    let entry = |version: &&str| json!({"groupVersion": format!("{}/{version}", group.name), "version": version});
    let versions: Vec<_> = group.versions.iter().map(entry).collect();
    json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": group.name,
        "versions": versions, "preferredVersion": versions.first(),
    })
}

/// The resources of one version. They have no verbs of their own, so the garbage collector and the namespace
/// controller pass over them.
fn resources(group: &ApiGroup, version: &str) -> Value {
    let entries = |kind: &Kind| {
        let entry = |name: &str, singular: &str, verbs: &[&str]| {
            let is_namespaced = kind.scope != Scope::Cluster;
            json!({"name": name, "singularName": singular, "namespaced": is_namespaced, "kind": group.kind, "verbs": verbs})
        };
        let subresource = format!("{}/{}", kind.plural, group.subresource);
        [entry(kind.plural, &kind.name.to_lowercase(), &[]), entry(&subresource, "", &["get"])]
    };
    json!({
        "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{}/{version}", group.name),
        "resources": group.resources.iter().flat_map(entries).collect::<Vec<_>>(),
    })
}
