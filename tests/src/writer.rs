//! Tests that no namespace and no kind of write starves another.

use anyhow::Result;
use berth_testbed::objects::{self, KUEUE, condition, is_true};
use berth_testbed::{Faults, Release, Replica, copy_name, wait_until};
use serde_json::Value;

use crate::{Scope, complete, restorable, team};

const HANGING: Option<&str> = Some("/namespaces/hanging-");

/// Asserts that no write has timed out, which shows that it did not take a timeout to free a slot.
#[track_caller]
fn assert_no_write_has_timed_out(replica: &Replica) -> Result<()> {
    for verb in [r#"verb="create""#, r#"verb="patch""#, r#"verb="delete""#] {
        assert_eq!(replica.metric("berth_api_requests_total", &[verb, r#"code="none""#])?, 0.0);
    }
    Ok(())
}

fn has_decision(workload: &Value) -> bool {
    condition(workload, "QuotaReserved").is_object()
}

#[test]
fn namespaces_whose_writes_hang_do_not_keep_another_from_quota() -> Result<()> {
    let (cluster, _turn) = restorable()?;
    let (admin, release) = (&cluster.admin, Release::install(cluster, "fair-system")?);
    let mut stuck = Vec::new();
    for name in ["hanging-a", "hanging-b", "hanging-c"] {
        team(admin, name, "40")?;
        stuck.push(admin.create(&objects::workload(name, &copy_name("stuck", 0), "1"))?.get()?);
    }
    stuck.iter().try_for_each(|first| cluster.multiply(first, 60))?;
    let queue = team(admin, "served", "1")?;
    let faults = Faults { hold_writes: HANGING, ..Faults::default() };
    let (replica, proxy) = release.start_with_faults("berth-quota", &["--leader-elect=false"], faults)?;
    wait_until("writes to hang", || Ok(proxy.held_writes().len() >= 8))?;

    let job = admin.create(&objects::queued_job("served", "fits", "1", "ready"))?;
    job.wait("its start", |it| it["spec"]["suspend"] == false)?;
    admin.create(&objects::workload("served", "waits", "1"))?.wait("a reason", has_decision)?;
    queue.wait("its counts", |it| it["status"]["admittedWorkloads"] == 1 && it["status"]["pendingWorkloads"] == 1)?;
    job.wait_event("Started")?;
    assert_no_write_has_timed_out(&replica)?;
    stuck.iter().try_for_each(|first| cluster.remove_all(first))
}

#[test]
fn a_namespace_whose_writes_hang_does_not_keep_another_from_the_other_controllers() -> Result<()> {
    let (hanging, served) = (Scope::new("hanging-others")?, Scope::new("served-others")?);
    let task = objects::with(objects::eviction_task("old"), serde_json::json!({"suppressDeletion": false}));
    let make = |scope: &Scope, name: &str| {
        let job_set = scope.admin.create(&objects::job_set(scope.name, name, 0))?;
        complete(&job_set, 5)?;
        let gang = serde_json::json!({"tasks": [objects::volcano_task("worker", 1)]});
        let gang = scope.admin.create(&objects::volcano_job(scope.name, name, gang))?;
        let binding = scope.admin.create(&objects::binding(scope.name, name, [task.clone()].into()))?;
        Ok::<_, anyhow::Error>((job_set, gang, binding))
    };
    (0..40).try_for_each(|number| make(&hanging, &format!("stuck-{number}")).map(drop))?;
    let mut replicas = Vec::new();
    for binary in ["berth-ttl", "berth-eviction", "berth-job"] {
        let faults = Faults { hold_writes: HANGING, ..Faults::default() };
        let (replica, proxy) = served.release.start_with_faults(binary, &[&hanging.flag, &served.flag], faults)?;
        wait_until("writes to hang", || Ok(proxy.held_writes().len() >= 8))?;
        replicas.push(replica);
    }

    let (job_set, gang, binding) = make(&served, "served")?;
    job_set.wait_gone()?;
    gang.wait("a status", |it| it["status"]["state"]["phase"].is_string())?;
    binding.wait_event("EvictWorkloadFromClusterSucceed")?;
    replicas.iter().try_for_each(assert_no_write_has_timed_out)
}

#[test]
fn every_kind_of_write_keeps_a_share_of_a_flood_of_decisions() -> Result<()> {
    const FLOOD: usize = 2000;
    let (cluster, _turn) = restorable()?;
    let (admin, queue) = (&cluster.admin, team(&cluster.admin, "flood", "10k")?);
    let first = admin.create(&objects::workload("flood", &copy_name("fits", 0), "1"))?;
    cluster.multiply(&first.get()?, FLOOD)?;
    let too_large = admin.create(&objects::workload("flood", "too-large", "20k"))?;
    // At this rate, the flood lasts longer than any wait below.
    let flags = ["--leader-elect=false", "--kube-api-qps=15", "--ledger-interval=1s"];
    let _replica = Release::install(cluster, "flood-system")?.start("berth-quota", &flags)?;

    too_large.wait("a reason", has_decision)?;
    queue.wait("a count", |it| it["status"]["admittedWorkloads"].as_u64() > Some(0))?;
    first.wait_event("QuotaReserved")?;
    let is_its = |record: &Value| record["spec"]["clusterQueue"] == "flood";
    wait_until("usage to be booked", || Ok(admin.list("berth.dev/v1alpha1", "UsageRecord", "")?.iter().any(is_its)))?;
    let admitted = admin.list(KUEUE, "Workload", "flood")?.iter().filter(|it| is_true(it, "Admitted")).count();
    assert!(admitted < FLOOD / 2, "{admitted}");
    cluster.remove_all(&first.get()?)
}
