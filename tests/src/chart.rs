use anyhow::Result;
use berth_testbed::{Release, crds};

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
        assert_eq!(others.len() * 3, everything.len() * 2);
        assert_eq!(Release::render("berth", &[&format!("{controller}.enabled=false")])?, others);
    }
    Ok(())
}

#[test]
fn no_rule_has_a_wildcard_or_reaches_secrets() -> Result<()> {
    let objects = Release::render("berth", &[])?;
    let rules: Vec<_> = objects.iter().filter_map(|object| object.get("rules")).map(ToString::to_string).collect();
    assert_eq!(rules.len(), 6);
    for rules in rules {
        assert!(!rules.contains('*') && !rules.contains("secrets"), "{rules}");
    }
    Ok(())
}
