//! The rules of clean-up that bear on one namespace, as its tenants may see them.

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::meta::Metadata;
use berth_api::{Name, Verbatim};
use berth_core::container_flags::flag_values;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::policy::{NAME_LABEL, Policy};

/// What stands for the name of a policy that cannot be read, which may be about any namespace.
const UNREADABLE_NAME: &str = "unreadable";

/// All that decides when the work of one namespace is deleted, besides that work itself. It names no other namespace.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceRules {
    /// The CleanupPolicies that select the namespace, each as if it selected no other.
    pub policies: Vec<Value>,
    /// What each running Deployment of berth-ttl covers there.
    pub cleaners: Vec<CleanerScope>,
    /// The spec of the ledger's summary record, if there is one.
    pub ledger: Option<Value>,
}

/// What the flags of one berth-ttl let it delete in one namespace.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CleanerScope {
    /// False under `--dry-run`, or if `--namespace` names only others.
    pub deletes: bool,
    pub ignored_kinds: Vec<String>,
}

impl CleanerScope {
    pub fn of(deployment: &Value, namespace: &Name) -> Self {
        let namespaces = flag_values(deployment, "namespace");
        let is_dry_run = flag_values(deployment, "dry-run").pop() == Some("true");
        Self {
            deletes: !is_dry_run && (namespaces.is_empty() || namespaces.contains(&namespace.as_str())),
            ignored_kinds: flag_values(deployment, "ignore-kinds").into_iter().map(String::from).collect(),
        }
    }
}

/// A policy as the tenants of a namespace may see it, or `None` if it has no bearing on them. One that cannot be read holds
/// every policy, so it is given without its name and spec.
pub fn policy_for_namespace(stored: &Verbatim, namespace: &Metadata) -> Option<Value> {
    let policy = Policy::read(stored.read());
    let (name, spec) = match &policy.rules {
        Ok(rules) if rules.selects_namespace(&namespace.name, &namespace.labels) => {
            let mut spec = stored.read::<Value>().ok()?["spec"].take();
            spec["namespaceSelector"] = json!({"matchLabels": {NAME_LABEL: namespace.name}});
            (&*stored.metadata.name, spec)
        }
        Err(_) if !policy.dry_run => (UNREADABLE_NAME, json!({"withheld": true})),
        _ => return None,
    };
    let (api_version, kind) = (CLEANUP_POLICY.api_version, CLEANUP_POLICY.name);
    Some(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen_by_team(spec: Value) -> Option<Value> {
        let labels = json!({NAME_LABEL: "team", "tier": "gold"});
        let namespace = serde_json::from_value(json!({"name": "team", "labels": labels})).unwrap();
        let metadata = json!({"name": "for-rivals", "annotations": {"note": "rivals"}});
        let stored = Verbatim::new(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap();
        policy_for_namespace(&stored, &namespace)
    }

    #[test]
    fn a_tenant_sees_only_the_policies_of_its_namespace_and_no_other_in_them() {
        let naming = |values: &[&str]| {
            let requirement = json!({"key": NAME_LABEL, "operator": "In", "values": values});
            json!({"afterFailed": "1h", "namespaceSelector": {"matchExpressions": [requirement]}})
        };
        let own = json!({"afterFailed": "1h", "namespaceSelector": {"matchLabels": {NAME_LABEL: "team"}}});
        let by_tier = |tier| json!({"afterFailed": "1h", "namespaceSelector": {"matchLabels": {"tier": tier}}});
        for spec in [naming(&["team", "rivals"]), by_tier("gold"), json!({"afterFailed": "1h"})] {
            let seen = seen_by_team(spec).unwrap();
            assert_eq!((&seen["spec"], &seen["metadata"]), (&own, &json!({"name": "for-rivals"})));
        }
        for spec in [naming(&["rivals"]), by_tier("tin"), json!({"afterFailed": "soon", "dryRun": true})] {
            assert_eq!(seen_by_team(spec), None);
        }
    }

    #[test]
    fn a_policy_that_cannot_be_read_stays_unreadable_and_nameless() {
        let seen = seen_by_team(json!({"afterFailed": "when rivals say"})).unwrap().to_string();
        assert!(!seen.contains("rivals"), "{seen}");
        assert!(Policy::read(Verbatim::new(&seen).unwrap().read()).error().is_some());
    }
}
