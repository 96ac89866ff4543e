use anyhow::Result;
use berth_testbed::objects::{binding, eviction_task, scheduled, with};
use berth_testbed::{Faults, Handle, wait_until};
use serde_json::{Value, json};

use crate::Scope;

fn tasks(binding: &Value) -> &[Value] {
    binding["spec"]["gracefulEvictionTasks"].as_array().map_or(&[], Vec::as_slice)
}

fn evicted_clusters(binding: &Value) -> Vec<&Value> {
    tasks(binding).iter().map(|task| &task["fromCluster"]).collect()
}

fn await_stamps(handle: &Handle) -> Result<Value> {
    handle.wait("stamps", |binding| tasks(binding).iter().all(|task| task["creationTimestamp"].is_string()))
}

/// Returns once berth-eviction has dealt with every ResourceBinding stored so far.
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
    wait_until("the stamp to be held", || Ok(proxy.held_writes() == 1))?;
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
    await_pass(&scope, "waiting")?;
    first.process.terminate()?;
    let second = scope.start("berth-eviction", &[])?;
    await_pass(&scope, "marker")?;
    second.wait_request("the stamp", |request| request.name == "marker")?;
    assert_eq!(second.writes()?.len(), 1);
    Ok(())
}
