//! Tests of the clean-up hazards that involve the API server. The rest are table tests in the decision crate.

use anyhow::Result;
use berth_testbed::objects::{self, condition, is_true, true_condition, with};
use berth_testbed::{Faults, Handle, Proxy, Replica, wait_until};
use jiff::SignedDuration;
use serde_json::json;

use super::{is_intact, time};
use crate::{Scope, complete};

#[test]
fn a_job_goes_when_its_time_is_up_with_preconditions_and_its_pods() -> Result<()> {
    let scope = Scope::new("ttl-job")?;
    let replica = scope.start("berth-ttl", &[])?;
    let job = |name, run, ttl: Option<u32>| {
        let patch = json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"ttlSecondsAfterFinished": ttl}});
        scope.admin.create(&with(objects::job(scope.name, name, "1", run), patch))
    };
    let kept =
        [job("running", "ready", Some(0))?, job("no-ttl", "succeed", None)?, job("later", "succeed", Some(3600))?];
    kept[1..].iter().try_for_each(|job| job.wait("Complete", |job| is_true(job, "Complete")).map(drop))?;

    for (name, run, finish) in [("succeeds", "succeed", "Complete"), ("fails", "fail", "Failed")] {
        let job = job(name, run, Some(2))?;
        let deleted = job.wait("deletion", |job| job["metadata"]["deletionTimestamp"].is_string())?;
        let finished_at = time(&condition(&deleted, finish)["lastTransitionTime"])?;
        assert!(time(&deleted["metadata"]["deletionTimestamp"])? >= finished_at + SignedDuration::from_secs(2));
        let request = replica.wait_request("the delete", |request| request.name == name && request.code == 200)?;
        assert_eq!(request.body["preconditions"]["uid"], deleted["metadata"]["uid"]);
        let seconds = finished_at.duration_since(time(&deleted["status"]["startTime"])?).as_secs();
        let outcome = if run == "fail" { "Failed" } else { "Succeeded" };
        let expected =
            format!("{outcome} at {finished_at} after running for {:#}.", SignedDuration::from_secs(seconds));
        assert!(job.wait_event("CleanedUp")?["message"].to_string().contains(&expected));
        let fields = [format!("/{name}"), outcome.to_lowercase(), "run_seconds".into()];
        wait_until("the log line", || {
            Ok(replica.process.log()?.lines().any(|line| fields.iter().all(|field| line.contains(field))))
        })?;
    }
    wait_until("their pods to go", || Ok(scope.admin.list("v1", "Pod", scope.name)?.len() == kept.len()))?;
    for job in &kept {
        assert!(is_intact(job)?, "{}", job.name());
    }
    let mut writes = replica.writes()?;
    writes.retain(|write| write.resource != "events");
    assert_eq!(writes.iter().filter(|write| write.code == 200).count(), 2, "a Job that is being deleted is left alone");
    for write in writes {
        assert_eq!((write.verb.as_str(), &write.body["propagationPolicy"]), ("delete", &json!("Foreground")));
        assert!(["uid", "resourceVersion"].iter().all(|field| write.body["preconditions"][field].is_string()));
    }
    Ok(())
}

/// Starts a replica, and returns once its delete of the JobSet `due` is held in the proxy and its watch is frozen.
fn hold_a_delete(scope: &Scope) -> Result<(Replica<'static>, Proxy, Handle)> {
    let (replica, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&scope.flag])?;
    proxy.set(Faults { hold_writes: Some("jobsets"), ..Faults::default() });
    let due = scope.finished_job_set("due", 60, 120)?;
    wait_until("the delete to be held", || Ok(proxy.held_writes().len() == 1))?;
    proxy.set(Faults { hold_writes: Some("jobsets"), hold_watches: Some("jobsets"), ..Faults::default() });
    Ok((replica, proxy, due))
}

/// Lets the held delete through, and returns the API server's status code for it.
fn release_the_delete(scope: &Scope, replica: &Replica, proxy: &Proxy) -> Result<u64> {
    proxy.set(Faults { hold_watches: Some("jobsets"), ..Faults::default() });
    let code = replica.wait_request("the delete", |request| request.verb == "delete")?.code;
    proxy.set(Faults::default());
    scope.await_ttl_pass()?;
    replica.wait_metric("berth_decisions_total", &[], 1.0)?;
    assert_eq!(replica.metric("berth_decisions_total", &[])?, 1.0, "only the marker counts as deleted");
    Ok(code)
}

#[test]
fn a_new_object_of_the_same_name_survives_a_stale_view() -> Result<()> {
    let scope = Scope::new("ttl-recreated")?;
    let (replica, proxy, due) = hold_a_delete(&scope)?;
    due.delete()?;
    scope.admin.create(&objects::job_set(scope.name, "due", 60))?;
    assert_eq!(release_the_delete(&scope, &replica, &proxy)?, 409);
    assert!(is_intact(&due)?);
    Ok(())
}

#[test]
fn a_ttl_raised_at_the_last_moment_counts() -> Result<()> {
    let scope = Scope::new("ttl-raised")?;
    let (replica, proxy, due) = hold_a_delete(&scope)?;
    due.patch(json!({"spec": {"ttlSecondsAfterFinished": 3600}}))?;
    assert_eq!(release_the_delete(&scope, &replica, &proxy)?, 409);
    assert!(is_intact(&due)?);
    Ok(())
}

