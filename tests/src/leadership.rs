use anyhow::{Context, Result};
use berth_testbed::{Faults, Replica, objects, wait_until};
use jiff::{SignedDuration, Timestamp};

use crate::Scope;

const LEASE: SignedDuration = SignedDuration::from_secs(8);
const RETRY: SignedDuration = SignedDuration::from_secs(2);
const TIMING: [&str; 3] =
    ["--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=6s", "--leader-elect-retry-period=2s"];

/// Starts two replicas, and returns the leader and the standby.
fn pair(scope: &Scope) -> Result<(Replica<'static>, Replica<'static>)> {
    let pair = (scope.start("berth-ttl", &TIMING)?, scope.start("berth-ttl", &TIMING)?);
    assert!(pair.0.leads()? && !pair.1.leads()?);
    Ok(pair)
}

fn lease_time(scope: &Scope, field: &str) -> Result<Timestamp> {
    let lease = scope.admin.handle(&objects::lease(scope.name, "berth-ttl")).get()?;
    Ok(lease["spec"][field].as_str().context("the Lease has no such time")?.parse()?)
}

#[test]
fn of_two_replicas_one_writes() -> Result<()> {
    let scope = Scope::new("one-writer")?;
    let (leader, standby) = pair(&scope)?;
    let job_sets: Result<Vec<_>> =
        (0..10).map(|index| scope.finished_job_set(&format!("done-{index}"), 0, 5)).collect();
    job_sets?.iter().try_for_each(|job_set| job_set.wait_gone())?;
    wait_until("an Event for each delete", || Ok(leader.writes()?.len() >= 20))?;
    let deletes = leader.writes()?.iter().filter(|write| write.verb == "delete").count();
    assert_eq!((deletes, leader.writes()?.len()), (10, 20));
    let asked = standby.requests()?;
    assert!(asked.iter().any(|request| request.resource == "leases"));
    assert!(asked.iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())), "{asked:?}");
    Ok(())
}

#[test]
fn after_sigkill_the_standby_leads_once_the_lease_has_run_out() -> Result<()> {
    let scope = Scope::new("sigkill")?;
    let (mut leader, standby) = pair(&scope)?;
    leader.process.kill()?;
    let (killed, renewed) = (Timestamp::now(), lease_time(&scope, "renewTime")?);
    let due = scope.finished_job_set("due", 0, 5)?;
    wait_until("the standby to lead", || standby.leads())?;

    let acquired = lease_time(&scope, "acquireTime")?;
    assert!(acquired.duration_since(renewed) >= LEASE, "taken at {acquired}, renewed at {renewed}");
    assert!(acquired.duration_since(killed) <= LEASE + RETRY * 2, "taken at {acquired}, killed at {killed}");
    due.wait_gone()
}

#[test]
fn after_sigterm_the_standby_leads_within_two_retry_periods() -> Result<()> {
    let scope = Scope::new("sigterm")?;
    let (mut leader, standby) = pair(&scope)?;
    let signalled = Timestamp::now();
    assert!(leader.process.terminate()?.success());
    wait_until("the standby to lead", || standby.leads())?;
    let acquired = lease_time(&scope, "acquireTime")?;
    assert!(acquired.duration_since(signalled) <= RETRY * 2, "taken at {acquired}, signalled at {signalled}");
    scope.await_ttl_pass()
}

#[test]
fn the_lease_is_released_only_after_the_last_write() -> Result<()> {
    let scope = Scope::new("drain")?;
    let (mut leader, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&scope.flag])?;
    proxy.set(Faults { hold_writes: Some("jobsets"), ..Faults::default() });
    scope.finished_job_set("due", 0, 5)?;
    wait_until("the delete to be held", || Ok(proxy.held_writes().len() == 1))?;
    leader.process.ask_to_end()?;
    wait_until("the signal to arrive", || Ok(leader.process.log()?.contains("stopping")))?;
    proxy.set(Faults::default());
    assert!(leader.process.wait()?.success());

    let mut requests = leader.requests()?;
    requests.retain(|request| request.verb == "delete" || request.body["spec"]["holderIdentity"] == "");
    assert_eq!(requests.iter().map(|request| &request.resource).collect::<Vec<_>>(), ["jobsets", "leases"]);
    Ok(())
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_and_can_lead_again() -> Result<()> {
    let scope = Scope::new("deadline")?;
    let (former, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&TIMING[..], &[&scope.flag]].concat())?;
    scope.await_ttl_pass()?;
    // Only the Lease is out of reach. The watches still work, and a delete would get through.
    proxy.set(Faults { hold_writes: Some("leases"), ..Faults::default() });
    wait_until("the deadline to pass", || Ok(!former.leads()?))?;
    let due = scope.finished_job_set("due", 0, 5)?;
    let mut successor = scope.start("berth-ttl", &TIMING)?;
    due.wait_gone()?;
    assert!(former.writes()?.iter().all(|write| write.name != "due"));

    proxy.set(Faults::default());
    successor.process.terminate()?;
    scope.await_ttl_pass()?;
    assert!(former.leads()?);
    Ok(())
}

#[test]
fn health_and_metrics_are_served() -> Result<()> {
    let scope = Scope::new("metrics")?;
    let replica = scope.start("berth-ttl", &["--leader-elect=false"])?;
    scope.await_ttl_pass()?;
    replica.wait_metric("berth_decisions_total", &[r#"decision="delete""#, r#"kind="JobSet""#], 1.0)?;
    assert_eq!(replica.metric("berth_api_requests_total", &[r#"verb="delete""#, r#"code="200""#])?, 1.0);
    assert_eq!(replica.metric("berth_build_info", &[])?, 1.0);
    assert!(replica.metric("process_resident_memory_bytes", &[])? > 0.0);
    assert!(replica.get("/metrics")?.1.contains(r#"berth_write_queue_depth{priority="decision"}"#));
    assert_eq!([replica.get("/healthz")?.0, replica.get("/other")?.0], [200, 404]);
    assert!(replica.leads()? && replica.requests()?.iter().all(|request| request.resource != "leases"));
    Ok(())
}
