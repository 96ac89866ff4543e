//! What a Job makes, and what it leaves alone.

use anyhow::Result;
use berth_testbed::LINGER;
use berth_testbed::objects::{pod_template, with_spec};
use serde_json::{Value, json};

use super::*;

#[test]
fn claims_get_names_that_repeat_and_a_missing_one_is_waited_for() -> Result<()> {
    let (scope, _replica) = started("job-claims")?;
    let size = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volumes = json!([
        {"mountPath": "/a", "volumeClaimName": "shared"},
        {"mountPath": "/b", "volumeClaimName": "shared"},
        {"mountPath": "/c", "volumeClaim": size},
    ]);
    let name = format!("v1.{}", "x".repeat(52));
    let run = Run::new(&scope, &name, with(workers(2, &[]), json!({"volumes": volumes})))?;
    assert_eq!(run.await_reason("PVCError")?, "PersistentVolumeClaim shared: it does not exist");
    assert!(run.pods()?.is_empty() && state(&run.job.get()?, "phase") == "Pending");

    scope.admin.create(&with_spec("v1", "PersistentVolumeClaim", scope.name, "shared", size))?;
    let [first, second] = ["w-0", "w-1"].map(|name| run.pod(name).wait("the pod", |_| true));
    let (first, second) = (first?["spec"].take(), second?["spec"].take());
    assert_eq!(first["volumes"], second["volumes"]);
    let own = run.job.get()?["spec"]["volumes"][2]["volumeClaimName"].take();
    let claims = [0, 1, 2].map(|index| &first["volumes"][index]["persistentVolumeClaim"]["claimName"]);
    assert_eq!(claims, [&json!("shared"), &own, &Value::Null]);
    let mounts = &first["containers"][0]["volumeMounts"];
    assert_eq!([&mounts[1]["mountPath"], &mounts[1]["name"]], [&json!("/b"), &mounts[0]["name"]]);
    assert_eq!(scope.admin.list("v1", "PersistentVolumeClaim", scope.name)?.len(), 2);
    Ok(())
}

#[test]
fn pods_that_the_server_refuses_leave_the_job_pending_with_the_cause() -> Result<()> {
    let (scope, _replica) = started("job-refused")?;
    let bad = with_pod_spec(task("bad", 1), json!({"restartPolicy": "Sometimes"}));
    let half_bad = Run::new(&scope, "half-bad", json!({"tasks": [task("good", 1), bad]}))?;
    assert!(half_bad.await_reason("FailedCreate")?.contains("restartPolicy") && half_bad.pods()?.is_empty());

    let limit =
        scope.admin.create(&with_spec("v1", "ResourceQuota", scope.name, "pods", json!({"hard": {"pods": "0"}})))?;
    limit.wait("its status", |it| it["status"]["hard"]["pods"] == "0")?;
    let run = Run::new(&scope, "run", workers(3, &[]))?;
    assert!(run.await_reason("FailedCreate")?.contains("exceeded quota"));
    run.job.wait_event("FailedCreate")?;
    limit.delete()?;
    run.await_running(3, 0).map(drop)
}

#[test]
fn what_a_job_does_not_own_is_neither_used_nor_deleted() -> Result<()> {
    let (scope, _replica) = started("job-foreign")?;
    let service = scope.admin.create(&with_spec("v1", "Service", scope.name, "run", json!({"clusterIP": "None"})))?;
    let run = Run::new(&scope, "run", with(workers(1, &[]), json!({"plugins": {"svc": []}})))?;
    assert_eq!(run.await_reason("PluginError")?, "Service run: one of that name exists, and this Job does not own it");
    run.command("TerminateJob")?.wait_gone()?;
    run.await_phase("Terminated")?;
    run.object("v1", "ConfigMap", "-svc").wait_gone()?;
    assert!(service.find()?.is_some() && run.pods()?.is_empty());

    let first = Run::running(&scope, "a", json!({"tasks": [task("b-c", 1)]}), 1)?;
    let second = Run::new(&scope, "a-b", json!({"tasks": [task("c", 1)]}))?;
    assert!(second.await_reason("NameClash")?.contains("a-b-c-0"));
    second.job.wait_event("NameClash")?;
    first.job.delete()?;
    second.await_running(1, 0).map(drop)
}

#[test]
fn a_job_is_not_haunted_by_an_earlier_one_of_its_name() -> Result<()> {
    let (scope, _replica) = started("job-haunted")?;
    let spec = || workers(2, &[policy("*", "TerminateJob")]);
    let old = Run::running(&scope, "run", spec(), 2)?;
    old.pod("w-1").patch(json!({"metadata": {"annotations": {LINGER: "true"}}}))?;
    let copied = old.job.get()?["metadata"]["annotations"].take();
    old.job.delete()?;
    old.pod("w-0").wait_gone()?;
    old.await_no_finalizers()?;
    let run = Run::create(
        scope.admin,
        &with(volcano_job(scope.name, "run", spec()), json!({"metadata": {"annotations": copied}})),
    )?;
    run.await_reason("NameClash")?;
    assert!(run.job.get()?["status"]["terminating"].is_null() && run.pods()?.len() == 1);
    old.pod("w-1").patch(json!({"metadata": {"annotations": {LINGER: null}}}))?;
    run.await_running(2, 0).map(drop)
}

#[test]
fn no_pod_keeps_its_finalizer_once_it_is_orphaned_or_out_of_sight() -> Result<()> {
    let (scope, _replica) = started("job-finalizers")?;
    let run = Run::running(&scope, "run", workers(2, &[]), 2)?;
    let is_released = |pod: &Value| pod["metadata"]["finalizers"].is_null();
    assert_eq!(run.pod("w-0").get()?["metadata"]["finalizers"], json!([FINALIZER]));
    run.pod("w-0").patch(json!({"metadata": {"labels": {"volcano.sh/job-name": null}}}))?;
    run.pod("w-0").wait("its release", is_released)?;
    scope.release.cluster.run("kubectl", &["delete", "vcjob", "run", "-n", scope.name, "--cascade=orphan"])?;
    assert!(run.pod("w-1").wait("its release", is_released)?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

#[test]
fn a_job_with_another_controllers_pods_is_left_alone_until_it_is_adopted() -> Result<()> {
    let scope = Scope::new("job-rival")?;
    let run = Run::new(&scope, "run", workers(2, &[]))?;
    let owner = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "run", "uid": uid(&run.job)?, "controller": true});
    let marks = json!({"volcano.sh/job-name": "run", "volcano.sh/task-spec": "w", "volcano.sh/task-index": "0"});
    let metadata = json!({"metadata": {"labels": marks, "annotations": marks, "ownerReferences": [owner]}});
    let theirs = uid(&scope
        .admin
        .create(&with(with(pod_template("1m", "ready"), named("v1", "Pod", scope.name, "run-w-0")), metadata))?)?;
    let replica = start(&scope)?;
    run.job.wait_event("AnotherController")?;
    assert!(replica.writes()?.iter().all(|write| write.resource == "events"));

    run.job.patch(json!({"metadata": {"annotations": {"berth.dev/adopt": "true"}}}))?;
    run.await_running(2, 0)?;
    assert_eq!(uid(&run.pod("w-0"))?, theirs);
    ["w-0", "w-1"].into_iter().try_for_each(|pod| run.end(pod, "succeed"))?;
    run.await_phase("Completed").map(drop)
}
