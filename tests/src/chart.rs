use std::collections::BTreeSet;

use anyhow::Result;
use berth_testbed::{Release, crds};
use serde_json::json;

#[test]
fn the_committed_crds_are_those_of_the_rust_types() -> Result<()> {
    assert!(crds::stored(&crds::directory())? == crds::generated()?, "deploy/crds is stale; run `cargo xtask codegen`");
    Ok(())
}

#[test]
fn each_controller_has_two_replicas_and_its_own_switch() -> Result<()> {
    let everything = Release::render("berth", &[])?;
    let deployments = everything.iter().filter(|object| object["kind"] == "Deployment");
    assert_eq!(deployments.map(|deployment| &deployment["spec"]["replicas"]).collect::<Vec<_>>(), [2, 2, 2]);
    for controller in ["ttl", "eviction", "quota"] {
        let mut others = everything.clone();
        others.retain(|object| object["metadata"]["name"] != format!("berth-{controller}"));
        assert_eq!(everything.len() - others.len(), if controller == "quota" { 10 } else { 6 });
        assert_eq!(Release::render("berth", &[&format!("{controller}.enabled=false")])?, others);
    }
    Ok(())
}

#[test]
fn no_rule_has_a_wildcard_or_reaches_a_secret_but_the_webhooks_own() -> Result<()> {
    for (values, expected) in [
        (&[][..], vec![json!(["berth-quota"])]),
        (&["quota.webhook.certSecret=mine"], vec![]),
        (&["quota.webhook.enabled=false"], vec![]),
    ] {
        let objects = Release::render("berth", values)?;
        let roles: Vec<_> = objects.iter().filter(|it| it["rules"].is_array()).collect();
        assert_eq!(roles.len(), 6);
        let mut secrets = Vec::new();
        for role in roles {
            assert!(!role["rules"].to_string().contains('*'), "{role}");
            for rule in role["rules"].as_array().into_iter().flatten().filter(|it| it.to_string().contains("secrets")) {
                assert_eq!(role["kind"], "Role");
                secrets.push(rule["resourceNames"].clone());
            }
        }
        assert_eq!(secrets, expected);
    }
    Ok(())
}

#[test]
fn the_right_to_delete_follows_the_kinds_and_namespaces_that_are_enabled() -> Result<()> {
    let deletable = |values: &[&str]| -> Result<Vec<String>> {
        let mut found = Vec::new();
        for role in Release::render("berth", &[&["quota.enabled=false"], values].concat())? {
            for rule in role["rules"].as_array().into_iter().flatten().filter(|rule| rule["verbs"][2] == "delete") {
                let parts = [&role["metadata"]["namespace"], &rule["apiGroups"][0], &rule["resources"][0]];
                found.push(parts.map(|part| part.as_str().unwrap_or("*")).join("/"));
            }
        }
        Ok(found)
    };
    let usual = deletable(&[])?;
    let known = berth_core::lifecycle::known_kinds().iter().filter(|(kind, _)| kind.name != "Pod");
    let known: BTreeSet<_> = known.map(|(kind, _)| format!("*/{}/{}", kind.group(), kind.plural)).collect();
    assert_eq!(BTreeSet::from_iter(usual.clone()), known);

    let changes = ["ttl.kinds.pods=true", r"ttl.kinds.jobs\.batch=false", "ttl.namespaces={a,b}"];
    let changed = deletable(&changes)?;
    assert_eq!(changed.len(), 2 * usual.len());
    assert!(
        changed.contains(&"b//pods".into())
            && !changed.iter().any(|it| it.starts_with('*') || it.ends_with("/batch/jobs"))
    );
    assert!(json!(Release::render("berth", &changes)?).to_string().contains(r#""--ignore-kinds=jobs.batch""#));
    Ok(())
}
