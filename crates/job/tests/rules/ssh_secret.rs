//! Whose Secret has the name of a Job's SSH Secret, and when to look for it, without the right to read it.

use berth_job_rules::SecretDryRun::{Accepted, AlreadyExists, Forbidden};

use crate::cluster::Cluster;
use crate::*;

fn spec(arguments: &[&str]) -> Value {
    json!({"tasks": [task("w", 2)], "plugins": {"ssh": arguments}})
}

fn secret_of(job: &Value) -> Box<SshSecret> {
    made_by(engine(Scheduler::Default), job).ssh_secret.unwrap()
}

fn with_plugin_listed(job: Value) -> Value {
    with(job, json!({"status": {"controlledResources": {"plugin-ssh": "ssh"}}}))
}

fn config_map(secret: &SshSecret) -> Value {
    let Ok(EnsureStep::Create(config_map)) = secret.config_map.ensure(None) else { unreachable!() };
    config_map
}

#[track_caller]
fn assert_waits<T: std::fmt::Debug>(result: Result<T, berth_job_rules::CreationError>, words: &str) {
    let error = format!("{:?}", result.unwrap_err());
    assert!(error.contains("PluginError") && error.contains(words), "{error}");
}

#[test]
fn a_secret_is_the_jobs_own_only_if_its_config_map_or_its_status_says_so() {
    let new = secret_of(&job(spec(&[])));
    let record = config_map(&new);
    assert!(new.needs_dry_run(None) && new.needs_dry_run(Some(&record)));
    assert_eq!(new.must_create(None, Accepted), Ok(true));
    assert_eq!(new.must_create(Some(&record), Accepted), Ok(true), "after a crash before the creation");
    assert_eq!(new.must_create(Some(&record), AlreadyExists), Ok(false), "after a crash that followed it");
    assert_waits(new.must_create(None, AlreadyExists), "was not created for this Job");

    let of_earlier_job = secret_of(&with(job(spec(&[])), json!({"metadata": {"uid": "u0"}})));
    assert_waits(new.config_map.ensure(Some(&config_map(&of_earlier_job))), "does not own it");

    let taken_over = secret_of(&with_plugin_listed(job(spec(&[]))));
    assert_eq!(taken_over.must_create(None, AlreadyExists), Ok(false));
    assert_eq!(taken_over.must_create(None, Accepted), Ok(true));
}

#[test]
fn a_forbidden_dry_run_holds_back_only_a_job_whose_secret_is_not_known_to_exist() {
    let (new, running) = (secret_of(&job(spec(&[]))), secret_of(&with_plugin_listed(job(spec(&[])))));
    let record = config_map(&new);
    assert_waits(new.must_create(Some(&record), Forbidden("exceeded quota".into())), "exceeded quota");
    assert_eq!(running.must_create(Some(&record), Forbidden("exceeded quota".into())), Ok(false));
}

#[test]
fn an_edit_of_the_keys_waits_for_the_old_secret_to_be_deleted() {
    let given = |key| secret_of(&with_plugin_listed(job(spec(&["--ssh-private-key", key, "--ssh-public-key=b"]))));
    for earlier in [secret_of(&job(spec(&[]))), given("old")] {
        let record = config_map(&earlier);
        assert_waits(given("new").must_create(Some(&record), AlreadyExists), "holds other keys");
        assert_eq!(given("new").must_create(Some(&record), Accepted), Ok(true));
    }
}

#[test]
fn the_status_lists_the_plugin_only_once_the_secret_is_known_and_through_an_invalid_edit() {
    let listed = |cluster: &Cluster| cluster.status()["controlledResources"].clone();
    let mut cluster = Cluster::running(json!({"tasks": [task("w", 1)], "plugins": {"env": []}}));
    cluster.refuses_auxiliary_objects = true;
    cluster.patch_job(json!({"metadata": {"generation": 2}, "spec": {"plugins": {"ssh": []}}}));
    cluster.wait(5);
    assert_eq!(listed(&cluster), json!({"plugin-env": "env"}));
    cluster.refuses_auxiliary_objects = false;
    cluster.wait(35);
    assert_eq!(listed(&cluster), json!({"plugin-env": "env", "plugin-ssh": "ssh"}));
    assert_waits(cluster.ssh_secrets.last().unwrap().must_create(None, AlreadyExists), "was not created");

    cluster.patch_job(json!({"metadata": {"generation": 3}, "spec": {"minAvailable": 9}}));
    cluster.wait(2);
    assert_eq!((cluster.reason(), &listed(&cluster)["plugin-ssh"]), ("InvalidSpec", &json!("ssh")));
}

#[test]
fn the_secret_is_looked_for_ever_less_often_while_a_pod_is_pending_on_its_node() {
    let mut cluster = Cluster::created(spec(&[]));
    let checks_after = |cluster: &mut Cluster, seconds| {
        cluster.wait(seconds);
        cluster.ssh_secrets.len()
    };
    cluster.patch_pod("w-0", json!({"spec": {"nodeName": "node"}}));
    // The pod was created one second ago, so these are its seconds 29, 30, 59, 60, 119 and 120.
    assert_eq!([28, 1, 29, 1, 59, 1].map(|seconds| checks_after(&mut cluster, seconds)), [1, 2, 2, 3, 3, 4]);
    let record = config_map(&cluster.ssh_secrets[0]);
    assert!(cluster.ssh_secrets[3].needs_dry_run(Some(&record)));

    cluster.start_all_but(&[]);
    assert_eq!(checks_after(&mut cluster, 300), 4);
    cluster.restart_controller();
    assert_eq!(checks_after(&mut cluster, 1), 5);
    assert!(!cluster.ssh_secrets[4].needs_dry_run(Some(&record)), "no pod needs the Secret");
}