#[test]
fn an_object_that_is_gone_already_is_neither_a_deletion_nor_a_failure() -> Result<()> {
    let scope = Scope::new("ttl-gone")?;
    let (replica, proxy, due) = hold_a_delete(&scope)?;
    due.delete()?;
    assert_eq!(release_the_delete(&scope, &replica, &proxy)?, 404);
    assert!(!replica.process.log()?.contains("WARN"));
    Ok(())
}

#[test]
fn nothing_is_deleted_while_the_clocks_disagree() -> Result<()> {
    let scope = Scope::new("ttl-skew")?;
    let (replica, proxy) = scope.release.start_behind_proxy("berth-ttl", &[&scope.flag])?;
    proxy.set(Faults { date_shift: SignedDuration::from_mins(-5), ..Faults::default() });
    replica.wait_metric("berth_ttl_clock_skew_seconds", &[], 290.0)?;
    let due = scope.finished_job_set("due", 60, 120)?;
    due.wait_event("ClockSkew")?;
    assert!(is_intact(&due)?);
    proxy.set(Faults::default());
    due.wait_gone()
}

#[test]
fn what_is_kept_says_why_once_even_across_a_restart() -> Result<()> {
    let scope = Scope::new("ttl-kept")?;
    let mut first = scope.start("berth-ttl", &[])?;
    let completed = [true_condition("Completed", "AllJobsCompleted", -120)];
    let mut kept = Vec::new();
    for (name, status, reason) in [
        ("untimed", json!({"terminalState": "Completed"}), "FinishTimeUnknown"),
        ("conflict", json!({"terminalState": "Failed", "conditions": completed}), "FinishTimeUnknown"),
        ("cancelled", json!({"terminalState": "Cancelled", "conditions": completed}), "UnknownState"),
        ("future", json!({"conditions": [true_condition("Completed", "Done", 3600)]}), "FinishedInFuture"),
    ] {
        let job_set = scope.admin.create(&objects::job_set(scope.name, name, 0))?;
        job_set.patch_status(status)?;
        kept.push((job_set, reason));
    }
    let owner = scope.admin.create(&objects::named("v1", "ConfigMap", scope.name, "trainer"))?.get()?;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "trainer", "uid": owner["metadata"]["uid"], "controller": true});
    let owned = with(objects::job_set(scope.name, "owned", 0), json!({"metadata": {"ownerReferences": [reference]}}));
    kept.push((scope.admin.create(&owned)?, "HasController"));
    complete(&scope.admin.handle(&owned), 120)?;
    kept.iter().try_for_each(|(job_set, reason)| job_set.wait_event(reason).map(drop))?;

    first.process.terminate()?;
    let second = scope.start("berth-ttl", &["--deletion-events=false"])?;
    wait_until("each Event to be looked up", || {
        Ok(second.requests()?.iter().filter(|request| request.resource == "events").count() >= kept.len())
    })?;
    scope.await_ttl_pass()?;
    assert_eq!(second.writes()?.iter().map(|write| &write.name).collect::<Vec<_>>(), ["marker"]);
    for (job_set, reason) in &kept {
        assert!(is_intact(job_set)? && job_set.events(reason)?.len() == 1, "{}", job_set.name());
    }
    Ok(())
}

#[test]
fn a_cron_jobs_job_is_deleted() -> Result<()> {
    let scope = Scope::new("ttl-cron")?;
    let _replica = scope.start("berth-ttl", &[])?;
    let job =
        with(objects::job(scope.name, "nightly-1", "1", "succeed"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": job["spec"]}});
    let cron = scope.admin.create(&objects::with_spec("batch/v1", "CronJob", scope.name, "nightly", spec))?.get()?;
    let reference = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": cron["metadata"]["uid"], "controller": true});
    scope.admin.create(&with(job, json!({"metadata": {"ownerReferences": [reference]}})))?.wait_gone()
}

#[test]
fn a_dry_run_writes_nothing_and_background_propagation_is_a_flag() -> Result<()> {
    let (scope, elsewhere) = (Scope::new("ttl-flags")?, Scope::new("ttl-elsewhere")?);
    let (due, unwatched) = (scope.finished_job_set("due", 0, 5)?, elsewhere.finished_job_set("due", 0, 5)?);
    let mut dry = scope.start("berth-ttl", &["--dry-run"])?;
    wait_until("the dry run's decision", || Ok(dry.process.log()?.contains("would delete")))?;
    dry.process.terminate()?;
    assert!(dry.requests()?.iter().all(|request| !request.is_write() && request.resource != "leases"));
    assert!(is_intact(&due)?);

    let replica = scope.start("berth-ttl", &["--propagation-policy=background"])?;
    let request = replica.wait_request("the delete", |request| request.verb == "delete")?;
    assert_eq!(request.body["propagationPolicy"], "Background");
    scope.await_ttl_pass()?;
    assert!(is_intact(&unwatched)?);
    Ok(())
}
