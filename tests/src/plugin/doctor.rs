use anyhow::Result;
use berth_testbed::objects::{self, named, with};
use berth_testbed::{Cluster, Release, crds, wait_for};
use serde_json::{Value, json};

use super::{plugin, viewer};
use crate::api_server;

/// Waits for a check to have this status, and returns its message and whether the command succeeded.
fn await_check(kubeconfig: &std::path::Path, [topic, subject, status]: [&str; 3]) -> Result<(String, bool)> {
    wait_for(&format!("{topic} of {subject} to be {status}"), || {
        let output = plugin(kubeconfig, &["doctor", "-o", "json"])?.output()?;
        let findings: Value = serde_json::from_slice(&output.stdout)?;
        let is_it = |it: &&Value| [&it["topic"], &it["subject"], &it["status"]] == [topic, subject, status];
        let found = findings["checks"].as_array().into_iter().flatten().find(is_it);
        Ok(found.map(|check| (check["message"].to_string(), output.status.success())))
    })
}

#[track_caller]
fn assert_finds(cluster: &Cluster, check: [&str; 3], words: &str) -> Result<()> {
    let (message, has_succeeded) = await_check(&cluster.kubeconfig(), check)?;
    assert!(message.contains(words), "{message}");
    assert!(check[2] != "Failed" || !has_succeeded);
    Ok(())
}

#[test]
fn it_passes_the_chart_and_finds_each_thing_that_is_then_broken() -> Result<()> {
    let cluster = api_server("plugin-doctor", &crds::under_test()?)?;
    let admin = &cluster.admin;
    assert_finds(&cluster, ["leader", "berth-quota", "Absent"], "not installed")?;
    let release = Release::install_with(&cluster, "berth-system", &["job.enabled=true"])?;
    release.deployments.iter().try_for_each(|deployment| admin.create(deployment).map(drop))?;
    assert_finds(&cluster, ["leader", "berth-ttl", "Failed"], "0 ready replicas")?;
    let programs = ["berth-quota", "berth-ttl", "berth-eviction", "berth-job"];
    let mut replicas = programs.into_iter().map(|binary| release.start(binary, &[])).collect::<Result<Vec<_>>>()?;
    release.await_webhook("default")?;
    for program in programs {
        ["leader", "CRDs", "permissions"]
            .into_iter()
            .try_for_each(|topic| assert_finds(&cluster, [topic, program, "Ok"], ""))?;
    }
    assert!(await_check(&cluster.kubeconfig(), ["webhook", "berth-quota", "Ok"])?.1);
    let (own, has_succeeded) =
        await_check(&viewer(&cluster, "member", "default", &["jobs"])?, ["permissions", "you", "Warning"])?;
    assert!(own.contains("workloads.kueue.x-k8s.io") && has_succeeded, "{own}");

    let held = json!({"holderIdentity": "kueue-0", "leaseDurationSeconds": 600, "renewTime": objects::now(0).replace('Z', ".000000Z")});
    admin.create(&with(objects::lease("default", "c1f6bfd2.kueue.x-k8s.io"), json!({"spec": held})))?;
    assert_finds(&cluster, ["upstream", "berth-quota", "Warning"], "kueue-0")?;
    let metadata =
        json!({"name": "karmada", "labels": {"app": "karmada-controller-manager", "app.kubernetes.io/name": "k"}});
    let karmada = admin.create(&with(release.deployments[0].clone(), json!({"metadata": metadata})))?;
    assert_finds(&cluster, ["upstream", "berth-eviction", "Failed"], "-gracefulEviction")?;
    let container = json!({"name": "k", "image": "k", "command": ["k", "--controllers", "*,-gracefulEviction"]});
    karmada.patch(json!({"spec": {"template": {"spec": {"containers": [container]}}}}))?;
    assert_finds(&cluster, ["upstream", "berth-eviction", "Ok"], "does not run")?;

    admin.handle(&named("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "berth-system-ttl")).delete()?;
    assert_finds(&cluster, ["permissions", "berth-ttl", "Failed"], "delete jobs.batch")?;
    admin.handle(&objects::definition("jobs.batch.volcano.sh")).delete()?;
    assert_finds(&cluster, ["CRDs", "berth-job", "Failed"], "jobs.batch.volcano.sh")?;
    drop(replicas.remove(0));
    assert_finds(&cluster, ["webhook", "berth-quota", "Failed"], "failed calling webhook")
}
