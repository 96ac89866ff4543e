//! The Secret of the `ssh` plugin, which the chart lets berth-job create and nothing else.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::Faults;
use berth_testbed::objects::with_spec;
use serde_json::{Value, json};

use super::*;

const NOT_ITS_OWN: &str = "one of that name exists, and was not created for this Job";

/// The spec of a Job with keys of its own, which saves generating them.
fn with_given_keys(replicas: u32) -> Value {
    with(workers(replicas, &[]), json!({"plugins": {"ssh": ["--ssh-private-key=private", "--ssh-public-key=public"]}}))
}

fn secret(run: &Run) -> Handle {
    run.object("v1", "Secret", "-ssh")
}

fn decoded(data: &Value) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(data.as_str().unwrap_or_default())?)?)
}

fn create_secret(scope: &Scope, name: &str, metadata: Value) -> Result<Handle> {
    let fields = json!({"metadata": metadata, "stringData": {"id_rsa": "earlier"}});
    scope.admin.create(&with(named("v1", "Secret", scope.name, name), fields))
}

#[test]
fn the_key_pair_belongs_together_outlasts_a_restart_and_a_suspension_and_goes_with_the_job() -> Result<()> {
    let (scope, _replica) = started("job-ssh")?;
    let run = Run::running(&scope, "run", with(workers(1, &[]), json!({"plugins": {"ssh": ["--no-root"]}})), 1)?;
    run.job.wait_event("BadPluginArguments")?;
    let data = secret(&run).get()?["data"].take();
    let (private, public) = (decoded(&data["id_rsa"])?, decoded(&data["authorized_keys"])?);
    assert!(private.starts_with("-----BEGIN RSA PRIVATE KEY-----") && data["id_rsa.pub"] == data["authorized_keys"]);
    let private = STANDARD.decode(private.lines().filter(|line| !line.starts_with('-')).collect::<String>())?;
    let public = STANDARD.decode(public.trim_start_matches("ssh-rsa ").trim_end())?;
    let (head, modulus) = public.split_at(public.len() - 256);
    assert_eq!(head, b"\0\0\0\x07ssh-rsa\0\0\0\x03\x01\0\x01\0\0\x01\x01\0");
    assert!(private.windows(256).any(|bytes| bytes == modulus));

    run.command("RestartJob")?;
    run.await_running(1, 1)?;
    run.command("AbortJob")?;
    run.job.wait("its clean-up", |job| {
        state(job, "phase") == "Aborted" && job["status"]["controlledResources"].is_null()
    })?;
    run.command("ResumeJob")?;
    run.await_running(1, 1)?;
    // A full ResourceQuota hides the Secret from a dry run.
    let full = with_spec("v1", "ResourceQuota", scope.name, "secrets", json!({"hard": {"secrets": "1"}}));
    scope.admin.create(&full)?.wait("its status", |it| it["status"]["used"]["secrets"].is_string())?;
    run.edit_task(0, json!({"replicas": 2}))?;
    run.await_running(2, 1)?;
    assert_eq!(secret(&run).get()?["data"], data);

    run.job.delete()?;
    secret(&run).wait_gone()?;
    run.object("v1", "ConfigMap", "-ssh-hosts").wait_gone()
}

#[test]
fn a_secret_that_was_not_created_for_the_job_is_reported_and_waited_for() -> Result<()> {
    let (scope, _replica) = started("job-ssh-taken")?;
    let await_own_keys = |run: &Run| {
        run.await_running(1, 0)?;
        let secret = secret(run).get()?;
        assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], uid(&run.job)?);
        assert_eq!(decoded(&secret["data"]["id_rsa"])?, "private");
        anyhow::Ok(())
    };
    let strangers = create_secret(&scope, "run-ssh", json!({}))?;
    let run = Run::new(&scope, "run", with_given_keys(1))?;
    assert!(run.await_reason("PluginError")?.contains(NOT_ITS_OWN) && run.pods()?.is_empty());
    run.job.wait_event("PluginError")?;
    strangers.delete()?;
    await_own_keys(&run)?;

    // The Secret of a deleted Job of the same name, whose collection a finalizer delays.
    secret(&run).patch(json!({"metadata": {"finalizers": ["example.com/slow"]}}))?;
    run.job.delete()?;
    run.object("v1", "ConfigMap", "-ssh-hosts").wait_gone()?;
    let run = Run::new(&scope, "run", with_given_keys(1))?;
    assert!(run.await_reason("PluginError")?.contains(NOT_ITS_OWN));
    secret(&run).patch(json!({"metadata": {"finalizers": null}}))?;
    await_own_keys(&run)?;

    // Velero restores each object with its labels and without its owner.
    let restore = json!({"velero.io/restore-name": "monday"});
    let annotations = run.job.get()?["metadata"]["annotations"].take();
    scope.release.cluster.run("kubectl", &["delete", "vcjob", "run", "-n", scope.name, "--cascade=orphan"])?;
    let metadata = json!({"metadata": {"labels": restore, "annotations": annotations}});
    let run = Run::create(scope.admin, &with(volcano_job(scope.name, "run", with_given_keys(1)), metadata))?;
    assert!(run.await_reason("PluginError")?.contains("run-ssh-hosts: one of that name exists"));
    run.object("v1", "ConfigMap", "-ssh-hosts").delete()?;
    run.job.wait("the next object in its way", |job| state(job, "message").contains(NOT_ITS_OWN))?;
    let leftovers =
        ["delete", "pods,configmaps,secrets", "-n", scope.name, "-l", "volcano.sh/job-name", "--wait=false"];
    scope.release.cluster.run("kubectl", &leftovers)?;
    await_own_keys(&run)
}

#[test]
fn a_secret_is_kept_across_a_kill_after_every_write_and_from_an_earlier_controller() -> Result<()> {
    let scope = Scope::new("job-ssh-killed")?;
    let killed = Run::new(&scope, "killed", with_given_keys(1))?;
    for _ in 0..10 {
        if secret(&killed).find()?.is_some() {
            break;
        }
        let faults = Faults { most_writes: Some(1), ..Faults::default() };
        let (mut replica, proxy) =
            scope.release.start_with_faults("berth-job", &[&scope.flag, "--leader-elect=false"], faults)?;
        wait_until("a write", || Ok(proxy.answered_writes() > 0))?;
        replica.process.kill()?;
    }
    let created = uid(&secret(&killed))?;
    assert!(killed.pods()?.is_empty() && killed.job.get()?["status"]["controlledResources"].is_null());

    let begun = Run::new(&scope, "begun", with_given_keys(1))?;
    let owner = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "begun", "uid": uid(&begun.job)?, "controller": true});
    create_secret(&scope, "begun-ssh", json!({"ownerReferences": [owner]}))?;
    begun.job.patch_status(json!({"state": {"phase": "Pending"}, "controlledResources": {"plugin-ssh": "ssh"}}))?;

    let _replica = start(&scope)?;
    killed.await_running(1, 0)?;
    begun.await_running(1, 0)?;
    assert_eq!(uid(&secret(&killed))?, created);
    assert_eq!(decoded(&secret(&begun).get()?["data"]["id_rsa"])?, "earlier");
    begun.object("v1", "ConfigMap", "-ssh-hosts").get().map(drop)
}
