//! Tests that a controller's cache is either up to date, or known not to be.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_testbed::objects::{self, condition, is_true, true_condition, with};
use berth_testbed::{Cluster, Faults, Proxy, Release, Silence, copy_name, crds, wait_until};
use serde_json::json;

use crate::{Scope, complete, restorable, team};

const NO_ELECTION: &str = "--leader-elect=false";
/// The flag for control planes without a garbage collector, where a foreground deletion never ends.
const IN_BACKGROUND: &str = "--propagation-policy=background";

#[test]
fn changes_lost_with_an_expired_watch_are_found_by_a_new_list() -> Result<()> {
    let scope = Scope::new("expired")?;
    let (replica, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&scope.flag])?;
    scope.await_ttl_pass()?;
    proxy.set(Faults { hold_watches: Some("jobsets"), ..Faults::default() });
    let due = scope.finished_job_set("due", 0, 5)?;
    proxy.set(Faults { hold_watches: Some("jobsets"), expire_watches: Some("jobsets"), ..Faults::default() });
    due.wait_gone()?;
    assert!(replica.metric("berth_watch_restarts_total", &[r#"kind="JobSet""#, r#"reason="expired""#])? >= 1.0);
    proxy.set(Faults::default());
    scope.await_ttl_pass()
}

#[test]
fn the_watch_of_a_built_in_kind_expires_too() -> Result<()> {
    let scope = Scope::new("expired-jobs")?;
    let (replica, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&scope.flag])?;
    scope.await_ttl_pass()?;
    proxy.set(Faults { expire_watches: Some("batch/v1/"), ..Faults::default() });
    let labels = [r#"kind="Job""#, r#"reason="expired""#];
    wait_until("a 410", || Ok(replica.metric("berth_watch_restarts_total", &labels).is_ok_and(|count| count >= 1.0)))
}

#[test]
fn late_crds_are_picked_up_and_an_unreadable_object_harms_only_itself() -> Result<()> {
    let cluster = Cluster::start_api_server("late-crds")?;
    let (admin, release) = (&cluster.admin, Release::install(&cluster, "late")?);
    let start_ttl = || release.start("berth-ttl", &[IN_BACKGROUND]);
    let (mut ttl, eviction) = (start_ttl()?, release.start("berth-eviction", &[NO_ELECTION])?);
    let not_found = |verb: &str| eviction.metric("berth_api_requests_total", &[verb, r#"code="404""#]);
    wait_until("discovery to be asked again", || Ok(not_found(r#"verb="get""#)? >= 3.0))?;
    assert_eq!(not_found(r#"verb="list""#)?, 2.0, "each kind of binding is listed once");

    crds::install(admin, &crds::without_schemas()?)?;
    let bad = admin
        .create(&with(objects::job_set("late", "bad", 0), json!({"spec": {"ttlSecondsAfterFinished": "soon"}})))?;
    complete(&bad, 60)?;
    bad.wait_event("Undecodable")?;
    let sweep = |name| {
        let good = admin.create(&objects::job_set("late", name, 0))?;
        complete(&good, 60)?;
        good.wait_gone()
    };
    sweep("seen-by-watch")?;
    ttl.process.terminate()?;
    let ttl = start_ttl()?;
    sweep("seen-after-list")?;
    assert_eq!(ttl.metric("berth_undecodable_objects_total", &[])?, 1.0);
    bad.patch(json!({"spec": {"ttlSecondsAfterFinished": 0}}))?;
    bad.wait_gone()?;

    let newer = json!({"gracePeriodSeconds": 3600, "addedInALaterKarmada": {"keep": [1, 2]}});
    let expiring = with(objects::eviction_task("b"), json!({"creationTimestamp": objects::now(-700)}));
    let wide =
        admin.create(&objects::binding("", "wide", json!([with(objects::eviction_task("a"), newer), expiring])))?;
    let event = wide.wait_event("EvictWorkloadFromClusterSucceed")?;
    assert_eq!(event["source"]["component"], "cluster-resource-binding-graceful-eviction-controller");
    let tasks = wide.get()?["spec"]["gracefulEvictionTasks"].take();
    assert_eq!((&tasks[0]["addedInALaterKarmada"], &tasks[1]), (&json!({"keep": [1, 2]}), &json!(null)));
    Ok(())
}

#[test]
fn watches_recover_within_45_seconds_of_every_connection_going_silent() -> Result<()> {
    // With leader election, the Lease's requests notice the silence first. Without it, a watch has to.
    let (elected, alone) = (Scope::new("silent-elected")?, Scope::new("silent-alone")?);
    let (_leader, first) = elected.release.start_behind_proxy("berth-ttl", &[&elected.flag])?;
    let (replica, second) = alone.release.start_behind_proxy("berth-ttl", &[&alone.flag, NO_ELECTION])?;
    [&elected, &alone].into_iter().try_for_each(Scope::await_ttl_pass)?;

    [&first, &second].into_iter().for_each(|proxy| proxy.silence(Silence::All));
    let silenced = Instant::now();
    [&elected, &alone].into_iter().try_for_each(Scope::await_ttl_pass)?;
    assert!(silenced.elapsed() < Duration::from_secs(45), "{:?}", silenced.elapsed());
    assert_eq!(replica.metric("berth_api_requests_total", &[r#"verb="delete""#, r#"code="none""#])?, 0.0);
    Ok(())
}

#[test]
fn a_timeout_stops_no_job_whose_readiness_a_silent_watch_has_hidden() -> Result<()> {
    let (cluster, _turn) = restorable()?;
    let (admin, release) = (&cluster.admin, Release::install(cluster, "blind-system")?);
    team(admin, "blind", "1")?;
    let config = cluster.scratch().join("blind.yaml");
    let header = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration";
    std::fs::write(&config, format!("{header}\nwaitForPodsReady: {{timeout: 10s}}"))?;
    let flags = [NO_ELECTION, &format!("--config={}", config.display())];
    let (_replica, proxy) = release.start_behind_proxy("berth-quota", &flags)?;
    let job = admin.create(&objects::queued_job("blind", "healthy", "1", "ready"))?;
    job.wait("its start", |it| it["spec"]["suspend"] == false)?;

    proxy.silence(Silence::Watches);
    job.patch_status(json!({"startTime": objects::now(0), "active": 1, "ready": 1}))?;
    let workload = admin.handle(&admin.list(objects::KUEUE, "Workload", "blind")?[0]);
    let decided = workload.wait("a decision", |it| is_true(it, "PodsReady") || is_true(it, "Evicted"))?;
    assert!(condition(&decided, "Evicted").is_null(), "{decided}");
    Ok(())
}

/// Asserts that each of three pages was refused once, and requested again no sooner than `Retry-After` said.
#[track_caller]
fn assert_each_page_was_asked_for_twice(proxy: &Proxy) {
    let mut reads = proxy.reads();
    reads.retain(|read| read.uri.contains("/throttled/jobsets?"));
    assert_eq!(reads.iter().map(|read| read.was_throttled).collect::<Vec<_>>(), [true, false].repeat(3), "{reads:?}");
    for pair in reads.chunks(2) {
        assert!(pair[0].uri == pair[1].uri && pair[1].at.duration_since(pair[0].at).as_secs() >= 1, "{pair:?}");
    }
}

#[test]
fn a_page_that_gets_429_is_asked_for_again() -> Result<()> {
    let (cluster, _turn) = restorable()?;
    let (admin, release) = (&cluster.admin, Release::install(cluster, "throttled")?);
    let first = admin.create(&objects::job_set("throttled", &copy_name("running", 0), 0))?.get()?;
    cluster.multiply(&first, 501)?;
    let last = admin.create(&objects::job_set("throttled", "the-last", 0))?;
    complete(&last, 60)?;
    let faults = Faults { throttle_reads: Some("/jobsets"), ..Faults::default() };

    let (kubeconfig, proxy) = cluster.kubeconfig_behind_proxy(faults.clone())?;
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    assert!(cluster.run("kubectl-berth", &["get", "jobsets", "-n", "throttled", &kubeconfig])?.contains("the-last"));
    assert_each_page_was_asked_for_twice(&proxy);

    let (_replica, proxy) =
        release.start_with_faults("berth-ttl", &["--namespace=throttled", IN_BACKGROUND], faults)?;
    last.wait_gone()?;
    assert_each_page_was_asked_for_twice(&proxy);
    cluster.remove_all(&first)
}

#[test]
fn the_webhook_asks_again_for_what_gets_429() -> Result<()> {
    let (cluster, _turn) = restorable()?;
    let (admin, release) = (&cluster.admin, Release::install_with(cluster, "patient-system", &[])?);
    admin.create(&objects::namespace("patient"))?;
    let parent = admin.create(&objects::job_set("patient", "parent", 0))?.get()?;
    let faults = Faults { throttle_reads: Some("/jobsets/parent"), ..Faults::default() };
    let (_replica, proxy) = release.start_with_faults("berth-quota", &[NO_ELECTION], faults)?;
    release.await_webhook("patient")?;

    let owner = json!({
        "apiVersion": parent["apiVersion"], "kind": "JobSet", "name": "parent", "uid": parent["metadata"]["uid"],
        "controller": true,
    });
    let child =
        with(objects::queued_job("patient", "child", "1", "ready"), json!({"metadata": {"ownerReferences": [owner]}}));
    let outcome = admin.dry_run_create(&child);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let configurations = admin.list("admissionregistration.k8s.io/v1", kind, "")?;
        configurations.iter().try_for_each(|configuration| admin.handle(configuration).delete())?;
    }
    assert!(proxy.reads().iter().any(|read| read.was_throttled));
    outcome.map(drop)
}

#[test]
fn a_page_of_huge_objects_is_never_held_whole() -> Result<()> {
    const MEGABYTES: u8 = 64;
    let (cluster, _turn) = restorable()?;
    let release = Release::install(cluster, "huge")?;
    let peak = || release.start("berth-ttl", &["--namespace=huge", NO_ELECTION])?.process.cost().map(|it| it.peak_mib);
    let without = peak()?;
    let mut job = objects::job("huge", "", "1", "ready");
    job["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["x".repeat(1 << 20)]);
    for number in 0..MEGABYTES {
        job["metadata"]["name"] = json!(format!("job-{number}"));
        cluster.admin.create(&job)?;
    }
    let growth = peak()? - without;
    cluster.remove_all(&job)?;
    assert!(growth < f64::from(MEGABYTES / 2), "{growth} MiB");
    Ok(())
}

#[test]
fn after_a_restore_of_etcd_quota_follows_what_was_restored() -> Result<()> {
    let (cluster, _turn) = restorable()?;
    let (admin, queue) = (&cluster.admin, team(&cluster.admin, "restored", "4")?);
    let replica = Release::install(cluster, "restored-system")?.start("berth-quota", &[NO_ELECTION])?;
    let submit = |name| admin.create(&objects::workload("restored", name, "4"));
    let finished = json!({"conditions": [true_condition("Finished", "Succeeded", 0)]});
    let first = submit("first")?;
    first.wait("its admission", |it| is_true(it, "Admitted"))?;
    cluster.back_up()?;

    // Advance the resourceVersion far enough that the restored etcd does not reach these versions again.
    (0..300).try_for_each(|turn| queue.patch(json!({"metadata": {"labels": {"turn": turn.to_string()}}})).map(drop))?;
    first.apply_status("test", finished.clone())?;
    queue.wait("its quota to be free", |it| it["status"]["reservingWorkloads"] == 0)?;
    cluster.restore(|| {})?;

    let second = submit("second")?;
    let decided = second.wait("a decision", |it| condition(it, "QuotaReserved").is_object())?;
    let reason = condition(&decided, "QuotaReserved")["message"].as_str().context("it has no reason")?;
    assert!(reason.starts_with("Short of quota"), "{reason}");
    assert!(replica.metric("berth_watch_restarts_total", &[r#"reason="restored""#])? >= 1.0);
    first.apply_status("test", finished)?;
    second.wait("its admission", |it| is_true(it, "Admitted")).map(drop)
}
