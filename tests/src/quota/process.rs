//! Restarts, failovers, lost answers, Kueue's Lease and the configuration file.

use anyhow::Result;
use berth_testbed::objects::{self, condition, is_true, with};
use berth_testbed::{Faults, Release, crds, wait_until};
use serde_json::json;

use super::{Team, api_server, await_reason, await_true, exclusive, finish};
use crate::command_line::refusal;

const NO_ELECTION: &str = "--leader-elect=false";

fn reserving_count(team: &Team) -> Result<usize> {
    Ok(team.workloads()?.iter().filter(|it| is_true(it, "QuotaReserved") && !is_true(it, "Finished")).count())
}

pub(super) fn config_file(body: &str) -> Result<(tempfile::NamedTempFile, String)> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{body}"))?;
    let flag = format!("--config={}", file.path().display());
    Ok((file, flag))
}

#[test]
fn restarts_in_the_middle_of_a_burst_admit_no_more_than_fits() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let (team, release) =
        (Team::on(cluster, "restart", "60", json!({}))?, Release::install(cluster, "restart-system")?);
    (0..100).try_for_each(|index| team.workload(&format!("w{index}"), "1").map(drop))?;
    for (round, at_least) in [(1, 5), (2, 25), (3, 45)] {
        let mut replica = release.start("berth-quota", &[NO_ELECTION, "--kube-api-qps=50", "--kube-api-burst=1"])?;
        wait_until("some admissions", || Ok(reserving_count(&team)? >= at_least))?;
        replica.process.kill()?;
        // These go first, so a process that forgot the earlier holders would admit them on top.
        let urgent =
            with(objects::workload(team.name, &format!("urgent-{round}"), "1"), json!({"spec": {"priority": round}}));
        team.admin.create(&urgent)?;
    }
    let mut replica = release.start("berth-quota", &[NO_ELECTION])?;
    wait_until("a decision on each", || {
        Ok(team.workloads()?.iter().all(|it| condition(it, "QuotaReserved").is_object()))
    })?;
    assert_eq!(reserving_count(&team)?, 60);
    for queue in [&team.queue, &team.local_queue] {
        queue.wait("its counts", |it| {
            it["status"]["pendingWorkloads"] == 43 && it["status"]["admittedWorkloads"] == 60
        })?;
    }

    replica.process.terminate()?;
    let idle = release.start("berth-quota", &[NO_ELECTION])?;
    idle.wait_metric("kueue_pending_workloads", &[r#"cluster_queue="restart""#], 43.0)?;
    // Its explanation queues behind all that the start may have brought.
    await_reason(
        &team.admin.create(&with(objects::workload(team.name, "zz", "1"), json!({"spec": {"queueName": "none"}})))?,
        "Queue missing",
    )?;
    let writes = idle
        .writes()?
        .into_iter()
        .filter(|it| it.resource != "events" && (it.namespace == team.name || it.name == team.name));
    assert!(writes.clone().all(|write| write.name == "zz"), "{:?}", writes.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_reservation_whose_answer_is_lost_stays_assumed() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let team = Team::on(cluster, "lost", "1", json!({}))?;
    let (replica, proxy) =
        Release::install(cluster, "lost-system")?.start_behind_proxy("berth-quota", &[NO_ELECTION])?;
    proxy.set(Faults { hold_writes: Some("/lost/workloads"), ..Faults::default() });
    let first = team.workload("first", "1")?;
    wait_until("the reservation to be held", || Ok(proxy.held_writes().len() == 1))?;
    let rival =
        team.admin.create(&with(objects::workload(team.name, "rival", "1"), json!({"spec": {"priority": 9}})))?;
    wait_until("the rival's explanation to be held", || Ok(proxy.held_writes().len() == 2))?;

    proxy.set(Faults { hold_watches: Some("workloads"), lose_answers: Some("/lost/workloads"), ..Faults::default() });
    replica.wait_request("a second try", |request| request.name == "first" && request.code == 409)?;
    proxy.set(Faults::default());
    await_true(&first, "Admitted")?;
    team.await_reserved("1")?;
    assert!(!is_true(&rival.get()?, "QuotaReserved"));
    assert!(replica.writes()?.iter().all(|write| write.name != "rival" || write.body["status"]["admission"].is_null()));
    Ok(())
}

#[test]
fn jobs_are_admitted_while_job_sets_cannot_be_listed() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let team = Team::on(cluster, "unlisted", "2", json!({}))?;
    let (replica, proxy) =
        Release::install(cluster, "unlisted-system")?.start_behind_proxy("berth-quota", &[NO_ELECTION])?;
    proxy.set(Faults { expire_watches: Some("/jobsets"), hold_reads: Some("/jobsets"), ..Faults::default() });
    wait_until("it to go on without them", || Ok(replica.process.log()?.contains("cannot be listed")))?;
    let job_set = team.admin.create(&objects::queued_job_set(team.name, "set", 1, "1"))?;
    super::await_running(&team.job("job", "1", json!({}))?.0)?;
    assert_eq!(team.workloads()?.len(), 1);
    proxy.set(Faults::default());
    job_set
        .wait("its start", |it| {
            it["spec"]["suspend"] == false && it["spec"]["replicatedJobs"].to_string().contains("podset")
        })
        .map(drop)
}

#[test]
fn a_new_leader_admits_nothing_on_a_stale_view() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let (team, release) =
        (Team::on(cluster, "stale", "1", json!({"stopPolicy": "Hold"}))?, Release::install(cluster, "stale-system")?);
    let mut leader = release.start("berth-quota", &[])?;
    let waiting = team.workload("waiting", "1")?;
    await_reason(&waiting, "Queue inactive")?;
    let (standby, proxy) = release.start_behind_proxy("berth-quota", &[])?;
    proxy.set(Faults { hold_watches: Some("workloads"), ..Faults::default() });

    let unseen =
        team.admin.create(&with(objects::workload(team.name, "unseen", "1"), json!({"spec": {"priority": 9}})))?;
    await_reason(&unseen, "Queue inactive")?;

    team.queue.patch(json!({"spec": {"stopPolicy": "None"}}))?;
    await_true(&unseen, "Admitted")?;
    leader.process.terminate()?;
    standby.wait_metric("kueue_admitted_active_workloads", &[r#"cluster_queue="stale""#], 1.0)?;
    proxy.set(Faults::default());
    await_reason(&waiting, "Short of quota")?;
    assert!(
        standby
            .writes()?
            .iter()
            .all(|write| write.namespace != team.name || write.body["status"]["admission"].is_null())
    );
    finish(&unseen)?;
    await_true(&waiting, "Admitted").map(drop)
}

#[test]
fn it_stands_down_while_kueue_holds_its_lease() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let team = Team::on(cluster, "rival", "1", json!({}))?;
    let held = json!({"spec": {"holderIdentity": "kueue-0", "leaseDurationSeconds": 3600}});
    let lease = team.admin.create(&with(objects::lease(team.name, "c1f6bfd2.kueue.x-k8s.io"), held))?;
    let waiting = team.workload("waiting", "1")?;
    let replica = Release::install(cluster, "rival-system")?.start("berth-quota", &[])?;
    assert!(lease.wait_event("StandingDown")?["message"].as_str().is_some_and(|why| why.contains("kueue-0")));
    assert_eq!(replica.metric("berth_standing_down", &[])?, 1.0);
    assert!(replica.writes()?.iter().all(|write| write.resource == "events"));

    // A leader that dies leaves its name in the Lease.
    lease.patch(json!({"spec": {"leaseDurationSeconds": 1}}))?;
    await_true(&waiting, "Admitted")?;
    lease.patch(json!({"spec": {"leaseDurationSeconds": 3600}}))?;
    let stood_down = replica.wait_metric("berth_standing_down", &[], 1.0);
    lease.delete().and(stood_down)
}

#[test]
fn the_configuration_file_sets_timeouts_and_retention() -> Result<()> {
    let (cluster, _turn) = exclusive()?;
    let team = Team::on(cluster, "config", "2", json!({}))?;
    // Its timeout would also hit the Workloads that other tests have left admitted, which nobody looks at again.
    let (_file, flag) = config_file(
        "health: {healthProbeBindAddress: ':8081'}\n\
         waitForPodsReady: {timeout: 2s, requeuingStrategy: {backoffLimitCount: 1, backoffBaseSeconds: 1}}\n\
         objectRetentionPolicies: {workloads: {afterFinished: 1s}}",
    )?;
    let replica =
        Release::install_with(cluster, "config-system", &["quota.ledgerInterval=1s", "quota.webhook.enabled=false"])?
            .start("berth-quota", &[&flag])?;
    assert!(replica.process.log()?.contains(r#""key":"health""#));
    let run = |run| json!({"spec": {"template": {"metadata": {"annotations": {berth_testbed::RUN: run}}}}});
    let (_, unready) = team.job("unready", "1", run("unready"))?;
    let given_up = await_reason(&unready, "Deactivated: set spec.active")?;
    assert_eq!(condition(&given_up, "Evicted")["reason"], "DeactivatedDueToRequeuingLimitExceeded");
    assert_eq!(given_up["status"]["schedulingStats"]["evictions"][0]["reason"], "PodsReadyTimeout");

    let (job, workload) = team.job("brief", "1", run("succeed"))?;
    workload.wait_gone()?;
    assert!(is_true(&job.get()?, "Complete"));
    let delete = replica.wait_request("the delete", |it| it.verb == "delete" && it.name == workload.name())?;
    assert!(["uid", "resourceVersion"].iter().all(|field| delete.body["preconditions"][field].is_string()));
    Ok(())
}

#[test]
fn finished_jobs_cost_little_memory_and_their_expired_workloads_stay_gone() -> Result<()> {
    const JOBS: u32 = 150;
    const TEMPLATE_BYTES: u32 = 100_000;
    let cluster = api_server("history", &crds::under_test()?)?;
    let (team, release) =
        (Team::on(&cluster, "history", "1", json!({}))?, Release::install(&cluster, "history-system")?);
    let run_to_end = |index: u32| {
        let container = json!({"name": "main", "image": "a", "args": [format!("{index:04}").repeat(usize::try_from(TEMPLATE_BYTES / 4)?)]});
        let bulk = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        let job = team.admin.create(&with(objects::queued_job(team.name, &format!("j{index}"), "0", "ready"), bulk))?;
        job.wait("its start", |job| job["spec"]["suspend"] == false)?;
        let conditions = ["FailureTarget", "Failed"].map(|it| objects::true_condition(it, "BackoffLimitExceeded", 0));
        job.patch_status(json!({"startTime": objects::now(0), "conditions": conditions})).map(drop)
    };
    let mut replica = release.start("berth-quota", &[NO_ELECTION])?;
    let resident_after = |jobs: std::ops::Range<u32>| {
        jobs.clone().try_for_each(run_to_end)?;
        replica.wait_metric("kueue_finished_workloads_total", &[], jobs.end.into())?;
        replica.metric("process_resident_memory_bytes", &[])
    };
    let (warm, after) = (resident_after(0..20)?, resident_after(20..JOBS)?);
    // Each template is stored twice: in the Job and in its Workload.
    assert!(after - warm < f64::from((JOBS - 20) * TEMPLATE_BYTES * 2) / 5.0, "from {warm} to {after} bytes");
    replica.process.terminate()?;

    let (_file, flag) = config_file("objectRetentionPolicies: {workloads: {afterFinished: 1s}}")?;
    let replica = release.start("berth-quota", &[NO_ELECTION, &flag, "--ledger-interval=1s"])?;
    replica.wait_metric("berth_api_requests_total", &[r#"verb="delete""#, r#"code="200""#], JOBS.into())?;
    team.job("next", "1", json!({}))?.0.wait("its start", |job| job["spec"]["suspend"] == false)?;
    assert_eq!(team.workloads()?.len(), 1);
    Ok(())
}

#[test]
fn a_configuration_that_cannot_be_honoured_stops_the_start() -> Result<()> {
    for (body, expected) in [
        ("resources: {transformations: [{input: a}, {input: a}]}", "resources.transformations[1].input"),
        ("a: [", "not a YAML mapping"),
        (&format!("# {}", "x".repeat(8 << 20)), "larger than 8 MiB"),
    ] {
        let (_file, flag) = config_file(body)?;
        let said = refusal("berth-quota", &[&flag], &[])?;
        assert!(said.contains(expected), "{said}");
    }
    Ok(())
}
