use anyhow::Result;
use berth_testbed::objects::{binding, eviction_task, scheduled, with};
use berth_testbed::{Faults, wait_until};
use serde_json::json;

use super::{await_stamps, evicted_clusters, tasks};
use crate::Scope;

/// Waits until berth-eviction has handled every ResourceBinding stored so far.
fn await_pass(scope: &Scope, name: &str) -> Result<()> {
    await_stamps(&scope.admin.create(&binding(scope.name, name, json!([eviction_task("old")])))?).map(drop)
}

#[test]
fn the_old_copy_goes_once_the_scheduled_replacement_is_healthy() -> Result<()> {
    let scope = Scope::new("evict-healthy")?;
    let replica = scope.start("berth-eviction", &[])?;
    let web = scope.admin.create(&binding(scope.name, "web", json!([eviction_task("old")])))?;
    let stamped = await_stamps(&web)?;
    for (marker, status) in [
        ("unhealthy", scheduled(&stamped, "Unhealthy")),
        ("unacknowledged", with(scheduled(&stamped, "Healthy"), json!({"schedulerObservedGeneration": 1}))),
    ] {
        web.patch_status(status)?;
        await_pass(&scope, marker)?;
        assert_eq!(tasks(&web.get()?).len(), 1, "{marker}");
    }
    web.patch_status(scheduled(&stamped, "Healthy"))?;
    web.wait("release", |binding| binding["spec"].get("gracefulEvictionTasks").is_none())?;

    let resource = scope
        .admin
        .handle(&with(stamped["spec"]["resource"].clone(), json!({"metadata": stamped["spec"]["resource"]})));
    for subject in [&web, &resource] {
        let event = subject.wait_event("EvictWorkloadFromClusterSucceed")?;
        assert_eq!(event["message"], "Evict from cluster old succeed.");
        assert_eq!(event["source"]["component"], "resource-binding-graceful-eviction-controller");
    }
    let patches: Vec<_> = replica.writes()?.into_iter().filter(|write| write.name == "web").collect();
    assert_eq!(patches.len(), 2, "one stamp and one release");
    assert!(patches.iter().all(|patch| patch.body["metadata"]["resourceVersion"].is_string()));
    Ok(())
}

#[test]
fn each_task_expires_by_its_own_timer_and_a_suppressed_one_awaits_a_person() -> Result<()> {
    let scope = Scope::new("evict-timers")?;
    let _replica = scope.start("berth-eviction", &["--graceful-eviction-timeout=2s"])?;
    let long = with(eviction_task("long"), json!({"gracePeriodSeconds": 3600}));
    let held = with(eviction_task("held"), json!({"suppressDeletion": true}));
    let web = scope.admin.create(&binding(scope.name, "web", json!([long, eviction_task("default"), held])))?;
    web.patch_status(scheduled(&await_stamps(&web)?, "Unhealthy"))?;
    let expired = web.wait("expiry", |binding| tasks(binding).len() < 3)?;
    assert_eq!(evicted_clusters(&expired), ["long", "held"]);

    let mut confirmed = tasks(&expired).to_vec();
    confirmed[1]["suppressDeletion"] = json!(false);
    web.patch(json!({"spec": {"gracefulEvictionTasks": confirmed}}))?;
    assert_eq!(evicted_clusters(&web.wait("release", |binding| tasks(binding).len() < 2)?), ["long"]);
    Ok(())
}

#[test]
fn a_stale_patch_loses_neither_a_new_task_nor_fields_that_berth_does_not_read() -> Result<()> {
    let scope = Scope::new("evict-race")?;
    let (replica, proxy) = scope.release.start_behind_proxy("berth-eviction", &[&scope.flag])?;
    proxy.set(Faults { hold_writes: Some("resourcebindings"), ..Faults::default() });
    let unread =
        json!({"purgeMode": "Gracefully", "preservedLabelState": {"step": "7"}, "clustersBeforeFailover": ["a"]});
    let first = with(eviction_task("a"), unread);
    let web = scope.admin.create(&binding(scope.name, "web", json!([first])))?;
    wait_until("the stamp to be held", || Ok(proxy.held_writes().len() == 1))?;
    web.patch(json!({"spec": {"gracefulEvictionTasks": [first, eviction_task("b")]}}))?;
    proxy.set(Faults::default());

    replica.wait_request("the stale patch to be refused", |request| request.name == "web" && request.code == 409)?;
    let stamped = await_stamps(&web)?;
    assert_eq!(evicted_clusters(&stamped), ["a", "b"]);
    assert_eq!(tasks(&stamped)[0], with(first, json!({"creationTimestamp": tasks(&stamped)[0]["creationTimestamp"]})));
    Ok(())
}

#[test]
fn a_restart_writes_nothing_new() -> Result<()> {
    let scope = Scope::new("evict-idle")?;
    let mut first = scope.start("berth-eviction", &[])?;
    let waiting = scope.admin.create(&binding(scope.name, "waiting", json!([eviction_task("old")])))?;
    waiting.wait_event("AwaitingScheduler")?;
    first.process.terminate()?;
    let second = scope.start("berth-eviction", &[])?;
    second.wait_request("the decision to be looked up", |request| request.resource == "events")?;
    await_pass(&scope, "marker")?;
    second.wait_request("the marker's decision", |request| request.verb == "create" && request.resource == "events")?;
    assert_eq!(second.writes()?.len(), 2, "the marker's stamp and decision");
    Ok(())
}

#[test]
fn each_change_of_the_decision_is_an_event_and_a_metric() -> Result<()> {
    let scope = Scope::new("evict-verdicts")?;
    let replica = scope.start("berth-eviction", &[])?;
    let targets = json!({"spec": {"clusters": [{"name": "new", "replicas": 4}]}});
    let web = scope.admin.create(&with(binding(scope.name, "web", json!([eviction_task("old")])), targets))?;
    let stamped = await_stamps(&web)?;
    let serve = |available: u32| {
        let mut status = scheduled(&stamped, "Healthy");
        status["aggregatedStatus"][0]["status"] = json!({"availableReplicas": available});
        web.patch_status(status)
    };
    for (available, words, count) in [(2, "lacks 2 of 4", 1), (3, "lacks 1 of 4", 1), (2, "lacks 2 of 4", 2)] {
        serve(available)?;
        wait_until(words, || {
            Ok(web
                .events("AwaitingReplicas")?
                .iter()
                .any(|it| it["message"].to_string().contains(words) && it["count"] == count))
        })?;
    }
    assert_eq!(replica.metric("berth_eviction_held_tasks", &[r#"reason="AwaitingReplicas""#])?, 1.0);
    replica.wait_metric("berth_eviction_oldest_task_age_seconds", &[], 2.0)?;
    serve(4)?;
    replica.wait_metric("berth_eviction_release_seconds_count", &[r#"cause="replaced""#], 1.0)?;
    assert!(web.events("EvictedWithoutReplacement")?.is_empty());

    let [taken, deleted] =
        ["taken", "deleted"].map(|name| scope.admin.create(&binding(scope.name, name, json!([eviction_task("old")]))));
    let (taken, deleted) = (taken?, deleted?);
    [&taken, &deleted].into_iter().try_for_each(|binding| await_stamps(binding).map(drop))?;
    deleted.delete()?;
    taken.patch(json!({"spec": {"gracefulEvictionTasks": null}}))?;
    replica.wait_metric("berth_eviction_foreign_removals_total", &[], 1.0)?;
    await_pass(&scope, "marker")?;
    assert_eq!(replica.metric("berth_eviction_foreign_removals_total", &[])?, 1.0);
    Ok(())
}
