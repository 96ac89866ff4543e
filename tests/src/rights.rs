//! Compares the rights that the chart grants with those that SECURITY.md explains.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_testbed::{CONTROLLERS, Release, workspace};
use serde_json::Value;

/// Rights, each as `VERB RESOURCE.GROUP/SUBRESOURCE`.
type Rights = BTreeSet<String>;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

/// The rights of every role that is bound to this ServiceAccount.
fn granted(objects: &[Value], account: &str) -> Rights {
    let bindings = objects.iter().filter(|it| items(&it["subjects"]).any(|subject| subject["name"] == account));
    let roles = bindings.flat_map(|binding| {
        let role = &binding["roleRef"];
        objects.iter().filter(move |it| it["kind"] == role["kind"] && it["metadata"]["name"] == role["name"])
    });
    let mut rights = Rights::new();
    for rule in roles.flat_map(|role| items(&role["rules"])) {
        for (group, resource) in
            texts(&rule["apiGroups"]).flat_map(|it| texts(&rule["resources"]).map(move |r| (it, r)))
        {
            let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
            let name = format!("{plural}.{group}");
            rights.extend(
                texts(&rule["verbs"]).map(|verb| format!("{verb} {}{subresource}", name.trim_end_matches('.'))),
            );
        }
    }
    rights
}

/// The rights in the table under this heading.
fn explained(page: &str, heading: &str) -> Result<Rights> {
    let section =
        page.split("\n#").find(|it| it.starts_with(&format!("## {heading}\n"))).context("a section is missing")?;
    let mut rights = Rights::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split(" | ").collect();
        for resource in cells[0].split('`').skip(1).step_by(2) {
            rights.extend(cells[1].split(", ").map(|verb| format!("{verb} {resource}")));
        }
    }
    Ok(rights)
}

#[test]
fn the_security_page_lists_exactly_the_rights_that_the_chart_grants() -> Result<()> {
    let page = std::fs::read_to_string(workspace().join("SECURITY.md"))?;
    // The kinds that berth-ttl deletes are one row there, and have a test of their own.
    let everything = "job.enabled=true,job.scheduler=volcano,metrics.secure=true,ttl.kinds=null";
    let objects = Release::render("berth", &[everything])?;
    for controller in CONTROLLERS {
        let (granted, explained) =
            (granted(&objects, controller), &explained(&page, "Every controller")? | &explained(&page, controller)?);
        assert!(granted == explained, "{controller} differs in {:?}", &granted ^ &explained);
    }
    Ok(())
}

#[test]
fn in_observe_mode_berth_quota_writes_nothing_of_kueue_s() -> Result<()> {
    let mut writes = granted(&Release::render("berth", &["quota.mode=observe"])?, "berth-quota");
    writes.retain(|right| !["get ", "list ", "watch "].iter().any(|verb| right.starts_with(verb)));
    let expected = [
        "create events",
        "create leases.coordination.k8s.io",
        "create usagerecords.berth.dev",
        "patch budgets.berth.dev/status",
        "patch usagerecords.berth.dev",
        "update leases.coordination.k8s.io",
    ];
    assert_eq!(Vec::from_iter(writes), expected);
    Ok(())
}
