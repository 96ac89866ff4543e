use anyhow::Result;
use berth_testbed::objects::{self, with};
use berth_testbed::{Cluster, Faults, Release, crds, wait_until};
use serde_json::json;

use crate::{Scope, complete};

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
    // No garbage collector runs here to finish a foreground deletion.
    let start_ttl = || release.start("berth-ttl", &["--propagation-policy=background"]);
    let (mut ttl, _eviction) = (start_ttl()?, release.start("berth-eviction", &[])?);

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
