//! The documents that describe an API group to the API server and its clients.

use berth_api::meta::Scope;
use serde_json::{Value, json};

use super::api::{ApiGroup, Endpoint};

/// The document at a path, if there is one.
pub(super) fn document(groups: &[&ApiGroup], path: &str) -> Option<Value> {
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    let named = |name: &str| groups.iter().copied().find(|group| group.name == name);
    match segments[..] {
        ["apis"] => {
            let groups: Vec<_> = groups.iter().copied().map(versions).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        ["apis", name] => named(name).map(versions),
        ["apis", name, version] => {
            named(name).filter(|group| group.versions.contains(&version)).map(|group| resources(group, version))
        }
        // These describe nothing, since nothing can be stored. The API server would log an error for each 404.
        ["openapi", "v2"] => {
            Some(json!({"swagger": "2.0", "info": {"title": "berth", "version": "unversioned"}, "paths": {}}))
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

/// The resources of one version. None can be listed or deleted, so the garbage collector and the namespace controller
/// pass over them.
fn resources(group: &ApiGroup, version: &str) -> Value {
    let entries = |endpoint: &Endpoint| {
        let Endpoint { resource, subresource, verb, kind } = endpoint;
        let entry = |name: &str, singular: &str, verbs: &[&str]| {
            let is_namespaced = resource.scope != Scope::Cluster;
            json!({"name": name, "singularName": singular, "namespaced": is_namespaced, "kind": kind, "verbs": verbs})
        };
        let singular = resource.name.to_lowercase();
        match subresource {
            Some(_) => vec![entry(resource.plural, &singular, &[]), entry(&endpoint.name(), "", &[verb.name()])],
            None => vec![entry(resource.plural, &singular, &[verb.name()])],
        }
    };
    json!({
        "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{}/{version}", group.name),
        "resources": group.endpoints.iter().flat_map(entries).collect::<Vec<_>>(),
    })
}
